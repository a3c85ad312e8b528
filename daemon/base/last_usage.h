/* A BPF program includes this too. A change here needs a new CGROUP_RING_LAYOUT. */
#pragma once

#include <linux/types.h>

/* A removed cgroup's use. Its CPU time is its own, and the rest includes the cgroups below it. */
struct last_usage {
    __u64 cpu_ns;
    __u64 user_ticks_ns; /* these two are sampled, and give only the ratio */
    __u64 system_ticks_ns;
    __u64 peak_pages; /* these four are 0 without the memory controller */
    __u64 limit_pages;
    __u64 ooms;
    __u64 oom_kills;
    __u64 cpu_some_ns;
    __u64 cpu_full_ns;
    __u64 memory_some_ns;
    __u64 io_some_ns;
    __u64 has_pressure;
};
