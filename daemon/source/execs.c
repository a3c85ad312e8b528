#include "daemon/source/execs.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>

#include "daemon/source/task_event.h"
#include "pmu/kernel.h"
#include "util/clock.h"

#define RING_SIZE 16384
/* A ring with less room than this may have dropped a mapping's record. */
#define RING_MARGIN 1024

/* What matters of any of the kernel's records. */
struct record {
    uint64_t time_ns;
    struct task_event event; /* less its name */
    char name[PROGRAM_NAME_SIZE];
};

struct process {
    struct stopped_exec exec;
    bool loading; /* it has made an exec, and mapped nothing since */
};

bool execs_allow(const struct plan *plan)
{
    for (const struct event *e = plan->list.events; e < plan->list.events + plan->list.n; e++)
        if (!e->unavailable &&
            (e->code.type != PERF_TYPE_SOFTWARE || e->code.config > PERF_COUNT_SW_PAGE_FAULTS_MAJ))
            return false;
    return true;
}

static struct perf_event_attr dummy_attr(void)
{
    return (struct perf_event_attr){
        .size = sizeof(struct perf_event_attr),
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_DUMMY,
        .sample_type = PERF_SAMPLE_TIME,
        .sample_id_all = 1,
        .exclude_kernel = 1,
        .exclude_hv = 1,
        .use_clockid = 1,
        .clockid = CLOCK_BOOTTIME,
        .watermark = 1,
        .wakeup_watermark = 1,
    };
}

/* Each ring belongs to an idle event on the daemon itself, and so outlives any task. */
int execs_open(struct execs *execs, const struct cpuset *cpus)
{
    execs->rings = array_new(cpuset_count(cpus), sizeof(*execs->rings));
    execs->fd = epoll_create1(EPOLL_CLOEXEC);
    int r = execs->fd >= 0 ? 0 : negative_errno();
    for (int cpu = -1; r == 0 && (cpu = cpuset_next(cpus, cpu)) >= 0;) {
        struct perf_event_attr attr = dummy_attr();
        attr.disabled = 1;
        struct exec_ring *ring = &execs->rings[execs->n_rings++];
        *ring = (struct exec_ring){.cpu = cpu, .fd = kernel_open(&attr, getpid(), cpu, -1, 0)};
        r = ring->fd < 0 ? ring->fd : ring_map(&ring->ring, ring->fd, RING_SIZE);
        struct epoll_event event = {.events = EPOLLIN};
        if (r == 0 && epoll_ctl(execs->fd, EPOLL_CTL_ADD, ring->fd, &event) < 0)
            r = negative_errno();
    }
    if (r < 0)
        execs_close(execs);
    return r;
}

/* On all CPUs or none: a mapping that went unseen would make any program seem stopped. */
static void follow_task(const struct execs *execs, pid_t tid, struct buffer *fds)
{
    int *own = (int *)buffer_reserve(fds, execs->n_rings * sizeof(int));
    size_t n = 0;
    bool whole = true;
    for (; whole && n < execs->n_rings; n++) {
        struct perf_event_attr attr = dummy_attr();
        attr.inherit = attr.comm = attr.comm_exec = attr.mmap = attr.task = attr.disabled = 1;
        own[n] = kernel_open(&attr, tid, execs->rings[n].cpu, -1, 0);
        whole = own[n] >= 0 && ioctl(own[n], PERF_EVENT_IOC_SET_OUTPUT, execs->rings[n].fd) == 0;
    }
    for (size_t i = 0; i < n; i++) {
        if (whole)
            kernel_enable(own[i]);
        else
            fd_close(&own[i]);
    }
    fds->size += whole ? n * sizeof(int) : 0;
}

void execs_follow(const struct execs *execs, const struct task_list *tasks, size_t max_fds,
                  struct buffer *fds)
{
    for (size_t i = 0; i < tasks->n && fds->size / sizeof(int) + execs->n_rings <= max_fds; i++)
        follow_task(execs, tasks->tids[i], fds);
}

void execs_close(struct execs *execs)
{
    for (size_t i = 0; i < execs->n_rings; i++) {
        ring_unmap(&execs->rings[i].ring);
        fd_close(&execs->rings[i].fd);
    }
    free(execs->rings);
    fd_close(&execs->fd);
    buffer_free(&execs->records);
    map_free(&execs->processes, free);
    *execs = (struct execs){.fd = -1};
}

static struct process *find(struct execs *execs, pid_t pid, bool make)
{
    struct process *process = map_get(&execs->processes, OBJECT_KEY(pid));
    if (process || !make)
        return process;
    process = malloc(sizeof(*process));
    *process = (struct process){.exec.pid = pid};
    map_put(&execs->processes, OBJECT_KEY(process->exec.pid), process);
    return process;
}

void execs_note_childless(struct execs *execs, pid_t pid)
{
    *find(execs, pid, true) = (struct process){.exec = {.pid = pid, .childless = true}};
}

/* The event has no kind if it does not matter, as when it is a thread's. */
static struct record decode(const struct perf_event_header *header)
{
    struct record record = {.event = task_event_decode(header)};
    struct task_event *event = &record.event;
    memcpy(&record.time_ns, (const char *)header + header->size - sizeof(record.time_ns),
           sizeof(record.time_ns));
    const char *name = TAKE(event->name);
    if (name)
        memcpy(record.name, name, strnlen(name, sizeof(record.name) - 1));
    bool of_task = event->kind == TASK_EVENT_FORK || event->kind == TASK_EVENT_EXIT;
    if (event->kind == TASK_EVENT_RENAME || (of_task && event->pid != event->tid))
        event->kind = TASK_EVENT_NONE;
    return record;
}

static int compare_times(const void *left, const void *right)
{
    const struct record *a = left, *b = right;
    return (a->time_ns > b->time_ns) - (a->time_ns < b->time_ns);
}

static void apply(struct execs *execs, const struct record *record, struct buffer *stopped)
{
    const struct task_event *event = &record->event;
    pid_t pid = event->kind == TASK_EVENT_FORK ? event->ppid : event->pid;
    struct process *process = find(execs, pid, event->kind == TASK_EVENT_EXEC);
    if (event->kind == TASK_EVENT_FORK)
        execs_note_childless(execs, event->pid);
    if (!process)
        return;
    if (event->kind == TASK_EVENT_FORK) {
        process->exec.childless = false;
    } else if (event->kind == TASK_EVENT_EXEC) {
        memcpy(process->exec.name, record->name, sizeof(record->name));
        process->exec.ticks = record->time_ns / proc_ticks_ns(1);
        process->loading = true;
    } else if (event->kind == TASK_EVENT_MAP) {
        process->loading = false;
    } else if (event->kind == TASK_EVENT_EXIT) {
        if (process->loading)
            buffer_add(stopped, &process->exec, sizeof(process->exec));
        free(map_remove(&execs->processes, OBJECT_KEY(pid)));
    }
}

/* All that led up to a record from before `now` is in the rings by then. Later ones wait. */
bool execs_read(struct execs *execs, struct buffer *stopped)
{
    struct epoll_event ready[256];
    while (epoll_wait(execs->fd, ready, ARRAY_SIZE(ready), 0) == ARRAY_SIZE(ready))
        continue;
    uint64_t now = clock_ns(CLOCK_BOOTTIME);
    uint64_t whole_from = 0, whole_until = now; /* no record is missing between these */
    bool any = false;
    buffer_clear(&execs->records);
    for (size_t i = 0; i < execs->n_rings; i++) {
        struct ring *ring = &execs->rings[i].ring;
        uint64_t last_ns = 0;
        bool full = ring_used(ring) + RING_MARGIN > ring->size;
        for (const struct perf_event_header *header; (header = ring_peek(ring)); ring_pop(ring)) {
            struct record record = decode(header);
            any = true;
            if (record.time_ns >= now)
                break;
            if (header->type == PERF_RECORD_LOST && last_ns > 0)
                whole_until = MIN(whole_until, last_ns);
            else if (header->type == PERF_RECORD_LOST)
                whole_from = MAX(whole_from, record.time_ns);
            else if (record.event.kind)
                buffer_add(&execs->records, &record, sizeof(record));
            last_ns = record.time_ns;
        }
        whole_until = full ? MIN(whole_until, last_ns) : whole_until;
    }
    struct record *records = (struct record *)execs->records.data;
    size_t n = execs->records.size / sizeof(*records);
    if (n > 0)
        qsort(records, n, sizeof(*records), compare_times);
    if (whole_from > 0)
        map_free(&execs->processes, free);
    for (size_t i = 0; i < n; i++)
        if (records[i].time_ns >= whole_from && records[i].time_ns <= whole_until)
            apply(execs, &records[i], stopped);
    if (whole_until < now)
        map_free(&execs->processes, free);
    if (whole_from > 0 || whole_until < now)
        execs->lost_ns = monotonic_ns();
    return any;
}
