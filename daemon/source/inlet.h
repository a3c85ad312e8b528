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
/* NULL if it does not have the CPU. */
const struct turn *inlet_turn(const struct inlet *inlet, int cpu, size_t counter);
