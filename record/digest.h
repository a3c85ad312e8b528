/* A reader's running sum of one stream, so that it can give a summary when the daemon does not. */
#pragma once

#include "util/json.h"

/* All zeros is empty. */
struct digest {
    json_t *header;
    json_t *totals;
    json_t *span_ns;   /* by event: the time in which it should have been counted */
    json_t *missed_ns; /* and, if it is an estimate, the part in which it was not */
    uint64_t seq;
    uint64_t elapsed_ns;
    uint64_t time_us;
    json_t *reasons; /* as keys: those of the gaps that lacked counts */
};

void digest_free(struct digest *digest);
/* A header starts it afresh. */
void digest_add(struct digest *digest, const json_t *record);
/* Adds the exact count of samples that were not given to digest_add(). */
void digest_add_count(struct digest *digest, const char *event, uint64_t count, uint64_t span_ns);
bool digest_has_counts(const json_t *record);
/* Whether a gap lacks some of the counts of its stretch. */
bool digest_gap_is_short(const json_t *gap);
/* A summary of what was seen, marked as not complete for the reason `end` and for those of such
 * gaps. It has no metrics. */
json_t *digest_summary(const struct digest *digest, const char *end);
