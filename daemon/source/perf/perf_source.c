#include "daemon/source/perf/perf_source.h"

#include "daemon/base/cgroup_files.h"
#include "daemon/base/quota.h"
#include "daemon/source/cursor.h"
#include "daemon/source/scheduler.h"
#include "daemon/source/switches.h"
#include "util/clock.h"

static size_t width(const struct source *source)
{
    return source->part->n_counters;
}

static void tell_observers(struct source *source, size_t row, size_t group, bool on)
{
    struct group_observer *observer;
    LIST_FOREACH(observer, &source->observers, link)
        observer->switching(observer, row, group, on);
}

static enum mux_state_clock clock_use(const struct source *source)
{
    if (part_is_uncore(source->part))
        return CLOCK_NONE;
    return !source_is_on_cpus(source) && !source->follows_tasks ? CLOCK_ALWAYS
                                                                : CLOCK_WHEN_DISTURBED;
}

static int read_row(struct source *source, size_t index)
{
    const struct part *part = source->part;
    const struct reading *clock = &source->readings[index * part->n_counters];
    struct source_row *row = &source->rows[index];
    bool broken = false;
    for (size_t g = 0; g < part->n_groups; g++) {
        const struct part_group *group = &part->groups[g];
        size_t first = index * part->n_counters + group->first;
        struct reading *readings = &source->readings[first], before[COUNTERS_OF_PART_MAX];
        bool checked = group->kind != GROUP_SOFTWARE && !row->unread;
        *before = *readings;
        for (size_t i = 1; checked && i < group->n; i++)
            before[i] = readings[i];
        int r = group_read(&source->fds[first], group->n, readings);
        if (r < 0)
            return r;
        broken |= r == GROUP_BROKEN;
        /* Software events miss nothing, whatever their time enabled says of other CPUs. */
        uint64_t missed = group->kind == GROUP_SOFTWARE
                              ? 0
                              : mux_state_missed(source_mux_state(source, index, g), before,
                                                 readings, clock_use(source), clock->running);
        for (size_t i = 0; i < group->n; i++)
            readings[i].enabled = readings[i].running + missed;
        for (size_t i = 0; checked && i < group->n; i++)
            if (bound_is_broken(part_bound(part, group->first + i), &before[i], &readings[i]))
                source->disturbed_ns = row->disturbed_ns = UINT64_MAX;
    }
    row->ended = broken;
    row->unread = false;
    return 0;
}

/* A reading at each end of a long stretch of counting keeps it exact. If one fails, the stretch is
 * estimated with its neighbour. */
static void switch_group(struct source *source, size_t row, size_t group, bool on, bool for_good)
{
    struct mux_state *mux = source_mux_state(source, row, group);
    if (!on && !mux->disturbed)
        read_row(source, row);
    if (!on)
        tell_observers(source, row, group, on);
    mux_state_switch(mux, &source->fds[row * width(source) + source->part->groups[group].first],
                     on);
    if (on)
        tell_observers(source, row, group, on);
    if (for_good && mux->disturbed)
        read_row(source, row);
}

/* The kernel programs a counter whenever its group comes on. */
static void restart_row(struct source *source, size_t index)
{
    struct source_row *row = &source->rows[index];
    for (size_t g = 0; !row->ended && g < source->part->n_groups; g++) {
        enum group_kind kind = source->part->groups[g].kind;
        if ((kind != GROUP_CORE && kind != GROUP_BOX) ||
            source_mux_state(source, index, g)->state != MUX_ON)
            continue;
        switch_group(source, index, g, false, false);
        switch_group(source, index, g, true, false);
    }
    if (!row->ended)
        read_row(source, index);
    row->disturbed_ns = monotonic_ns();
    source->disturbed_ns = 0;
    for (size_t i = 0; i < source->n_rows; i++)
        source->disturbed_ns = MAX(source->disturbed_ns, source->rows[i].disturbed_ns);
}

static void check_row(struct source *source, size_t row)
{
    if (!source->rows[row].ended)
        read_row(source, row);
    if (source->rows[row].disturbed_ns == UINT64_MAX)
        restart_row(source, row);
}

static int refresh(struct source *source, uint64_t round, bool again)
{
    if (source->round == round && !again)
        return 0;
    int result = 0;
    for (size_t i = 0; i < source->n_rows; i++) {
        int r = source->rows[i].ended ? 0 : read_row(source, i);
        result = result ?: r;
        if (source->rows[i].disturbed_ns == UINT64_MAX)
            restart_row(source, i);
    }
    source->read_ns = monotonic_ns();
    source->round = result == 0 ? round : 0;
    return result;
}

static bool was_disturbed(const struct source *source, size_t row, uint64_t since_ns)
{
    return source->disturbed_ns > since_ns &&
           (row == ANY_ROW || source->rows[row].disturbed_ns > since_ns);
}

static bool stage(const struct cursor *cursor, size_t n_events, uint64_t round, struct buffer *out,
                  uint64_t *read_ns)
{
    struct source *source = cursor->source;
    if (refresh(source, round, false) < 0 || source->flaws || source->short_by)
        return false;
    for (size_t row = 0; row < cursor->n_rows; row++)
        if (cursor->slots[row] >= 0 &&
            (source->rows[row].ended ||
             !stage_add_row(out, cursor, n_events, row, &source->readings[row * width(source)])))
            return false;
    *read_ns = source->read_ns;
    return !cursor->bounds || source->disturbed_ns <= cursor->since_ns;
}

static bool is_paused(const struct source *source, size_t row)
{
    return source->rows[row].paused;
}

static uint64_t rotation_ns(const struct source *source, size_t row, size_t counter)
{
    return source_mux_state(source, row, part_group_of(source->part, counter))->rotation_ns;
}

static void end_cpu(struct source *source, int cpu)
{
    for (size_t i = 0; i < source->n_rows; i++) {
        struct source_row *row = &source->rows[i];
        if (row->cpu != cpu || row->ended)
            continue;
        if (read_row(source, i) < 0)
            source->flaws |= FLAW_UNREADABLE;
        row->ended = true;
    }
}

int perf_source_reserve(struct source *source, const struct source_spec *spec, size_t n_rows,
                        struct error *error)
{
    size_t needed = n_rows * width(source);
    if (needed > spec->max_descriptors)
        return quota_explain_descriptors(needed, spec->max_descriptors, error);
    source_reserve(source, n_rows);
    return 0;
}

static int explain(const struct source *source, const char *name, int r, struct error *error)
{
    static const char *const targets[] = {
        [SCOPE_SYSTEM] = "count the whole system",
        [SCOPE_PROCESS] = "count that process",
        [SCOPE_CGROUP] = "count a cgroup",
    };
    if (r == -EACCES || r == -EPERM)
        return probe_explain_denial(source->switches ? "count whole CPUs, as rows by thread need to"
                                                     : targets[source->scope->kind],
                                    error);
    if (r == -ENOSPC)
        return error_set(error, ERROR_RESOURCES,
                         "no debug register is left for '%s'; most CPUs have four, so watch fewer "
                         "breakpoints",
                         name);
    if (r == -ENOENT && source->scope->kind == SCOPE_CGROUP)
        return error_set(error, ERROR_NO_CGROUP,
                         "the kernel has no perf_event state for cgroup %s; enable any controller "
                         "in the root's cgroup.subtree_control, as systemd does",
                         source->scope->name);
    return error_system(error, r, "cannot open '%s'", name);
}

static void close_row(struct source *source, size_t row)
{
    group_close(&source->fds[row * width(source)], width(source));
}

int perf_source_add_row(struct source *source, const struct source_spec *spec,
                        const struct group_place *place, struct source_row row, struct error *error)
{
    const struct part *part = source->part;
    int *fds = &source->fds[source->n_rows * width(source)];
    row.id = (uint32_t)source->n_rows;
    source->rows[source->n_rows] = row;
    for (size_t i = 0; i < width(source); i++)
        fds[i] = -1;

    /* The clock is last to start. */
    for (size_t g = part->n_groups; g-- > 0;) {
        const struct part_group *group = &part->groups[g];
        bool held = (group->kind == GROUP_CORE || group->kind == GROUP_BOX) &&
                    cpuset_has(spec->held, MAX(row.cpu, 0));
        struct group_place own = *place;
        own.from_exec &= !held;
        own.trigger = !source->switches ? TRIGGER_NONE
                      : g == 0          ? TRIGGER_WITH_TASKS
                                        : TRIGGER_PLAIN;
        size_t culprit = 0;
        int r =
            group_open(&part->counters[group->first], group->n, &own, &fds[group->first], &culprit);
        if (r == 0 && !place->from_exec && !held)
            r = group_enable(&fds[group->first]);
        if (r < 0) {
            close_row(source, source->n_rows);
            /* The plan's part has no triggers. */
            culprit += source->switches ? spec->part->groups[g].first : group->first;
            return explain(source,
                           plan_counter_name(&source->cached_plan->plan, spec->part, culprit), r,
                           error);
        }
        if (source->mux_states)
            *source_mux_state(source, source->n_rows, g) =
                mux_state_initial(held ? MUX_OFF : MUX_ON);
    }
    source->n_rows++;
    return 0;
}

void perf_source_remove_row(struct source *source, size_t row)
{
    size_t last = --source->n_rows, n = width(source);
    close_row(source, row);
    source->rows[row] = source->rows[last];
    source->rows[row].id = (uint32_t)row;
    memmove(&source->fds[row * n], &source->fds[last * n], n * sizeof(*source->fds));
    memmove(&source->readings[row * n], &source->readings[last * n], n * sizeof(struct reading));
    if (source->mux_states)
        memmove(source_mux_state(source, row, 0), source_mux_state(source, last, 0),
                source->part->n_groups * sizeof(struct mux_state));
}

/* cpu.stat lacks the time slice of a task that is still running; the counters show that one. */
static void check_prior_use(struct source *source)
{
    for (size_t i = 0; !source->was_running && i < source->n_rows; i++)
        source->was_running =
            read_row(source, i) < 0 || source->readings[i * width(source)].enabled > 0;
    uint64_t cpu_ns = 0;
    source->prior_activity =
        cgroup_read_cpu(source->scope->fd, &cpu_ns) < 0 || cpu_ns > 0 || source->was_running;
    source->prior_cpu_ns = cpu_ns;
}

static int open_cpus(struct source *source, const struct source_spec *spec, struct error *error)
{
    int r = perf_source_reserve(source, spec, cpuset_count(spec->cpus), error);
    struct group_place place = {
        .kind = spec->scope->kind == SCOPE_CGROUP ? PLACE_CGROUP : PLACE_CPU,
        .id = spec->scope->fd,
    };
    for (place.cpu = -1; r == 0 && (place.cpu = cpuset_next(spec->cpus, place.cpu)) >= 0;) {
        r = perf_source_add_row(source, spec, &place, (struct source_row){.cpu = place.cpu}, error);
        if (r == -ENODEV) /* it has just gone offline */
            r = 0;
    }
    if (r == 0 && spec->scope->kind == SCOPE_CGROUP)
        check_prior_use(source);
    return r < 0 && !scope_exists(spec->scope) ? scope_explain_gone(spec->scope, error) : r;
}

/* Every CPU of a socket would give the same counts, so a box is opened only where its driver
 * says. */
static int open_boxes(struct source *source, const struct source_spec *spec, struct error *error)
{
    const struct pmus *boxes = &source->part->boxes;
    AUTO_FREE struct cpuset *masks = array_new(boxes->n, sizeof(*masks));
    size_t n_rows = 0;
    for (size_t box = 0; box < boxes->n; box++) {
        int r = sysfs_cpus(&boxes->items[box], &masks[box]);
        if (r < 0)
            return error_system(error, r, "cannot find the CPUs of %s", boxes->items[box].name);
        CPUSET_FOREACH(cpu, &masks[box])
            if (!cpuset_has(spec->cpus, spec->topology->socket_of[cpu]))
                cpuset_remove(&masks[box], cpu);
        n_rows += cpuset_count(&masks[box]);
    }
    int r = perf_source_reserve(source, spec, n_rows, error);
    for (size_t box = 0; r == 0 && box < boxes->n; box++) {
        struct group_place place = {.kind = PLACE_CPU, .cpu = -1, .box = boxes->items[box].type};
        while (r == 0 && (place.cpu = cpuset_next(&masks[box], place.cpu)) >= 0) {
            struct source_row row = {.cpu = spec->topology->socket_of[place.cpu],
                                     .box = (unsigned)box};
            r = perf_source_add_row(source, spec, &place, row, error);
        }
    }
    return r;
}

static int open_source(struct source *source, const struct source_spec *spec, struct error *error)
{
    if (source->switches)
        return open_cpus(source, spec, error) ?: switches_open(source, error);
    if (spec->scope->kind == SCOPE_PROCESS)
        return perf_source_open_tasks(source, spec, error);
    return part_is_uncore(source->part) ? open_boxes(source, spec, error)
                                        : open_cpus(source, spec, error);
}

const struct source_ops perf_source_ops = {
    .refresh = refresh,
    .stage = stage,
    .was_disturbed = was_disturbed,
    .restart = restart_row,
    .is_paused = is_paused,
    .rotation_ns = rotation_ns,
    .release = scheduler_release,
    .open = open_source,
    .switch_group = switch_group,
    .check_row = check_row,
    .end_cpu = end_cpu,
};
