/* The jobs or the CPUs that top lists, each with its figures for the latest stretch. */
#pragma once

#include "client/top/job.h"
#include "util/json.h"
#include "util/units.h"

#define HISTORY_MAX 120

struct figure {
    double value; /* NaN if it is unknown */
    bool estimate;
    bool at_least;
    bool applies; /* it is being counted, so that a NaN is worth showing */
};

/* What rows can be sorted by. The first two are texts, and have no figure. */
enum quantity {
    BY_NAME,
    BY_USER,
    BY_AGE,
    BY_CPUS,
    BY_GIVEN,
    BY_USE,
    BY_MEMORY,
    BY_READ,
    BY_WRITE,
    BY_GPU,
    BY_IPC,
    BY_SWITCHES,
    BY_MIGRATIONS,
    BY_FAULTS,
    QUANTITIES,
};

struct history {
    float values[HISTORY_MAX]; /* oldest first; NaN for unknown */
    size_t n;
};

struct top_row {
    struct top_job job;      /* a CPU has only its name, and the events that it has counted */
    uint64_t dt_ns;          /* of the latest stretch, or 0 if nothing is known of that */
    struct top_look earlier; /* the look before the job's, if `has_earlier` */
    bool has_earlier;
    const char *user;
    struct figure figures[QUANTITIES];
    struct history history; /* of BY_CPUS */
    bool stale;             /* `job` is from before an outage */
};

struct top_rows {
    struct top_row *items;
    size_t n;
    json_t *users; /* names, by uid */
};

void top_rows_free(struct top_rows *rows);
/* Replaces the jobs with those of a whole round of job.counts, and takes what they hold. */
void top_rows_update(struct top_rows *rows, struct top_job *jobs, size_t n_jobs);
/* The next stretch will not adjoin the last. */
void top_rows_mark_stale(struct top_rows *rows);
/* Once its events have their counts for a stretch: gives it its rates and a point in its history.
 */
void top_row_advance(struct top_row *row, uint64_t dt_ns, double cpus);
/* That stretch as a new sample, with dt_ns, counts and coverage. NULL if nothing is known. */
json_t *top_row_stretch(const struct top_row *row);

/* For how long a job has made no progress, and in what; empty if that is not worth a note. */
struct label top_row_stall(const struct top_row *row);

/* The name of the member that is that event, in any mode; or NULL. */
const char *top_find_event(const json_t *counts, const char *event);
/* Unknown figures come last either way. */
void top_rows_sort(const struct top_row **rows, size_t n, enum quantity by, bool reversed);
/* As --sort spells it. */
const char *quantity_name(enum quantity quantity);
