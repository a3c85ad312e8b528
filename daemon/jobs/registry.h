/* The jobs that are running and those that have finished. */
#pragma once

#include "daemon/config.h"
#include "daemon/jobs/pause.h"
#include "daemon/sink/logfile.h"

#define JOBS_MAX 32768

struct jobs {
    struct watches *watches;
    struct logfile *log;
    const struct config *config;
    struct history history;

    struct searches searches;
    struct search_list discovery;
    struct recipe *recipe; /* for discovered jobs; NULL if discovery is off */
    /* Cgroups that outlive their job, and are not to be discovered again. */
    LIST_HEAD(, dismissal) dismissed;
    bool dismissed_unsaved;
    bool tenancy_changed;
    struct pauses pauses;

    size_t n;
    void *by_id;
    TAILQ_HEAD(, job) list;
};

void jobs_init(struct jobs *jobs, struct watches *watches, struct logfile *log,
               const struct config *config);
/* No job may be left. It can be called twice. */
void jobs_destroy(struct jobs *jobs);
/* A configuration is applied in these two steps, and saved state is restored between them. The
 * second looks for every job's cgroups and for new jobs. `recipe` is NULL for no discovery. */
void jobs_prepare(struct jobs *jobs, const struct config *config);
void jobs_look(struct jobs *jobs, struct recipe *recipe);

struct job *jobs_find(struct jobs *jobs, const char *id);

struct job_request {
    const char *id;
    const char *alias;   /* another id to put into the patterns, or NULL */
    const char *pattern; /* NULL for the configured ones */
    uid_t owner;
    json_t *labels; /* or NULL */
    struct recipe *recipe;
    struct watch_options options;
};

/* Unless it returns an error, it tells the waiter, perhaps at once, when the job is counted as far
 * as it exists. */
int jobs_start(struct jobs *jobs, const struct job_request *request, struct job_waiter *waiter,
               struct error *error);

/* Discovery: discovery.c */

void discovery_appeared(struct searches *searches, const char *name);
void discovery_vanished(struct searches *searches, const char *name);
void jobs_dismiss(struct jobs *jobs, struct scope *scope);
void jobs_forget_dismissed(struct jobs *jobs);
json_t *jobs_save_dismissed(const struct jobs *jobs);
void jobs_restore_dismissed(struct jobs *jobs, const json_t *saved, bool same_boot);

/* For the files of this folder. */

/* The job is listed and has no cgroup, and its header is yet to be sent. */
int jobs_create(struct jobs *jobs, const struct job_request *request, struct job **result,
                struct error *error);
/* Sends it. On failure the job is gone. */
int jobs_begin(struct job *job, struct error *error);
int jobs_list(struct jobs *jobs, struct job *job);
void jobs_unlist(struct jobs *jobs, struct job *job);
