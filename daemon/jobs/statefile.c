#include "daemon/jobs/statefile.h"

#include <fcntl.h>
#include <stdio.h>

#include "util/file.h"

#define NAME "state.jsonl"
#define NEW_NAME "state.new"

int statefile_open(struct statefile *file, const char *directory, struct error *error)
{
    *file = (struct statefile){.fd = -1, .new_fd = -1, .dir_fd = directory_claim(directory, 0700)};
    if (file->dir_fd == -EWOULDBLOCK)
        return error_set(error, ERROR_FAILED,
                         "another hpcd keeps its state in %s; give each its own --state-dir",
                         directory);
    if (file->dir_fd == -EUSERS)
        return error_set(error, ERROR_FAILED,
                         "anybody may write to %s, and so forge the state; run chmod o-w on it, or "
                         "name another directory with --state-dir",
                         directory);
    if (file->dir_fd < 0)
        return error_set(error, ERROR_FAILED,
                         "cannot keep state in %s: %s; name another directory with --state-dir",
                         directory, strerror(-file->dir_fd));
    char *path;
    if (asprintf(&path, "%s/" NAME, directory) < 0)
        return error_memory(error);
    file->path = path;
    return 0;
}

static void drop_snapshot(struct statefile *file)
{
    if (file->new_fd >= 0)
        unlinkat(file->dir_fd, NEW_NAME, 0);
    fd_close(&file->new_fd);
}

void statefile_close(struct statefile *file)
{
    statefile_abandon(file);
    fd_close(&file->dir_fd);
    free(TAKE(file->path));
}

/* A kill can cut a write short at any page. */
static int write_batch(int fd, const struct buffer *lines)
{
    size_t n = 0;
    for (const char *at = lines->data, *end = at + lines->size;
         at < end && (at = memchr(at, '\n', (size_t)(end - at))); at++)
        n++;
    char head[64];
    int size = snprintf(head, sizeof(head), "{\"type\":\"batch\",\"lines\":%zu}\n", n);
    int r = n > 1 ? fd_write(fd, head, (size_t)size, NULL) : 0;
    return r ?: fd_write(fd, lines->data, lines->size, NULL);
}

int statefile_append(struct statefile *file, const struct buffer *lines)
{
    int r = file->fd < 0 ? -EBADF : write_batch(file->fd, lines);
    if (r < 0) /* nothing may follow half a line */
        fd_close(&file->fd);
    return r;
}

int statefile_begin_snapshot(struct statefile *file)
{
    drop_snapshot(file);
    file->tail = file->fd < 0 ? -1 : lseek(file->fd, 0, SEEK_CUR);
    if (file->fd >= 0 && file->tail < 0)
        return negative_errno();
    file->new_fd =
        openat(file->dir_fd, NEW_NAME, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    return file->new_fd < 0 ? negative_errno() : 0;
}

int statefile_add_to_snapshot(struct statefile *file, const struct buffer *lines)
{
    return lines->failed ? -ENOMEM : fd_write(file->new_fd, lines->data, lines->size, NULL);
}

/* From the file, since with thousands of jobs it can come to megabytes. */
static int copy_tail(const struct statefile *file)
{
    if (file->tail < 0 || lseek(file->fd, 0, SEEK_CUR) == file->tail)
        return 0;
    AUTO_CLOSE int fd = openat(file->dir_fd, NAME, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return negative_errno();
    char block[16384];
    for (off_t at = file->tail;;) {
        ssize_t n = pread(fd, block, sizeof(block), at);
        int r = n < 0 ? negative_errno() : fd_write(file->new_fd, block, (size_t)n, NULL);
        if (r < 0 || n == 0)
            return r;
        at += n;
    }
}

int statefile_end_snapshot(struct statefile *file)
{
    int r = copy_tail(file);
    if (r < 0)
        return r;
    if (fdatasync(file->new_fd) < 0 || renameat(file->dir_fd, NEW_NAME, file->dir_fd, NAME) < 0)
        return negative_errno();
    fd_close(&file->fd);
    file->fd = fd_take(&file->new_fd);
    return 0;
}

void statefile_abandon(struct statefile *file)
{
    drop_snapshot(file);
    fd_close(&file->fd);
}
