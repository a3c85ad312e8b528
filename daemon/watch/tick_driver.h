/* A tick driver is the part of an attachment that takes over the ticks of a watch that the loop
 * could not keep up with: one with a short interval, or with a row for each thread. It has a thread
 * take readings, and turns them into records a batch at a time.
 *
 * The watch's sources stay the scheduler's, and its accumulator stays true after every batch. So
 * the budget, pauses, hotplug and restarts need not know of it. */
#pragma once

#include "daemon/watch/watch.h"

/* The loop keeps to intervals from this one up. */
#define FAST_BELOW_NS (2 * NS_PER_MS)

struct tick_driver {
    /* Sends the records of the ticks so far. Returns a negative errno if counters were unreadable.
     */
    int (*batch)(struct watch *watch);
    /* Comes before a sample between ticks. Returns whether it has sent that itself. */
    bool (*flush)(struct watch *watch);
    /* These two are for one whose interval can change. The first sends what its thread has read and
     * stops that until the begin() hook; it returns whether there was one. */
    bool (*halt)(struct watch *watch);
    /* The share of a CPU that its thread takes. */
    double (*load)(const struct watch *watch);
};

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
