/* Jobs that the log has and the saved state lacks, because a crash came between the two.
 *
 * Left alone, their cgroups would be discovered afresh and logged a second time. So a discovered
 * job that was running is given the state that it had at its header, from which the log brings it
 * up to date like any other; and one that had ended goes into the history.
 *
 * One that a hook had started, and that has logged counts, goes on as a discovered one too. Its own
 * pattern is lost, so it is marked incomplete. */
#pragma once

#include "daemon/state/state_loader.h"

struct unsaved_jobs {
    json_t *headers;         /* of those that were running, by watch, oldest first */
    struct buffer summaries; /* of the others, a line each */
};

/* Call it before the history gains any run that the state lacks. */
void unsaved_jobs_find(struct unsaved_jobs *unsaved, const struct state_writer *writer,
                       const struct state_loader *loader);
void unsaved_jobs_free(struct unsaved_jobs *unsaved);

/* A watch as it was at the header, and what job_restore() needs. NULL if the job was not counted
 * with that plan, or not in this boot. */
struct watch *unsaved_job_restore(struct jobs *jobs, const json_t *header,
                                  struct cached_plan *cached_plan, json_t **saved);
/* For a job whose end only the log knows: it goes into the history, and the cgroups that it had
 * are kept from being discovered. */
void unsaved_job_conclude(struct jobs *jobs, const char *summary, size_t size);
void unsaved_jobs_conclude(const struct unsaved_jobs *unsaved, struct jobs *jobs);
