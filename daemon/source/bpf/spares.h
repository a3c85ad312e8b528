/* Loading the engine's programs takes about 0.1 s of CPU time, so those that are out of use stay
 * loaded for the next counter set: an accounting program for each type of core, detached, and the
 * ring of cgroups, which stays attached with nobody waiting for it.
 *
 * Only tasks on the admins' worker take and keep them, so a start finds what the end before it has
 * left. What was adopted is never kept, since it may be another release's. */
#pragma once

#include "daemon/source/bpf/cgroup_feed.h"

/* Makes ready for a job with those events, or for none if that is NULL: it loads the programs, and
 * keeps the plan in the cache. Planning opens a counter on a task, which waits for a grace period
 * if the node has no other. */
void spares_prepare(struct engine *engine, const char *events);

/* The spare one, with its past forgotten, or else a new one. */
int spares_take_ring(struct spares *spares, struct cgroup_ring **ring, struct error *error);
/* NULL if none fits the part. */
struct accounting *spares_take_accounting(struct spares *spares, const struct part *part);

/* These return what is left for the caller to free, or NULL. */
struct cgroup_ring *spares_keep_ring(struct spares *spares, struct cgroup_ring *ring);
struct accounting *spares_keep_accounting(struct spares *spares, size_t core,
                                          struct accounting *accounting);

/* Once the workers are idle. */
void spares_destroy(struct spares *spares);
