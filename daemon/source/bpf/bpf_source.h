/* A BPF source is the source that the BPF engine gives for a cgroup: its rows are the cgroup's
 * cells in a counter set, and it holds no descriptor. Unlike other sources it is never shared, and
 * it gains a row whenever the cgroup first runs on a CPU. On the CPUs that have no row, it counts a
 * true 0. */
#pragma once

#include "daemon/source/bpf/counter_set.h"

struct bpf_source {
    struct source source;
    uint64_t since_ns; /* a loss after this is news */
    struct cgroup_entry *cgroup_entry;
    LIST_ENTRY(bpf_source) link;
};

/* `whole` says that the cgroup was made after `since_ns`, and that the counter set has counted all
 * its life. NULL if memory is short. */
struct source *bpf_source_new(struct counter_set *counter_set, struct scope *scope,
                              uint64_t since_ns, bool *whole);
void bpf_source_free(struct source *source);
void bpf_source_refresh(struct source *source, uint64_t round);
/* When its cgroup last went without a cell, unless a refresh has reported that already; or 0. */
uint64_t bpf_source_new_loss(const struct source *source);
/* For a reader that goes to the cells itself. A BPF source at rest has no readings, and must be
 * woken before it is refreshed, and told of each group's last reading. */
void bpf_source_rest(struct source *source);
int bpf_source_wake(struct source *source);
void bpf_source_note_run(struct source *source, size_t row, size_t group,
                         const struct reading *now);
void bpf_sources_add_cell(struct cgroup_entry *cgroup_entry, struct counter_set *counter_set,
                          uint32_t cell);

static inline struct bpf_source *bpf_source_of(const struct source *source)
{
    return CONTAINER_OF(source, struct bpf_source, source);
}
