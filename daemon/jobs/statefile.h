/* The file of saved state: JSON lines, where a later line about a watch replaces an earlier one.
 * It grows by appending, and is now and then replaced by a snapshot. Everything here blocks.
 *
 * Lines that are appended together hold only together, as when one says that a removal has been
 * handled and another has its counts. A "batch" line before them gives their number. */
#pragma once

#include "util/buffer.h"
#include "util/error.h"

#define STATE_FORMAT 2

struct statefile {
    char *path;
    int dir_fd; /* locked */
    int fd;
};

/* Close it even on failure. */
int statefile_open(struct statefile *file, const char *directory, struct error *error);
void statefile_close(struct statefile *file);

int statefile_append(struct statefile *file, const struct buffer *lines);
/* All or nothing. */
int statefile_replace(struct statefile *file, const struct buffer *lines);
