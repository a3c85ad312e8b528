#include "daemon/source/switches.h"

#include <sys/ioctl.h>

#include "daemon/base/proc.h"
#include "pmu/kernel.h"
#include "util/clock.h"

#define RINGS_SIZE ((size_t)16 << 20)
#define RING_SIZE_MIN ((size_t)128 << 10)
#define RING_SIZE_MAX ((size_t)1 << 20)
#define PROVOKE_PERIOD_NS (200 * NS_PER_US)
#define PROVOKE_TIMEOUT_NS (200 * NS_PER_MS)

struct switches *switches_new(const struct part *part)
{
    static const struct event_code trigger = {
        .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_CONTEXT_SWITCHES, .mode = MODE_ALL};
    struct switches *switches = calloc(1, sizeof(*switches));
    struct part *own = &switches->part;
    own->core = part->core;
    own->counters = array_new(part->n_counters + part->n_groups, sizeof(*own->counters));
    own->groups = array_new(part->n_groups, sizeof(*own->groups));
    for (const struct part_group *g = part->groups; g < part->groups + part->n_groups; g++) {
        own->groups[own->n_groups++] = (struct part_group){own->n_counters, g->n + 1, g->kind};
        memcpy(&own->counters[own->n_counters], &part->counters[g->first], g->n * sizeof(trigger));
        own->n_counters += g->n;
        own->counters[own->n_counters++] = trigger;
    }
    return switches;
}

void switches_free(struct switches *switches)
{
    if (switches)
        part_free(&switches->part);
    free(switches);
}

static int trigger_fd(const struct source *source, size_t row, size_t group)
{
    const struct part_group *g = &source->part->groups[group];
    return source->fds[row * source->part->n_counters + g->first + g->n - 1];
}

int switches_fd(const struct source *source, size_t row)
{
    return trigger_fd(source, row, 0);
}

static int map_row(struct source *source, size_t row, size_t size)
{
    struct switches *switches = source->switches;
    size_t n_groups = source->part->n_groups;
    int r = ring_map(&switches->rings[row], switches_fd(source, row), size);
    for (size_t g = 0; r == 0 && g < n_groups; g++) {
        int fd = trigger_fd(source, row, g);
        if (ioctl(fd, PERF_EVENT_IOC_ID, &switches->ids[row * n_groups + g]) < 0 ||
            (g > 0 && ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, switches_fd(source, row)) < 0))
            r = negative_errno();
    }
    return r;
}

int switches_open(struct source *source, struct error *error)
{
    struct switches *switches = source->switches;
    switches->rings = array_new(source->n_rows, sizeof(*switches->rings));
    switches->ids = array_new(source->n_rows * source->part->n_groups, sizeof(*switches->ids));
    size_t size = RING_SIZE_MAX;
    while (size > RING_SIZE_MIN && size * source->n_rows > RINGS_SIZE)
        size /= 2;
    int r = 0;
    while (r == 0 && switches->n_rings < source->n_rows)
        r = map_row(source, switches->n_rings++, size);
    if (r == -ENOBUFS)
        return error_set(error, ERROR_RESOURCES,
                         "no locked memory is left to count by thread; stop a watch, or raise "
                         "hpcd's limit (LimitMEMLOCK, ulimit -l)");
    if (r < 0)
        return error_system(error, r, "cannot follow the CPUs' context switches");

    switches_provoke(source);
    r = switches_list(source, &switches->task_table);
    if (!scope_exists(source->scope))
        return scope_explain_gone(source->scope, error);
    if (r == -E2BIG)
        return error_set(error, ERROR_TOO_LARGE,
                         "the process has more than %d threads and descendants; watch its cgroup",
                         TASKS_MAX);
    return r < 0 ? error_system(error, r, "cannot list the process's threads") : 0;
}

void switches_close(struct switches *switches)
{
    if (!switches)
        return;
    while (switches->n_rings > 0)
        ring_unmap(&switches->rings[--switches->n_rings]);
    free(TAKE(switches->rings));
    free(TAKE(switches->ids));
    buffer_free(&switches->task_table.threads);
}

static uint64_t head_of(const struct source *source, size_t row)
{
    return __atomic_load_n(&source->switches->rings[row].page->data_head, __ATOMIC_ACQUIRE);
}

/* A clock that fires once. */
static int open_alarm(const struct source *source, size_t row)
{
    struct perf_event_attr attr = {
        .size = sizeof(attr),
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = PROVOKE_PERIOD_NS,
        .sample_type = SWITCH_SAMPLE_TYPE,
        .sample_id_all = 1,
        .disabled = 1,
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC,
    };
    int fd = kernel_open(&attr, -1, source->rows[row].cpu, -1, 0);
    if (fd >= 0 && (ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, switches_fd(source, row)) < 0 ||
                    ioctl(fd, PERF_EVENT_IOC_REFRESH, 1) < 0))
        fd_close(&fd);
    return fd;
}

void switches_provoke(const struct source *source)
{
    AUTO_FREE struct alarm {
        uint64_t head;
        int fd;
    } *alarms = array_new(source->n_rows, sizeof(*alarms));
    for (size_t row = 0; row < source->n_rows; row++) {
        alarms[row].head = head_of(source, row);
        alarms[row].fd = open_alarm(source, row);
    }
    uint64_t deadline = monotonic_ns() + PROVOKE_TIMEOUT_NS;
    for (size_t row = 0; row < source->n_rows; row++) {
        while (alarms[row].fd >= 0 && head_of(source, row) == alarms[row].head &&
               monotonic_ns() < deadline)
            usleep(PROVOKE_PERIOD_NS / NS_PER_US);
        fd_close(&alarms[row].fd);
    }
}

int switches_list(const struct source *source, struct task_table *task_table)
{
    CLEANUP(task_list_free) struct task_list tasks = {0};
    task_table->from_ns = monotonic_ns();
    int r = proc_scan((pid_t)source->scope->id, &source->user, &tasks);
    for (size_t i = 0; r == 0 && i < tasks.n; i++) {
        struct listed_thread thread = {.pid = proc_leader(tasks.tids[i]), .tid = tasks.tids[i]};
        if (thread.pid > 0 && proc_thread_name(thread.tid, thread.tid, thread.comm))
            buffer_add(&task_table->threads, &thread, sizeof(thread));
    }
    task_table->until_ns = monotonic_ns();
    task_table->denied = tasks.denied > 0;
    /* The pid may have passed to another process. */
    if (!scope_exists(source->scope))
        buffer_clear(&task_table->threads);
    return r;
}
