/* A crew is the threads of one process tree, each with what it has counted since the last tick.
 * It is told of every fork, exec and exit on the machine, in order, and keeps those of its own. */
#pragma once

#include "daemon/source/switches.h"

struct earned {
    uint64_t count;
    uint64_t enabled; /* the thread's time on CPUs that have the event */
    uint64_t running;
    bool disturbed; /* without this, the two differ only by the moments of their reading */
    bool spoiled;   /* another tool has written to the counter: see pmu/bound.h */
};

struct member {
    struct listed_thread id;
    uint64_t known_ns; /* when it last proved to be ours */
    bool held;         /* nothing counts before its exec */
    bool unloaded;     /* it has begun an exec, and mapped nothing yet */
    bool exiting;      /* it ends with its time slice */
    bool vanished;     /* it ends at the next tick, whose records may yet tell more */
    bool ended;        /* it has one more row to give */
    LIST_ENTRY(member) bucket_link;
    TAILQ_ENTRY(member) link;
    struct earned earned[]; /* by event */
};

#define CREW_BUCKETS 4096

struct crew {
    const struct plan *plan;
    pid_t target;
    size_t n;
    unsigned flaws;
    bool guarded; /* it is an ordinary user's */
    /* Records were lost, so any member may have run a set-uid program, or left its id to somebody
     * else's task. Until the next muster none earns, is renamed or has a child. */
    bool suspect;
    TAILQ_HEAD(, member) members;              /* oldest first */
    LIST_HEAD(, member) buckets[CREW_BUCKETS]; /* of those that have not ended */
};

/* What a tick gives for each member. */
struct crew_row {
    struct listed_thread id;
    struct tally counts[]; /* by event */
};

/* It must start zeroed. */
void crew_init(struct crew *crew, const struct plan *plan, pid_t target);
void crew_destroy(struct crew *crew);
struct member *crew_find(const struct crew *crew, pid_t tid);

/* Adds those that are new, and drops those that are no more. */
void crew_muster(struct crew *crew, const struct roster *roster);
void crew_fork(struct crew *crew, pid_t parent_tid, pid_t pid, pid_t tid, uint64_t time_ns);
void crew_name(struct crew *crew, pid_t pid, pid_t tid, const char *comm, bool is_exec);
void crew_exit(struct crew *crew, pid_t tid);
void crew_end(struct member *member);

size_t crew_row_size(const struct crew *crew);
/* Appends a row for each member, and starts them all again from nothing. Returns how many. */
size_t crew_report(struct crew *crew, struct buffer *rows);
