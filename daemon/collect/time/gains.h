/* What a target's threads have done between two looks.
 *
 * The kernel times each thread exactly, and its ticks divide that into user and system time. Each
 * part is divided further by the thread's samples in that mode, or else by its latest earlier ones.
 * So a thread weighs as much as it has run, whether or not a look has displaced it. */
#pragma once

#include "daemon/collect/time/reading.h"

struct time_mix {
    double ns[CPU_MODES][TIME_CLASSES];
};

/* Of all of a watch's targets. */
struct time_gains {
    uint64_t dt_ns; /* given: the time that they cover */
    struct time_mix seen;
    struct time_mix ended; /* what the threads that have gone had gained at the look before */
    uint64_t counts[THREAD_COUNTS];
    uint64_t n_samples;
    double variance; /* the squares of the time that each independent sample stands for */
    size_t n_threads;
    size_t n_blocked;
    size_t n_gpu_asleep;
    double files_ns;  /* in the calls of file_calls.h, on a CPU or blocked */
    size_t n_changed; /* threads that have begun or gone, which hints at others that were missed */
};

/* A target's threads as of its last look. All zeros is none. */
struct thread_pasts {
    struct thread_past *threads;
    size_t n;
};

/* Sorts the reading's threads by pid and then by tid, fills in their gains, and adds those up. */
void gains_add(struct time_gains *gains, struct thread_pasts *pasts, struct time_reading *reading);

double time_sum(const double ns[static TIME_CLASSES]);
