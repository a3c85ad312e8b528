/* Jobs that the log has and the saved state lacks, because a crash came between the two.
 *
 * Left alone, their cgroups would be discovered afresh and logged a second time. So a discovered
 * job that was running is given the state that it had at its header, from which the log brings it
 * up to date like any other; and one that had ended goes into the history.
 *
 * One that a hook had started, and that has logged counts, goes on as a discovered one too. Its own
 * pattern is lost, so it is marked incomplete. */
#pragma once

#include "daemon/jobs/legacy.h"

struct orphans {
    json_t *headers;         /* of those that were running, by watch, oldest first */
    struct buffer summaries; /* of the others, a line each */
};

/* Call it before the history gains any run that the state lacks. */
void orphans_find(struct orphans *orphans, const struct keeper *keeper,
                  const struct legacy *legacy);
void orphans_free(struct orphans *orphans);

/* A watch as it was at the header, and what job_restore() needs. NULL if the job was not counted
 * with that recipe, or not in this boot. */
struct watch *orphan_restore(struct jobs *jobs, const json_t *header, struct recipe *recipe,
                             json_t **saved);
/* For a job whose end only the log knows: it goes into the history, and the cgroups that it had
 * are kept from being discovered. */
void orphan_conclude(struct jobs *jobs, const char *summary, size_t size);
void orphans_conclude(const struct orphans *orphans, struct jobs *jobs);
