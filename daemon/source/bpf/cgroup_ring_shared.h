/* What the program that logs cgroups and its reader share. The ring outlives the daemon that made
 * it, so any change of layout or meaning here needs a new CGROUP_RING_LAYOUT. */
#pragma once

#include "daemon/base/last_usage.h"

#define CGROUP_RING_LAYOUT 1

/* The size of the kernel's own buffer for the path. */
#define CGROUP_RING_PATH_SIZE 1024

struct cgroup_ring_settings {
    __u32 n_cpus; /* that are possible; 0 to read no usage */
};

/* In the ring, an entry ends with its path's NUL, or with a last_usage that follows that. */
struct cgroup_ring_entry {
    __u64 id; /* the inode number of the cgroup's directory */
    __u64 parent_id;
    __u64 time;   /* CLOCK_MONOTONIC */
    __u64 serial; /* from 0, counting lost entries too: a gap shows where they were */
    __u32 depth;  /* 1 for a child of the root */
    __u32 uid;    /* the directory's owner at that moment, in the first user namespace */
    __u8 removed;
    /* "/a/b", from the true root, whatever the cgroup namespace of the reader or the maker. */
    char path[CGROUP_RING_PATH_SIZE];
};

struct cgroup_ring_state {
    __u64 serial;
    __u64 lost;
    struct cgroup_ring_entry draft;
};
