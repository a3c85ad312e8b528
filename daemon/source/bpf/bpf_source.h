/* A BPF source is the source that the BPF engine gives for a cgroup: its rows are the cgroup's
 * cells in a counter set, and it holds no descriptor. It is sparse, and never shared. */
#pragma once

#include "daemon/source/bpf/counter_set.h"

/* The engine's open() and reopen(). */
struct source *bpf_source_open(struct counter_set *set, struct scope *scope, uint64_t since_ns,
                               bool *whole);
struct source *bpf_source_reopen(struct counter_set *set, const json_t *saved);
void bpf_sources_add_cell(struct cgroup_entry *entry, struct counter_set *set, uint32_t cell);
