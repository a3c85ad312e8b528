/* A tick thread is a thread that keeps one watch's time, so that the loop need not.
 *
 * It ticks on multiples of the interval in wall time, and never makes up for a tick that it missed.
 * What the ticks find goes into a bounded queue, which the loop empties when it likes. The
 * thread rests whenever it has had more than its share of a CPU. */
#pragma once

#include <stdatomic.h>

#include "daemon/base/quota.h"
#include "daemon/base/worker.h"
#include "util/buffer.h"

/* Set the first five; zero the rest. */
struct tick_thread {
    uint64_t interval_ns; /* 0 for no ticks */
    /* On the thread. `throttled` says that it has had to rest since the tick before. */
    void (*tick)(struct tick_thread *tick_thread, bool throttled);
    /* Optional. Also on the thread, when `fd` is readable. */
    void (*on_readable)(struct tick_thread *tick_thread);
    int fd;
    /* On the loop, once the thread has ended. It frees the tick thread's owner. */
    void (*stopped)(struct tick_thread *tick_thread);

    struct quota *quota;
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

/* `quota` is NULL for an admin. After a failure there is nothing to stop. */
int tick_thread_start(struct tick_thread *tick_thread, struct quota *quota);
/* Returns at once. `worker` waits for the thread. */
void tick_thread_stop(struct tick_thread *tick_thread, struct worker *worker);

bool tick_thread_has_room(struct tick_thread *tick_thread);
/* Queues all of it or, if the queue is full, nothing; and says which. */
bool tick_thread_enqueue(struct tick_thread *tick_thread, const void *data, size_t size);
/* Replaces the contents of `out` with the queue's. Returns the thread's CPU time since the last
 * call. */
uint64_t tick_thread_collect(struct tick_thread *tick_thread, struct buffer *out);
/* The share of a CPU that the thread has had. */
double tick_thread_load(const struct tick_thread *tick_thread);
/* How many ticks fell due between two that were made. */
uint64_t tick_thread_missed(const struct tick_thread *tick_thread, uint64_t before_ns,
                            uint64_t after_ns);
