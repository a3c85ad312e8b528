/* Messages on a Unix stream socket: one a line, and descriptors may ride along.
 *
 * Call frame_receive() when the socket is readable, then frame_next() until it returns 0. */
#pragma once

#include <sys/types.h>
#include <sys/un.h>

#include "util/buffer.h"

#define FRAME_FDS_MAX 253 /* the kernel's limit for one message */

/* Set `limit`, and `fds` if descriptors are welcome; zero the rest. */
struct frame_reader {
    size_t limit;       /* the longest line, in bytes */
    struct buffer *fds; /* receives ints, which its owner closes; if NULL the kernel drops them */
    bool peek;          /* leave everything in the socket, which must have SO_PEEK_OFF set */
    struct buffer input;
    size_t start;   /* of the first line not yet returned */
    size_t scanned; /* bytes from there known to hold no newline */
    bool skipping;  /* inside an oversized line */
    bool ended;
};

void frame_reader_free(struct frame_reader *reader);
/* One recvmsg. Returns 1, or 0 at the end of input. */
int frame_receive(struct frame_reader *reader, int fd);
/* Returns 1 and a line that lasts until the next call, 0 if there is none yet, or -EMSGSIZE once
 * for each oversized line. Blank lines are skipped, and the last line needs no newline. */
int frame_next(struct frame_reader *reader, const char **line, size_t *size);

/* Like send(). The descriptors, at most FRAME_FDS_MAX, go with the first byte. */
ssize_t frame_send_part(int fd, const char *data, size_t size, const int *fds, size_t n, int flags);
/* Sends a short text with at most FRAME_FDS_MAX descriptors. */
int frame_send_fds(int fd, const char *text, const int *fds, size_t n);

/* -ENAMETOOLONG if the path does not fit. */
int frame_address(const char *path, struct sockaddr_un *address);
/* Likewise for a name that no file stands for. Bind and connect with the whole structure. */
int frame_abstract_address(const char *name, struct sockaddr_un *address);
