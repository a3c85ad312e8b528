/* A thread table is the threads of one process tree, each with what it has counted since the last
 * tick. It is told of every fork, exec and exit on the machine, in order, and keeps those of its
 * own. */
#pragma once

#include "daemon/source/perf/switches.h"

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

#define THREAD_TABLE_BUCKETS 4096

struct thread_table {
    const struct plan *plan;
    pid_t target;
    size_t n;
    unsigned flaws;
    bool guarded; /* it is an ordinary user's */
    /* Records were lost, so any member may have run a set-uid program, or left its id to somebody
     * else's task. Until the next muster none earns, is renamed or has a child. */
    bool suspect;
    TAILQ_HEAD(, member) members;                      /* oldest first */
    LIST_HEAD(, member) buckets[THREAD_TABLE_BUCKETS]; /* of those that have not ended */
};

/* What a tick gives for each member. */
struct thread_table_row {
    struct listed_thread id;
    struct tally counts[]; /* by event */
};

/* It must start zeroed. */
void thread_table_init(struct thread_table *thread_table, const struct plan *plan, pid_t target);
void thread_table_destroy(struct thread_table *thread_table);
struct member *thread_table_find(const struct thread_table *thread_table, pid_t tid);

/* Adds those that are new, and drops those that are no more. */
void thread_table_muster(struct thread_table *thread_table, const struct task_table *task_table);
void thread_table_fork(struct thread_table *thread_table, pid_t parent_tid, pid_t pid, pid_t tid,
                       uint64_t time_ns);
void thread_table_name(struct thread_table *thread_table, pid_t pid, pid_t tid, const char *comm,
                       bool is_exec);
void thread_table_exit(struct thread_table *thread_table, pid_t tid);
void thread_table_end(struct member *member);

size_t thread_table_row_size(const struct thread_table *thread_table);
/* Appends a row for each member, and starts them all again from nothing. Returns how many. */
size_t thread_table_report(struct thread_table *thread_table, struct buffer *rows);
