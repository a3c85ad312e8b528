/* Rewrites records so that they are true of what is left of their stream. */
#pragma once

#include "client/filter/streams.h"

/* Appends a sample, gap or step with the counts, coverage and metrics that the decision leaves it.
 */
void restate_counts(struct selection *selection, struct log_stream *stream,
                    const struct log_record *record, struct decision decision, struct buffer *out);
/* These change the record in place, and return whether they did. */
bool restate_header(struct selection *selection, const struct log_stream *stream, json_t *header);
bool restate_summary(struct selection *selection, const struct log_stream *stream, json_t *summary);
/* Makes a header that has been restated stand at this later seq, with the totals up to there. */
void restate_progress(const struct log_stream *stream, uint64_t seq, json_t *header);
/* Leaves a `suspended` record the part of its stretch that is kept. Returns whether there is one.
 */
bool restate_suspension(const struct selection *selection, const struct log_stream *stream,
                        json_t *record);
