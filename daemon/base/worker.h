/* A thread for work that may block, which the event loop must never do.
 *
 * Tasks run one at a time. run() is called on the thread and may touch only what the task owns;
 * done() is then called from the loop, and frees the task. */
#pragma once

#include <pthread.h>
#include <systemd/sd-event.h>

#include "util/macro.h"

struct task {
    void (*run)(struct task *task); /* NULL for a task that only waits its turn */
    void (*done)(struct task *task);
    /* The worker's. */
    uid_t uid;
    uint64_t round;
    TAILQ_ENTRY(task) link;
};

/* The done() of a task that is the first member of its allocation, and leaves nothing else. */
void task_free(struct task *task);

struct worker;

int worker_new(sd_event *loop, const char *name, int priority, struct worker **result);
/* The worker must be idle. */
void worker_free(struct worker *worker);
/* The task runs after all that were submitted before it. */
void worker_submit(struct worker *worker, struct task *task);
/* It runs after that user's earlier tasks, and users take turns: however many tasks one of them has
 * waiting, another's next waits for one of those, and for the one that is running. */
void worker_submit_for(struct worker *worker, struct task *task, uid_t uid);
/* Whether a task's done() is still to be called. */
bool worker_busy(const struct worker *worker);

/* Starts a named thread with a small stack. */
int thread_start(pthread_t *thread, const char *name, void *(*function)(void *), void *argument);
