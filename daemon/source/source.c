#include "daemon/source/source.h"

#include <linux/perf_event.h>

#include "daemon/account.h"
#include "daemon/source/usage.h"
#include "util/clock.h"

static size_t width(const struct source *source)
{
    return source->recipe->plan.n_counters;
}

static bool needs_clock(const struct source *source)
{
    const struct plan *plan = &source->recipe->plan;
    return source->scope->kind == SCOPE_PROCESS && !source->follows_tasks &&
           plan->groups[plan->n_groups - 1].hardware;
}

size_t source_descriptors(const struct source *source)
{
    size_t rows = 0;
    for (size_t i = 0; i < source->n_rows; i++)
        rows += !source->rows[i].closed;
    return rows == 0
               ? 0
               : rows * (width(source) + needs_clock(source)) + (source->sentinel.ring != NULL);
}

static int read_row(struct source *source, size_t index)
{
    const struct plan *plan = &source->recipe->plan;
    struct source_row *row = &source->rows[index];
    /* The clock is read before the groups and was enabled after them. It is therefore never ahead
     * of a group that ran all the time, and no exact count is taken for an estimate. */
    struct reading clock = {0};
    int r = row->clock_fd < 0 ? 0 : group_read(&row->clock_fd, 1, &clock);

    bool broken = false;
    for (size_t g = 0; r >= 0 && g < plan->n_groups; g++) {
        const struct plan_group *group = &plan->groups[g];
        size_t first = index * plan->n_counters + group->first;
        struct reading *readings = &source->readings[first];
        uint64_t missed = readings->enabled - readings->running;
        r = group_read(&source->fds[first], group->n, readings);
        broken |= r == GROUP_BROKEN;
        if (r < 0 || (group->hardware && row->clock_fd < 0))
            continue;
        /* Software events miss nothing, whatever their time enabled says of other CPUs. */
        if (clock.running > readings->running + missed && group->hardware)
            missed = clock.running - readings->running;
        for (size_t i = 0; i < group->n; i++)
            readings[i].enabled = readings[i].running + missed;
    }
    row->ended = broken;
    return MIN(r, 0);
}

int source_refresh(struct source *source, uint64_t round)
{
    if (source->round == round)
        return 0;
    int result = 0;
    for (size_t i = 0; i < source->n_rows; i++) {
        int r = source->rows[i].ended ? 0 : read_row(source, i);
        result = result ?: r;
    }
    if (source->sentinel.ring && sentinel_tripped(&source->sentinel))
        source->flaws |= FLAW_PRIVILEGED_EXEC;
    source->read_ns = monotonic_ns();
    if (result == 0)
        source->round = round;
    return result;
}

void source_end_cpu(struct source *source, int cpu)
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

int source_reserve(struct source *source, const struct source_spec *spec, size_t n_rows,
                   struct error *error)
{
    size_t needed = n_rows * (width(source) + needs_clock(source));
    if (needed > spec->max_descriptors)
        return account_explain_descriptors(needed, spec->max_descriptors, error);
    source->rows = array_new(n_rows, sizeof(*source->rows));
    source->fds = array_new(n_rows * width(source), sizeof(*source->fds));
    source->readings = array_new(n_rows * width(source), sizeof(*source->readings));
    return source->rows && source->fds && source->readings ? 0 : error_memory(error);
}

static int explain(const struct source *source, const char *name, int r, struct error *error)
{
    static const char *const targets[] = {
        [SCOPE_SYSTEM] = "count the whole system",
        [SCOPE_PROCESS] = "count that process",
        [SCOPE_CGROUP] = "count a cgroup",
    };
    if (r == -EACCES || r == -EPERM)
        return probe_explain_denial(targets[source->scope->kind], error);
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
    fd_close(&source->rows[row].clock_fd);
}

int source_add_row(struct source *source, const struct group_place *place, struct error *error)
{
    static const struct event_code clock = {
        .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY, .mode = MODE_USER};
    const struct plan *plan = &source->recipe->plan;
    struct source_row *row = &source->rows[source->n_rows];
    int *fds = &source->fds[source->n_rows * width(source)];
    *row = (struct source_row){
        .cpu = place->cpu, .tid = place->kind == PLACE_TASK ? place->id : 0, .clock_fd = -1};
    for (size_t i = 0; i < width(source); i++)
        fds[i] = -1;

    int r = 0;
    size_t first = 0, culprit = 0;
    for (size_t g = 0; r == 0 && g < plan->n_groups; g++) {
        first = plan->groups[g].first;
        r = group_open(&plan->counters[first], plan->groups[g].n, place, &fds[first], &culprit);
        if (r == 0 && !place->from_exec)
            r = group_enable(&fds[first]);
    }
    if (r == 0 && needs_clock(source)) {
        r = group_open(&clock, 1, place, &row->clock_fd, &culprit);
        if (r == 0 && !place->from_exec)
            r = group_enable(&row->clock_fd);
    }
    if (r < 0) {
        close_row(source, source->n_rows);
        return explain(source, plan_counter_name(plan, first + culprit), r, error);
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
}

void source_close(struct source *source)
{
    while (source->n_rows > 0)
        close_row(source, --source->n_rows);
    sentinel_close(&source->sentinel);
    free(TAKE(source->rows));
    free(TAKE(source->fds));
    free(TAKE(source->readings));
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

int source_open_cpus(struct source *source, const struct source_spec *spec, struct error *error)
{
    int r = source_reserve(source, spec, cpuset_count(spec->cpus), error);
    struct group_place place = {
        .kind = spec->scope->kind == SCOPE_CGROUP ? PLACE_CGROUP : PLACE_CPU,
        .id = spec->scope->fd,
    };
    for (place.cpu = -1; r == 0 && (place.cpu = cpuset_next(spec->cpus, place.cpu)) >= 0;) {
        r = source_add_row(source, &place, error);
        if (r == -ENODEV) /* it has just gone offline */
            r = 0;
    }
    if (r == 0 && spec->scope->kind == SCOPE_CGROUP)
        check_prior_use(source);
    return r < 0 && !scope_exists(spec->scope) ? scope_explain_gone(spec->scope, error) : r;
}
