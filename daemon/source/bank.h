/* A bank is one part of a plan on the BPF engine: CPU-wide sources, which it claims from the
 * scheduler as any watch of the system would, and a meter that shares their counts out among
 * cgroups. So the budget, pauses and hotplug act on the sources, and reach cgroups from there. */
#pragma once

#include "daemon/source/census.h"
#include "daemon/source/claim.h"

struct bank {
    /* What a tick touches comes first. */
    struct meter *meter; /* NULL until it is ready */
    uint64_t round;      /* in which it was last read */
    uint64_t read_ns;
    uint64_t loss_ns; /* when a cgroup last went without a cell, or 0 */
    struct cpuset flushed;

    struct scheduler *scheduler;
    struct recipe *recipe;
    const struct part *part;
    struct scope *system;
    struct vault_name name;
    enum {
        BANK_LOADING,
        BANK_READY,
        BANK_FAILED,
    } state;
    uint64_t since_ns; /* it has counted every cgroup made since */
    bool unstored;     /* ready, but a crash would lose it, so leases still wait */
    bool lame;         /* some CPU could not be claimed */
    bool bereft;       /* the store lost some of its sources, which are yet to be replaced */
    bool root_refused; /* as meter_usage() last said */
    unsigned references;
    unsigned standing; /* of those, the ones that last as long as the configuration */

    struct claim claim;
    struct cpuset claimed;
    uint64_t claimed_ns;
    struct cpu_observer cpu_observer;
    LIST_HEAD(, inlet) inlets;
    LIST_ENTRY(bank) link;
};

/* Gives a reference. The engine is told when it is ready or has failed. */
struct bank *bank_new(struct scheduler *scheduler, struct recipe *recipe, const struct part *part);
void bank_unref(struct bank *bank);

/* Takes a bank over from its vault, as a reference; or returns NULL. */
struct bank *bank_adopt(struct scheduler *scheduler, const struct vault_name *name,
                        const json_t *note, int *fds, size_t n_fds);
/* Its sources, which have been adopted too. */
void bank_reconnect(struct bank *bank, const json_t *note);
/* Claims the CPUs that it is not counting on. */
void bank_reconcile(struct bank *bank);

/* Hands the meter's new cells to the census and to views. */
void bank_learn(struct bank *bank);
/* Call it before reading cells in that round. */
void bank_refresh(struct bank *bank, uint64_t round);
/* After that: as meter_loss_time(), with fewer false alarms. */
uint64_t bank_loss_time(const struct bank *bank, const struct resident *resident);
/* Brings the cells of that CPU up to date, once a round. */
void bank_flush(struct bank *bank, int cpu);

static inline void bank_flush_cell(struct bank *bank, const struct meter_cell *cell)
{
    if (!cpuset_has(&bank->flushed, (int)cell->cpu) && meter_is_running(bank->meter, cell))
        bank_flush(bank, (int)cell->cpu);
}

/* For each counter, the sum over `cpus`, or over all if that is NULL. */
void bank_sum(struct bank *bank, const struct resident *resident, const struct cpuset *cpus,
              struct reading *sums);
/* How the counter's group takes turns on that CPU, or 0. */
uint64_t bank_rotation_ns(const struct bank *bank, int cpu, size_t counter);
