/* What observation has cost, for summaries and the status.
 *
 * A watch is charged the opening of its counters, and its share of each iteration of the loop in
 * which it ticked and of the writing of what that logged: see ticker.h. A job is also charged
 * the iterations that start and stop it. */
#pragma once

#include "daemon/watch/watch.h"

struct cost {
    uint64_t cpu_ns;
    uint64_t ticks;
    uint64_t late_ticks;
    uint64_t bytes;
    uint64_t region_calls;
    uint64_t region_ns; /* an estimate */
};

void cost_add_watch(struct cost *cost, const struct watch *watch);
/* Of the daemon's whole life, less its programs' regions. */
struct cost cost_of_daemon(const struct watches *watches);
json_t *cost_describe(const struct cost *cost);
