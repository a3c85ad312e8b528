/* Whole small files, directories, and descriptors sent over Unix sockets. */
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

#define MESSAGE_FDS_MAX 253 /* the kernel's limit */

/* Like send(). The descriptors, at most MESSAGE_FDS_MAX, go with the first byte. */
ssize_t fd_send(int fd, const char *data, size_t size, const int *fds, size_t n, int flags);
/* One recvmsg, which appends the bytes to `input` and the descriptors, as ints, to `fds`. If that
 * is NULL the kernel drops them. Returns 1, or 0 at the end of input. */
int fd_receive(int fd, struct buffer *input, struct buffer *fds, int flags);

/* NULL with errno set on failure. */
DIR *directory_open(int dirfd, const char *path);
/* Makes the directory with `mode`, and any missing parents with 0755. */
int directory_make(const char *path, mode_t mode);
/* How long a process that has been killed is given to let go of what it holds. */
#define DYING_PATIENCE_MS 1000

/* Makes it, checks that it can be written, and returns a descriptor that locks it. -EWOULDBLOCK if
 * another process holds it, and -EUSERS if anybody may put files in it. */
int directory_claim(const char *path, mode_t mode);
