/* Chooses how cgroups are counted, and keeps the counter sets of the BPF engine.
 *
 * Whoever is to count cgroups takes an engine reference first. With counter sets, its cgroups get
 * BPF sources; without, they get the kernel's cgroup counters. That happens where BPF cannot run,
 * where a list needs a counter set beyond the limit or one that fails, and for an ordinary user's
 * list that no counter set has: a counter set adds to the cost of every context switch on the node.
 */
#pragma once

#include "daemon/source/bpf/counter_set.h"

#define COUNTER_SETS_MAX 8
#define ENGINE_DEPTH_MAX 32

enum engine_choice {
    ENGINE_AUTO,
    ENGINE_PERF,
    ENGINE_BPF,
};

/* Set `ready`, or leave it NULL; zero the rest. */
struct engine_ref {
    /* It was pending, and now has its counter sets, or none. */
    void (*ready)(struct engine_ref *engine_ref);
    struct counter_set *counter_sets[CORE_PMUS_MAX]; /* by the plan's part */
    bool taken;
    bool pending;
    bool standing;
    bool needs_shares; /* it takes no accounting program that lacks them */
    LIST_ENTRY(engine_ref) link;
};

struct engine {
    struct scheduler *scheduler;
    bool bpf;
    bool fell_back;
    struct error why; /* it is as it is */
    size_t n_cells;
    size_t n_bpf_sources;
    struct cgroup_table cgroup_table;
    LIST_HEAD(, counter_set) counter_sets;
    LIST_HEAD(, engine_ref) pending;
    struct buffer adopted; /* of struct adoption */
};

/* Whether the BPF engine can run here. Blocks. */
int engine_check_bpf(const struct cgroupfs *fs, struct error *error);
/* Blocks. It fails only if BPF was asked for by name. */
int engine_choose(struct engine *engine, enum engine_choice choice, size_t n_cells,
                  struct error *error);
/* Lets go of what no counter set needs any more. Not for use while the cgroup table is being
 * walked. */
void engine_tidy(struct engine *engine);
/* For `status`: the members to add. */
json_t *engine_describe(const struct engine *engine, bool admin);

/* Whether an admin's engine reference for that plan would get counter sets, if none fails to load.
 */
bool engine_has_room(const struct engine *engine, const struct cached_plan *cached_plan);
void engine_ref_take(struct engine *engine, struct engine_ref *engine_ref,
                     struct cached_plan *cached_plan, const struct user *user);
void engine_ref_drop(struct engine_ref *engine_ref);
/* How long the cgroup has been on the CPUs. The engine reference must be live. */
uint64_t engine_ref_time_ns(const struct engine_ref *engine_ref, uint64_t cgroup_id);
json_t *engine_ref_save(const struct engine_ref *engine_ref);
/* Whether all its counter sets have been adopted. */
bool engine_ref_restore(struct engine *engine, struct engine_ref *engine_ref,
                        const struct plan *plan, const json_t *saved);

static inline bool engine_ref_is_live(const struct engine_ref *engine_ref)
{
    return engine_ref->counter_sets[0] && !engine_ref->pending;
}

/* Returns whether the store entry was the engine's, and stays. */
bool engine_adopt(struct engine *engine, const struct fdstore_name *name, json_t *note, int *fds,
                  size_t n_fds);
/* Once every store entry is open. `cgroup table` is what engine_save_cgroup_table() last gave, or
 * NULL. */
void engine_reconnect(struct engine *engine, const json_t *cgroup_table);
/* Once the watches are back: counter sets that nobody has leased are closed. */
void engine_end_adoption(struct engine *engine);
json_t *engine_save_cgroup_table(const struct engine *engine);

/* For counter sets. If the cgroup table takes up that ring, `note` and `kept` get what its store
 * entry is to hold. */
void engine_take_cgroup_ring(struct engine *engine, struct cgroup_ring *cgroup_ring,
                             struct buffer *note, struct buffer *kept);
void engine_check_refs(struct engine *engine);
