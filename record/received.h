/* What a subscriber has received of one stream since its last header, so that it can resume the
 * stream, or give a summary when the daemon does not. */
#pragma once

#include "record/sums.h"

/* All zeros is empty. */
struct received {
    json_t *header;
    struct event_table events;
    struct sums sums;
    struct event_table measurements;
    struct sums measured;
    struct gaps gaps;
    uint64_t seq;
    uint64_t time_us;
};

int received_take(struct received *received, const struct log_record *record);
/* A summary of that, with no metrics. It is incomplete for the reason `end`, and for its gaps'. */
json_t *received_summary(const struct received *received, const char *end);
void received_free(struct received *received);
