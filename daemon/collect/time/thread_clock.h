/* Samples one thread by its CPU time, into a small ring that is read at each look.
 *
 * An event that children inherit would have to be opened on every CPU, and would be copied that
 * many times at every fork. This one takes one descriptor and 12 KiB of locked memory on a node of
 * any size, no hardware counter, and never wakes the daemon. */
#pragma once

#include "daemon/collect/time/code_map.h"
#include "daemon/collect/time/reading.h"

struct thread_clock;

/* `look_ns` is the CPU time to expect between two looks. Samples are spaced so that the ring holds
 * those of the most that it has lately been. */
int thread_clock_open(pid_t tid, uint64_t look_ns, struct thread_clock **result);
void thread_clock_adjust(struct thread_clock *clock, uint64_t look_ns);
/* Adds its samples to the thread, which has used `cpu_ns` since the last call. */
void thread_clock_read(struct thread_clock *clock, const struct code_map *map, uint64_t cpu_ns,
                       struct thread_reading *thread);
void thread_clock_free(struct thread_clock *clock);
