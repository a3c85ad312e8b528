/* A cursor is one reader's place in a source: the rows and counters that it uses, and the readings
 * that it has got to. */
#pragma once

#include "daemon/source/source.h"
#include "record/scale.h"

struct cursor {
    struct source *source;
    size_t n_rows; /* of the source's that it knows; a sparse source's can grow */
    int *counters; /* by event: its counter in the source, or -1 */
    int *slots;    /* by row: its slot in the accumulator, or -1 if it does not use the row */
    struct reading *positions; /* by row, then event */
    const struct part *part;   /* of the accumulator's plan */
    struct bound *bounds;      /* by event; NULL if none has one */
    uint64_t since_ns;         /* no later than the readings at which the positions stand */
    LIST_ENTRY(cursor) link;

    /* See daemon/watch/quick_tick.h. */
    bool quick;
    int clock; /* an event that it counts */
    uint64_t short_ticks;
    const struct buffer *stage;
    const void **memory; /* by row: what its source's locate() gave, or NULL */
};

/* A stage holds a step that a cursor is yet to take: a sum for each event, and then a move for each
 * row that has changed. */
struct stage_sum {
    uint64_t count;
    uint64_t enabled;
};

struct stage_move {
    size_t row;
    struct reading positions[];
};

static inline size_t stage_move_size(size_t n_events)
{
    return sizeof(struct stage_move) + n_events * sizeof(struct reading);
}

/* `readings` are by counter, and the stage has room. Returns whether all the counts are exact. */
static inline bool stage_add_row(struct buffer *stage, const struct cursor *cursor, size_t n_events,
                                 size_t row, const struct reading *readings)
{
    struct stage_sum *sums = (struct stage_sum *)stage->data;
    struct stage_move *move = (struct stage_move *)(stage->data + stage->size);
    stage->size += stage_move_size(n_events);
    move->row = row;
    const struct reading *positions = &cursor->positions[row * n_events];
    const int *counters = cursor->counters;
    const struct bound *bounds = cursor->bounds;
    for (size_t e = 0; e < n_events; e++) {
        struct reading before = positions[e];
        struct reading now = counters[e] >= 0 ? readings[counters[e]] : before;
        uint64_t count = now.value - before.value, enabled = now.enabled - before.enabled;
        uint64_t running = now.running - before.running;
        /* A step back is left to scale_advance(). */
        if ((count | enabled | running) >> 60 || running < enabled ||
            (bounds && bound_is_broken(bounds[e], &positions[e], &now)))
            return false;
        sums[e].count += count;
        sums[e].enabled += enabled;
        move->positions[e] = now;
    }
    return true;
}
