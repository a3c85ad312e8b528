/* An inlet joins a CPU-wide source to a bank's meter. It keeps the rows and groups that the meter
 * reads in use, and tells the meter when the rota switches one of them off or on. */
#pragma once

#include "daemon/source/bank.h"

struct inlet {
    struct bank *bank;
    struct source *source;
    struct source_follower follower;
    struct cpuset cpus;
    LIST_ENTRY(inlet) link;
    /* For inlets_check(). */
    struct reading *roots; /* by row, then the bank's counter */
    struct cpuset checked; /* since the bank was read at `checked_ns` */
    uint64_t checked_ns;
    int counters[]; /* by the bank's counter: the source's */
};

/* Takes the reference, even on failure. Uses the source's live rows on `cpus`. */
struct inlet *inlet_new(struct bank *bank, struct source *source, const struct cpuset *cpus);
void inlet_free(struct inlet *inlet);
/* Frees the inlet if that was its last. */
void inlet_drop_cpu(struct inlet *inlet, int cpu);

/* For each of its CPUs, appends the number and then a descriptor for each of the bank's counters.
 */
void inlet_list(const struct inlet *inlet, struct buffer *ints);
/* For a meter that has just begun to read it. */
void inlet_sync(struct inlet *inlet);
/* The bank's inlet that has the CPU, and its source's row for that; or NULL. */
struct inlet *inlets_find(const struct bank *bank, int cpu, size_t *row);
/* Has the source look for a disturbance on the cell's CPU, if there may have been one. The jump
 * (pmu/bound.h) goes to whichever cgroup was running, so only the root's cell is sure to show it.
 */
void inlets_check(struct bank *bank, const struct meter_cell *cell);
/* NULL if it does not have the CPU. */
const struct turn *inlet_turn(const struct inlet *inlet, int cpu, size_t counter);
