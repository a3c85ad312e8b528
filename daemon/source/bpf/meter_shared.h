/* What the meter's BPF program and its loader share. A meter outlives the daemon that made it, so
 * any change of layout or meaning here needs a new METER_LAYOUT. What is said of shares holds only
 * for a meter whose note says that it has them. */
#pragma once

#include <linux/types.h>

#define METER_LAYOUT 2

#define METER_COUNTERS_MAX 128
#define METER_GROUPS_MAX 64
#define METER_WORDS_MAX (METER_GROUPS_MAX + METER_COUNTERS_MAX)
#define METER_CELLS_MAX (1U << 22)
/* The root is at depth 0. A deeper cgroup is charged to its ancestor at this depth. */
#define METER_DEPTH_MAX 32
#define METER_NO_CELL 0xffffffffU
/* Users whose uids differ by a multiple of this prime have one share of the cells between them. */
#define METER_SHARES 16381
/* The last eighth of the cells is for cgroups no deeper than this, as Slurm's jobs are. */
#define METER_JOB_DEPTH 3

enum meter_cell_flag {
    /* The cgroup had already been removed when the cell was made, by a task on its way out. */
    METER_CELL_POSTHUMOUS = 1,
    /* Released, and kept only until the cells below it are. */
    METER_CELL_RELEASED = 2,
    /* With shares: a child of the cgroup has gone without a cell on this CPU. */
    METER_CELL_CHILD_REFUSED = 4,
};

/* The totals of one cgroup and its descendants on one CPU. Only that CPU ever writes to it. */
struct meter_cell {
    __u64 id;       /* the cgroup's, which is its directory's inode number; 0 in a free cell */
    __u32 parent;   /* the parent's cell on this CPU, which outlives this one; or METER_NO_CELL */
    __u32 children; /* how many cells have this one as their parent */
    __u32 cpu;
    __u16 depth;
    __u16 flags;
    /* The time on the CPU; the time that each group after the first missed; each counter. */
    __u64 words[];
};

/* The daemon writes here only while the CPU is offline. */
struct meter_cpu {
    __u64 sequence; /* odd while this CPU's cells are being charged */
    __u64 switches;
    __u64 moves;
    __u64 failed_reads;
    __u64 lost_ns;
    __u64 loss_time;
    __u64 owner_id; /* the cgroup that is being charged */
    __u32 owner;    /* its cell, or METER_NO_CELL if it has none */
    __u8 active;
    __u8 disturbed;
    __u8 root_refused; /* with shares: even the root has gone without a cell here */
} __attribute__((aligned(128)));

#define METER_LOSS_BITS 14

/* Free cells wait in a ring. The nth cell to be made is the one at position n, so the positions
 * behind `taken` are the log of new cells. */
struct meter_pool {
    __u64 taken;
    __u64 made;     /* equals `taken` unless some CPU is in the middle of making a cell */
    __u64 returned; /* the next position to be filled */
    __s64 available;
    /* A Bloom filter of the cgroups that went without a cell, holding times in place of bits. */
    __u64 loss_times[1 << METER_LOSS_BITS];
};

static inline __u32 meter_loss_slot(__u64 id, int which)
{
    return id * (which ? 0xc2b2ae3d27d4eb4fULL : 0x9e3779b97f4a7c15ULL) >> (64 - METER_LOSS_BITS);
}

/* The kernel counts these two just after the tracepoint at which the program reads them. */
enum meter_timing {
    METER_PROMPT,
    METER_AFTER_SWITCH,
    METER_AFTER_CGROUP_SWITCH,
};

/* Constant once loaded, so the verifier cuts the program down to this shape. */
struct meter_settings {
    __u32 n_cells;
    __u32 n_counters;
    __u32 n_groups;
    __u32 weak_ordering; /* whether another CPU can see stores out of order */
    __u32 counts_cgroup_switches;
    __u8 group_start[METER_GROUPS_MAX + 1];
    __u8 timing[METER_COUNTERS_MAX];
};

/* What the daemon can have the program do on a CPU. */
enum meter_order {
    METER_FLUSH,
    METER_START,
    METER_STOP,
    METER_DISTURB, /* the argument is 0 or 1 */
    METER_RELEASE, /* the argument is a cell */
};

enum meter_answer {
    METER_NOT_RUN, /* what the kernel answers for a program that it skipped */
    METER_DONE,
    METER_BUSY, /* it interrupted another of the programs */
    METER_UNREADABLE,
    METER_REFUSED,
};
