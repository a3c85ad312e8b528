/* What the BPF sampler's programs and their reader share. */
#pragma once

#include "daemon/collect/time/classes.h"

#define SAMPLER_TARGETS_MAX 4096 /* in one walk */
#define SAMPLER_TREE_BIT ((__u64)1 << 63)

struct sampler_settings {
    __u32 page_size;
    __u32 tick_ns;
    __s32 yield_call; /* the number of sched_yield */
    char symbol_format[4];
};

/* For each thread of a target, a walk gives the targets that it is in, then the thread, and then
 * its samples, oldest first. */
enum sampler_record_kind {
    SAMPLER_TARGET,
    SAMPLER_THREAD,
    SAMPLER_SAMPLE,
};

struct sampler_target {
    __u64 kind;
    __u64 id; /* a cgroup's; or the pid of a tree's root, with SAMPLER_TREE_BIT */
};

struct sampler_thread {
    __u64 kind;
    __u64 start_ns;
    __u64 cpu_ns, user_ticks, system_ticks, queued_ns;
    __u64 read_bytes, write_bytes, read_calls, write_calls;
    __u32 pid, tid, cpu;
    __u16 runnable, blocked;
    __s32 call; /* the system call that it is blocked in, or -1 */
    __u32 call_mark;
};

struct sampler_sample {
    __u64 kind;
    __u64 ns;
    __u16 mode, yields;
    __s32 new_call; /* the system call that it was in, unless the last sample was too; or -1 */
    struct code_place place; /* its device is still in the kernel's own form */
};
