/* An accumulator's usual tick, by a shorter way: one cursor, every count exact, and one row for the
 * whole.
 *
 * A tick's cost is mostly cache misses, and a job has a slot for each of its CPUs. But while counts
 * are exact, a slot's totals grow just as its rows' positions do. So opening the quick tick takes
 * the positions off the slots' totals, its ticks move the positions alone, and closing it adds them
 * back. Meanwhile the slots' totals mean nothing; the accumulator's own totals are always right.
 * Whatever else the accumulator does closes it first. */
#pragma once

#include "daemon/watch/accumulator.h"

/* Just after a settling of all slots as one row. Does nothing if the accumulator is not so
 * simple. */
void quick_tick_open(struct accumulator *accumulator);
/* It changes nothing that can be seen. */
void quick_tick_close(const struct accumulator *accumulator);

/* In place of accumulator_collect(), which is needed after all if this returns false. It consumes
 * nothing: what it finds waits in `stage` for an accumulator_settle() of all slots, if that comes
 * next. */
bool quick_tick_collect(struct accumulator *accumulator, uint64_t round, struct buffer *stage,
                        uint64_t *read_ns);
/* For accumulator_settle(). Returns whether there was such a collection. */
bool quick_tick_settle(struct accumulator *accumulator, struct tally *row);
/* As accumulator_prefetch(). */
void quick_tick_prefetch(const struct accumulator *accumulator, int level);
