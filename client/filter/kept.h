/* One stream's counts: what has been read, and what has been kept. */
#pragma once

#include "client/filter/selection.h"
#include "record/sums.h"

/* What becomes of a record's counts: [true] for the events that -e matches, [false] for the rest.
 * A count that is kept only partly cannot be divided, and becomes null. */
struct decision {
    enum verdict keep[2];
};

static inline struct decision decision_of(const struct selection *selection, enum verdict match)
{
    return (struct decision){
        {selection_keeps(selection, VERDICT_NO), selection_keeps(selection, match)}};
}

/* All zeros to begin with. */
struct kept {
    struct event_table table;
    struct kept_event {
        bool matches;
        uint64_t read;
    } * events; /* by number, as many as `sums` has */
    struct sums sums;
    bool any;
};

void kept_free(struct kept *kept);
/* Finds or adds the event. NULL past EVENTS_MAX. */
struct kept_event *kept_event(struct kept *kept, struct selection *selection, struct span key);

/* What a decision does to a record. */
struct outcome {
    size_t kept;
    size_t nulled; /* of those kept, the counts that were known and are now null */
    size_t dropped;
};

/* These fail as kept_event() does. */
/* Adds a sample or gap to what has been read and, as far as the decision allows, to what was kept.
 * With `stays`, the record is kept even if none of its counts is. */
int kept_add(struct kept *kept, struct selection *selection, const struct log_record *record,
             struct decision decision, bool stays, struct outcome *outcome);
/* Returns whether a header's or summary's totals are what has been read, and makes them so. */
int kept_reconcile(struct kept *kept, struct selection *selection, const struct log_record *record);
/* After that, if it has totals, takes them as what has been kept too. */
void kept_adopt(struct kept *kept, const struct log_record *header);
