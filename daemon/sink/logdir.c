#include "daemon/sink/logdir.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <sys/stat.h>

#include "util/clock.h"
#include "util/file.h"
#include "util/zstd/zstd.h"

#define DIRECTORY_MODE 0750
#define FILE_MODE 0640
#define TIME_FORMAT "%Y%m%dT%H%M%S"
#define SUFFIX ".jsonl"
#define INDEX_SUFFIX ".index"
#define ROTATED_STEM "hpcd-[0-9]???????T??????.??????Z"
#define ROTATED_PATTERN ROTATED_STEM SUFFIX

int logdir_open(struct logdir *dir, const char *path, struct error *error)
{
    struct buffer current = {0};
    buffer_printf(&current, "%s/" LOG_CURRENT, path);
    *dir =
        (struct logdir){.path = strdup(path), .current = (char *)buffer_text(&current), .fd = -1};
    dir->wall_offset_ns = wall_ns() - monotonic_ns();
    dir->lock_fd = directory_claim(path, DIRECTORY_MODE);
    if (dir->lock_fd == -EWOULDBLOCK)
        return error_set(error, ERROR_NO_LOG,
                         "another hpcd writes its logs to %s; give each its own --log-dir", path);
    if (dir->lock_fd == -EUSERS)
        return error_set(error, ERROR_NO_LOG,
                         "anybody may write to %s, and so forge the log; run chmod o-w on it, or "
                         "name another directory with --log-dir",
                         path);
    if (dir->lock_fd < 0)
        return error_set(error, ERROR_NO_LOG,
                         "cannot write logs to %s: %s; name another directory with --log-dir", path,
                         strerror(-dir->lock_fd));
    return 0;
}

void logdir_close(struct logdir *dir)
{
    fd_close(&dir->fd);
    fd_close(&dir->lock_fd);
    free(TAKE(dir->current));
    free(TAKE(dir->path));
}

static int open_current(struct logdir *dir)
{
    int r = directory_make(dir->path, DIRECTORY_MODE);
    if (r < 0)
        return r;
    AUTO_CLOSE int fd =
        open(dir->current, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, FILE_MODE);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return negative_errno();
    dir->fd = fd_take(&fd);
    dir->inode = status.st_ino;
    dir->size = status.st_size;
    return 0;
}

int logdir_write(struct logdir *dir, const char *data, size_t size, size_t *written)
{
    *written = 0;
    int r = (dir->fd < 0 ? open_current(dir) : 0) ?: fd_write(dir->fd, data, size, written);
    if (r < 0 && *written > 0) {
        const char *newline = memrchr(data, '\n', *written);
        size_t torn = *written - (newline ? (size_t)(newline + 1 - data) : 0);
        off_t end = lseek(dir->fd, 0, SEEK_END);
        if (end >= (off_t)torn && ftruncate(dir->fd, end - (off_t)torn) == 0)
            *written -= torn;
    }
    dir->size += (off_t)*written;
    return r;
}

enum displacement logdir_displaced(struct logdir *dir)
{
    struct stat status;
    if (dir->fd < 0 || (stat(dir->current, &status) == 0 && status.st_ino == dir->inode &&
                        status.st_size >= dir->size))
        return LOG_IN_PLACE;
    if (fstat(dir->fd, &status) == 0 && status.st_nlink > 0 && status.st_size >= dir->size)
        return LOG_RENAMED;
    fd_close(&dir->fd);
    return LOG_EMPTIED;
}

/* A daemon that was killed can leave half a line. Returns the size that remains. */
static off_t trim_torn_line(const char *path)
{
    AUTO_CLOSE int fd = open(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT ? 0 : 1;
    off_t size = lseek(fd, 0, SEEK_END), end = size;
    while (end > 0) {
        char block[4096];
        off_t start = end - MIN(end, (off_t)sizeof(block));
        if (pread(fd, block, (size_t)(end - start), start) != end - start)
            return size;
        const char *newline = memrchr(block, '\n', (size_t)(end - start));
        end = newline ? start + (newline + 1 - block) : start;
        if (newline)
            break;
    }
    return end < size && ftruncate(fd, end) < 0 ? size : end;
}

size_t logdir_overlap(const struct logdir *dir, const char *data, size_t size)
{
    off_t end = trim_torn_line(dir->current);
    size_t n = MIN((size_t)MAX(end, 0), size);
    AUTO_CLOSE int fd = open(dir->current, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    AUTO_FREE char *tail = malloc(n + 1);
    if (fd < 0 || pread(fd, tail, n, end - (off_t)n) != (ssize_t)n)
        return 0;
    for (const char *newline; (newline = memrchr(data, '\n', MIN(n, size)));) {
        size = (size_t)(newline + 1 - data);
        if (memcmp(tail + n - size, data, size) == 0)
            return size;
        size--;
    }
    return 0;
}

static int is_plain(const struct dirent *entry)
{
    return fnmatch(ROTATED_PATTERN, entry->d_name, 0) == 0;
}

static int is_rotated(const struct dirent *entry)
{
    return is_plain(entry) || fnmatch(ROTATED_PATTERN ZSTD_SUFFIX, entry->d_name, 0) == 0;
}

char *logdir_last_plain(const struct logdir *dir, const char *before)
{
    AUTO_FREE struct dirent **entries = NULL;
    char *name = NULL;
    for (int n = scandir(dir->path, &entries, is_plain, alphasort); n-- > 0; free(entries[n]))
        if (!name && (!before || strcmp(entries[n]->d_name, before) < 0))
            name = strdup(entries[n]->d_name);
    return name;
}

uint64_t logdir_time_of(const char *name)
{
    struct tm utc = {0};
    const char *rest = strptime(name, "hpcd-" TIME_FORMAT ".", &utc);
    time_t seconds = rest ? timegm(&utc) : 0;
    return seconds > 0 ? (uint64_t)seconds * 1000000 + MIN(strtoul(rest, NULL, 10), 999999) : 0;
}

int logdir_rotate(struct logdir *dir)
{
    fd_close(&dir->fd);
    if (trim_torn_line(dir->current) <= 0)
        return 0;
    AUTO_FREE struct dirent **entries = NULL;
    int n = scandir(dir->path, &entries, is_rotated, alphasort);
    if (n < 0)
        return negative_errno();
    uint64_t newest_us = 0;
    for (; n-- > 0; free(entries[n]))
        newest_us = newest_us ?: logdir_time_of(entries[n]->d_name);

    /* Restarts, retention and readers all go by the order of the names, whatever the clock does. */
    char path[PATH_MAX];
    for (uint64_t now_us = wall_ns() / NS_PER_US, us = MAX(now_us, newest_us + 1);; us++) {
        char time[32];
        struct tm utc;
        strftime(time, sizeof(time), TIME_FORMAT,
                 gmtime_r(&(time_t){(time_t)(us / 1000000)}, &utc));
        snprintf(path, sizeof(path), "%s/hpcd-%s.%06uZ.jsonl", dir->path, time,
                 (unsigned)(us % 1000000));
        if (access(path, F_OK) < 0)
            return rename(dir->current, path) < 0 ? negative_errno() : 0;
    }
}

void logdir_list_recent(const char *directory, uint64_t since_ns, int earlier, struct buffer *paths)
{
    AUTO_CLOSE int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_FREE struct dirent **entries = NULL;
    int n = fd < 0 ? 0 : scandirat(fd, ".", &entries, is_rotated, alphasort), first = n;
    struct stat status;
    while (first > 0 && fstatat(fd, entries[first - 1]->d_name, &status, 0) == 0 &&
           timespec_ns(status.st_mtim) >= since_ns)
        first--;
    for (int i = 0; i < n; free(entries[i++]))
        if (i >= first - earlier && i >= n - LOG_RECENT_MAX)
            buffer_printf(paths, "%s/%s%c", directory, entries[i]->d_name, '\0');
}

static int stem_size(const char *name, const char *suffix)
{
    return (int)(strstr(name, suffix) - name);
}

int logdir_list_after(int directory, const char *after, struct buffer *names)
{
    AUTO_FREE struct dirent **entries = NULL;
    int n = scandirat(directory, ".", &entries, is_rotated, alphasort);
    if (n < 0)
        return negative_errno();
    for (int i = 0; i < n; i++) {
        char *name = entries[i]->d_name;
        name[stem_size(name, SUFFIX) + strlen(SUFFIX)] = '\0';
        if (strcmp(name, after) > 0) {
            buffer_add(names, name, strlen(name) + 1);
            after = name;
        }
    }
    while (n-- > 0)
        free(entries[n]);
    return 0;
}

char *logdir_index_name(const char *name)
{
    struct buffer index = {0};
    buffer_printf(&index, ".%.*s" INDEX_SUFFIX, stem_size(name, SUFFIX), name);
    return (char *)buffer_text(&index);
}

static int is_index(const struct dirent *entry)
{
    return fnmatch("." ROTATED_STEM INDEX_SUFFIX, entry->d_name, 0) == 0;
}

/* Of the files that have gone, whoever deleted them. */
static void prune_indexes(int directory)
{
    AUTO_FREE struct dirent **entries = NULL;
    for (int n = scandirat(directory, ".", &entries, is_index, NULL); n-- > 0; free(entries[n])) {
        const char *index = entries[n]->d_name;
        char name[NAME_MAX + 1];
        int size = snprintf(name, sizeof(name), "%.*s" SUFFIX ZSTD_SUFFIX,
                            stem_size(index + 1, INDEX_SUFFIX), index + 1);
        bool packed = faccessat(directory, name, F_OK, 0) == 0;
        name[(size_t)size - strlen(ZSTD_SUFFIX)] = '\0';
        if (!packed && faccessat(directory, name, F_OK, 0) < 0)
            unlinkat(directory, index, 0);
    }
}

/* A step ahead of the wall clock makes no file older. One whose time the clock would not have
 * reached without a step was written after it. */
static uint64_t time_left(const struct logdir *dir, uint64_t written_ns, uint64_t keep_ns)
{
    uint64_t wall = wall_ns(), unstepped = monotonic_ns() + dir->wall_offset_ns;
    uint64_t now = written_ns <= unstepped ? MIN(wall, unstepped) : wall;
    return written_ns + keep_ns - MIN(now, written_ns + keep_ns);
}

uint64_t logdir_prune(const struct logdir *dir, const struct log_limits *limits)
{
    AUTO_CLOSE int fd = open(dir->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_FREE struct dirent **entries = NULL;
    int n = fd < 0 ? 0 : scandirat(fd, ".", &entries, is_rotated, alphasort);
    uint64_t kept = 0, next = 0;
    while (n-- > 0) {
        AUTO_FREE struct dirent *entry = entries[n];
        struct stat status;
        if (fstatat(fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        /* The newest is kept whatever its size, or a small limit would keep nothing at all. */
        bool newest = kept == 0;
        uint64_t left = time_left(dir, timespec_ns(status.st_mtim), limits->keep_age_ns);
        kept += (uint64_t)status.st_size;
        if (left == 0 || (kept > limits->keep_size && !newest))
            unlinkat(fd, entry->d_name, 0);
        else if (next == 0 || left < next)
            next = left;
    }
    prune_indexes(fd);
    return next ? monotonic_ns() + next : 0;
}
