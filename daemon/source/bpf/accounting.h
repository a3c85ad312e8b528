/* An accounting program shares one set of CPU-wide perf groups out among all cgroups (v2). Whenever
 * a CPU passes from one cgroup to another, by a switch or because its running task is moved, a BPF
 * program adds what was counted since to the outgoing cgroup's cell for that CPU, and to its
 * ancestors' cells.
 *
 * Cells are made when a cgroup first runs on a CPU, so nothing is registered. They start at 0, only
 * grow, and stay until they are released: the caller must release those of every removed cgroup,
 * watched or not. They are read from shared memory, with no system call.
 *
 * A cgroup's cells count towards the share of the user who owns it, or the outermost ancestor that
 * is not root's. A user gets no more cells once they have as many as are left.
 *
 * The kernel makes every change to what is shared, so the daemon can be killed at any moment.
 *
 * A move of a task that is running on another CPU is noticed at the interrupt that the perf_event
 * controller sends there. Where that controller is not on the v2 hierarchy, it is noticed at the
 * CPU's next switch or flush, and the old cgroup is charged until then.
 *
 * Some kernels run no BPF program while certain tasks are on a CPU. From Linux 6.16 the task that
 * follows one is noticed as it leaves the scheduler, like a move, and loses only its count in
 * cpu-migrations, if it had one. A flush passes such a CPU over. Adding, dropping, disturbing and
 * releasing wait for it, and give up with -EAGAIN after about a second.
 *
 * accounting_flush() and the functions that take a const accounting program are safe on any thread.
 * The others must not run on one accounting program at the same time. */
#pragma once

#include "daemon/source/bpf/accounting_shared.h"
#include "pmu/group.h"
#include "pmu/part.h"
#include "util/json.h"

struct accounting;

/* Blocks. The part's group 0 is software and is never disabled: its time enabled is the clock. It
 * has at most ACCOUNTING_COUNTERS_MAX counters and ACCOUNTING_GROUPS_MAX groups, with no gaps.
 * `n_cells` is at most ACCOUNTING_CELLS_MAX, or 0 for 512 a CPU: at least 32,768, but no more than
 * fit in 32 MiB. */
int accounting_new(const struct part *part, size_t n_cells, struct accounting **accounting,
                   struct error *error);
/* Lets go of this process's hold; a stored accounting program goes on. The last holder's call can
 * block. */
void accounting_free(struct accounting *accounting);
DEFINE_CLEANUP(struct accounting *, accounting_free)

/* Detaches it and lets go of its counters, and leaves it as accounting_new() gave it. Blocks. If it
 * returns false, as it does for an adopted one, the accounting program can only be freed. */
bool accounting_reset(struct accounting *accounting);
/* Whether one that has been reset can serve that part. */
bool accounting_fits(const struct accounting *accounting, const struct part *part);

/* Proves on a small accounting program of its own that this kernel and these privileges give right
 * counts. Blocks, and meanwhile pins the calling thread to its CPU. */
int accounting_self_check(struct error *error);

/* Counts on `cpu` from now on, with one descriptor for each counter, in place of any it had. Cells
 * keep their totals. The first call can block.
 *
 * The accounting program holds the events open by itself, until a grace period after they are
 * dropped or the accounting program is gone: disable a group to give its hardware counters back at
 * once. */
int accounting_add_cpu(struct accounting *accounting, int cpu, const int *fds, struct error *error);
/* Charges what is outstanding, if the CPU is online, and stops counting there. */
void accounting_drop_cpu(struct accounting *accounting, int cpu);
bool accounting_has_cpu(const struct accounting *accounting, int cpu);
/* Set it before disabling a hardware group, and clear it once all are enabled again. Meanwhile
 * time missed is taken from the clock, and so is seldom exactly 0. It flushes. accounting_add_cpu()
 * leaves it as it is. */
int accounting_disturb(struct accounting *accounting, int cpu, bool disturbed);
bool accounting_is_disturbed(const struct accounting *accounting, int cpu);

/* Charges the running task's cgroup up to now, at the price of an interrupt. -ENXIO if the CPU is
 * offline. A CPU that is not being counted on is left alone. */
int accounting_flush(const struct accounting *accounting, int cpu);
/* The cell that a flush would charge, with its ancestors: all others on that CPU are up to date.
 * An idle CPU is the root's. ACCOUNTING_NO_CELL if that is unknown, so flush. */
uint32_t accounting_owner(const struct accounting *accounting, int cpu);
/* Whether a flush may add to the cell. */
bool accounting_is_running(const struct accounting *accounting, const struct accounting_cell *cell);

/* The next cell not yet reported, or ACCOUNTING_NO_CELL. A parent comes before its children. An
 * adopted accounting program starts with all the cells that there are, bar the released. */
uint32_t accounting_next_cell(struct accounting *accounting);
/* Valid from accounting_next_cell() to accounting_release(). Of the words, read only the time
 * directly. */
const struct accounting_cell *accounting_cell(const struct accounting *accounting, uint32_t cell);
/* A consistent reading for each counter: `enabled` is the cgroup's time on that CPU, and `running`
 * equals it unless the counter's group missed some. */
void accounting_read(const struct accounting *accounting, const struct accounting_cell *cell,
                     struct reading *readings);

/* Nanoseconds on the CPU. While it stands still, so does the rest of the cell. */
static inline uint64_t accounting_cell_time(const struct accounting_cell *cell)
{
    return __atomic_load_n(&cell->words[0], __ATOMIC_RELAXED);
}

/* Gives up a reported cell, in any order, at the price of an interrupt. The ancestors keep its
 * counts. It lingers, marked ACCOUNTING_CELL_RELEASED, while it is the parent of any cell. If the
 * cgroup runs there after that, it gets a new cell, from 0, marked ACCOUNTING_CELL_POSTHUMOUS if
 * the cgroup has been removed. Releasing a cell of an offline CPU drops that CPU. */
int accounting_release(struct accounting *accounting, uint32_t cell);

/* Without a cell, a cgroup's counts reach only those of its ancestors that have one. This gives
 * the last time (CLOCK_MONOTONIC) that the cgroup may have lost counts so, or 0 for never. It can
 * be too late, mostly when thousands of cgroups have lost some, but is never too early. */
uint64_t accounting_loss_time(const struct accounting *accounting, uint64_t cgroup_id);
/* False for an accounting program that was adopted from the first release. */
bool accounting_has_shares(const struct accounting *accounting);

struct accounting_usage {
    size_t n_cells;
    size_t n_used;
    size_t bytes;          /* of kernel memory, including what the daemon maps */
    uint64_t switches;     /* context switches seen */
    uint64_t moves;        /* changes of cgroup seen at no switch */
    uint64_t lost_ns;      /* CPU time of cgroups that had no cell */
    uint64_t loss_time;    /* the last time that grew, or 0 */
    uint64_t failed_reads; /* of a group: the time around each is missed, and nothing is counted */
    bool root_refused;
    bool refusing; /* what is running on some CPU has no cell */
};
void accounting_usage(const struct accounting *accounting, struct accounting_usage *usage);

#define ACCOUNTING_FDS_MAX 16
/* Returns how many descriptors keep the accounting program counting; they stay its
 * own. `note` is a new object. Neither changes when CPUs are added or dropped. Call it after
 * the first accounting_add_cpu(), or sched:sched_switch would be counted for the incoming task. */
int accounting_descriptors(struct accounting *accounting, int fds[static ACCOUNTING_FDS_MAX],
                           json_t **note, struct error *error);
/* Takes the descriptors, in the same order, and sets them to -1; on failure they are untouched.
 * It does not block, and needs no libbpf. */
int accounting_adopt(const json_t *note, int *fds, size_t n, struct accounting **accounting,
                     struct error *error);
