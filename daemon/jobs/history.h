/* The summaries of finished runs, oldest first, within limits of size and age.
 *
 * When there are too many, the owner whose runs take the most room loses their oldest. */
#pragma once

#include <sys/types.h>

#include "util/json.h"
#include "util/map.h"

#define NO_OWNER ((uid_t)-1)
/* The job that uncounted.h's records name. Users can cause them, so they have a share to
 * themselves. */
#define UNCOUNTED_JOB "/uncounted"

struct past_run {
    const char *job;
    uint64_t run;
    uid_t owner;
    int64_t end_us;   /* monotonic, so that a step of the wall clock ages no run */
    uint64_t time_us; /* as the summary has it */
    bool saved;
    TAILQ_ENTRY(past_run) link;
    struct history_share *share;
    TAILQ_ENTRY(past_run) share_link;
    struct past_run *earlier; /* of the same job */
    struct past_run *later;
    size_t size;
    char summary[]; /* encoded */
};

struct history {
    uint64_t keep_size;
    uint64_t keep_age_ns;
    uint64_t size;
    uint64_t n_added; /* ever */
    TAILQ_HEAD(past_runs, past_run) runs;
    LIST_HEAD(, history_share) shares;
    struct map latest; /* each job's latest run, by its id */
    /* Unless NULL, it is told of each run that is added. */
    void (*added)(void *context, const json_t *summary);
    void *context;
};

void history_init(struct history *history);
void history_destroy(struct history *history);

/* `summary` is a job's summary record. */
int history_add(struct history *history, const char *summary, size_t size);
/* For a run that ended under an earlier daemon, whose age only the wall clock can tell. One that
 * the history has already is passed over. */
int history_restore(struct history *history, const char *summary, size_t size);
/* Drops what the limits no longer allow. */
void history_prune(struct history *history);
/* The job's latest run that is the owner's, or anybody's for NO_OWNER; or NULL. */
const struct past_run *history_latest(const struct history *history, const char *job, uid_t owner);

/* The owner that a record, or saved state, names. */
uid_t owner_restore(const json_t *object);
json_t *owner_describe(uid_t owner);
