/* Keeps the daemon's CPU time within max_overhead, by lengthening the costliest intervals.
 *
 * An interval is doubled so many times, so that ticks stay aligned. What a watch would cost at the
 * interval that it asked for is its demand. The governor finds a level such that, with every demand
 * halved until it is below that level, the sum fits what the budget has left. It lengthens only
 * when the budget is exceeded, and shortens only where there is room to spare, so it does not hunt.
 */
#pragma once

#include "daemon/watch/watch.h"

/* Set `watches` and `budget`; zero the rest. */
struct governor {
    struct watches *watches;
    double budget;     /* a share of one CPU, or 0 for none */
    double other_load; /* of all but ticks, smoothed */
    /* At the last check. */
    uint64_t checked_ns;
    uint64_t cpu_ns;
    uint64_t charged_ns;
    struct tick_timer alarm; /* while anything is lengthened, since its own ticks may be rare */
};

/* After each iteration of the loop. It does something at most once a second. */
void governor_adjust(struct governor *governor);
void governor_stop(struct governor *governor);
