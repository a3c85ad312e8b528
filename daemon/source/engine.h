/* Chooses how cgroups are counted, and keeps the banks of the BPF engine.
 *
 * Whoever is to count cgroups takes a lease first. With banks, its cgroups get views; without, they
 * get the kernel's cgroup counters. That happens where BPF cannot run, where a list needs a bank
 * beyond the limit or one that fails, and for an ordinary user's list that no bank has: a bank adds
 * to the cost of every context switch on the node. */
#pragma once

#include "daemon/source/bank.h"

#define BANKS_MAX 8

enum engine_choice {
    ENGINE_AUTO,
    ENGINE_PERF,
    ENGINE_BPF,
};

/* Set `ready`, or leave it NULL; zero the rest. */
struct lease {
    /* It was pending, and now has its banks, or none. */
    void (*ready)(struct lease *lease);
    struct bank *banks[CORE_PMUS_MAX]; /* by the plan's part */
    bool taken;
    bool pending;
    bool standing;
    bool needs_shares; /* it takes no meter that lacks them */
    LIST_ENTRY(lease) link;
};

struct engine {
    struct scheduler *scheduler;
    bool bpf;
    bool fell_back;
    struct error why; /* it is as it is */
    size_t n_cells;
    size_t n_views;
    struct census census;
    LIST_HEAD(, bank) banks;
    LIST_HEAD(, lease) pending;
    struct buffer adopted; /* of struct adoption */
};

/* Whether the BPF engine can run here. Blocks. */
int engine_check_bpf(const struct cgroupfs *fs, struct error *error);
/* Blocks. It fails only if BPF was asked for by name. */
int engine_choose(struct engine *engine, enum engine_choice choice, size_t n_cells,
                  struct error *error);
/* Lets go of what no bank needs any more. Not for use while the census is being walked. */
void engine_tidy(struct engine *engine);
/* For `status`: the members to add. */
json_t *engine_describe(const struct engine *engine, bool admin);

/* Whether an admin's lease for that recipe would get banks, if none fails to load. */
bool engine_has_room(const struct engine *engine, const struct recipe *recipe);
void lease_take(struct engine *engine, struct lease *lease, struct recipe *recipe,
                const struct user *user);
void lease_drop(struct lease *lease);
/* How long the cgroup has been on the CPUs. The lease must be live. */
uint64_t lease_time_ns(const struct lease *lease, uint64_t cgroup_id);
json_t *lease_save(const struct lease *lease);
/* Whether all its banks have been adopted. */
bool lease_restore(struct engine *engine, struct lease *lease, const struct plan *plan,
                   const json_t *saved);

static inline bool lease_is_live(const struct lease *lease)
{
    return lease->banks[0] && !lease->pending;
}

/* Returns whether the vault was the engine's, and stays. */
bool engine_adopt(struct engine *engine, const struct vault_name *name, json_t *note, int *fds,
                  size_t n_fds);
/* Once every vault is open. `census` is what engine_save_census() last gave, or NULL. */
void engine_reconnect(struct engine *engine, const json_t *census);
/* Once the watches are back: banks that nobody has leased are closed. */
void engine_end_adoption(struct engine *engine);
json_t *engine_save_census(const struct engine *engine);

/* For banks. If the census takes up that ring, `note` and `kept` get what its vault is to hold. */
void engine_take_births(struct engine *engine, struct births *births, struct buffer *note,
                        struct buffer *kept);
void engine_review_leases(struct engine *engine);
