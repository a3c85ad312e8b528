/* What a pause means to watches. Those that it touches take a sample at each of its edges, so that
 * no count is spread across it, and a gap that names it follows each of their ticks in between. */
#pragma once

#include "daemon/watch/watch.h"

struct paused {
    struct cpuset cpus;
    uid_t uid;      /* who asked for it, unless it is automatic */
    bool automatic; /* its CPUs are only yielded: see multiplexer.h */
    LIST_ENTRY(paused) link;
};

void watches_pause(struct watches *watches, struct paused *paused);
void watches_unpause(struct watches *watches, struct paused *paused);
/* Ends it but for some of its CPUs, whose counters stay off throughout. */
void watches_narrow_pause(struct watches *watches, struct paused *paused,
                          const struct cpuset *kept);
/* Whether one that was asked for has any of a job's own CPUs; or with NULL, all of the node's. */
bool watches_pause_covers(const struct watches *watches, const struct cpuset *own);
json_t *paused_describe(const struct paused *paused);
/* After a tick of that length. */
void watch_report_pauses(struct watch *watch, uint64_t dt_ns);
