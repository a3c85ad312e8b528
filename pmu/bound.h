/* What a hardware counter can possibly count in a given time.
 *
 * A tool that writes the PMU's registers itself, as LIKWID and PCM can, leaves them zeroed. The
 * kernel takes that for up to 2^48 more counts. From then on it reports that the counter runs and
 * counts nothing, until it next programs it. */
#pragma once

#include "record/scale.h"
#include "util/clock.h"

/* Far more than a count can be ahead of its time, and far less than such a jump. */
#define BOUND_SLACK (UINT64_C(1) << 36)
#define BOUND_STALL_NS (100 * NS_PER_US)
/* A jump would be a possible count for a long enough stretch, so none should be longer than this.
 */
#define BOUND_STRETCH_NS (20 * NS_PER_S)

/* All zeros is for a counter that has no such register, and is never doubted. */
struct bound {
    uint8_t shift; /* it counts at most 2^shift in a nanosecond */
    bool steady;   /* it is never 0 while it runs, since even reading it counts */
};

#define BOUND_CYCLES 4
#define BOUND_INSTRUCTIONS 6
#define BOUND_CORE 10 /* some events add a queue's length, or a vector's, in each cycle */
#define BOUND_BOX 12

static inline bool bound_is_broken(struct bound bound, const struct reading *before,
                                   const struct reading *now)
{
    if (!bound.shift)
        return false;
    struct reading cursor = *before;
    uint64_t count = scale_step_value(&cursor.value, now->value);
    uint64_t running = scale_step(&cursor.running, now->running);
    if (count <= BOUND_SLACK)
        return count == 0 && bound.steady && running >= BOUND_STALL_NS;
    uint64_t enabled = scale_step(&cursor.enabled, now->enabled);
    return (count - BOUND_SLACK) >> bound.shift > MAX(enabled, running);
}
