#include "pmu/group.h"

#include <time.h>

#include "pmu/kernel.h"

#define CHILD_RETRIES 16
#define TRIGGER_WAKE_BYTES 32768

struct group_data {
    uint64_t n;
    uint64_t enabled;
    uint64_t running;
    uint64_t values[EVENTS_MAX + 1];
};

const struct event_code clock_code = {
    .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY, .mode = MODE_USER};

static void make_trigger(struct perf_event_attr *attr, bool with_tasks)
{
    attr->sample_period = 1;
    attr->sample_type = SWITCH_SAMPLE_TYPE | PERF_SAMPLE_READ;
    attr->sample_id_all = 1;
    attr->context_switch = attr->task = attr->comm = attr->comm_exec = attr->mmap = with_tasks;
    attr->watermark = 1;
    attr->wakeup_watermark = TRIGGER_WAKE_BYTES;
}

int counter_open(struct perf_event_attr *attr, int pid, int cpu, int leader, unsigned long flags)
{
    int fd = kernel_open(attr, pid, cpu, leader, flags);
    if (fd != -EOPNOTSUPP || attr->exclude_host)
        return fd;
    struct perf_event_attr on_host = *attr;
    on_host.exclude_guest = 1;
    int second = kernel_open(&on_host, pid, cpu, leader, flags);
    return second >= 0 || is_shortage(second) ? second : fd;
}

static int open_member(const struct event_code *code, const struct group_place *place, int leader,
                       bool last)
{
    struct perf_event_attr attr = {
        .size = sizeof(attr),
        .type = place->box ?: code->type,
        .config = code->config,
        .config1 = code->config1,
        .config2 = code->config2,
        .bp_type = code->breakpoint_type,
        .read_format =
            PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
        .disabled = leader < 0,
        .enable_on_exec = leader < 0 && place->from_exec,
        .inherit = place->kind == PLACE_TASK,
        .exclude_user = !(code->mode & MODE_USER),
        .exclude_kernel = !(code->mode & MODE_KERNEL),
        .exclude_hv = code->mode != MODE_ALL,
        .exclude_host = code->side == SIDE_GUEST,
        .exclude_guest = code->side == SIDE_HOST,
    };
    if (place->trigger) {
        attr.use_clockid = 1;
        attr.clockid = CLOCK_MONOTONIC;
    }
    if (place->trigger && last)
        make_trigger(&attr, place->trigger == TRIGGER_WITH_TASKS);
    int pid = place->kind == PLACE_CPU ? -1 : place->id;
    return counter_open(&attr, pid, place->cpu, leader,
                        place->kind == PLACE_CGROUP ? PERF_FLAG_PID_CGROUP : 0);
}

int group_open(const struct event_code *codes, size_t n, const struct group_place *place, int *fds,
               size_t *culprit)
{
    for (size_t i = 0; i < n; i++) {
        int fd = open_member(&codes[i], place, i == 0 ? -1 : fds[0], i == n - 1);
        if (fd < 0) {
            group_close(fds, i);
            if (culprit)
                *culprit = i;
            /* Recent kernels say so of a leader whose task has just exited. */
            return fd == -ENODEV && i > 0 && place->kind == PLACE_TASK ? -ESRCH : fd;
        }
        fds[i] = fd;
    }
    return 0;
}

int group_enable(const int *fds)
{
    return kernel_enable(fds[0]);
}

int group_disable(const int *fds)
{
    return kernel_disable(fds[0]);
}

void group_close(int *fds, size_t n)
{
    while (n > 0)
        fd_close(&fds[--n]);
}

static int read_data(int fd, size_t n, struct group_data *data)
{
    size_t size = offsetof(struct group_data, values) + n * sizeof(uint64_t);
    ssize_t got = -ECHILD;
    for (int tries = 0; got == -ECHILD && tries < CHILD_RETRIES; tries++)
        got = kernel_read(fd, data, size);
    if (got < 0)
        return (int)got;
    return (size_t)got > offsetof(struct group_data, values) ? 0 : -ENODATA;
}

/* Each former member is now a group of one, and still holds its final count. */
static int read_broken(const int *fds, size_t n, struct reading *readings)
{
    for (size_t i = 0; i < n; i++) {
        struct group_data data;
        int r = read_data(fds[i], 1, &data);
        if (r < 0)
            return r;
        readings[i] = (struct reading){data.values[0], data.enabled, data.running};
    }
    return GROUP_BROKEN;
}

int group_read(const int *fds, size_t n, struct reading *readings)
{
    struct group_data data;
    int r = read_data(fds[0], n, &data);
    if (r < 0)
        return r;
    if (data.n != n)
        return read_broken(fds, n, readings);
    for (size_t i = 0; i < n; i++)
        readings[i] = (struct reading){data.values[i], data.enabled, data.running};
    return 0;
}
