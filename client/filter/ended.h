/* What the filter has let out of the streams that it no longer holds, in case they come again.
 *
 * There is no limit to their number, so this is a hash table in files, each four times the size of
 * the one before. The first is in memory, and the others are temporary files with no name. */
#pragma once

#include "record/seen.h"
#include "util/error.h"

#define ENDED_FILES_MAX 12

/* All zeros to begin with. */
struct ended {
    int fds[ENDED_FILES_MAX];
    unsigned n_files;
    uint64_t n_in_last;
};

/* Fills an empty `seen` with the watch's stretches, if it has any. */
int ended_load(struct ended *ended, struct span watch, struct seen *seen, struct error *error);
/* `seen` must start with the stretches that were loaded, which may have grown. */
int ended_store(struct ended *ended, struct span watch, const struct seen *seen,
                struct error *error);
/* A running job can have many summaries, which differ in their time. Returns 1 for a new one. */
int ended_add_summary(struct ended *ended, const struct log_record *summary, struct error *error);
void ended_free(struct ended *ended);
