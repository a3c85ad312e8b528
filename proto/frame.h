/* Messages on a Unix stream socket: one a line, and descriptors may ride along.
 *
 * Call frame_receive() when the socket is readable, then frame_next() until it returns 0. */
#pragma once

#include <sys/types.h>
#include <sys/un.h>

#include "util/buffer.h"

/* Set `limit`, and `fds` if descriptors are welcome; zero the rest. */
struct frame_reader {
    size_t limit;       /* the longest line, in bytes */
    struct buffer *fds; /* receives ints, which its owner closes; if NULL the kernel drops them */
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

/* -ENAMETOOLONG if the path does not fit. */
int frame_address(const char *path, struct sockaddr_un *address);
/* Likewise for a name that no file stands for. Bind and connect with the whole structure. */
int frame_abstract_address(const char *name, struct sockaddr_un *address);
