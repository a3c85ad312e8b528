/* Whether other programs' hardware events fit beside hpcd's.
 *
 * One task runs on a CPU at a time, so only the events of one task add up, with those that it has
 * inherited and those on the CPU itself. An event counts from its opening, enabled or not. */
#pragma once

#include "daemon/source/foreign_event.h"
#include "daemon/source/multiplexer.h"
#include "util/map.h"

/* Whether on each of those CPUs all that can be on at once has room, or hpcd holds nothing that it
 * could give up. The multiplexer is settled. `measured` remembers which counters each code can use:
 * it starts empty, and its values are to be freed. */
bool foreign_events_fit(const struct multiplexer *mux, struct map *measured,
                        const struct foreign_event *events, size_t n, const struct cpuset *cpus);
