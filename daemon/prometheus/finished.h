/* The last figures of runs that have ended, kept for a while so that they are scraped. There is at
 * most one entry for an id and a run, since two would be the same series. All zeros is empty. */
#pragma once

#include "daemon/prometheus/figures.h"
#include "util/map.h"

#define FINISHED_MAX 32768

struct finished_run {
    struct figures *figures;
    int64_t ended_ns; /* monotonic */
    TAILQ_ENTRY(finished_run) link;
    size_t key_size;
    char key[];
};

struct finished {
    uint64_t crowded_out;            /* runs that went early, for FINISHED_MAX */
    TAILQ_HEAD(, finished_run) runs; /* oldest first */
    struct map by_key;               /* the number of the run, and then the id */
};

/* Takes the reference. */
void finished_add(struct finished *finished, struct figures *figures, int64_t ended_ns);
/* A run's number comes round again if the history has lost the job. */
void finished_forget(struct finished *finished, const char *job, uint64_t run);
/* Drops those that ended before that moment. */
void finished_expire(struct finished *finished, int64_t before_ns);
void finished_clear(struct finished *finished);
