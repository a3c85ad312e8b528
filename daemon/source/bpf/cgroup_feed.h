/* Fills the cgroup table from the ring and from the accounting programs' cells, and frees those. */
#pragma once

#include "daemon/source/bpf/accounting.h"
#include "daemon/source/bpf/cgroup_ring.h"
#include "daemon/source/engine.h"

/* What a cgroup entry's `cells` holds. */
struct cell_ref {
    struct accounting *accounting;
    uint32_t cell;
};

#define CELL_REFS_FOREACH(ref, entry)                                      \
    for (const struct cell_ref *(ref) = (const void *)(entry)->cells.data; \
         (ref) && (const char *)(ref) < (entry)->cells.data + (entry)->cells.size; (ref)++)

/* The table must start zeroed. It takes the ring. */
int cgroup_feed_start(struct cgroup_table *table, sd_event *loop, struct cgroup_ring *ring);
/* Returns the ring, for a worker to free. No BPF source may be left. */
struct cgroup_ring *cgroup_feed_stop(struct cgroup_table *table);

/* Finds or makes it. */
struct cgroup_entry *cgroup_feed_enter(struct cgroup_table *table, uint64_t id);
/* For a cell that the accounting program has just reported. Returns its cgroup. */
struct cgroup_entry *cgroup_feed_add_cell(struct cgroup_table *table, struct accounting *accounting,
                                          uint32_t cell);
void cgroup_feed_forget_accounting(struct cgroup_table *table, const struct accounting *accounting);

/* For the engine's operations. The check looks below `root_fd`. */
void cgroup_feed_learn(struct cgroup_table *table);
uint64_t cgroup_feed_lost(const struct cgroup_table *table);
bool cgroup_feed_check_loss(struct cgroup_table *table, int root_fd);
bool cgroup_feed_sweep(struct cgroup_table *table);
