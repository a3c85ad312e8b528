/* The BPF engine, as whoever sets up the daemon and its own counter sets see it. Everybody else
 * goes through daemon/source/engine.h. */
#pragma once

#include "daemon/source/bpf/counter_set.h"
#include "daemon/source/bpf/spares.h"

/* Whether the BPF engine can run here. Blocks. */
int engine_check_bpf(const struct cgroupfs *fs, struct error *error);
/* Gives the engine its operations. Blocks. It fails only if BPF was asked for by name. */
int engine_choose(struct engine *engine, enum engine_choice choice, size_t n_cells,
                  struct error *error);
/* Once the watches are back: adopted counter sets that nobody refers to are closed. */
void engine_end_adoption(struct engine *engine);
/* Lets go of what no counter set needs any more. Not for use during a walk of the cgroup table. */
void engine_tidy(struct engine *engine);

/* For counter sets. If the cgroup table takes up that ring, `entry` gets what is to be stored. */
void engine_take_cgroup_ring(struct engine *engine, struct cgroup_ring *ring,
                             struct fdstore_entry *entry);
void engine_check_refs(struct engine *engine);
