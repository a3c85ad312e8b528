/* A tick driver takes over the ticks of a watch that the loop could not keep up with: one with a
 * short interval (fast.c), or with a row for each thread (threads.c). It has a tick thread take
 * readings, and turns them into records a batch at a time.
 *
 * The watch's sources stay the scheduler's, and its accumulator stays true after every batch. So
 * the budget, pauses, hotplug and restarts need not know of it. */
#pragma once

#include "daemon/watch/watch.h"

/* The loop keeps to intervals from this one up. */
#define FAST_BELOW_NS (2 * NS_PER_MS)

struct tick_driver {
    /* Counting has begun, or has been resumed. A failure is tried again at the next batch. */
    void (*start)(struct watch *watch);
    /* Sends the records of the ticks so far. Returns a negative errno if counters were unreadable.
     */
    int (*batch)(struct watch *watch);
    /* Comes before a sample between ticks. Returns whether it has sent that itself. */
    bool (*flush)(struct watch *watch);
    /* Optional. Its sources have changed. */
    void (*rebound)(struct watch *watch);
    /* Does nothing if it has not started. */
    void (*stop)(struct watch *watch);
};

extern const struct tick_driver tick_driver_fast, tick_driver_threads;

/* NULL for a watch that needs none. */
const struct tick_driver *tick_driver_choose(const struct watch_options *options,
                                             const json_t *target);
/* The time between batches, when a tick has so many rows. */
uint64_t tick_driver_period(const struct watch *watch, size_t rows);
void tick_driver_set_period(struct watch *watch, size_t rows);
/* Counts ticks that were not made, and appends a gap's members for them. */
void tick_driver_add_missed(struct watch *watch, struct buffer *fields, uint64_t missed,
                            bool throttled);

/* Sends what the accumulator has collected: as gaps with those members, unless NULL. */
void watch_publish(struct watch *watch, uint64_t now, const struct buffer *gap);
/* After each tick of a batch. Returns whether there may be another. */
bool watch_count_tick(struct watch *watch);

static inline bool watch_has_all_samples(const struct watch *watch)
{
    return watch->options.samples > 0 && watch->ticks >= watch->options.samples;
}
