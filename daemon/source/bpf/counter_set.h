/* A counter set is one part of a plan on the BPF engine: CPU-wide sources, which it claims from the
 * scheduler as any watch of the system would, and an accounting program that shares their counts
 * out among cgroups. So the budget, pauses and hotplug act on the sources, and reach cgroups from
 * there. */
#pragma once

#include "daemon/source/bpf/cgroup_feed.h"

struct counter_set {
    /* What a tick touches comes first. */
    struct accounting *accounting; /* NULL until it is ready */
    uint64_t round;                /* in which it was last read */
    uint64_t read_ns;
    uint64_t loss_ns; /* when a cgroup last went without a cell, or 0 */
    struct cpuset flushed;

    struct scheduler *scheduler;
    struct cached_plan *cached_plan;
    const struct part *part;
    struct scope *system;
    struct fdstore_name name;
    enum {
        COUNTER_SET_LOADING,
        COUNTER_SET_READY,
        COUNTER_SET_FAILED,
    } state;
    uint64_t since_ns; /* it has counted every cgroup made since */
    uint64_t cost_ns;  /* CPU time in starting it, until an engine reference takes that over */
    bool unstored;     /* ready, but a crash would lose it, so engine references still wait */
    bool lacks_cpus;   /* some CPU could not be claimed */
    bool lost_sources; /* the store lost some of its sources, which are yet to be replaced */
    bool root_refused; /* as accounting_usage() last said */
    json_t *adopted;   /* its note, which stands for a reference until engine_end_adoption() */
    unsigned references;
    unsigned standing; /* of those, the ones that last as long as the configuration */

    struct claim claim;
    struct cpuset claimed;
    uint64_t claimed_ns;
    struct cpu_observer cpu_observer;
    LIST_HEAD(, bpf_input) inputs;
    LIST_ENTRY(counter_set) link;
};

/* Gives a reference. The engine is told when it is ready or has failed. */
struct counter_set *counter_set_new(struct scheduler *scheduler, struct cached_plan *cached_plan,
                                    const struct part *part);
void counter_set_unref(struct counter_set *set);

/* Takes a counter set over from its store entry, as a reference; or returns NULL. */
struct counter_set *counter_set_adopt(struct scheduler *scheduler, const struct fdstore_name *name,
                                      json_t *note, int *fds, size_t n_fds);
/* Its sources, which have been adopted too. */
void counter_set_reconnect(struct counter_set *set);
/* Claims the CPUs that it is not counting on. */
void counter_set_reconcile(struct counter_set *set);

/* Hands the accounting program's new cells to the cgroup table and to BPF sources. */
void counter_set_learn(struct counter_set *set);
/* Call it before reading cells in that round. */
void counter_set_refresh(struct counter_set *set, uint64_t round);
/* After that: as accounting_loss_time(), with fewer false alarms. */
uint64_t counter_set_loss_time(const struct counter_set *set, const struct cgroup_entry *entry);
/* Brings the cells of that CPU up to date, once a round. */
void counter_set_flush(struct counter_set *set, int cpu);

static inline void counter_set_flush_cell(struct counter_set *set,
                                          const struct accounting_cell *cell)
{
    if (!cpuset_has(&set->flushed, (int)cell->cpu) && accounting_is_running(set->accounting, cell))
        counter_set_flush(set, (int)cell->cpu);
}

/* For each counter, the sum over `cpus`, or over all if that is NULL. */
void counter_set_sum(const struct counter_set *set, const struct cgroup_entry *entry,
                     const struct cpuset *cpus, struct reading *sums);
