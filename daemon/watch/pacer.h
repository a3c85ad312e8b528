/* A pacer is a thread that keeps one watch's time, so that the loop need not.
 *
 * It ticks on multiples of the interval in wall time, and never makes up for a tick that it missed.
 * What the ticks find is posted to a bounded queue, which the loop empties when it likes. The
 * thread rests whenever it has had more than its share of a CPU. */
#pragma once

#include <stdatomic.h>

#include "daemon/account.h"
#include "daemon/worker.h"
#include "util/buffer.h"

/* Set the first five; zero the rest. */
struct pacer {
    uint64_t interval_ns; /* 0 for no ticks */
    /* On the thread. `throttled` says that it has had to rest since the tick before. */
    void (*tick)(struct pacer *pacer, bool throttled);
    /* Optional. Also on the thread, when `fd` is readable. */
    void (*attend)(struct pacer *pacer);
    int fd;
    /* On the loop, once the thread has ended. It frees the pacer's owner. */
    void (*stopped)(struct pacer *pacer);

    struct account *account;
    uint64_t phase_ns;
    uint64_t started_ns;
    uint64_t charged_ns;
    pthread_t thread;
    struct task joining;
    int stop_fd;
    atomic_bool stopping;
    atomic_uint share; /* one part in this many */
    _Atomic uint64_t cpu_ns;
    pthread_mutex_t lock; /* guards the queue */
    struct buffer queue;
};

/* `account` is NULL for an admin. After a failure there is nothing to stop. */
int pacer_start(struct pacer *pacer, struct account *account);
/* Returns at once. `worker` waits for the thread. */
void pacer_stop(struct pacer *pacer, struct worker *worker);

bool pacer_has_room(struct pacer *pacer);
/* Posts all of it or, if the queue is full, nothing; and says which. */
bool pacer_post(struct pacer *pacer, const void *data, size_t size);
/* Replaces the contents of `out` with the queue's. Returns the thread's CPU time since the last
 * call. */
uint64_t pacer_collect(struct pacer *pacer, struct buffer *out);
/* The share of a CPU that the thread has had. */
double pacer_load(const struct pacer *pacer);
/* How many ticks fell due between two that were made. */
uint64_t pacer_missed(const struct pacer *pacer, uint64_t before_ns, uint64_t after_ns);
