#include "util/cgroupfs.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <mntent.h>
#include <sys/vfs.h>

#include "util/file.h"

int cgroupfs_open(struct cgroupfs *fs)
{
    *fs = (struct cgroupfs){.fd = -1};
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    if (!mounts)
        return negative_errno();
    int r = 0;
    char strings[2 * PATH_MAX];
    for (struct mntent entry; r == 0 && getmntent_r(mounts, &entry, strings, sizeof(strings));) {
        char **slot = NULL;
        if (streq(entry.mnt_type, "cgroup") && hasmntopt(&entry, "perf_event"))
            slot = &fs->legacy_perf;
        if (streq(entry.mnt_type, "cgroup2") && fs->fd < 0) {
            /* A later mount may hide this one. */
            AUTO_CLOSE int fd = open(entry.mnt_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
            struct statfs type;
            if (fd < 0 || fstatfs(fd, &type) < 0 || type.f_type != CGROUP2_SUPER_MAGIC)
                continue;
            fs->fd = fd_take(&fd);
            slot = &fs->mount;
        }
        if (slot && !*slot) {
            *slot = strdup(entry.mnt_dir);
            r = *slot ? 0 : -ENOMEM;
        }
    }
    endmntent(mounts);
    return r;
}

void cgroupfs_close(struct cgroupfs *fs)
{
    fd_close(&fs->fd);
    free(TAKE(fs->mount));
    free(TAKE(fs->legacy_perf));
}

int cgroupfs_name(const struct cgroupfs *fs, const char *path, char name[static PATH_MAX],
                  struct error *error)
{
    if (!fs->mount)
        return error_set(error, ERROR_NO_CGROUP,
                         "no cgroup2 file system is mounted, and only its cgroups can be counted; "
                         "boot with systemd.unified_cgroup_hierarchy=1");
    if (fs->legacy_perf)
        return error_set(error, ERROR_NO_CGROUP,
                         "cgroups cannot be counted while the perf_event controller belongs to the "
                         "v1 hierarchy at %s; boot with systemd.unified_cgroup_hierarchy=1",
                         fs->legacy_perf);
    if (!*path || strlen(path) > CGROUP_NAME_MAX)
        return error_set(error, ERROR_PARAMS, "a cgroup's path must be 1 to %d bytes long",
                         CGROUP_NAME_MAX);

    const char *rest = skip_prefix(path, fs->mount);
    if (!rest || (*rest && *rest != '/'))
        rest = path;
    char *end = name;
    for (size_t n; *(rest += strspn(rest, "/")); rest += n) {
        n = strcspn(rest, "/");
        if (n == 2 && skip_prefix(rest, ".."))
            return error_set(error, ERROR_PARAMS,
                             "the cgroup path '%s' holds '..'; spell it out from the root", path);
        if (n == 1 && *rest == '.')
            continue;
        *end++ = '/';
        end = mempcpy(end, rest, n);
    }
    if (end == name)
        *end++ = '/';
    *end = '\0';
    return 0;
}

int cgroupfs_open_name(const struct cgroupfs *fs, const char *name, struct error *error)
{
    /* The name has no "..", and cgroupfs has no symbolic links. */
    AUTO_CLOSE int fd =
        openat(fs->fd, name[1] ? name + 1 : ".", O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && errno != ENOENT && errno != ENOTDIR && errno != ENAMETOOLONG)
        return error_errno(error, "cannot open cgroup %s", name);
    struct statfs type;
    if (fd < 0 || fstatfs(fd, &type) < 0 || type.f_type != CGROUP2_SUPER_MAGIC)
        return error_set(error, ERROR_NO_CGROUP,
                         "%.300s is not a cgroup; give a directory under %s, or the path that "
                         "follows '0::' in /proc/PID/cgroup",
                         name, fs->mount);
    return fd_take(&fd);
}
