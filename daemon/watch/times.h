/* duration_time, user_time and system_time. No counter has them: they are a watch's elapsed time
 * and two of its measurements, given as events because perf does so. */
#pragma once

#include "daemon/watch/watch.h"

/* They are of the whole target, and only the loop's ticks know them. */
static inline bool times_are_given(const struct watch *watch)
{
    return watch->accumulator.plan->has_times && !watch->options.per_cpu &&
           !watch->options.per_socket && !watch->tick_driver;
}

/* Brings their totals up to date, and puts what each has gained into `row`. */
void times_settle(const struct watch *watch, uint64_t elapsed_ns, struct tally *totals,
                  struct tally *row);
