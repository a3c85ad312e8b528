/* The files in the log directory. Everything here blocks, and a `struct logdir` belongs to the
 * writer's thread.
 *
 * Records go to hpcd.jsonl. Rotation renames it to hpcd-TIME.jsonl, with the time in UTC, so the
 * names sort by age and the current file sorts last. Compression adds .zst. A file's index is
 * .hpcd-TIME.index. Retention touches no other name. */
#pragma once

#include <sys/types.h>

#include "daemon/base/config.h"
#include "util/buffer.h"
#include "util/error.h"

#define LOG_CURRENT "hpcd.jsonl"
#define LOG_RECENT_MAX 16

struct logdir {
    char *path;
    char *current; /* the path of the current file */
    int lock_fd;
    int fd; /* -1 until there is something to write */
    ino_t inode;
    off_t size;
    uint64_t wall_offset_ns; /* from the monotonic clock, at the start */
};

/* Makes the directory, and locks it against a second daemon. Close it even on failure. */
int logdir_open(struct logdir *dir, const char *path, struct error *error);
void logdir_close(struct logdir *dir);

/* Appends whole lines. After a failure the file ends with a whole line too, and `written` says how
 * much of the data that leaves in it. */
int logdir_write(struct logdir *dir, const char *data, size_t size, size_t *written);
/* What somebody else has done to the current file. */
enum displacement {
    LOG_IN_PLACE,
    LOG_RENAMED, /* writing goes on under its new name */
    LOG_EMPTIED, /* deleted or truncated: what is written next has no header before it */
};
enum displacement logdir_displaced(struct logdir *dir);
/* How much of the data, whole lines, the current file ends with. A torn line is cut off first. */
size_t logdir_overlap(const struct logdir *dir, const char *data, size_t size);
/* Puts the current file aside, even one from an earlier run. */
int logdir_rotate(struct logdir *dir);
/* Appends the paths, each with its terminator and oldest first, of the rotated files that were last
 * written at or after a wall time, and of so many `earlier` ones; LOG_RECENT_MAX at most. */
void logdir_list_recent(const char *directory, uint64_t since_ns, int earlier,
                        struct buffer *paths);
/* Appends the names of the rotated files that sort after one, oldest first, each with its
 * terminator and as it is before compression. */
int logdir_list_after(int directory, const char *after, struct buffer *names);
/* When a file was rotated, by its name, in microseconds. */
uint64_t logdir_time_of(const char *name);
char *logdir_index_name(const char *name);
/* The name of the newest that is not compressed, and sorts before `before` if that is given. */
char *logdir_last_plain(const struct logdir *dir, const char *before);
/* Deletes rotated files that the limits no longer allow. Returns the monotonic time at which the
 * next one expires, or 0. */
uint64_t logdir_prune(const struct logdir *dir, const struct log_limits *limits);
