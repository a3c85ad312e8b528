#include "client/usage/index_file.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "client/archive/layout.h"
#include "client/render/output.h"

#define FALLBACK_DIRECTORY "/var/tmp"
#define APPLICATION_ID_OFFSET 68
#define WRITABLE_BY_OTHERS (S_IWGRP | S_IWOTH)

static bool is_remote(const char *directory)
{
    enum {
        LUSTRE = 0x0bd00bd0,
        GPFS = 0x47504653,
        BEEGFS = 0x19830326,
        CEPH = 0x00c36400,
    };
    static const uint32_t types[] = {NFS_SUPER_MAGIC, LUSTRE, GPFS, BEEGFS, CEPH};
    struct statfs status;
    bool known = statfs(directory, &status) == 0;
    for (size_t i = 0; known && i < ARRAY_SIZE(types); i++)
        if ((uint32_t)status.f_type == types[i])
            return true;
    return false;
}

/* Replaces `out` with its real path, and tells whether others may make files in it. */
static int check_directory(const char *directory, struct buffer *out, bool *shared,
                           struct error *error)
{
    AUTO_FREE char *path = realpath(directory, NULL);
    if (!path)
        return error_errno(error, "cannot keep the index in %s", directory);
    if (is_remote(path))
        return error_set(error, ERROR_FAILED,
                         "%s is on a network file system; keep the index on a local disk", path);
    buffer_clear(out);
    buffer_add_text(out, path);
    for (char *level = path; !streq(level, "/"); level = dirname(level)) {
        struct stat status;
        if (lstat(level, &status) < 0)
            return error_errno(error, "cannot keep the index in %s", level);
        bool open = status.st_mode & WRITABLE_BY_OTHERS;
        *shared |= open && streq(level, buffer_text(out));
        if ((status.st_uid != 0 && status.st_uid != geteuid()) || !S_ISDIR(status.st_mode) ||
            (open && !(status.st_mode & S_ISVTX)))
            return error_set(error, ERROR_FAILED,
                             "another user could replace what is in %s; keep the index in a "
                             "directory that only you can write",
                             level);
    }
    return 0;
}

/* Replaces `out` with the path of the caller's own directory for indexes. */
static int make_private(struct buffer *out, struct error *error)
{
    const char *named = getenv("TMPDIR");
    bool shared = false;
    int r = named && check_directory(named, out, &shared, error) == 0
                ? 0
                : check_directory(FALLBACK_DIRECTORY, out, &shared, error);
    if (r < 0)
        return r;
    buffer_printf(out, "/hpcd-usage-%u", geteuid());
    const char *path = buffer_text(out);
    struct stat status;
    if ((mkdir(path, 0700) < 0 && errno != EEXIST) || lstat(path, &status) < 0)
        return error_errno(error, "cannot make %s", path);
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
        status.st_mode & WRITABLE_BY_OTHERS)
        return error_set(error, ERROR_FAILED, "%s is not a directory of yours alone", path);
    return 0;
}

/* Leaves `out` empty if there is no safe place, so that nobody can stop the command by taking it.
 */
static void find_own(const char *archive, struct buffer *out)
{
    struct error error;
    if (make_private(out, &error) < 0) {
        say("%s; this run reads the whole archive, unless you name an index with --index",
            error.text);
        buffer_clear(out);
        return;
    }
    AUTO_FREE char *name = strdup(archive + (*archive == '/'));
    for (char *slash; (slash = strchr(name, '/'));)
        *slash = '-';
    buffer_printf(out, "/%s.sqlite", archive_job_name(name).text);
}

/* Returns a descriptor. */
static int claim(const char *path, struct error *error)
{
    AUTO_CLOSE int fd =
        open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0600);
    struct stat status;
    if (fd < 0 && errno != ELOOP)
        return error_errno(error, "cannot open %s", path);
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) ||
        status.st_uid != geteuid() || status.st_nlink != 1)
        return error_set(error, ERROR_FAILED,
                         "%s is a link, or no plain file of yours; name another with --index",
                         path);
    return fd_take(&fd);
}

static bool is_index(int fd)
{
    uint32_t id;
    return pread(fd, &id, sizeof(id), APPLICATION_ID_OFFSET) == sizeof(id) &&
           ntohl(id) == INDEX_APPLICATION_ID;
}

static int lock(const struct index_file *file, struct error *error)
{
    if (flock(file->fd, LOCK_EX | LOCK_NB) == 0)
        return 0;
    if (errno == EWOULDBLOCK && isatty(STDERR_FILENO))
        say("waiting for another run that has the index %s", file->path);
    return flock(file->fd, LOCK_EX) < 0 ? error_errno(error, "cannot lock %s", file->path) : 0;
}

int index_file_open(struct index_file *file, const char *named, const char *archive, bool replace,
                    struct error *error)
{
    *file = (struct index_file){.fd = -1};
    AUTO_BUFFER struct buffer path = {0};
    if (named) {
        AUTO_FREE char *directory = strdup(named), *name = strdup(named);
        int r = check_directory(dirname(directory), &path, &file->shared, error);
        if (r < 0)
            return r;
        buffer_printf(&path, "/%s", basename(name));
    } else {
        find_own(archive, &path);
    }
    file->path = strdup(buffer_text(&path));
    if (!*file->path)
        return 0;
    file->fd = claim(file->path, error);
    int r = file->fd < 0 ? file->fd : lock(file, error);
    struct stat status;
    if (r < 0 || fstat(file->fd, &status) < 0)
        return r ?: error_errno(error, "cannot open %s", file->path);
    bool ours = is_index(file->fd);
    if (named && !replace && !ours && status.st_size > 0)
        return error_set(error, ERROR_FAILED,
                         "%s is no index, or is damaged; name another file, or replace this one "
                         "with --rebuild",
                         file->path);
    /* Its owner may let a group read it. */
    if (fchmod(file->fd, 0600 | (ours ? status.st_mode & S_IRGRP : 0)) < 0)
        return error_errno(error, "cannot make %s private", file->path);
    return index_file_guard(file, error);
}

int index_file_guard(const struct index_file *file, struct error *error)
{
    static const char *const endings[] = {"-journal", "-wal"};
    for (size_t i = 0; file->shared && i < ARRAY_SIZE(endings); i++) {
        AUTO_BUFFER struct buffer path = {0};
        buffer_printf(&path, "%s%s", file->path, endings[i]);
        AUTO_CLOSE int fd = claim(buffer_text(&path), error);
        if (fd < 0)
            return fd;
    }
    return 0;
}

int index_file_empty(const struct index_file *file, struct error *error)
{
    return file->fd >= 0 && ftruncate(file->fd, 0) < 0
               ? error_errno(error, "cannot empty %s", file->path)
               : 0;
}

void index_file_close(struct index_file *file)
{
    fd_close(&file->fd);
    free(TAKE(file->path));
}
