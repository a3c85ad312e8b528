/* An open hardware event that is outside the budget: one on a task, whoever opened it, or one on a
 * CPU that is not hpcd's. A BPF program fills it in, and that outlives the daemon, so any change
 * here needs a new FOREIGN_PROBE_LAYOUT. */
#pragma once

#include <linux/types.h>

#define FOREIGN_DEPTH_MAX 12

struct foreign_event {
    /* Any number that the events on one task share; 0 for an event on a CPU or a cgroup. */
    __u64 context;
    __u64 inherits_from; /* the context whose inheritable events the task had before; or 0 */
    __u64 config;
    __u64 config1;
    __u32 type;
    __u32 pmu_type; /* of the core PMU that took it */
    __s32 cpu;      /* or -1 for any */
    __u16 account;  /* against whose limit it counts */
    __u8 inheritable;
    __u8 exclusive;
    /* Of the task, or else of the opener: the ids from below the root downwards, and then 0. */
    __u64 cgroups[FOREIGN_DEPTH_MAX];
};
