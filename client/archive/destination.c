#include "client/archive/destination.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <mntent.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "client/archive/layout.h"
#include "util/file.h"

#define NOGROUP 65534

/* If `point` is the path or lies above it, its length without any slash at the end; or else 0. */
static size_t length_above(const char *point, const char *path)
{
    size_t n = strlen(point);
    while (n > 0 && point[n - 1] == '/')
        n--;
    return strncmp(point, path, n) == 0 && (path[n] == '/' || !path[n]) ? n : 0;
}

/* The length of the deepest such mount point in a table. */
static size_t deepest_mount(const char *table, const char *path)
{
    size_t deepest = 0;
    AUTO_FILE FILE *file = fopen(table, "re");
    for (const struct mntent *entry; file && (entry = getmntent(file));)
        deepest = MAX(deepest, length_above(entry->mnt_dir, path));
    return deepest;
}

static int check_mounted(const struct destination *destination, int fd, struct child_news *news)
{
    AUTO_FREE char *path = realpath(destination->dir, NULL);
    if (!path)
        return error_errno(&news->error, "cannot open %s", destination->dir);
    size_t mounted = deepest_mount("/proc/self/mounts", path);
    size_t listed = deepest_mount("/etc/fstab", path);
    if (listed > mounted)
        return error_set(&news->error, ERROR_FAILED,
                         "%.*s is not mounted; mount it, or take it out of /etc/fstab", (int)listed,
                         path);
    if (length_above(destination->mount, path) > mounted)
        return error_set(&news->error, ERROR_FAILED,
                         "%s is no longer mounted; mount it, or if that is meant, remove the file "
                         "'mount' from the spool",
                         destination->mount);
    struct stat opened, named;
    if (fstat(fd, &opened) < 0 || stat(path, &named) < 0 || opened.st_dev != named.st_dev)
        return error_set(&news->error, ERROR_FAILED, "%s was being mounted; try again", path);
    snprintf(news->mount, sizeof(news->mount), "%.*s", (int)mounted, path);
    return 0;
}

void destination_make(const struct destination *destination)
{
    if (destination->is_new)
        mkdir(destination->dir, 0755);
}

int destination_open(const struct destination *destination, struct child_news *news)
{
    AUTO_CLOSE int fd = open(destination->dir, O_PATH | O_DIRECTORY);
    if (fd < 0 && errno == ENOENT)
        return error_set(&news->error, ERROR_FAILED,
                         "%s does not exist; mount its file system, or make it", destination->dir);
    if (fd < 0)
        return error_errno(&news->error, "cannot open %s", destination->dir);
    return check_mounted(destination, fd, news) ?: fd_take(&fd);
}

int destination_is_empty(const void *context, struct child_news *news)
{
    AUTO_CLOSE int top = destination_open(context, news);
    AUTO_DIR DIR *owners = top < 0 ? NULL : directory_open(top, ".");
    for (const struct dirent *entry; owners && (entry = readdir(owners));)
        if (archive_names_owner(entry->d_name, &(uid_t){0}))
            return 0;
    return owners != NULL;
}

static int keep_capabilities(uint32_t mask)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct data[_LINUX_CAPABILITY_U32S_3] = {{mask, mask, 0}};
    return (int)syscall(SYS_capset, &header, data);
}

/* Until it cannot be dumped, its capabilities are what keeps the owner from tracing it. It is left
 * one, with which it can make the owner's directory, as theirs, in a local one that is root's. */
static int become(const struct destination *destination, uid_t owner, struct error *error)
{
    if (geteuid() != 0)
        return owner == geteuid() ? 0
                                  : error_set(error, ERROR_DENIED,
                                              "only root can write as uid %u; use sudo", owner);
    gid_t gid = destination->admin_group;
    if (gid == NO_GROUP) {
        const struct passwd *user = getpwuid(owner);
        gid = user ? user->pw_gid : NOGROUP;
    }
    if (setgroups(0, NULL) < 0 || setresgid(gid, gid, gid) < 0 || prctl(PR_SET_KEEPCAPS, 1) < 0 ||
        setresuid(owner, owner, owner) < 0 || prctl(PR_SET_DUMPABLE, 0) < 0 ||
        keep_capabilities(CAP_TO_MASK(CAP_DAC_OVERRIDE)) < 0)
        return error_errno(error, "cannot take the identity of uid %u", owner);
    return 0;
}

mode_t destination_mode(const struct destination *destination)
{
    return destination->admin_group == NO_GROUP ? 0600 : 0640;
}

int destination_set_group(const struct destination *destination, int fd)
{
    struct stat status;
    gid_t gid = destination->admin_group;
    if (gid != NO_GROUP &&
        (fstat(fd, &status) < 0 || (status.st_gid != gid && fchown(fd, (uid_t)-1, gid) < 0)))
        return negative_errno();
    return 0;
}

static int open_owners(const struct destination *destination, uid_t owner, int parent,
                       const char *name, bool make, struct stat *status)
{
    int flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW;
    AUTO_CLOSE int fd = openat(parent, name, flags);
    bool made = false;
    if (fd < 0 && errno == ENOENT && make) {
        made = mkdirat(parent, name, destination->admin_group == NO_GROUP ? 0700 : 0750) == 0;
        /* Or another node has just made it. */
        if (made || errno == EEXIST)
            fd = openat(parent, name, flags);
    }
    if (fd < 0 || fstat(fd, status) < 0)
        return negative_errno();
    if (!archive_is_owners(owner, status->st_uid))
        return -EPERM;
    return (made ? destination_set_group(destination, fd) : 0) ?: fd_take(&fd);
}

int destination_descend(const struct destination *destination, uid_t owner, int parent,
                        const char *name, bool make)
{
    struct stat above, status = {0};
    AUTO_CLOSE int fd = open_owners(destination, owner, parent, name, make, &status);
    if (fd >= 0 && (fstat(parent, &above) < 0 || above.st_dev != status.st_dev))
        return -EXDEV;
    return fd_take(&fd);
}

int destination_enter(const struct destination *destination, uid_t owner, bool make,
                      struct child_news *news)
{
    struct error *error = &news->error;
    AUTO_CLOSE int top = become(destination, owner, error) ?: destination_open(destination, news);
    if (top < 0)
        return top;
    struct archive_name name = archive_owner_name(owner);
    AUTO_CLOSE int fd = open_owners(destination, owner, top, name.text, make, &(struct stat){0});
    if (keep_capabilities(0) < 0)
        return error_errno(error, "cannot give up root's rights");
    if (fd == -EPERM || fd == -ENOTDIR || fd == -ELOOP)
        return error_set(error, ERROR_FAILED, "%s/%s is not a directory of uid %u's; remove it",
                         destination->dir, name.text, owner);
    if (fd == -EACCES)
        return error_set(error, ERROR_FAILED,
                         "uid %u may not make or open %s/%s; set admin_group, and give that group "
                         "the archive with mode 775",
                         owner, destination->dir, name.text);
    if (fd < 0)
        return error_system(error, fd, "cannot open %s/%s", destination->dir, name.text);
    return fd_take(&fd);
}
