/* What the program that logs cgroups and its reader share. The ring outlives the daemon that made
 * it, so any change of layout or meaning here needs a new BIRTHS_LAYOUT. */
#pragma once

#include <linux/types.h>

#define BIRTHS_LAYOUT 1

/* The size of the kernel's own buffer for the path. */
#define BIRTH_PATH_SIZE 1024

/* In the ring, an entry ends with its path's NUL. */
struct birth_entry {
    __u64 id;
    __u64 parent_id;
    __u64 time;
    __u64 serial;
    __u32 depth;
    __u32 uid;
    __u8 removed;
    char path[BIRTH_PATH_SIZE];
};

struct births_state {
    __u64 serial;
    __u64 lost;
    struct birth_entry draft;
};
