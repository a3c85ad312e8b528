/* What the tracker's BPF programs and their reader share. The maps outlive the daemon that made
 * them, so any change of layout or meaning here needs a new TRACKER_LAYOUT. */
#pragma once

#include <linux/types.h>

#define TRACKER_LAYOUT 2

#define TRACKER_CGROUPS_MAX 8192
#define TRACKER_PROGRAMS_MAX 16384 /* each name in each cgroup that it has run in or below */
#define TRACKER_DEPTH_MAX 32       /* a deeper cgroup counts as its ancestor. The root is at 0 */
#define TRACKER_NAMES_MAX 40       /* in one cgroup */
#define TRACKER_EXITS_MAX 8
#define TRACKER_EXPECTED_MAX 16384
#define TRACKER_NO_PARENT (~(__u64)0)
#define TASK_NAME_SIZE 16

/* A process tree is kept as a cgroup is, below any other tree that it began in. */
#define TRACKER_TREE_BIT ((__u64)1 << 63)
#define TRACKER_TREE_ID(pid, start_ticks) (TRACKER_TREE_BIT | (__u64)(start_ticks) << 22 | (pid))

enum task_count {
    COUNT_CPU_NS,
    COUNT_PROCESSES,
    COUNT_THREADS,
    COUNT_READ_BYTES,
    COUNT_WRITE_BYTES,
    PROGRAM_COUNTS, /* only those above are kept by program */
    COUNT_READ_CALLS = PROGRAM_COUNTS,
    COUNT_WRITE_CALLS,
    COUNT_STORAGE_READ_BYTES,
    COUNT_STORAGE_WRITE_BYTES,
    TASK_COUNTS,
};

struct tracker_settings {
    __u32 exit_pages_min; /* a smaller process is not noted as it exits */
};

/* Sizes are in pages. */
struct tracker_process {
    __u64 end_ns; /* 0 while it lives, and TRACKER_BUSY while this is being written */
    __u64 start_ns;
    __u64 faults; /* of the threads that have ended */
    __u32 pid;
    __u32 parent;
    __u32 anon, shmem, file, swap, peak;
    __u16 forked;
    __u16 oom_killed;
};

#define TRACKER_BUSY (~(__u64)0)

/* By its id. All of it includes the cgroups below. */
struct tracker_cgroup {
    __u64 parent;  /* 0 while this is being made */
    __u64 lost_ns; /* the latest time before which something may be missing; or 0 */
    __u64 counts[TASK_COUNTS];
    __u64 exits_lost_ns; /* the latest end that has been dropped */
    struct tracker_process exits[TRACKER_EXITS_MAX];
    __u32 unnamed; /* a program has found no room */
    __u32 n_names; /* it can pass the limit */
    __u32 names[TRACKER_NAMES_MAX];
};

struct tracker_program_key {
    __u64 cgroup;
    __u64 name; /* its hash, as in `names` */
};

struct tracker_program {
    char name[TASK_NAME_SIZE];
    __u64 counts[PROGRAM_COUNTS];
    __u64 peak_pages; /* of the largest process that has ended */
};

/* A walk gives one for each thread. If that stands for its process, a tracker_member follows, and
 * then the ids of its cgroup and of that one's ancestors. */
struct tracker_thread {
    __u64 faults;
    __u32 pid; /* of its process */
    __u16 unused;
    __u16 n_cgroups;
};

struct tracker_member {
    struct tracker_process process;
    char name[TASK_NAME_SIZE];
};
