/* Brings the index up to date with the archive, as far as the caller may read that.
 *
 * Each owner's directory is listed. A group is listed only if it has changed, and a job is read
 * only if it has. The work is saved as it goes, so a run that is killed loses little of it. */
#pragma once

#include "client/usage/index.h"

#define EVERY_OWNER ((uid_t)-1)

/* `n_closed` gets the number of owners whose directories the caller may not read. */
int index_update(struct index *index, const struct usage_request *request, uid_t owner,
                 size_t *n_closed, struct error *error);
