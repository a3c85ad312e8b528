/* The part of the memory collector's work that needs the processes. The collector of tasks calls it
 * from its own thread, so that one walk serves both. */
#pragma once

#include "daemon/collect/memory.h"

/* Sizes are in bytes, and 0 where they are not known. */
struct process_memory {
    pid_t pid;
    pid_t parent;
    uint64_t start_ns;          /* CLOCK_MONOTONIC, like the next */
    uint64_t end_ns;            /* 0 while it lives */
    bool forked;                /* and has made no exec since: PF_FORKNOEXEC */
    bool oom_killed;            /* of one that has ended */
    uint64_t anon, shmem, file; /* resident, now or as it ended */
    uint64_t swap;
    uint64_t peak;   /* of those three together */
    uint64_t faults; /* minor and major, of all its threads and not of its children */
};

/* For the collector's `assists`, in the order of MEMORY_NEEDED and the rest. */
#define MEMORY_OF_TASKS_ASSISTS                                                           \
    "memory.needed_bytes", "memory.limit_bytes", "memory.swap_bytes", "memory.oom_kills", \
        "memory.limit_ooms"

#define MEMORY_HOLDERS_MAX 64

/* A part of the state of the collector of tasks. */
struct memory_of_tasks {
    struct memory_facts facts;
    bool controlled;
    uint64_t most;   /* that it has needed */
    uint64_t doubt;  /* the most that it may have needed while shared pages were not told apart */
    uint64_t mapped; /* the most that a process has had of mapped files */
    uint64_t kills;  /* that were seen */
    uint64_t node_kills;       /* as of the last look */
    uint64_t huge_first, huge; /* the node's huge pages ever: before the target's, and since */
    bool lacks_exits;          /* of some time */
    bool is_process;           /* whose parent may know more */

    /* The rest is of the target that the facts follow, and is not saved. */
    uint64_t look_ns;
    uint64_t faults;           /* the most that one process has taken */
    uint64_t suspect_until_ns; /* a kill on the node may have been of one of its processes */
    bool suspect_at_limit;
    uint64_t surplus; /* by which the guess from page faults was too high then */
    struct sharing {
        uint64_t ns;
        uint64_t summed, guessed, distinct;
    } sharing; /* when shared pages were last told apart */
    size_t n_holders;
    struct memory_holder {
        pid_t pid;
        uint32_t own, shared, peak; /* in pages */
    } holders[MEMORY_HOLDERS_MAX];  /* its largest processes at the last look */
};

/* Once for each batch of looks. */
void memory_of_tasks_prepare(void);
/* `processes` are the target's that live, and those that have ended since its last look, in any
 * order, which this changes. `exits_seen` says that none of the latter is missing. `first` is the
 * index of the first value that it assists with. */
void memory_of_tasks_read(struct look *look, size_t first, struct memory_of_tasks *state,
                          struct process_memory *processes, size_t n, bool exits_seen);
void memory_of_tasks_conclude(const struct memory_of_tasks *state, struct buffer *out);
void memory_of_tasks_save(const struct memory_of_tasks *state, struct buffer *out);
/* Takes the whole object that the collector's restore() gets. */
void memory_of_tasks_restore(struct memory_of_tasks *state, const json_t *saved);
