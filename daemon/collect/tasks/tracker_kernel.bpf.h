/* What the tracker reads of the kernel's tasks. Their fields are found as in kernel.bpf.h. */
#pragma once

#include "daemon/base/bpf/kernel.bpf.h"
#include "daemon/collect/tasks/tracker_shared.h"

#define PF_EXITING 0x4
#define PF_FORKNOEXEC 0x40
#define PF_KTHREAD 0x200000
#define BINPRM_FLAGS_ENFORCE_NONDUMP 0x1

struct list_head {
    struct list_head *next;
} RELOCATED;

struct percpu_counter {
    __s64 count;
} RELOCATED;

enum {
    MM_FILEPAGES,
    MM_ANONPAGES,
    MM_SWAPENTS,
    MM_SHMEMPAGES
};

struct mm_struct {
    unsigned long hiwater_rss;
    struct percpu_counter rss_stat[1];
} RELOCATED;

struct mm_struct___before_6_2 {
    struct {
        long counts[4];
    } rss_stat;
} RELOCATED;

struct signal_struct {
    struct {
        int counter;
    } RELOCATED live;
    struct list_head thread_head;
    unsigned long min_flt, maj_flt, maxrss;
    struct mm_struct *oom_mm;
} RELOCATED;

struct task_struct___tracked {
    unsigned int __state;
    unsigned int flags;
    int pid, tgid;
    struct {
        __u64 sum_exec_runtime;
    } RELOCATED se;
    struct {
        __u64 rchar, wchar, syscr, syscw, read_bytes, write_bytes;
    } RELOCATED ioac;
    struct mm_struct *mm;
    struct signal_struct *signal;
    struct task_struct___tracked *real_parent, *group_leader;
    struct list_head thread_node;
    struct pid *thread_pid;
    __u64 start_time, start_boottime;
    unsigned long min_flt, maj_flt;
    char comm[TASK_NAME_SIZE];
    struct css_set *cgroups;
} RELOCATED;

#define TASK(address) ((struct task_struct___tracked *)(address))

struct linux_binprm {
    unsigned int per_clear; /* not 0 if it gains privileges */
    unsigned int interp_flags;
} RELOCATED;
