/* How cgroups are counted: by the kernel's cgroup counters, or by an engine that shares CPU-wide
 * counters out among them. bpf/ implements that engine.
 *
 * Whoever is to count cgroups takes an engine reference first. It holds a counter set for each part
 * of the plan, which gives a source for any cgroup; or none, and then the cgroups' counters are
 * claimed from the scheduler. That happens where BPF cannot run, where a list needs a counter set
 * beyond the limit or one that fails, and for an ordinary user's list that no counter set has: a
 * counter set adds to the cost of every context switch on the node. */
#pragma once

#include "daemon/source/cgroup_table.h"
#include "daemon/source/claim.h"

#define COUNTER_SETS_MAX 8
#define COUNTER_SET_EVENTS_MAX 128
/* The root is at depth 0. A counter set does not tell a deeper cgroup from its ancestors. */
#define ENGINE_DEPTH_MAX 32

enum engine_choice {
    ENGINE_AUTO,
    ENGINE_PERF,
    ENGINE_BPF,
};

/* Set `ready`, or leave it NULL; zero the rest. */
struct engine_ref {
    /* It was pending, and now has its counter sets, or none. */
    void (*ready)(struct engine_ref *ref);
    struct engine *engine;
    struct counter_set *counter_sets[CORE_PMUS_MAX]; /* by the plan's part */
    bool taken;
    bool pending;
    bool standing;     /* it lasts as long as the configuration */
    bool needs_shares; /* it takes no counter set in which one user could use up all the cells */
    uint64_t cost_ns;  /* CPU time in starting the counter sets that it was the first to get */
    LIST_ENTRY(engine_ref) link;
};

struct engine_ops {
    /* For engine_ref_take() and engine_ref_drop(). */
    void (*take)(struct engine_ref *ref, struct cached_plan *plan, const struct user *user);
    void (*release)(struct engine_ref *ref);
    /* Whether an admin's reference for that plan would get counter sets, if none fails to load. */
    bool (*has_room)(const struct engine *engine, const struct cached_plan *plan);
    /* How long the cgroup has been on the CPUs. Like save(), it is for a live reference. */
    uint64_t (*time_ns)(const struct engine_ref *ref, uint64_t cgroup_id);
    json_t *(*save)(const struct engine_ref *ref);
    /* Whether all its counter sets have been adopted. */
    bool (*restore)(struct engine *engine, struct engine_ref *ref, const struct plan *plan,
                    const json_t *saved);

    /* A new source. `whole` says that the cgroup was made after `since_ns`, and that the counter
     * set has counted all its life. */
    struct source *(*open)(struct counter_set *set, struct scope *scope, uint64_t since_ns,
                           bool *whole);
    /* The same from what a source's save() gave; NULL if that is damaged. */
    struct source *(*reopen)(struct counter_set *set, const json_t *saved);
    /* Claims again any CPUs that the counter set could not get. Returns whether it has them all. */
    bool (*retry)(struct counter_set *set);

    /* For cgroup_table_learn() and cgroup_table_is_losing(). */
    void (*learn)(struct cgroup_table *table);
    uint64_t (*lost)(const struct cgroup_table *table);
    /* Learns all that there is to learn. Returns whether changes have been lost since the last
     * call; it has then looked for itself which cgroups have gone. */
    bool (*catch_up)(struct engine *engine);
    /* Frees a bounded share of what has been marked, and returns whether any is left. */
    bool (*sweep)(struct cgroup_table *table);

    /* Takes over a store entry of the engine's. Returns whether it stays. */
    bool (*adopt)(struct engine *engine, const struct fdstore_name *name, json_t *note, int *fds,
                  size_t n_fds);
    /* Once every store entry is open. `table` is what engine_save_cgroup_table() gave, or NULL. */
    void (*reconnect)(struct engine *engine, const json_t *table);
    /* For `status`: the members to add. */
    json_t *(*describe)(const struct engine *engine, bool admin);
};

/* Programs that are loaded and out of use: see bpf/spares.h. */
struct spares {
    struct accounting *accounting[CORE_PMUS_MAX]; /* by type of core */
    struct cgroup_ring *ring;
    _Atomic size_t bytes; /* of their maps */
    /* These two are the loop's. */
    struct cached_plan *cached_plan; /* which spares_prepare() has made */
    unsigned preloading;             /* its calls that are not finished */
};

struct engine {
    const struct engine_ops *ops;
    struct scheduler *scheduler;
    bool bpf; /* new references get counter sets */
    bool fell_back;
    struct error why; /* it is as it is */
    struct cgroup_table cgroup_table;
    LIST_HEAD(, engine_ref) pending;

    /* The implementation's. */
    size_t n_cells;
    size_t n_sources;
    LIST_HEAD(, counter_set) counter_sets;
    struct spares spares;
};

/* It does nothing to a reference that has been taken. */
void engine_ref_take(struct engine *engine, struct engine_ref *ref, struct cached_plan *plan,
                     const struct user *user);
void engine_ref_drop(struct engine_ref *ref);
json_t *engine_save_cgroup_table(const struct engine *engine);

static inline bool engine_ref_is_live(const struct engine_ref *ref)
{
    return ref->counter_sets[0] && !ref->pending;
}
