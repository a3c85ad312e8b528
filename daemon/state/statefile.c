#include "daemon/state/statefile.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/statvfs.h>

#include "daemon/base/hash.h"
#include "util/file.h"

#define NAME "state.jsonl"
#define NEW_NAME "state.new"
#define RESERVE_NAME "state.reserve"
#define PIECE_SIZE ((size_t)64 << 10)
#define SEAL_KEY ",\"sum\":\""
#define SEAL SEAL_KEY "%08x\"}"
#define SEAL_SIZE (sizeof(SEAL_KEY "12345678\"}") - 1)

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
    struct buffer path = {0};
    buffer_printf(&path, "%s/" NAME, directory);
    file->path = (char *)buffer_text(&path);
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

void statefile_seal(struct buffer *out, const char *line, size_t size)
{
    buffer_add(out, line, size - 1);
    buffer_printf(out, SEAL "\n", bytes_hash(line, size - 1));
}

static int write_sealed(int fd, const char *lines, size_t size)
{
    AUTO_BUFFER struct buffer sealed = {0};
    int r = 0;
    for (const char *line = lines, *end; r == 0 && line < lines + size; line = end + 1) {
        end = memchr(line, '\n', (size_t)(lines + size - line));
        statefile_seal(&sealed, line, (size_t)(end - line));
        if (sealed.size < PIECE_SIZE && end + 1 < lines + size)
            continue;
        r = fd_write(fd, sealed.data, sealed.size, NULL);
        buffer_clear(&sealed);
    }
    return r;
}

bool statefile_unseal(char *line, size_t *size)
{
    if (*size < SEAL_SIZE)
        return false;
    size_t before = *size - SEAL_SIZE;
    char seal[SEAL_SIZE + 1];
    snprintf(seal, sizeof(seal), SEAL, bytes_hash(line, before));
    if (memcmp(line + before, seal, SEAL_SIZE) != 0)
        return false;
    line[before] = '}';
    *size = before + 1;
    return true;
}

/* A kill can cut a write short at any page. */
int statefile_write_batch(int fd, const struct buffer *lines)
{
    size_t n = 0;
    for (const char *at = lines->data, *end = at + lines->size;
         at < end && (at = memchr(at, '\n', (size_t)(end - at))); at++)
        n++;
    char head[64];
    int size = snprintf(head, sizeof(head), "{\"type\":\"batch\",\"lines\":%zu}\n", n);
    int r = n > 1 ? write_sealed(fd, head, (size_t)size) : 0;
    return r ?: write_sealed(fd, lines->data, lines->size);
}

int statefile_append(struct statefile *file, const struct buffer *lines)
{
    int r = file->fd < 0 ? -EBADF : statefile_write_batch(file->fd, lines);
    if (r < 0) /* nothing may follow half a line */
        fd_close(&file->fd);
    return r;
}

int statefile_begin_snapshot(struct statefile *file, bool in_reserve)
{
    drop_snapshot(file);
    file->tail = file->fd < 0 ? -1 : lseek(file->fd, 0, SEEK_CUR);
    if (file->fd >= 0 && file->tail < 0)
        return negative_errno();
    /* Truncating would give the reserved room back. */
    file->in_reserve =
        in_reserve && renameat(file->dir_fd, RESERVE_NAME, file->dir_fd, NEW_NAME) == 0;
    int flags = O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC | (file->in_reserve ? 0 : O_TRUNC);
    file->new_fd = openat(file->dir_fd, NEW_NAME, flags, 0600);
    return file->new_fd < 0 ? negative_errno() : 0;
}

int statefile_add_to_snapshot(struct statefile *file, const struct buffer *lines)
{
    return write_sealed(file->new_fd, lines->data, lines->size);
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

/* An empty file with blocks past its end. It takes at most a quarter of the room that is left,
 * except that it takes back what its own use has set free. */
static void reserve(const struct statefile *file)
{
    off_t size = lseek(file->fd, 0, SEEK_CUR);
    struct statvfs disk;
    if (size < 0 || (file->in_reserve && ftruncate(file->fd, size) < 0) ||
        fstatvfs(file->dir_fd, &disk) < 0)
        return;
    uint64_t room = (uint64_t)disk.f_bavail * disk.f_frsize / (file->in_reserve ? 1 : 4);
    AUTO_CLOSE int fd = openat(file->dir_fd, RESERVE_NAME,
                               O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
    if (fd >= 0)
        fallocate(fd, FALLOC_FL_KEEP_SIZE, 0,
                  (off_t)MIN(2 * (uint64_t)size + STATE_SLACK_SIZE, room));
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
    reserve(file);
    return 0;
}

void statefile_abandon(struct statefile *file)
{
    drop_snapshot(file);
    fd_close(&file->fd);
}
