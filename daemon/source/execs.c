#include "daemon/source/execs.h"

#include <search.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>

#include "pmu/kernel.h"
#include "util/clock.h"

#define RING_SIZE 16384
/* A ring with less room than this may have dropped a mapping's record. */
#define RING_MARGIN 1024

/* What matters of any of the kernel's records. */
struct record {
    uint64_t time_ns;
    uint32_t type;
    pid_t pid;
    pid_t parent;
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
    if (!execs->rings)
        return -ENOMEM;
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
    if (!own)
        return;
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

static void forget_all(struct execs *execs)
{
    tdestroy(TAKE(execs->processes), free);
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
    forget_all(execs);
    *execs = (struct execs){.fd = -1};
}

static int compare_processes(const void *a, const void *b)
{
    return ((const struct process *)a)->exec.pid - ((const struct process *)b)->exec.pid;
}

static struct process *find(struct execs *execs, pid_t pid, bool make)
{
    struct process key = {.exec.pid = pid}, *made;
    struct process **found = tfind(&key, &execs->processes, compare_processes);
    if (found || !make || !(made = malloc(sizeof(*made))))
        return found ? *found : NULL;
    *made = key;
    if (!tsearch(made, &execs->processes, compare_processes))
        free(TAKE(made));
    return made;
}

void execs_note_childless(struct execs *execs, pid_t pid)
{
    struct process *process = find(execs, pid, true);
    if (process)
        *process = (struct process){.exec = {.pid = pid, .childless = true}};
}

/* The type is 0 for a record that does not matter, such as one of a thread. */
static struct record decode(const struct perf_event_header *header)
{
    const char *body = (const char *)(header + 1), *end = (const char *)header + header->size;
    struct record record = {0};
    pid_t ids[4] = {0};
    if (header->size < sizeof(*header) + sizeof(ids) + sizeof(record.time_ns))
        return record;
    memcpy(ids, body, sizeof(ids));
    memcpy(&record.time_ns, end - sizeof(record.time_ns), sizeof(record.time_ns));
    record.pid = ids[0];
    record.parent = ids[1];
    if (header->type == PERF_RECORD_COMM && header->misc & PERF_RECORD_MISC_COMM_EXEC) {
        const char *name = body + 2 * sizeof(pid_t);
        memcpy(record.name, name, strnlen(name, sizeof(record.name) - 1));
        record.type = header->type;
    }
    bool of_task = header->type == PERF_RECORD_FORK || header->type == PERF_RECORD_EXIT;
    if (of_task ? ids[0] == ids[2] : header->type != PERF_RECORD_COMM)
        record.type = header->type;
    return record;
}

static int compare_times(const void *left, const void *right)
{
    const struct record *a = left, *b = right;
    return (a->time_ns > b->time_ns) - (a->time_ns < b->time_ns);
}

static void apply(struct execs *execs, const struct record *record, struct buffer *stopped)
{
    pid_t pid = record->type == PERF_RECORD_FORK ? record->parent : record->pid;
    struct process *process = find(execs, pid, record->type == PERF_RECORD_COMM);
    if (record->type == PERF_RECORD_FORK)
        execs_note_childless(execs, record->pid);
    if (!process)
        return;
    if (record->type == PERF_RECORD_FORK) {
        process->exec.childless = false;
    } else if (record->type == PERF_RECORD_COMM) {
        memcpy(process->exec.name, record->name, sizeof(record->name));
        process->exec.ticks = record->time_ns / proc_ticks_ns(1);
        process->loading = true;
    } else if (record->type == PERF_RECORD_MMAP) {
        process->loading = false;
    } else if (record->type == PERF_RECORD_EXIT) {
        if (process->loading)
            buffer_add(stopped, &process->exec, sizeof(process->exec));
        tdelete(process, &execs->processes, compare_processes);
        free(process);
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
            if (record.type == PERF_RECORD_LOST && last_ns > 0)
                whole_until = MIN(whole_until, last_ns);
            else if (record.type == PERF_RECORD_LOST)
                whole_from = MAX(whole_from, record.time_ns);
            else if (record.type)
                buffer_add(&execs->records, &record, sizeof(record));
            last_ns = record.time_ns;
        }
        whole_until = full ? MIN(whole_until, last_ns) : whole_until;
    }
    struct record *records = (struct record *)execs->records.data;
    size_t n = execs->records.failed ? 0 : execs->records.size / sizeof(*records);
    if (n > 0)
        qsort(records, n, sizeof(*records), compare_times);
    if (whole_from > 0)
        forget_all(execs);
    for (size_t i = 0; i < n; i++)
        if (records[i].time_ns >= whole_from && records[i].time_ns <= whole_until)
            apply(execs, &records[i], stopped);
    if (whole_until < now || execs->records.failed)
        forget_all(execs);
    if (whole_from > 0 || whole_until < now)
        execs->lost_ns = monotonic_ns();
    return any;
}
