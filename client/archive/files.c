#include "client/archive/files.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>

#include "client/archive/layout.h"
#include "util/clock.h"
#include "util/file.h"

#define WARN_AFTER_NS (2 * NS_PER_S)

struct archive_files {
    char *directory;
    uint64_t timeout_ns;
    log_warner *warn;
    struct archive_files *original; /* itself, unless it is a fork */
    atomic_bool warned;
    bool hung;

    /* A call touches nothing but these, so that it can outlive its caller. */
    int (*call)(struct archive_files *files);
    char *name;
    size_t limit;
    int result;
    uid_t top_owner;
    DIR *listed;
    struct stat status;
    struct buffer data;
};

struct archive_files *archive_files_new(const char *directory, uint64_t timeout_ns,
                                        log_warner *warn)
{
    struct archive_files *files = malloc(sizeof(*files));
    *files = (struct archive_files){strdup(directory), timeout_ns, .warn = warn, .original = files};
    return files;
}

struct archive_files *archive_files_fork(struct archive_files *files)
{
    struct archive_files *fork =
        archive_files_new(files->directory, files->timeout_ns, files->warn);
    fork->original = files;
    return fork;
}

void archive_files_free(struct archive_files *files)
{
    if (!files || files->hung)
        return;
    closedir_indirect(&files->listed);
    buffer_free(&files->data);
    free(files->name);
    free(files->directory);
    free(files);
}

const char *archive_files_directory(const struct archive_files *files)
{
    return files->directory;
}

bool archive_files_trust(const struct archive_files *files, uid_t file_owner, uid_t uid)
{
    return archive_is_owners(uid, file_owner) || file_owner == 0 ||
           file_owner == files->top_owner || file_owner == geteuid();
}

static void *make_call(void *context)
{
    struct archive_files *files = context;
    files->result = files->call(files);
    return NULL;
}

static bool ends_within(pthread_t thread, uint64_t ns)
{
    struct timespec due = timespec_from_ns(monotonic_ns() + ns);
    return pthread_clockjoin_np(thread, NULL, CLOCK_MONOTONIC, &due) == 0;
}

static int run(struct archive_files *files, int (*call)(struct archive_files *), const char *name)
{
    if (files->hung)
        return -ETIMEDOUT;
    free(files->name);
    files->name = strdup(name);
    files->call = call;
    pthread_t thread;
    /* A user who is at their limit of processes gets an answer too. */
    if (files->timeout_ns == 0 || pthread_create(&thread, NULL, make_call, files) != 0)
        return call(files);
    uint64_t quiet_ns = MIN(WARN_AFTER_NS, files->timeout_ns);
    if (ends_within(thread, quiet_ns))
        return files->result;
    if (files->warn && quiet_ns < files->timeout_ns &&
        !atomic_exchange(&files->original->warned, true))
        files->warn("waiting for the file system of the archive %s", files->directory);
    files->hung = !ends_within(thread, files->timeout_ns - quiet_ns);
    if (!files->hung)
        return files->result;
    pthread_detach(thread);
    return -ETIMEDOUT;
}

/* Opens a directory below `top`, and those above it with `how`. */
static int descend(int top, const char *path, int how)
{
    AUTO_FREE char *levels = strdup(*path ? path : ".");
    AUTO_CLOSE int fd = -1;
    for (char *rest = levels; rest;) {
        const char *level = strsep(&rest, "/");
        AUTO_CLOSE int above = fd;
        fd = openat(above < 0 ? top : above, level,
                    O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC | (rest ? how : O_RDONLY));
        if (fd < 0)
            return errno == ELOOP ? -ENOTDIR : negative_errno();
    }
    return fd_take(&fd);
}

static int open_listed(struct archive_files *files, const char *path)
{
    closedir_indirect(&files->listed);
    files->listed = NULL;
    AUTO_CLOSE int top = open(files->directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (top < 0 || fstat(top, &files->status) < 0)
        return errno == ENOENT || errno == ENOTDIR ? -ENODEV : negative_errno();
    files->top_owner = files->status.st_uid;
    AUTO_CLOSE int fd = descend(top, path, O_PATH);
    /* NFS remembers for up to a minute that a name was absent, unless its directory is opened. */
    if (fd == -ENOENT) {
        AUTO_CLOSE int opened = open(files->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        fd = descend(top, path, O_RDONLY);
    }
    if (fd < 0)
        return fd;
    if (fstat(fd, &files->status) < 0 || !(files->listed = fdopendir(fd)))
        return negative_errno();
    fd_take(&fd);
    return 0;
}

/* A directory that anybody may enter is no proof of the caller's rights, and may be a bait. */
static bool holds(const struct archive_files *files, const char *owner, const char *path)
{
    struct stat status;
    AUTO_CLOSE int home =
        openat(dirfd(files->listed), owner, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    AUTO_CLOSE int fd = home >= 0 ? descend(home, path, O_PATH) : -1;
    return fd >= 0 && fstat(home, &status) == 0 &&
           (!(status.st_mode & S_IXOTH) || geteuid() == 0 || geteuid() == files->top_owner);
}

static int list_if(struct archive_files *files, const char *path, const char *held)
{
    int r = open_listed(files, path);
    buffer_clear(&files->data);
    for (size_t n = 0; r == 0 && n <= ARCHIVE_NAMES_MAX + 2; n++) {
        errno = 0;
        const struct dirent *entry = readdir(files->listed);
        if (!entry)
            return -errno;
        if (*entry->d_name != '.' && (!held || holds(files, entry->d_name, held)))
            buffer_add(&files->data, entry->d_name, strlen(entry->d_name) + 1);
    }
    return r ?: -E2BIG;
}

static int list(struct archive_files *files)
{
    return list_if(files, files->name, NULL);
}

static int list_holders(struct archive_files *files)
{
    return list_if(files, "", files->name);
}

static int by_version(const void *left, const void *right)
{
    return strverscmp(*(char *const *)left, *(char *const *)right);
}

static int take_names(struct archive_files *files, int r, struct archive_listing *listing)
{
    archive_listing_free(listing);
    if (r < 0)
        return r;
    struct buffer names = {0};
    for (size_t at = 0; at < files->data.size; at += strlen(files->data.data + at) + 1)
        buffer_add(&names, &(char *){strdup(files->data.data + at)}, sizeof(char *));
    *listing =
        (struct archive_listing){(char **)names.data, names.size / sizeof(char *), files->status};
    if (listing->n > 1)
        qsort(listing->names, listing->n, sizeof(char *), by_version);
    return 0;
}

int archive_files_list(struct archive_files *files, const char *path,
                       struct archive_listing *listing)
{
    return take_names(files, run(files, list, path), listing);
}

int archive_files_holders(struct archive_files *files, const char *path,
                          struct archive_listing *listing)
{
    return take_names(files, run(files, list_holders, path), listing);
}

void archive_listing_free(struct archive_listing *listing)
{
    for (size_t i = 0; i < listing->n; i++)
        free(listing->names[i]);
    free(listing->names);
    *listing = (struct archive_listing){0};
}

static int look(struct archive_files *files)
{
    int r = fstatat(dirfd(files->listed), files->name, &files->status, AT_SYMLINK_NOFOLLOW);
    return r < 0 ? negative_errno() : 0;
}

int archive_files_status(struct archive_files *files, const char *name, struct stat *status)
{
    int r = run(files, look, name);
    if (r == 0)
        *status = files->status;
    return r;
}

/* It looks before it opens, since to open a device may do something, and again afterwards. */
static int load(struct archive_files *files)
{
    int r = look(files);
    if (r < 0 || !S_ISREG(files->status.st_mode))
        return r ?: -EINVAL;
    AUTO_CLOSE int fd = openat(dirfd(files->listed), files->name,
                               O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &files->status) < 0)
        return negative_errno();
    if (!S_ISREG(files->status.st_mode))
        return -EINVAL;
    size_t size = (size_t)files->status.st_size;
    if (size > files->limit)
        return -EFBIG;
    struct buffer *data = &files->data;
    buffer_clear(data);
    buffer_reserve(data, size);
    for (ssize_t n = 1; n > 0 && data->size < size; data->size += (size_t)n)
        if ((n = TEMP_FAILURE_RETRY(read(fd, data->data + data->size, size - data->size))) < 0)
            return negative_errno();
    return 0;
}

int archive_files_load(struct archive_files *files, const char *name, size_t limit,
                       struct buffer *data, struct stat *status)
{
    if (!files->hung)
        files->limit = limit;
    int r = run(files, load, name);
    if (r < 0)
        return r;
    struct buffer spare = *data;
    *data = files->data;
    files->data = spare;
    *status = files->status;
    return 0;
}
