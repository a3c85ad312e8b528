/* What the accounting program and its loader share. An accounting program outlives
 * the daemon that made it, so any change of layout or meaning here needs a new ACCOUNTING_LAYOUT.
 * What is said of shares holds only for an accounting program whose note says that it has them. */
#pragma once

#include <linux/types.h>

#define ACCOUNTING_LAYOUT 2

#define ACCOUNTING_COUNTERS_MAX 128
#define ACCOUNTING_GROUPS_MAX 64
#define ACCOUNTING_WORDS_MAX (ACCOUNTING_GROUPS_MAX + ACCOUNTING_COUNTERS_MAX)
#define ACCOUNTING_CELLS_MAX (1U << 22)
/* The root is at depth 0. A deeper cgroup is charged to its ancestor at this depth. */
#define ACCOUNTING_DEPTH_MAX 32
#define ACCOUNTING_NO_CELL 0xffffffffU
/* Users whose uids differ by a multiple of this prime have one share of the cells between them. */
#define ACCOUNTING_SHARES 16381
/* The last eighth of the cells is for cgroups no deeper than this, as Slurm's jobs are. */
#define ACCOUNTING_JOB_DEPTH 3

enum accounting_cell_flag {
    /* The cgroup had already been removed when the cell was made, by a task on its way out. */
    ACCOUNTING_CELL_POSTHUMOUS = 1,
    /* Released, and kept only until the cells below it are. */
    ACCOUNTING_CELL_RELEASED = 2,
    /* With shares: a child of the cgroup has gone without a cell on this CPU. */
    ACCOUNTING_CELL_CHILD_REFUSED = 4,
};

/* The totals of one cgroup and its descendants on one CPU. Only that CPU ever writes to it. */
struct accounting_cell {
    __u64 id; /* the cgroup's, which is its directory's inode number; 0 in a free cell */
    /* The parent's cell on this CPU, which outlives this one; or ACCOUNTING_NO_CELL. */
    __u32 parent;
    __u32 children; /* how many cells have this one as their parent */
    __u32 cpu;
    __u16 depth;
    __u16 flags;
    /* The time on the CPU; the time that each group after the first missed; each counter. */
    __u64 words[];
};

/* The daemon writes here only while the CPU is offline. */
struct accounting_cpu {
    __u64 sequence; /* odd while this CPU's cells are being charged */
    __u64 switches;
    __u64 moves;
    __u64 failed_reads;
    __u64 lost_ns;
    __u64 loss_time;
    __u64 owner_id; /* the cgroup that is being charged */
    __u32 owner;    /* its cell, or ACCOUNTING_NO_CELL if it has none */
    __u8 active;
    __u8 disturbed;
    __u8 root_refused; /* with shares: even the root has gone without a cell here */
} __attribute__((aligned(128)));

#define ACCOUNTING_LOSS_BITS 14

/* Free cells wait in a ring. The nth cell to be made is the one at position n, so the positions
 * behind `taken` are the log of new cells. */
struct accounting_pool {
    __u64 taken;
    __u64 made;     /* equals `taken` unless some CPU is in the middle of making a cell */
    __u64 returned; /* the next position to be filled */
    __s64 available;
    /* A Bloom filter of the cgroups that went without a cell, holding times in place of bits. */
    __u64 loss_times[1 << ACCOUNTING_LOSS_BITS];
};

static inline __u32 accounting_loss_slot(__u64 id, int which)
{
    return id * (which ? 0xc2b2ae3d27d4eb4fULL : 0x9e3779b97f4a7c15ULL) >>
           (64 - ACCOUNTING_LOSS_BITS);
}

enum accounting_timing {
    ACCOUNTING_PROMPT,
    /* The kernel counts these two just after the tracepoint at which the program reads them. */
    ACCOUNTING_AFTER_SWITCH,
    ACCOUNTING_AFTER_CGROUP_SWITCH,
    ACCOUNTING_WITH_LEADER, /* a read of its group's leader updates it */
    /* A clock of a whole CPU counts its group's time enabled, so it needs no read of its own. */
    ACCOUNTING_CLOCK,
};

/* Constant once loaded, so the verifier cuts the program down to this shape. */
struct accounting_settings {
    __u32 n_cells;
    __u32 n_counters;
    __u32 n_groups;
    __u32 weak_ordering; /* whether another CPU can see stores out of order */
    __u32 timed;         /* the counter that is read for group 0's times: if possible, no clock */
    __u16 counts_cgroup_switches;
    __u16 has_topdown;
    __u8 group_start[ACCOUNTING_GROUPS_MAX + 1];
    __u8 timing[ACCOUNTING_COUNTERS_MAX];
};

/* What the daemon can have the program do on a CPU. */
enum accounting_order {
    ACCOUNTING_FLUSH,
    ACCOUNTING_START,
    ACCOUNTING_STOP,
    ACCOUNTING_DISTURB, /* the argument is 0 or 1 */
    ACCOUNTING_RELEASE, /* the argument is a cell */
};

enum accounting_answer {
    ACCOUNTING_NOT_RUN, /* what the kernel answers for a program that it skipped */
    ACCOUNTING_DONE,
    ACCOUNTING_BUSY, /* it interrupted another of the programs */
    ACCOUNTING_UNREADABLE,
    ACCOUNTING_REFUSED,
};
