#include "proto/frame.h"

#include <ctype.h>
#include <sys/socket.h>

#define RECEIVE_STEP 16383

union control {
    struct cmsghdr align;
    char bytes[CMSG_SPACE(FRAME_FDS_MAX * sizeof(int))];
};

void frame_reader_free(struct frame_reader *reader)
{
    buffer_free(&reader->input);
}

static int keep_fds(struct buffer *fds, struct msghdr *message)
{
    for (struct cmsghdr *c = CMSG_FIRSTHDR(message); c; c = CMSG_NXTHDR(message, c))
        if (c->cmsg_level == SOL_SOCKET && c->cmsg_type == SCM_RIGHTS)
            buffer_add(fds, CMSG_DATA(c), c->cmsg_len - CMSG_LEN(0));
    return message->msg_flags & MSG_CTRUNC ? -EMFILE : 0;
}

int frame_receive(struct frame_reader *reader, int fd)
{
    buffer_consume(&reader->input, reader->start);
    reader->start = 0;

    union control control;
    struct iovec space = {buffer_reserve(&reader->input, RECEIVE_STEP), RECEIVE_STEP};
    /* Room for the descriptors comes first: once received, they must not be lost. */
    if (!space.iov_base || (reader->fds && !buffer_reserve(reader->fds, sizeof(control))))
        return -ENOMEM;
    struct msghdr message = {
        .msg_iov = &space,
        .msg_iovlen = 1,
        .msg_control = reader->fds ? &control : NULL,
        .msg_controllen = reader->fds ? sizeof(control) : 0,
    };
    ssize_t n = recvmsg(fd, &message, MSG_CMSG_CLOEXEC | (reader->peek ? MSG_PEEK : 0));
    if (n < 0)
        return negative_errno();
    reader->input.size += (size_t)n;
    reader->ended = n == 0;
    int r = reader->fds ? keep_fds(reader->fds, &message) : 0;
    return r < 0 ? r : n > 0;
}

static bool is_blank(const char *line, size_t size)
{
    while (size > 0 && isspace((unsigned char)line[size - 1]))
        size--;
    return size == 0;
}

int frame_next(struct frame_reader *reader, const char **line, size_t *size)
{
    while (reader->start < reader->input.size) {
        const char *first = reader->input.data + reader->start;
        size_t available = reader->input.size - reader->start;
        const char *newline = memchr(first + reader->scanned, '\n', available - reader->scanned);
        size_t length = newline ? (size_t)(newline - first) : available;
        bool reported = reader->skipping, oversized = reported || length > reader->limit;
        if (!newline && !oversized && !reader->ended) {
            reader->scanned = available;
            return 0;
        }

        reader->start += length + (newline != NULL);
        reader->scanned = 0;
        reader->skipping = oversized && !newline;
        if (oversized && !reported)
            return -EMSGSIZE;
        if (!oversized && !is_blank(first, length)) {
            *line = first;
            *size = length;
            return 1;
        }
    }
    return 0;
}

ssize_t frame_send_part(int fd, const char *data, size_t size, const int *fds, size_t n, int flags)
{
    union control control = {0};
    struct iovec bytes = {(char *)data, size};
    struct msghdr message = {
        .msg_iov = &bytes,
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = CMSG_SPACE(n * sizeof(int)),
    };
    control.align = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(n * sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(control.bytes + CMSG_LEN(0), fds, n * sizeof(int));
    return sendmsg(fd, &message, MSG_NOSIGNAL | flags);
}

int frame_send_fds(int fd, const char *text, const int *fds, size_t n)
{
    return frame_send_part(fd, text, strlen(text), fds, n, 0) < 0 ? negative_errno() : 0;
}

int frame_address(const char *path, struct sockaddr_un *address)
{
    if (strlen(path) >= sizeof(address->sun_path))
        return -ENAMETOOLONG;
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(address->sun_path, path, strlen(path) + 1);
    return 0;
}

int frame_abstract_address(const char *name, struct sockaddr_un *address)
{
    if (strlen(name) + 1 >= sizeof(address->sun_path))
        return -ENAMETOOLONG;
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(address->sun_path + 1, name, strlen(name));
    return 0;
}
