/* A collector reads some measurements of a cgroup or a process tree. Each is a row of the table in
 * collectors.c, and all else is done for it: when to look, adding up a job's cgroups, records,
 * restarts, and every output.
 *
 * It is called on a thread of its own, so it may block, and may keep data in static variables. One
 * that hangs costs only its own figures. It gets a look when a target is new, then at intervals,
 * and when the target has gone or its watch ends. */
#pragma once

#include "daemon/base/last_usage.h"
#include "daemon/base/user.h"
#include "record/measurement.h"
#include "record/record.h"

#define COLLECTORS_MAX 16
#define COLLECTOR_MEASUREMENTS_MAX 13
#define GPU_LIST_MAX 1024

struct look_target {
    bool is_process;  /* with its descendants; or else it is a cgroup, with those below it */
    uint64_t id;      /* the pid, or the cgroup's id */
    int fd;           /* a pidfd, or the cgroup's directory; below 0 if it went unseen */
    int io_fd;        /* a process's, from proc_hold_io() */
    const char *name; /* a cgroup's */
    /* All that it has ever done is the watch's. Otherwise that begins with the first look. */
    bool whole;
    bool gone;     /* so this look is its last. A process may be a zombie */
    bool has_last; /* the BPF engine has read the cgroup as it went */
    struct last_usage last;
};

/* One that the collector leaves alone keeps its value. If the target has gone, a sum or a peak is
 * then marked as a lower bound. */
struct look_value {
    enum {
        LOOK_NONE,
        LOOK_SET,
        LOOK_ADDED,
        LOOK_UNKNOWN,
    } how;
    bool at_least; /* these two mark the total for good */
    bool estimate;
    uint64_t value;
    uint64_t highest; /* of a level that is set: the most that it has been since the last look */
    const char *why;  /* it is unknown */
    uint64_t before;  /* given: what was last set for this target, or 0 */
};

/* What is known of the job that the target is a cgroup of, as of this look. */
struct look_job {
    bool exists;           /* or else the watch is of a process or a cgroup, and the rest is 0 */
    bool confined;         /* its CPUs were given to it */
    bool suspended;        /* it is frozen */
    uint64_t memory_bytes; /* allocated on this node; 0 if the scheduler has not told */
    /* These are NULL unless the collector `needs_lists`. */
    const struct cpuset *cpus; /* that it may run on */
    const char *gpus;          /* that it was given: indices or UUIDs, with commas between them */
};

/* How the target shares the node with jobs, as of this look. */
struct look_tenancy {
    bool in_job; /* it is a job, or lies within one that its user may see */
    bool alone;  /* no other job has a cgroup */
    /* It differs between two looks if another job had a cgroup for any of that time, or may have.
     */
    uint64_t turnover;
    bool owns_cpus; /* it is a job, and no other may run on its CPUs */
    bool goes_on;   /* it, or another cgroup of its job, still exists */
};

struct look {
    struct look_target target;
    char watch[WATCH_ID_LENGTH + 1];
    struct look_job job;
    struct look_tenancy tenancy; /* for a collector that `needs_tenancy` */
    struct user user;   /* whose watch it is. A job's own is an admin's, and its owner reads it */
    bool first;         /* this collector has had no look at this target, even before a restart */
    bool last;          /* the target has gone, or the watch is ending */
    bool settled;       /* it has gone, and nothing ran in it after the prompt ones last looked */
    bool paused;        /* for a collector that `pauses` */
    uint64_t period_ns; /* between its regular looks */
    uint64_t age_ns;    /* of the watch, by the time that its records cover */
    uint64_t batch_ns;  /* when it went to the thread, with the others that have this time; or 0 */
    void *state;        /* see `size`. The looks at one job's cgroups share it, */
    void *scratch;      /* and this: see `scratch_size` */
    /* In the order of `measurements`, and then of `assists`. */
    struct look_value values[COLLECTOR_MEASUREMENTS_MAX];
};

/* A level as it is now, or a sum or a peak as the kernel keeps it, since any time in the past. A
 * sum that falls has been reset, and its total becomes a lower bound. */
static inline void look_set(struct look *look, size_t index, uint64_t value)
{
    look->values[index].how = LOOK_SET;
    look->values[index].value = value;
}

/* An amount since the last look, for a sum; and for the others, a value reached since then. */
static inline void look_add(struct look *look, size_t index, uint64_t value)
{
    look->values[index].how = LOOK_ADDED;
    look->values[index].value = value;
}

/* `why` must last for ever. Users read it, after "not measured: ". */
static inline void look_unknown(struct look *look, size_t index, const char *why)
{
    look->values[index].how = LOOK_UNKNOWN;
    look->values[index].why = why;
}

struct collector {
    const char *name;
    const struct measurement *measurements;
    size_t n;
    void (*read)(struct look *look);

    /* The rest is optional. */
    bool of_processes; /* as well as of cgroups */
    /* It stands in, for processes alone, for the one before it, and has the same measurements. */
    bool stands_in;
    /* It reads only files that never block and that go with the cgroup, and shares no static data.
     * It is then also called on the loop, at the moments when those may be about to go. */
    bool prompt;
    /* Its figures are the node's or a device's, so of a job's cgroups it looks only at the oldest.
     */
    bool once;
    /* Names of earlier collectors' measurements that it may give too, where those leave them
     * alone. A NULL ends them. One that it leaves alone lacks nothing for that. */
    const char *const *assists;
    /* It also gets a look at a job that is left alone on the node, or whose own CPUs change. */
    bool needs_tenancy;
    /* With that: the rounds leave out a job that it has found not to be alone. */
    bool only_alone;
    bool needs_lists; /* of the job's CPUs and GPUs. Not for one that is prompt */
    /* Why this node has none of its measurements, or NULL. It is called on the loop for each new
     * watch, so it may look for a file but not read one. */
    const char *(*absent)(void);
    /* What is missing or less exact on this node and could be mended, or NULL; and how to mend it.
     * It is called on the loop for `status`, even if absent() gives a reason, and must not block.
     * `cgroups` is the root of cgroup2, or below 0. */
    const char *(*limitation)(int cgroups, const char **remedy);
    /* Before read() is called for each of these. */
    void (*prepare)(const struct look *looks, size_t n);
    /* In place of read(), for one that is not prompt. The looks at one watch are side by side. */
    void (*read_all)(struct look *looks, size_t n);
    /* It holds something that another tool may need. It gets a look as a pause begins or ends, and
     * the tool starts after that. A pause is the target's if it is of its job or of the node. */
    bool pauses;
    /* It samples, so it has no part in the regular rounds. Its looks come at random times, on
     * average this far apart. That is asked on the loop after each. */
    uint64_t (*pace)(const void *state, uint64_t age_ns);
    /* It has this much memory for each watch, which starts as zeros. Only its looks use it, so it
     * may hold pointers. The hook releases those, on the loop, and must not block. */
    size_t scratch_size;
    void (*free_scratch)(void *scratch);

    /* It has this much state for each watch, which starts as zeros. A look has a copy, which then
     * takes the place of the original. These hooks run on the loop. */
    size_t size;
    /* If it holds pointers: gives a copy its own of what they point to, and frees that. */
    void (*copy)(void *state);
    void (*discard)(void *state);
    size_t loop_size;             /* so much more follows, which is in no look's copy */
    void (*release)(void *state); /* what that part points to, before it is cleared or freed */
    /* The copy has come back. `look` is the watch's first in that batch, and is yet to be added. */
    void (*take)(void *state, struct look *look, struct measured *totals);
    /* Works out some of its sums from the watch's other totals, before a record or a summary. Only
     * the prompt collectors' are up to date unless it is `after_round`. Returns the rows that it
     * has given, which are estimates. */
    uint64_t (*derive)(void *state, struct measured *totals, uint64_t age_ns, bool after_round);
    /* A look has been given up on, so the state may be out of date. */
    void (*give_up)(void *state);
    /* Appends members to a summary, each after a comma. */
    void (*conclude)(const void *state, struct buffer *out);
    /* The same for the member `memory`, unless an earlier collector has given it. */
    void (*conclude_memory)(const void *state, struct buffer *out);
    /* Appends members to the object that restore() gets after a restart, where it may be damaged.
     */
    void (*save)(const void *state, struct buffer *out);
    void (*restore)(void *state, const json_t *saved);
};

struct collectors {
    size_t n;
    const struct collector *rows[COLLECTORS_MAX];
    size_t first[COLLECTORS_MAX];    /* each one's first row in `table` */
    size_t n_values[COLLECTORS_MAX]; /* in a look, and the row of each */
    uint8_t row_of[COLLECTORS_MAX][COLLECTOR_MEASUREMENTS_MAX];
    struct measurement_table table;
};

/* Filled by collectors_init(), and constant after that. */
extern struct collectors collectors;
void collectors_init(void);

/* Its rows in `table`. */
static inline uint64_t collector_rows(size_t collector)
{
    return (ROW_BIT(collectors.rows[collector]->n) - 1) << collectors.first[collector];
}
