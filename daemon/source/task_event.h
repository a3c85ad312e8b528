/* What the kernel's records in a ring say of tasks: forks, exits, execs, names and mappings. */
#pragma once

#include "pmu/ring.h"

/* Where the identifier, the task and the time are asked for, a sample starts with these. */
struct sample_start {
    struct perf_event_header header;
    uint64_t id;
    pid_t pid, tid;
    uint64_t time;
};

/* And every other record ends with them. */
struct sample_id {
    pid_t pid, tid;
    uint64_t time;
    uint64_t id;
};

static inline const struct sample_id *sample_id_of(const struct perf_event_header *record)
{
    return (const struct sample_id *)((const char *)record + record->size) - 1;
}

static inline uint64_t sample_time(const struct perf_event_header *record)
{
    if (record->size < sizeof(struct sample_start))
        return 0;
    return record->type == PERF_RECORD_SAMPLE ? ((const struct sample_start *)record)->time
                                              : sample_id_of(record)->time;
}

struct task_event {
    enum {
        TASK_EVENT_NONE, /* the record is about something else */
        TASK_EVENT_FORK,
        TASK_EVENT_EXIT,
        TASK_EVENT_EXEC,
        TASK_EVENT_RENAME,
        TASK_EVENT_MAP,
    } kind;
    pid_t pid, tid;
    pid_t ppid, ptid; /* of a fork */
    const char *name; /* of an exec or a rename; it lies in the record */
};

static inline struct task_event task_event_decode(const struct perf_event_header *record)
{
    const pid_t *id = (const pid_t *)(record + 1);
    bool exec = record->misc & PERF_RECORD_MISC_COMM_EXEC;
    switch (record->type) {
    case PERF_RECORD_FORK:
        return (struct task_event){TASK_EVENT_FORK, id[0], id[2], .ppid = id[1], .ptid = id[3]};
    case PERF_RECORD_EXIT:
        return (struct task_event){TASK_EVENT_EXIT, .pid = id[0], .tid = id[2]};
    case PERF_RECORD_COMM:
        return (struct task_event){exec ? TASK_EVENT_EXEC : TASK_EVENT_RENAME, id[0], id[1],
                                   .name = (const char *)&id[2]};
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        return (struct task_event){TASK_EVENT_MAP, .pid = id[0], .tid = id[1]};
    default:
        return (struct task_event){0};
    }
}
