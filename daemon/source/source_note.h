/* A source described for its store entry, so that a later daemon can carry on reading it.
 *
 * The note holds the counters' codes and groups themselves, not the event names: a later release,
 * or a busier PMU, might plan the same names differently. */
#pragma once

#include "daemon/source/source.h"

/* The descriptors stay the source's. */
struct fdstore_entry source_note_write(const struct source *source);
/* Fills in a zeroed source, with references to its scope and plan, and takes the descriptors
 * that it needs by setting them to -1. After a failure the source must still be emptied. */
int source_note_read(struct source *source, struct scopes *scopes, const json_t *note, int *fds,
                     size_t n_fds);

/* The part alone, as members that each follow a comma. */
void source_note_write_part(const struct part *part, struct buffer *note);
/* A plan that has that part and nothing else. */
int source_note_read_cached_plan(const json_t *note, const struct machine *machine,
                                 struct cached_plan **result);
