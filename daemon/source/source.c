#include "daemon/source/source.h"

#include "daemon/base/cgroup_files.h"
#include "daemon/base/quota.h"
#include "daemon/source/bpf/bpf_input.h"
#include "daemon/source/bpf/bpf_source.h"
#include "daemon/source/scheduler.h"
#include "daemon/source/switches.h"
#include "util/clock.h"

static size_t width(const struct source *source)
{
    return source->part->n_counters;
}

size_t source_descriptors(const struct source *source)
{
    size_t rows = 0;
    for (size_t i = 0; !source->counter_set && i < source->n_rows; i++)
        rows += !source->rows[i].closed;
    return rows * width(source);
}

bool source_competes(const struct source *source)
{
    return part_has(source->part, GROUP_CORE) || part_is_uncore(source->part);
}

struct mux_state *source_mux_state(const struct source *source, size_t row, size_t group)
{
    return &source->mux_states[row * source->part->n_groups + group];
}

bool source_row_repeats(const struct source *source, size_t row)
{
    const struct source_row *rows = source->rows;
    for (size_t i = row; part_is_uncore(source->part) && i-- > 0 && rows[i].box == rows[row].box;)
        if (rows[i].cpu == rows[row].cpu)
            return sysfs_is_per_socket(&source->part->boxes.items[rows[row].box]);
    return false;
}

bool source_is_paused(const struct source *source, size_t row)
{
    return source->counter_set
               ? cpuset_has(&source->scheduler->multiplexer.paused, source->rows[row].cpu)
               : source->rows[row].paused;
}

bool source_is_due(const struct source *source, size_t row, size_t counter)
{
    if (!source->mux_states)
        return false;
    struct mux_state mux_state =
        *source_mux_state(source, row, part_group_of(source->part, counter));
    if (source->counter_set)
        mux_state.rotation_ns =
            counter_set_rotation_ns(source->counter_set, source->rows[row].cpu, counter);
    return turn_is_due(&mux_state, &source->readings[row * width(source) + counter]);
}

static void tell_followers(struct source *source, size_t row, size_t group, bool on)
{
    struct source_follower *follower;
    LIST_FOREACH(follower, &source->followers, link)
        follower->switching(follower, row, group, on);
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
void source_switch(struct source *source, size_t row, size_t group, bool on)
{
    struct mux_state *mux_state = source_mux_state(source, row, group);
    if (!on && !mux_state->disturbed)
        read_row(source, row);
    if (!on)
        tell_followers(source, row, group, on);
    mux_state_switch(mux_state,
                     &source->fds[row * width(source) + source->part->groups[group].first], on);
    if (on)
        tell_followers(source, row, group, on);
}

void source_leave_on(struct source *source, size_t row, size_t group)
{
    source_switch(source, row, group, true);
    if (source_mux_state(source, row, group)->disturbed)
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
        source_switch(source, index, g, false);
        source_switch(source, index, g, true);
    }
    if (!row->ended)
        read_row(source, index);
    row->disturbed_ns = monotonic_ns();
    source->disturbed_ns = 0;
    for (size_t i = 0; i < source->n_rows; i++)
        source->disturbed_ns = MAX(source->disturbed_ns, source->rows[i].disturbed_ns);
}

void source_check_row(struct source *source, size_t row)
{
    if (!source->rows[row].ended)
        read_row(source, row);
    if (source->rows[row].disturbed_ns == UINT64_MAX)
        restart_row(source, row);
}

void source_restart(struct source *source, size_t row)
{
    const struct bpf_input *bpf_input =
        source->counter_set ? bpf_inputs_find(source->counter_set, source->rows[row].cpu, &row)
                            : NULL;
    if (bpf_input || !source->counter_set)
        restart_row(bpf_input ? bpf_input->source : source, row);
}

bool source_was_disturbed(const struct source *source, uint64_t since_ns)
{
    if (!source->counter_set)
        return source->disturbed_ns > since_ns;
    const struct bpf_input *bpf_input;
    LIST_FOREACH(bpf_input, &source->counter_set->bpf_inputs, link)
        if (bpf_input->source->disturbed_ns > since_ns)
            return true;
    return false;
}

bool source_row_was_disturbed(const struct source *source, size_t row, uint64_t since_ns)
{
    if (!source_was_disturbed(source, since_ns))
        return false;
    if (!source->counter_set)
        return source->rows[row].disturbed_ns > since_ns;
    const struct bpf_input *bpf_input =
        bpf_inputs_find(source->counter_set, source->rows[row].cpu, &row);
    return bpf_input && bpf_input->source->rows[row].disturbed_ns > since_ns;
}

int source_refresh(struct source *source, uint64_t round)
{
    if (source->round == round)
        return 0;
    if (source->counter_set) {
        bpf_source_refresh(source, round);
        return 0;
    }
    int result = 0;
    for (size_t i = 0; i < source->n_rows; i++) {
        int r = source->rows[i].ended ? 0 : read_row(source, i);
        result = result ?: r;
        if (source->rows[i].disturbed_ns == UINT64_MAX)
            restart_row(source, i);
    }
    source->read_ns = monotonic_ns();
    if (result == 0)
        source->round = round;
    return result;
}

void source_end_cpu(struct source *source, int cpu)
{
    for (size_t i = 0; i < source->n_rows; i++) {
        struct source_row *row = &source->rows[i];
        if (row->cpu != cpu || row->ended || source->counter_set)
            continue;
        if (read_row(source, i) < 0)
            source->flaws |= FLAW_UNREADABLE;
        row->ended = true;
    }
}

int source_reserve(struct source *source, const struct source_spec *spec, size_t n_rows,
                   struct error *error)
{
    size_t needed = n_rows * width(source);
    if (needed > spec->max_descriptors)
        return quota_explain_descriptors(needed, spec->max_descriptors, error);
    source->rows = array_new(n_rows, sizeof(*source->rows));
    source->fds = array_new(n_rows * width(source), sizeof(*source->fds));
    source->readings = array_new(n_rows * width(source), sizeof(*source->readings));
    bool mux_states = source->part->groups[source->part->n_groups - 1].kind != GROUP_SOFTWARE;
    if (mux_states)
        source->mux_states =
            array_new(n_rows * source->part->n_groups, sizeof(*source->mux_states));
    return source->rows && source->fds && source->readings && (source->mux_states || !mux_states)
               ? 0
               : error_memory(error);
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

int source_add_row(struct source *source, const struct source_spec *spec,
                   const struct group_place *place, struct source_row row, struct error *error)
{
    const struct part *part = source->part;
    int *fds = &source->fds[source->n_rows * width(source)];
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

void source_remove_row(struct source *source, size_t row)
{
    size_t last = --source->n_rows, n = width(source);
    close_row(source, row);
    source->rows[row] = source->rows[last];
    memmove(&source->fds[row * n], &source->fds[last * n], n * sizeof(*source->fds));
    memmove(&source->readings[row * n], &source->readings[last * n], n * sizeof(struct reading));
    if (source->mux_states)
        memmove(source_mux_state(source, row, 0), source_mux_state(source, last, 0),
                source->part->n_groups * sizeof(struct mux_state));
}

void source_close(struct source *source)
{
    while (source->n_rows > 0)
        close_row(source, --source->n_rows);
    switches_close(source->switches);
    free(TAKE(source->rows));
    free(TAKE(source->fds));
    free(TAKE(source->readings));
    free(TAKE(source->mux_states));
}

/* cpu.stat lacks the time slice of a task that is still running; the counters show that one. */
static void check_prior_use(struct source *source)
{
    for (size_t i = 0; !source->was_running && i < source->n_rows; i++)
        source->was_running =
            read_row(source, i) < 0 || source->readings[i * width(source)].enabled > 0;
    struct usage usage = {0};
    source->prior_activity =
        usage_read_cpu(source->scope->fd, &usage) < 0 || usage.cpu_ns > 0 || source->was_running;
    source->prior_cpu_ns = usage.cpu_ns;
}

static int open_cpus(struct source *source, const struct source_spec *spec, struct error *error)
{
    int r = source_reserve(source, spec, cpuset_count(spec->cpus), error);
    struct group_place place = {
        .kind = spec->scope->kind == SCOPE_CGROUP ? PLACE_CGROUP : PLACE_CPU,
        .id = spec->scope->fd,
    };
    for (place.cpu = -1; r == 0 && (place.cpu = cpuset_next(spec->cpus, place.cpu)) >= 0;) {
        r = source_add_row(source, spec, &place, (struct source_row){.cpu = place.cpu}, error);
        if (r == -ENODEV) /* it has just gone offline */
            r = 0;
    }
    if (r == 0 && spec->scope->kind == SCOPE_CGROUP)
        check_prior_use(source);
    return r < 0 && !scope_exists(spec->scope) ? scope_explain_gone(spec->scope, error) : r;
}

/* Every CPU of a socket would give the same counts, so a box is opened only where its driver says.
 */
static int open_boxes(struct source *source, const struct source_spec *spec, struct error *error)
{
    const struct pmus *boxes = &source->part->boxes;
    AUTO_FREE struct cpuset *masks = array_new(boxes->n, sizeof(*masks));
    size_t n_rows = 0;
    for (size_t box = 0; masks && box < boxes->n; box++) {
        int r = sysfs_cpus(&boxes->items[box], &masks[box]);
        if (r < 0)
            return error_system(error, r, "cannot find the CPUs of %s", boxes->items[box].name);
        CPUSET_FOREACH(cpu, &masks[box])
            if (!cpuset_has(spec->cpus, spec->topology->socket_of[cpu]))
                cpuset_remove(&masks[box], cpu);
        n_rows += cpuset_count(&masks[box]);
    }
    int r = masks ? source_reserve(source, spec, n_rows, error) : error_memory(error);
    for (size_t box = 0; r == 0 && box < boxes->n; box++) {
        struct group_place place = {.kind = PLACE_CPU, .cpu = -1, .box = boxes->items[box].type};
        while (r == 0 && (place.cpu = cpuset_next(&masks[box], place.cpu)) >= 0) {
            struct source_row row = {.cpu = spec->topology->socket_of[place.cpu],
                                     .box = (unsigned)box};
            r = source_add_row(source, spec, &place, row, error);
        }
    }
    return r;
}

int source_open(struct source *source, const struct source_spec *spec, struct error *error)
{
    if (source->switches)
        return open_cpus(source, spec, error) ?: switches_open(source, error);
    if (spec->scope->kind == SCOPE_PROCESS)
        return source_open_tasks(source, spec, error);
    return part_is_uncore(source->part) ? open_boxes(source, spec, error)
                                        : open_cpus(source, spec, error);
}
