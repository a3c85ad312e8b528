/* Whether a stream, or one of its records, matches the selection. Events are a matter apart, and
 * nothing here is inverted. */
#pragma once

#include "client/filter/streams.h"

/* Fills in what the stream's first record, or a later header, tells. `object` is that record
 * parsed, if it is a header or a summary. */
void match_stream(struct selection *selection, struct log_stream *stream,
                  const struct log_record *record, const json_t *object);
/* By job and watch alone. */
enum verdict match_identity(struct selection *selection, const struct log_record *record);
/* Notes the name that the record gives to a thread, if any. */
void match_learn(struct selection *selection, struct log_stream *stream,
                 const struct log_record *record);
/* A sample, gap, step or stack. `unnamed` counts those that failed only for want of a name. */
enum verdict match_record(struct selection *selection, const struct log_stream *stream,
                          const struct log_record *record, uint64_t *unnamed);
/* A row of a header, with what else is known of the stream. */
enum verdict match_row(const struct selection *selection, const struct log_stream *stream,
                       const json_t *row);
bool match_event(struct selection *selection, const json_t *name);
