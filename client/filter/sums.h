/* One stream's counts: what has been read, and what has been kept. */
#pragma once

#include "client/filter/selection.h"
#include "record/record.h"

/* What becomes of a record's counts: [true] for the events that -e matches, [false] for the rest.
 * A count that is kept only partly cannot be divided, and becomes null. */
struct fate {
    enum verdict keep[2];
};

static inline struct fate fate_of(const struct selection *selection, enum verdict match)
{
    return (struct fate){
        {selection_keeps(selection, VERDICT_NO), selection_keeps(selection, match)}};
}

struct event_sum {
    char *name; /* escaped, and in quotes */
    size_t size;
    bool matches;
    uint64_t read;
    struct tally kept; /* but for its times */
    double span_ns;    /* of the kept records in which it has a count or a coverage */
    double missed_ns;
};

/* All zeros to begin with. */
struct sums {
    struct event_sum *events;
    size_t n;
    size_t next; /* records name events in the same order, so a search starts here */
    uint64_t elapsed_ns;
    uint64_t time_us; /* of the last record that was kept */
    bool any_kept;
};

void sums_free(struct sums *sums);
/* Finds or adds the event. NULL past EVENTS_MAX, or for want of memory. */
struct event_sum *sums_event(struct sums *sums, struct selection *selection, struct span name);

/* What a fate does to a record. */
struct outcome {
    size_t kept;
    size_t nulled; /* of those kept, the counts that were known and are now null */
    size_t dropped;
};

/* These fail as sums_event() does. */
/* Adds a sample or gap to what has been read and, as far as its fate allows, to what was kept.
 * With `stays`, the record is kept even if none of its counts is. */
int sums_add(struct sums *sums, struct selection *selection, const struct log_record *record,
             struct fate fate, bool stays, struct outcome *outcome);
/* Returns whether a header's or summary's totals are what has been read, and makes them so. */
int sums_reconcile(struct sums *sums, struct selection *selection, const struct log_record *record);
/* After that, if it has totals, takes them as what has been kept too. */
void sums_adopt(struct sums *sums, struct selection *selection, const struct log_record *record,
                uint64_t elapsed_ns);

/* An object with elapsed_ns, totals, coverage and metrics of what was kept, for the events and
 * formulas of this header or summary. NULL for want of memory. */
json_t *sums_describe(const struct sums *sums, const json_t *record);
