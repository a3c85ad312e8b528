/* From two readings of a counter to what happened between them.
 *
 * Only differences are scaled. A scaled lifetime total can go backwards. */
#pragma once

#include "util/macro.h"

/* A count means nothing without its two times, so the three travel together. All are cumulative. */
struct reading {
    uint64_t value;
    uint64_t enabled;
    uint64_t running;
};

struct delta {
    enum {
        DELTA_EXACT,   /* which includes a target that did not run: a true 0 */
        DELTA_SCALED,  /* the counter ran for part of the time */
        DELTA_UNKNOWN, /* the target ran and the counter never did */
    } state;
    uint64_t count;
    uint64_t enabled;
    uint64_t running;
};

/* count * to / from, rounded to the nearest and capped well below overflow. */
static inline uint64_t scale_count(uint64_t count, uint64_t to, uint64_t from)
{
    const uint64_t cap = UINT64_C(1) << 60;
    unsigned __int128 scaled = ((unsigned __int128)count * to + from / 2) / from;
    return scaled < cap ? (uint64_t)scaled : cap;
}

/* Moves `*cursor` up to `now` and returns the distance. A read that races with a context switch
 * can show a time or clock a little ahead, so a later one may be lower: that is no step at all. */
static inline uint64_t scale_step(uint64_t *cursor, uint64_t now)
{
    if (now <= *cursor)
        return 0;
    uint64_t step = now - *cursor;
    *cursor = now;
    return step;
}

/* The same for a count, which can wrap: a socket's energy passes 2^64 in a few months. Only the low
 * 63 bits are compared, since a saved cursor has no more. */
static inline uint64_t scale_step_value(uint64_t *cursor, uint64_t now)
{
    uint64_t step = (now - *cursor) & INT64_MAX;
    if (step >= UINT64_C(7) << 60)
        return 0;
    *cursor = now;
    return step;
}

static inline struct delta scale_advance(struct reading *cursor, const struct reading *now)
{
    struct delta delta = {
        .state = DELTA_EXACT,
        .count = scale_step_value(&cursor->value, now->value),
        .enabled = scale_step(&cursor->enabled, now->enabled),
        .running = scale_step(&cursor->running, now->running),
    };
    if (delta.running >= delta.enabled || (delta.running == 0 && delta.count > 0)) {
        delta.running = delta.enabled;
    } else if (delta.running == 0) {
        delta.state = DELTA_UNKNOWN;
    } else {
        delta.state = DELTA_SCALED;
        delta.count = scale_count(delta.count, delta.enabled, delta.running);
    }
    return delta;
}
