/* Where a report's streams came from, and what could not be had there. */
#pragma once

#include "util/json.h"

#define PASSED_OVER_NAMED 32

/* All zeros for logs that were read without fault. */
struct origin {
    bool asked;              /* no log was named, so hpcctl looked for the job */
    bool whole_job;          /* and in a place that has every node's part */
    const json_t *scheduler; /* the facts of client/slurm/slurm.h, or NULL */
    size_t failed_logs;
    uint64_t bad_lines;
    size_t n_passed_over; /* parts in the archive */
    json_t *passed_over;  /* the first of those, each with its `path` and `why`; or NULL */
    json_t *notes;        /* sentences, or NULL */
};

void origin_free(struct origin *origin);
/* Returns whether it is among those that are named. */
bool origin_pass_over(struct origin *origin, const char *path, const char *why);
/* The same sentence is kept once. */
void origin_note(struct origin *origin, const char *format, ...) PRINTF(2, 3);
/* Adds what was passed over and noted of another. */
void origin_merge(struct origin *origin, const struct origin *other);
/* Adds `passed_over` to a report, and appends the sentences on all this to its notes. */
void origin_describe(const struct origin *origin, json_t *report, json_t *notes);
