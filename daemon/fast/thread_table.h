/* A thread table is the threads of one process tree, each with what it has counted since the last
 * tick. It is told of every fork, exec and exit on the machine, in order, and keeps those of its
 * own. */
#pragma once

#include "daemon/source/switches.h"
#include "daemon/source/task_event.h"
#include "util/map.h"

struct thread_count {
    uint64_t count;
    uint64_t enabled; /* the thread's time on CPUs that have the event */
    uint64_t running;
    bool disturbed; /* without this, the two differ only by the moments of their reading */
    bool spoiled;   /* another tool has written to the counter: see pmu/bound.h */
};

struct counted_thread {
    struct listed_thread id;
    uint64_t known_ns; /* when it last proved to be ours */
    bool held;         /* nothing counts before its exec */
    bool unloaded;     /* it has begun an exec, and mapped nothing yet */
    bool exiting;      /* it ends with its time slice */
    bool vanished;     /* it ends at the next tick, whose records may yet tell more */
    bool ended;        /* it has one more row to give */
    TAILQ_ENTRY(counted_thread) link;
    struct thread_count counts[]; /* by event */
};

struct thread_table {
    const struct plan *plan;
    pid_t target;
    size_t n;
    unsigned flaws;
    bool guarded; /* it is an ordinary user's */
    /* Records were lost, so any thread may have run a set-uid program, or left its id to somebody
     * else's task. Until the next listing none is counted, is renamed or has a child. */
    bool suspect;
    TAILQ_HEAD(, counted_thread) threads; /* oldest first */
    struct map by_tid;                    /* of those that have not ended */
};

/* What a tick gives for each thread. */
struct thread_table_row {
    struct listed_thread id;
    struct tally counts[]; /* by event */
};

/* It must start zeroed. */
void thread_table_init(struct thread_table *table, const struct plan *plan, pid_t target);
void thread_table_destroy(struct thread_table *table);
struct counted_thread *thread_table_find(const struct thread_table *table, pid_t tid);

/* Adds those that are new, and drops those that are no more. */
void thread_table_merge(struct thread_table *table, const struct task_table *task_table);
void thread_table_apply(struct thread_table *table, const struct task_event *event,
                        uint64_t time_ns);
/* `thread` may be NULL. */
void thread_table_end(struct thread_table *table, struct counted_thread *thread);

size_t thread_table_row_size(const struct thread_table *table);
/* Appends a row for each thread, and starts them all again from nothing. Returns how many. */
size_t thread_table_report(struct thread_table *table, struct buffer *rows);
