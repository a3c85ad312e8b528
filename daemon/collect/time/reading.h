/* One look at where a target's threads are, as a sampler gives it.
 *
 * A sampler lists the threads that live, with the kernel's totals for each and the samples that it
 * has taken of each since the last look. The collector divides what each total has gained among
 * those samples. It also accounts for the threads that came and went unseen, so a sampler may leave
 * out any that it cannot read, or that the watch's user may not see. */
#pragma once

#include "daemon/collect/collector.h"
#include "daemon/collect/time/classes.h"

enum thread_count {
    THREAD_CPU_NS,
    THREAD_USER_TICKS, /* these two may have any one unit: only their ratio is used */
    THREAD_SYSTEM_TICKS,
    THREAD_QUEUED_NS,
    THREAD_READ_BYTES, /* these four only place the target's I/O in time, and may be left 0 */
    THREAD_WRITE_BYTES,
    THREAD_READ_CALLS,
    THREAD_WRITE_CALLS,
    THREAD_COUNTS
};

struct thread_reading {
    /* From the sampler. */
    pid_t pid;
    pid_t tid;
    uint64_t start_ns; /* of the thread, by CLOCK_MONOTONIC. It must be the same at every look */
    enum {
        THREAD_ASLEEP,
        THREAD_RUNNABLE, /* on a CPU or waiting for one, which the look itself may have caused */
        THREAD_BLOCKED,  /* as for io.blocked_ns */
    } state;
    int cpu;                        /* where it last ran */
    uint64_t counts[THREAD_COUNTS]; /* since it began */
    uint32_t samples[CPU_MODES][TIME_CLASSES];
    enum time_class latest; /* of those, if there are any */
    bool in_program;        /* one was in the program's own file; later, whether any ever was */
    float file_samples;     /* of those in the kernel, how many began a call of file_calls.h */
    uint32_t file_wait;     /* if it is blocked in such a call, a mark of that one; or 0 */

    /* From the collector: what it has gained since the last look. */
    uint64_t gained[THREAD_COUNTS];
    uint64_t watched_ns; /* all that its CPU time has gained since it was found */
    uint64_t class_ns[TIME_CLASSES];
    double variance; /* as in struct time_gains */
};

struct time_reading {
    /* Given. */
    const struct look *look;
    uint64_t before_ns; /* this daemon's last look at the target, or 0 */
    uint64_t now_ns;
    /* The sampler's own for this target of this watch. It is NULL at first, and is kept. */
    void *own;

    struct buffer threads; /* of struct thread_reading, in any order */
    /* These texts must last for ever. */
    const char *failure;   /* why nothing is known */
    const char *unchecked; /* why time that counts as computing may be a library's */
};

struct time_sampler {
    /* Whether it can read that target. The first sampler that can is kept for it. */
    bool (*serves)(const struct look *look);
    /* One thread calls it for process trees while another does for cgroups. It is not called for a
     * target that has gone. */
    void (*read)(struct time_reading *readings, size_t n);
    /* For an `own` that is not NULL. It is called after the target's last look, or on the loop if
     * there was none. */
    void (*release)(void *own);
};
