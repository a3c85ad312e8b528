/* What a cgroup's own files say. They go with the cgroup, unlike its counters. Safe on any
 * thread. */
#pragma once

#include <dirent.h>

#include "util/buffer.h"
#include "util/cpuset.h"

/* From now on cgroup_read() keeps open the files of that directory, which more than halves its
 * cost. Call the other before the directory is closed, when no thread is reading there. */
void cgroup_keep_files(int cgroup_fd);
void cgroup_close_files(int cgroup_fd);
/* Replaces the text with one of those files, or empties it and returns false. */
bool cgroup_read(int cgroup_fd, const char *file, struct buffer *text);
/* The number after that key, at the start of one of the text's lines. */
bool cgroup_field(struct buffer *text, const char *key, uint64_t *value);
/* So that a file that has gone with it is not taken for one that the kernel lacks. */
bool cgroup_is_removed(int cgroup_fd);
/* A task's current time slice is missing from it. On failure `cpu_ns` stays as it is. */
int cgroup_read_cpu(int cgroup_fd, uint64_t *cpu_ns);
/* True unless the cgroup is known to hold no process. */
bool cgroup_is_populated(int cgroup_fd);
/* Whether the cgroup at that path holds processes, all of them frozen. */
bool cgroup_is_frozen(int dirfd, const char *path);
/* -ENOENT if the cgroup has no cpuset. `own` is false if it only inherits one. */
int cgroup_read_cpuset(int cgroup_fd, struct cpuset *cpus, bool *own);
/* For an entry of its directory. */
bool cgroup_is_child(const struct dirent *entry);
/* Appends the pids of its processes and of those below it. -E2BIG past `max` in all, 10,000
 * cgroups or 32 levels. */
int cgroup_read_processes(int cgroup_fd, size_t max, struct buffer *pids);
/* Adds the CPUs that its running threads may use. It fails if there are too many to ask. */
int cgroup_read_affinity(int cgroup_fd, struct cpuset *cpus);
