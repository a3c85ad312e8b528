/* What those who want counters give the scheduler, to be called back. */
#pragma once

#include "daemon/source/source.h"

struct counter_set;

/* Set `settled`; zero the rest. */
struct claim {
    /* Gets a reference to the source, or NULL and the error. `fresh` says that the source was
     * opened after the claim was made, so that all it has counted is the claimant's. */
    void (*settled)(struct claim *claim, struct source *source, bool fresh,
                    const struct error *error);
    bool pending;
    LIST_ENTRY(claim) link;
};

/* Somebody with rows on particular CPUs. Neither callback may remove another observer. */
struct cpu_observer {
    /* `offline` is a CPU whose counters have frozen, or -1. */
    void (*changed)(struct cpu_observer *observer, int offline);
    /* May be NULL. The counter set has claimed CPUs that ran without it, for the reason `flaw`; or,
     * with an error, it has not. */
    void (*accounted)(struct cpu_observer *observer, const struct counter_set *set,
                      const struct cpuset *cpus, uint64_t since_ns, enum flaw flaw,
                      const struct error *error);
    bool observing;
    LIST_ENTRY(cpu_observer) link;
};
