/* Finds jobs in the archive where the scheduler does not say what to look for. None of it reads
 * more than a few directories of one owner, or one path of each. Failures are those of files.h. */
#pragma once

#include "client/archive/files.h"

/* Appends, as uid_t, each owner of a job with this id whose files the caller may read. If the
 * caller has one and is not root, no other is looked for. */
int archive_search_owners(struct archive_files *files, const char *job, struct buffer *owners);

/* The job of this owner that got a part last: a new {"job", "time_us"}, or NULL. */
int archive_search_latest(struct archive_files *files, uid_t owner, json_t **latest);

/* Appends the names of up to `most` of that owner's jobs, the highest ids first. */
int archive_search_recent(struct archive_files *files, uid_t owner, size_t most, json_t *names);

/* The jobs whose labels put them in the array or the heterogeneous job `leader`. Their ids follow
 * the leader's, so it reads the owner's jobs from there on until many in a row are not of it. The
 * result has a member for each, from its name, as "8_1" or "8+1", to its raw id. */
int archive_search_members(struct archive_files *files, uid_t owner, const char *leader,
                           const char *cluster, json_t *members);
