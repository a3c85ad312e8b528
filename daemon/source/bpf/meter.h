/* A meter shares one set of CPU-wide perf groups out among all cgroups (v2). Whenever a CPU passes
 * from one cgroup to another, by a switch or because its running task is moved, a BPF program adds
 * what was counted since to the outgoing cgroup's cell for that CPU, and to its ancestors' cells.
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
 * meter_flush() and the functions that take a const meter are safe on any thread. The others must
 * not run on one meter at the same time. */
#pragma once

#include "daemon/source/bpf/meter_shared.h"
#include "pmu/group.h"
#include "pmu/part.h"
#include "util/json.h"

struct meter;

/* Group 0 is software and is never disabled: its time enabled is the clock. The groups follow each
 * other without gaps. At most METER_COUNTERS_MAX counters and METER_GROUPS_MAX groups. */
struct meter_shape {
    const struct event_code *counters;
    size_t n_counters;
    const struct part_group *groups;
    size_t n_groups;
};

/* Blocks. `n_cells` is at most METER_CELLS_MAX, or 0 for 512 a CPU: at least 32,768, but no more
 * than fit in 32 MiB. */
int meter_new(const struct meter_shape *shape, size_t n_cells, struct meter **meter,
              struct error *error);
/* Lets go of this process's hold; a stored meter goes on. The last holder's call can block. */
void meter_free(struct meter *meter);
DEFINE_CLEANUP(struct meter *, meter_free)

/* Proves on a small meter of its own that this kernel and these privileges give right counts.
 * Blocks, and meanwhile pins the calling thread to its CPU. */
int meter_self_check(struct error *error);

/* Counts on `cpu` from now on, with one descriptor for each counter, in place of any it had. Cells
 * keep their totals. The first call can block.
 *
 * The meter holds the events open by itself, until a grace period after they are dropped or the
 * meter is gone: disable a group to give its hardware counters back at once. */
int meter_add_cpu(struct meter *meter, int cpu, const int *fds, struct error *error);
/* Charges what is outstanding, if the CPU is online, and stops counting there. */
void meter_drop_cpu(struct meter *meter, int cpu);
bool meter_has_cpu(const struct meter *meter, int cpu);
/* Set it before disabling a hardware group, and clear it once all are enabled again. Meanwhile
 * time missed is taken from the clock, and so is seldom exactly 0. It flushes. meter_add_cpu()
 * leaves it as it is. */
int meter_disturb(struct meter *meter, int cpu, bool disturbed);
bool meter_is_disturbed(const struct meter *meter, int cpu);

/* Charges the running task's cgroup up to now, at the price of an interrupt. -ENXIO if the CPU is
 * offline. A CPU that is not being counted on is left alone. */
int meter_flush(const struct meter *meter, int cpu);
/* The cell that a flush would charge, with its ancestors: all others on that CPU are up to date.
 * An idle CPU is the root's. METER_NO_CELL if that is unknown, so flush. */
uint32_t meter_owner(const struct meter *meter, int cpu);
/* Whether a flush may add to the cell. */
bool meter_is_running(const struct meter *meter, const struct meter_cell *cell);

/* The next cell not yet reported, or METER_NO_CELL. A parent comes before its children. An adopted
 * meter starts with all the cells that there are, bar the released. */
uint32_t meter_next_cell(struct meter *meter);
/* Valid from meter_next_cell() to meter_release(). Of the words, read only the time directly. */
const struct meter_cell *meter_cell(const struct meter *meter, uint32_t cell);
/* A consistent reading for each counter: `enabled` is the cgroup's time on that CPU, and `running`
 * equals it unless the counter's group missed some. */
void meter_read(const struct meter *meter, uint32_t cell, struct reading *readings);
void meter_read_cell(const struct meter *meter, const struct meter_cell *cell,
                     struct reading *readings);

/* Nanoseconds on the CPU. While it stands still, so does the rest of the cell. */
static inline uint64_t meter_cell_time(const struct meter_cell *cell)
{
    return __atomic_load_n(&cell->words[0], __ATOMIC_RELAXED);
}

/* Gives up a reported cell, in any order, at the price of an interrupt. The ancestors keep its
 * counts. It lingers, marked METER_CELL_RELEASED, while it is the parent of any cell. If the cgroup
 * runs there after that, it gets a new cell, from 0, marked METER_CELL_POSTHUMOUS if the cgroup has
 * been removed. Releasing a cell of an offline CPU drops that CPU. */
int meter_release(struct meter *meter, uint32_t cell);

/* Without a cell, a cgroup's counts reach only those of its ancestors that have one. This gives
 * the last time (CLOCK_MONOTONIC) that the cgroup may have lost counts so, or 0 for never. It can
 * be too late, mostly when thousands of cgroups have lost some, but is never too early. */
uint64_t meter_loss_time(const struct meter *meter, uint64_t cgroup_id);
/* False for a meter that was adopted from the first release. */
bool meter_has_shares(const struct meter *meter);

struct meter_usage {
    size_t n_cells;
    size_t n_used;
    size_t bytes;          /* of kernel memory, including what the daemon maps */
    size_t mapped_bytes;   /* the part that can show in the daemon's resident size too */
    uint64_t switches;     /* context switches seen */
    uint64_t moves;        /* changes of cgroup seen at no switch */
    uint64_t lost_ns;      /* CPU time of cgroups that had no cell */
    uint64_t loss_time;    /* the last time that grew, or 0 */
    uint64_t failed_reads; /* of a group: the time around each is missed, and nothing is counted */
    bool root_refused;
    bool refusing; /* what is running on some CPU has no cell */
};
void meter_usage(const struct meter *meter, struct meter_usage *usage);

#define METER_FDS_MAX 16
/* Returns how many descriptors keep the meter counting; they stay the meter's. `note` is a new
 * object. Neither changes when CPUs are added or dropped. Call it after the first meter_add_cpu(),
 * or sched:sched_switch would be counted for the incoming task. */
int meter_descriptors(struct meter *meter, int fds[static METER_FDS_MAX], json_t **note,
                      struct error *error);
/* Takes the descriptors, in the same order, and sets them to -1; on failure they are untouched.
 * It does not block, and needs no libbpf. */
int meter_adopt(const json_t *note, int *fds, size_t n, struct meter **meter, struct error *error);
