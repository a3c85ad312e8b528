/* Whole small files and directories. */
#pragma once

#include <dirent.h>
#include <stdio.h>
#include <sys/types.h>

#include "util/buffer.h"

DEFINE_CLEANUP(DIR *, closedir)
DEFINE_CLEANUP(FILE *, fclose)
#define AUTO_DIR CLEANUP(closedir_indirect)
#define AUTO_FILE CLEANUP(fclose_indirect)

/* Replaces the buffer's contents with the file's. -EFBIG past `limit` bytes. */
int file_read(int dirfd, const char *path, size_t limit, struct buffer *out);
/* For files that hold one number, as in /proc and /sys. */
int file_read_number(int dirfd, const char *path, int64_t *number);
/* In text made of "KEY value" lines, returns what follows the key and its blanks, or NULL. */
const char *file_field(const char *text, const char *key);

/* Writes until done or an error. `written` grows by the progress made, even on failure. */
int fd_write(int fd, const char *data, size_t size, size_t *written);

/* NULL with errno set on failure. */
DIR *directory_open(int dirfd, const char *path);
/* Makes the directory with `mode`, and any missing parents with 0755. */
int directory_make(const char *path, mode_t mode);
/* How long a process that has been killed is given to let go of what it holds. */
#define DYING_PATIENCE_MS 1000

/* Makes it, checks that it can be written, and returns a descriptor that locks it. -EWOULDBLOCK if
 * another process holds it, and -EUSERS if anybody may put files in it. */
int directory_claim(const char *path, mode_t mode);
