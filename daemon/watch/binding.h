/* A binding keeps one part of a plan counted on one scope: it claims the sources, and claims more
 * when a CPU comes online. */
#pragma once

#include "daemon/source/scheduler.h"
#include "daemon/watch/accumulator.h"

struct binding;

/* attached() and ended() may free the binding; the others may not. */
struct binding_hooks {
    /* Before a claim that needs at least this many descriptors. An error is the claim's outcome. */
    int (*admit)(struct binding *binding, size_t descriptors, struct error *error);
    /* Once: the scope is counted from here on, or there is an error. `cursor` is the new one, if
     * any. */
    void (*attached)(struct binding *binding, struct cursor *cursor, const struct error *error);
    /* More CPUs have been claimed. `cpus`, unless it is NULL, could run the target for a time in
     * which they were not counted; with an error, they still are not. */
    void (*missed)(struct binding *binding, const struct cpuset *cpus, uint64_t since_ns,
                   enum flaw flaw, const struct error *error);
    /* The scope has gone. It comes after attached(). */
    void (*ended)(struct binding *binding);
    void (*child_ended)(struct binding *binding);
};

struct binding {
    const struct binding_hooks *hooks;
    void *owner;
    struct scheduler *scheduler;
    struct accumulator *accumulator;
    struct source_spec spec;             /* its CPUs are unused */
    const struct engine_ref *engine_ref; /* for a cgroup; otherwise NULL */
    bool by_cpu;
    struct cpuset *wanted; /* NULL for every CPU; sockets, for a part on boxes */

    bool resumed;          /* it takes up a scope that an earlier daemon was counting */
    uint64_t known_cpu_ns; /* and this much of the cgroup's CPU time is accounted for */

    bool started;
    bool attached;
    bool failed; /* its last claim did; starting or confining it tries again */
    bool fresh;  /* as its first claim was */
    bool idle;   /* the pending claim's CPUs have run nothing */
    struct claim claim;
    struct cpuset *claimed; /* the CPUs of the pending claim */
    uint64_t claimed_ns;
    struct scope_observer scope_observer;
    struct cpu_observer cpu_observer;
    LIST_ENTRY(binding) link; /* the owner's */
};

/* Copies `model`, of which the fields down to `wanted` are set, and refers to its scope. */
int binding_new(const struct binding *model, struct binding **result, struct error *error);
/* attached() may be called before this returns. It does nothing while its engine reference is
 * pending. */
void binding_start(struct binding *binding);
/* Changes the wanted CPUs, and starts the binding if need be. `idle` says that the scope has not
 * run on the new ones. */
void binding_confine(struct binding *binding, const struct cpuset *cpus, bool idle);
void binding_free(struct binding *binding);
