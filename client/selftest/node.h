/* What the self-test needs to know of the node that it runs on. */
#pragma once

#include "pmu/sysfs.h"
#include "util/cgroupfs.h"
#include "util/json.h"

struct node {
    struct cpuset cpus; /* that this process may use */
    int cpu;            /* the one that kernels run on */
    bool whole;         /* those are all that are online */
    struct topology topology;
    struct cgroupfs cgroups;
    char cgroup[PATH_MAX]; /* this process's, or "" */
};

/* Free it even on failure. */
int node_learn(struct node *node, struct error *error);
void node_free(struct node *node);

/* Moves this thread to one CPU. */
int node_pin(int cpu);
/* The size of all the last-level caches that those CPUs use; 0 if the kernel does not say. */
uint64_t node_cache_bytes(const struct cpuset *cpus);
/* Refuses more than half of the memory that is left to this process. */
int node_check_memory(const struct node *node, uint64_t bytes, struct error *error);

struct load {
    uint64_t time_ns;
    int64_t
        others_ns; /* the CPU time of all but this process and the children that it has reaped */
};

struct load load_now(void);
/* Whether others have since kept a good part of a CPU busy. */
bool load_was_busy(struct load since);

/* What a bug report needs. `status` is the daemon's. */
json_t *node_describe(const struct node *node, const json_t *status);
