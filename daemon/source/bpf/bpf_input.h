/* A BPF input joins a CPU-wide source to a counter set's accounting program. It keeps the rows and
 * groups that the accounting program reads in use, and tells the accounting program when the
 * multiplexer switches one of them off or on.
 *
 * The root cgroup's cell gains all that a CPU counts. So the input can also read a row for its
 * source, by the flush that the CPU's cgroups need anyway and with no second interrupt. */
#pragma once

#include "daemon/source/bpf/counter_set.h"

struct bpf_input {
    struct counter_set *set;
    struct source *source;
    struct group_observer observer;
    struct cpuset cpus;
    LIST_ENTRY(bpf_input) link;
    /* By row, then the counter set's counter: the root's cell, no earlier than the source's
     * readings. It holds while the source's clock stands at `marked_ns`, which is by row. */
    struct reading *marks;
    uint64_t *marked_ns;
    /* For bpf_inputs_check(). */
    struct reading *roots; /* by row, then the counter set's counter */
    struct cpuset checked; /* since the counter set was read at `checked_ns` */
    uint64_t checked_ns;
    int counters[]; /* by the counter set's counter: the source's */
};

/* Takes the reference. Uses the source's live rows on `cpus`. */
struct bpf_input *bpf_input_new(struct counter_set *set, struct source *source,
                                const struct cpuset *cpus);
void bpf_input_free(struct bpf_input *input);
/* Frees the BPF input if that was its last. */
void bpf_input_drop_cpu(struct bpf_input *input, int cpu);

/* For each of its CPUs, appends the number and then a descriptor for each of the set's counters. */
void bpf_input_list(const struct bpf_input *input, struct buffer *ints);
/* For an accounting program that has just begun to read it. */
void bpf_input_sync(struct bpf_input *input);
/* The counter set's BPF input that has the CPU, and its source's row for that; or NULL. */
struct bpf_input *bpf_inputs_find(const struct counter_set *set, int cpu, size_t *row);
/* Has the source look for a disturbance on the cell's CPU, if there may have been one. The jump
 * (pmu/bound.h) goes to whichever cgroup was running, so only the root's cell is sure to show
 * it. */
void bpf_inputs_check(struct counter_set *set, const struct accounting_cell *cell);
