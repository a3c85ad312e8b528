/* Cgroups that may have come and gone uncounted across a restart.
 *
 * The last daemon's inotify descriptor, which went on listening, tells of them; without it no job
 * can be sure. Reading it empties it, so the doubts that it raises wait in the descriptor store
 * until the state has them. */
#pragma once

#include "daemon/jobs/legacy.h"

/* Marks the jobs in doubt. Their own searches must have started. */
void unseen_check(struct jobs *jobs, const struct legacy *legacy);
