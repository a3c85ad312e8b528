/* The jobs that are running and those that have finished. */
#pragma once

#include "daemon/base/config.h"
#include "daemon/jobs/affinity.h"
#include "daemon/jobs/give_way.h"
#include "daemon/jobs/pause.h"
#include "daemon/jobs/uncounted.h"
#include "daemon/sink/logfile.h"

#define JOBS_MAX 32768

struct jobs {
    struct watches *watches;
    struct logfile *log;
    struct quota_table *quota_table;
    const struct config *config;
    struct history history;

    struct searches searches;
    struct search_list discovery;
    struct cached_plan *cached_plan; /* for discovered jobs; NULL if discovery is off */
    struct engine_ref engine_ref; /* so that a discovered job is counted before it is discovered */
    /* Unless NULL, these take their place once the engine reference is no longer pending. */
    struct cached_plan *next_cached_plan;
    struct engine_ref next_engine_ref;
    bool discovery_unsaved;
    struct uncounted uncounted;
    /* Cgroups that outlive their job, and are not to be discovered again. */
    LIST_HEAD(, dismissal) dismissed; /* the newest first */
    sd_event_source *second_look;     /* after a shortage of descriptors */
    bool tenancy_changed;
    struct tenants tenants;
    struct pauses pauses;
    struct give_way give_way;
    struct affinity affinity;

    size_t n;
    struct map by_id;
    TAILQ_HEAD(, job) list;
    TAILQ_HEAD(, job) unhooked; /* those of them that a start may adopt */
};

void jobs_init(struct jobs *jobs, struct watches *watches, struct logfile *log,
               struct quota_table *quota_table, const struct config *config);
/* No job may be left. It can be called twice. */
void jobs_destroy(struct jobs *jobs);
/* A configuration is applied in these three steps, and saved state is restored after the first.
 * `cached_plan` is NULL for no discovery. The last looks for every job's cgroups and for new
 * jobs. */
void jobs_prepare(struct jobs *jobs, const struct config *config);
void jobs_stand_by(struct jobs *jobs, struct cached_plan *cached_plan);
void jobs_look(struct jobs *jobs);
/* Discovery goes on with the plan that it had until the new one is counted. Then
 * discovery_take_living() and a catch-up are to come, and last jobs_change_over(). */
bool jobs_may_change_over(const struct jobs *jobs);
void jobs_change_over(struct jobs *jobs);
/* Which counter sets discovery relies on, so that the next daemon can read them whatever it is
 * to count. */
json_t *jobs_save_discovery(const struct jobs *jobs);
void jobs_restore_discovery(struct jobs *jobs, const json_t *saved);
/* Looks again as soon as there are descriptors to do it with. */
void jobs_look_later(struct jobs *jobs);

struct job *jobs_find(struct jobs *jobs, const char *id);
/* The job that a watch has as its target, or NULL. */
struct job *jobs_find_target(struct jobs *jobs, const struct watch *watch);

struct job_request {
    const char *id;
    const char *alias;   /* another id to put into the patterns, or NULL */
    const char *pattern; /* NULL for the configured ones */
    uid_t owner;
    json_t *labels; /* or NULL */
    struct allocation allocated;
    struct cached_plan *cached_plan;
    struct watch_options options;
};

/* Unless it returns an error, it tells the waiter, perhaps at once, when the job is counted as far
 * as it exists. */
int jobs_start(struct jobs *jobs, const struct job_request *request, struct job_waiter *waiter,
               struct error *error);

/* Discovery: discovery.c */

void discovery_appeared(struct cgroup_listener *listener, const char *name);
void discovery_vanished(struct cgroup_listener *listener, const char *name);
void discovery_blinded(struct cgroup_listener *listener);
void discovery_added(struct cgroup_listener *listener);
void discovery_unsearched(struct cgroup_listener *listener, const char *name);
/* Those that the BPF engine knows of, with no wait for inotify. */
void discovery_take_living(struct jobs *jobs);
/* A cgroup that has come and gone uncounted. If it was to be discovered, it gets a job that says
 * so. */
void discovery_note_gone(struct jobs *jobs, const char *name, enum flaw flaw);
/* A cgroup that has come and gone unseen, and that the BPF engine has counted. */
void discovery_recall(struct jobs *jobs, struct scope *scope);
/* One of the job's may have come and gone. It gets the flaw, unless the BPF engine will recall that
 * cgroup. `name` is NULL if it is not known. */
void discovery_miss(struct job *job, const char *name, enum flaw flaw);
/* The BPF engine may have missed such a one. */
void discovery_doubt(struct jobs *jobs);
/* Notes that the cgroup is not to be recalled. Returns when it was made, if the BPF engine saw that
 * and no job has had it before; otherwise 0. */
uint64_t jobs_claim_cgroup(struct jobs *jobs, const struct scope *scope);
void jobs_dismiss(struct jobs *jobs, struct scope *scope);
void jobs_forget_dismissed(struct jobs *jobs);
/* All, or those since the last time. */
json_t *jobs_save_dismissed(struct jobs *jobs, bool everything);
void jobs_restore_dismissed(struct jobs *jobs, const json_t *saved, bool same_boot);

/* For the files of this folder. */

/* The job is listed and has no cgroup, and its header is yet to be sent. */
int jobs_create(struct jobs *jobs, const struct job_request *request, struct job **result,
                struct error *error);
/* Sends it, as of `ns` or of now if that is 0. On failure the job is gone. */
int jobs_begin(struct job *job, uint64_t ns, struct error *error);
void jobs_list(struct jobs *jobs, struct job *job);
void jobs_unlist(struct jobs *jobs, struct job *job);
void jobs_set_hooked(struct jobs *jobs, struct job *job);
