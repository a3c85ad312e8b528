/* A source described for its vault, so that a later daemon can carry on reading it.
 *
 * The note holds the counters' codes and groups themselves, not the event names: a later release,
 * or a busier PMU, might plan the same names differently. */
#pragma once

#include "daemon/source/source.h"

/* `fds` receives ints, which stay the source's. */
void manifest_write(const struct source *source, struct buffer *note, struct buffer *fds);
/* Fills in a zeroed source, with references to its scope and recipe, and takes the descriptors
 * that it needs by setting them to -1. After a failure the source must still be emptied. */
int manifest_read(struct source *source, struct scopes *scopes, const json_t *note, int *fds,
                  size_t n_fds);

/* The part alone, as members that each follow a comma. */
void manifest_write_part(const struct part *part, struct buffer *note);
/* A recipe that has that part and nothing else. */
int manifest_read_recipe(const json_t *note, struct recipe **result);
