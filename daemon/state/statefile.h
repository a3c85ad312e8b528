/* The file of saved state: JSON lines, where a later line about a watch replaces an earlier one.
 * It grows by appending, and is now and then replaced by a snapshot. Everything here blocks.
 *
 * Lines that are appended together hold only together, as when one says that a removal has been
 * handled and another has its counts. A "batch" line before them gives their number.
 *
 * Each line is an object, and is sealed as it is written: its last member is "sum", a hash of all
 * that comes before.
 *
 * Room for one more snapshot is reserved in a second file, for a stop while the disk is full. */
#pragma once

#include <sys/types.h>

#include "util/buffer.h"
#include "util/error.h"

#define STATE_FORMAT 2
/* The file may grow by this and by its own size before a snapshot is worth it. */
#define STATE_SLACK_SIZE ((uint64_t)4 << 20)

struct statefile {
    char *path;
    int dir_fd; /* locked */
    int fd;
    int new_fd; /* a snapshot that is under way, or -1 */
    off_t tail; /* where in the file it began, or -1 if that cannot be appended to */
    bool in_reserve;
};

/* Close it even on failure. */
int statefile_open(struct statefile *file, const char *directory, struct error *error);
void statefile_close(struct statefile *file);

/* Adds the line, which ends with its brace, with a seal and a newline. */
void statefile_seal(struct buffer *out, const char *line, size_t size);
/* Takes the seal off a line that has no newline. False if it has none, or a wrong one. */
bool statefile_unseal(char *line, size_t *size);

int statefile_append(struct statefile *file, const struct buffer *lines);
/* The same to a spill. */
int statefile_write_batch(int fd, const struct buffer *lines);

/* A snapshot is written in parts, between which appending goes on. At its end it takes the file's
 * place, followed by what was appended meanwhile; until then, and after a failure, it has no
 * effect. */
int statefile_begin_snapshot(struct statefile *file, bool in_reserve);
int statefile_add_to_snapshot(struct statefile *file, const struct buffer *lines);
int statefile_end_snapshot(struct statefile *file);
/* After any failure. Drops the snapshot, if any, and refuses to append until another has ended. */
void statefile_abandon(struct statefile *file);
