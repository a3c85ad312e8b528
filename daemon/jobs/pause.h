/* Pauses: CPUs whose hardware counters hpcd has let go of, for another tool.
 *
 * A pause is held by processes, so that it lasts across an exec and across a restart of the daemon,
 * and ends with the last of them. An ordinary user's also ends when their job has used up
 * user_max_pause, and gives up any CPU that the job no longer has to itself.
 *
 * An automatic pause has no holders and no limit: see give_way.h. It lasts at least a second. */
#pragma once

#include "daemon/jobs/tenancy.h"

#define PAUSE_HOLDERS_MAX 1024

struct pauses {
    struct jobs *jobs;
    LIST_HEAD(, pause) list;
    bool unsaved;
};

/* `job` is NULL for the whole node. `description` receives what the caller is to be told. Sources
 * that are with a worker may still be counting: see scheduler_drain(). */
int pauses_hold(struct pauses *pauses, struct scope *holder, const struct user *user,
                const struct job *job, json_t **description, struct error *error);
/* Returns whether the process held any. */
bool pauses_release(struct pauses *pauses, pid_t holder, uid_t uid);
/* Sees to it that the job has an automatic pause of those CPUs, which are its own. */
void pauses_give_way(struct pauses *pauses, const struct job *job, const struct cpuset *cpus);
/* Ends the automatic pauses that have not been seen to since the last call. Returns when one that
 * is too young for that may end, or 0. */
uint64_t pauses_come_back(struct pauses *pauses);
void pauses_confine(struct pauses *pauses, const struct tenancy *tenancy);
json_t *pauses_describe(const struct pauses *pauses);

json_t *pauses_save(const struct pauses *pauses);
/* Comes before the watches are restored, and pauses_reap() after: one whose holders have gone
 * meanwhile then ends, on their record. */
void pauses_restore(struct pauses *pauses, const json_t *saved);
void pauses_reap(struct pauses *pauses);
/* Leaves the counters as they are. */
void pauses_destroy(struct pauses *pauses);
