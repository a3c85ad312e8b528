/* Finding cgroups. Only the unified (v2) hierarchy can be counted.
 *
 * A cgroup's name is its path below the hierarchy's root, as in /proc/PID/cgroup: "/a/b". Whatever
 * a client sends, nothing outside that file system is ever opened. */
#pragma once

#include <limits.h>

#include "util/error.h"

#define CGROUP_NAME_MAX 4000

struct cgroupfs {
    char *mount; /* NULL if cgroup2 is not mounted */
    int fd;
    char *legacy_perf; /* where a v1 hierarchy has taken the perf_event controller, or NULL */
};

int cgroupfs_open(struct cgroupfs *fs);
void cgroupfs_close(struct cgroupfs *fs);

/* `path` is a name, with or without its first slash, or a path through the mount point. */
int cgroupfs_name(const struct cgroupfs *fs, const char *path, char name[static PATH_MAX],
                  struct error *error);
/* Returns a descriptor of the cgroup's directory. */
int cgroupfs_open_name(const struct cgroupfs *fs, const char *name, struct error *error);
