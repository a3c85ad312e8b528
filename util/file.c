#include "util/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>

#define READ_STEP 4095
#define RECEIVE_STEP 16383

int file_read(int dirfd, const char *path, size_t limit, struct buffer *out)
{
    AUTO_CLOSE int fd = openat(dirfd, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return negative_errno();
    buffer_clear(out);
    while (out->size <= limit) {
        char *end = buffer_reserve(out, READ_STEP);
        if (!end)
            return -ENOMEM;
        ssize_t n = TEMP_FAILURE_RETRY(read(fd, end, READ_STEP));
        if (n <= 0)
            return n < 0 ? negative_errno() : 0;
        out->size += (size_t)n;
    }
    return -EFBIG;
}

int file_read_number(int dirfd, const char *path, int64_t *number)
{
    AUTO_BUFFER struct buffer contents = {0};
    int r = file_read(dirfd, path, 64, &contents);
    if (r < 0)
        return r;
    const char *text = buffer_text(&contents);
    char *end;
    long long value = strtoll(text, &end, 10);
    if (end == text)
        return -EINVAL;
    *number = value;
    return 0;
}

const char *file_field(const char *text, const char *key)
{
    for (const char *line = text; *line; line += *line == '\n') {
        const char *value = skip_prefix(line, key);
        if (value && (*value == ' ' || *value == '\t'))
            return value + strspn(value, " \t");
        line += strcspn(line, "\n");
    }
    return NULL;
}

int fd_write(int fd, const char *data, size_t size, size_t *written)
{
    for (size_t done = 0; done < size;) {
        ssize_t n = TEMP_FAILURE_RETRY(write(fd, data + done, size - done));
        if (n < 0)
            return negative_errno();
        done += (size_t)n;
        if (written)
            *written += (size_t)n;
    }
    return 0;
}

union control {
    struct cmsghdr align;
    char bytes[CMSG_SPACE(MESSAGE_FDS_MAX * sizeof(int))];
};

static int keep_fds(struct buffer *fds, struct msghdr *message)
{
    for (struct cmsghdr *c = CMSG_FIRSTHDR(message); c; c = CMSG_NXTHDR(message, c))
        if (c->cmsg_level == SOL_SOCKET && c->cmsg_type == SCM_RIGHTS)
            buffer_add(fds, CMSG_DATA(c), c->cmsg_len - CMSG_LEN(0));
    return message->msg_flags & MSG_CTRUNC ? -EMFILE : 0;
}

int fd_receive(int fd, struct buffer *input, struct buffer *fds, int flags)
{
    union control control;
    struct iovec space = {buffer_reserve(input, RECEIVE_STEP), RECEIVE_STEP};
    /* Room for the descriptors comes first: once received, they must not be lost. */
    if (!space.iov_base || (fds && !buffer_reserve(fds, sizeof(control))))
        return -ENOMEM;
    struct msghdr message = {
        .msg_iov = &space,
        .msg_iovlen = 1,
        .msg_control = fds ? &control : NULL,
        .msg_controllen = fds ? sizeof(control) : 0,
    };
    ssize_t n = recvmsg(fd, &message, MSG_CMSG_CLOEXEC | flags);
    if (n < 0)
        return negative_errno();
    input->size += (size_t)n;
    int r = fds ? keep_fds(fds, &message) : 0;
    return r < 0 ? r : n > 0;
}

ssize_t fd_send(int fd, const char *data, size_t size, const int *fds, size_t n, int flags)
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

DIR *directory_open(int dirfd, const char *path)
{
    AUTO_CLOSE int fd = openat(dirfd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    if (dir)
        fd_take(&fd);
    return dir;
}

int directory_make(const char *path, mode_t mode)
{
    AUTO_FREE char *copy = strdup(path);
    if (!copy)
        return -ENOMEM;
    for (char *slash = strchr(copy, '/'); slash; slash = strchr(slash + 1, '/')) {
        if (slash == copy || !slash[strspn(slash, "/")])
            continue;
        *slash = '\0';
        if (access(copy, F_OK) < 0 && mkdir(copy, 0755) < 0 && errno != EEXIST)
            return negative_errno();
        *slash = '/';
    }
    if (access(path, F_OK) < 0 && mkdir(path, mode) < 0 && errno != EEXIST)
        return negative_errno();
    return 0;
}

int directory_claim(const char *path, mode_t mode)
{
    int r = directory_make(path, mode);
    if (r < 0)
        return r;
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || faccessat(fd, ".", W_OK, AT_EACCESS) < 0 || fstat(fd, &status) < 0)
        return negative_errno();
    if (status.st_mode & S_IWOTH)
        return -EUSERS;
    /* A file system with no locks is no reason to refuse. */
    for (int waited_ms = 0; flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK;
         waited_ms += 10) {
        if (waited_ms >= DYING_PATIENCE_MS)
            return -EWOULDBLOCK;
        usleep(10000);
    }
    return fd_take(&fd);
}
