/* Takes up the previous daemon's watches and jobs.
 *
 * Each stream goes on under its old id, after one gap. The gap holds the exact counts of the outage
 * if the counters survived it; if not, the gap is null and the summary will not be complete. */
#pragma once

#include "daemon/state/context.h"
#include "daemon/state/missed_cgroups.h"

/* Comes before the first write to the log, and before anything looks for jobs. `discovery` is the
 * plan for discovered jobs, or NULL. */
int resume_all(struct daemon *daemon, struct cached_plan *discovery, struct missed_cgroups *unseen,
               struct error *error);
/* Comes after the first look for jobs, and before the first save. */
void resume_finish(struct daemon *daemon, const struct missed_cgroups *unseen);
