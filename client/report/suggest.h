/* What to ask for next time: a report's `suggest`.
 *
 * Checks say what they advise, in figures from sizing.h. This makes one request of those, and only
 * then writes its options into the findings' remedies, so that the two cannot disagree. */
#pragma once

#include "client/report/sizing.h"

/* Stands in a remedy for the options that its figures come to, which may be none. */
#define ASK_HERE " (sbatch )"

enum saving {
    SAVING_CPU,
    SAVING_MEMORY, /* of a GiB */
    SAVING_GPU,
    SAVINGS
};

/* A finding's `suggests`; NULL if it has no figure. */
json_t *asks_describe(const double ask[static ASKS]);
/* Adds `suggest` to a report that has its findings. `used` leaves out any unused nodes. */
void suggest_add(json_t *report, const struct nodes *nodes, const struct nodes *used);

struct request {
    double ask[ASKS], had[ASKS];
    unsigned advised; /* a bit for each that a finding or a limit calls for */
    const char *why;  /* nothing is lowered; or NULL */
    bool withheld;    /* something, for that reason */
    bool is_job, is_slurms;
    double cured_hours; /* that a queue for its CPUs cost */
};

/* An array's elements share one request, so each figure is that of the one that needs most. */
struct shared_request {
    struct request request;
    double cure[ASKS];
    unsigned lacking; /* a bit for each figure that some element has not */
};

void shared_request_begin(struct shared_request *shared);
/* `report` is NULL for an element that has started and has none. */
void shared_request_add(struct shared_request *shared, const json_t *report);
/* Adds `suggest` to the array's report, and rewords its findings. `hours` were given in all. */
void shared_request_finish(const struct shared_request *shared, json_t *report,
                           const double hours[static SAVINGS]);
