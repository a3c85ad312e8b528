/* What a cgroup's own files say. They go with the cgroup, unlike its counters. Safe on any
 * thread. */
#pragma once

#include "util/cpuset.h"

struct usage {
    uint64_t cpu_ns;
    uint64_t user_ns;
    uint64_t system_ns;
    uint64_t memory_peak; /* 0 if there is no such file */
    /* The kernel's pressure stall times. Like the faults, they are known only if their flag is. */
    uint64_t cpu_some_ns;
    uint64_t cpu_full_ns;
    uint64_t memory_some_ns;
    uint64_t major_faults;
    bool has_pressure;
    bool has_major_faults;
};

/* A task's current time slice is missing from it. */
int usage_read_cpu(int cgroup_fd, struct usage *usage);
int usage_read(int cgroup_fd, struct usage *usage);
/* True unless the cgroup is known to hold no process. */
bool usage_populated(int cgroup_fd);
/* Whether the cgroup at that path holds processes, all of them frozen. */
bool usage_frozen(int dirfd, const char *path);
/* -ENOENT if the cgroup has no cpuset. `own` is false if it only inherits one. */
int usage_read_cpuset(int cgroup_fd, struct cpuset *cpus, bool *own);
/* Adds the CPUs that its running threads may use. It fails if there are too many to ask. */
int usage_read_affinity(int cgroup_fd, struct cpuset *cpus);
