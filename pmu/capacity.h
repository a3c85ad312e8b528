/* How many counters a core has, and how many a group of events takes. */
#pragma once

#include "pmu/event.h"
#include "util/budget.h"

#define COUNTERS_MAX 32
#define CORE_PMUS_MAX 4
#define INTEL_SLOTS 0x400

/* Events that some CPUs count on a counter of their own. */
enum dedicated {
    DEDICATED_CYCLES,
    DEDICATED_INSTRUCTIONS,
    DEDICATED_REF_CYCLES,
    DEDICATED_KINDS,
};

/* One type of core, less what the NMI watchdog takes. */
struct core {
    struct pmu pmu;
    int cpu; /* where to try its events: one of its own on a hybrid machine, and otherwise -1 */
    unsigned general;
    bool dedicated[DEDICATED_KINDS];
    bool pairs_flops;  /* AMD's floating-point event takes two counters */
    bool has_slots;    /* Intel's fourth fixed counter, which the topdown events divide up */
    uint64_t lacks[2]; /* Arm's common events that it does not have: from 0, and from 0x4000 */
};

struct demand {
    uint16_t general;
    uint16_t dedicated[DEDICATED_KINDS];
};

#define BUDGET_DEFAULT ((struct budget){50, true})

/* Fills in all but the first two fields. Where the driver checks groups, no counter runs. */
void core_measure(struct core *core);
/* Where to try its events now: `cpu`, or another of its own if that has gone offline. */
int core_trial_cpu(const struct core *core);
/* The code that reaches this core. */
struct event_code core_code(const struct core *core, struct event_code code);
/* Whether the core is known not to count that code, although its driver would open it. */
bool core_lacks(const struct core *core, const struct event_code *code);
/* Whether the code is one of the topdown events, which open only in a group that slots leads. */
bool core_needs_slots(const struct core *core, const struct event_code *code);
struct event_code core_slots(const struct core *core, enum event_mode mode);
/* At least 1. */
unsigned core_budget(const struct core *core, struct budget budget);

struct demand demand_of(const struct core *core, const struct event_code *codes, size_t n);
struct demand demand_sum(struct demand a, struct demand b);
struct demand demand_max(struct demand a, struct demand b);
/* In general counters, if the dedicated ones are free. */
unsigned demand_cost(const struct core *core, struct demand demand);
/* And if they are not. */
unsigned demand_total(struct demand demand);
