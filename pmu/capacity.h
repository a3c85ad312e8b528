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

/* What is scarcer on Intel than general counters are. The sets of counters that its events can use
 * lie one within another, so their sizes are enough to tell what fits. */
enum scarce {
    SCARCE_FIRST, /* plus N - 1: the first N general counters */
    SCARCE_REF_CYCLES = SCARCE_FIRST + 8,
    SCARCE_SLOTS,
    SCARCE_FRONTEND, /* the register that says what a frontend event is to count */
    SCARCE_OFFCORE,  /* and the two for offcore events */
    SCARCE_KINDS,
};

/* One type of core, less what the NMI watchdog takes. When that comes or goes, the atomic fields
 * change under threads that are planning. */
struct core {
    struct pmu pmu;
    int cpu; /* where to try its events: one of its own on a hybrid machine, and otherwise -1 */
    _Atomic unsigned general;
    _Atomic bool dedicated[DEDICATED_KINDS];
    bool sole_ref_cycles; /* no general counter can take that event */
    bool pairs_flops;     /* AMD's floating-point event takes two counters */
    bool has_slots;       /* Intel's fourth fixed counter, which the topdown events divide up */
    uint64_t lacks[2];    /* Arm's common events that it does not have: from 0, and from 0x4000 */
};

struct demand {
    uint16_t general;
    uint16_t dedicated[DEDICATED_KINDS];
    uint16_t scarce[SCARCE_KINDS];
};

#define BUDGET_DEFAULT ((struct budget){50, true})

/* Fills in all but the first two fields. Where the driver checks groups, no counter runs. */
void core_measure(struct core *core);
/* Measures again what the watchdog leaves. Fails only for a shortage, and then changes nothing. */
int core_measure_counters(struct core *core);
/* Fills in the code's last fields, by opening copies of it that never run. Fails only for a
 * shortage. */
int core_measure_code(const struct core *core, struct event_code *code);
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
/* The counters for a task's group: what the budget leaves, so that the group runs whatever else
 * hpcd counts; unless the site has given the larger share to the budget. */
unsigned core_task_limit(const struct core *core, struct budget budget);

struct demand demand_of(const struct core *core, const struct event_code *codes, size_t n);
struct demand demand_sum(struct demand a, struct demand b);
struct demand demand_max(struct demand a, struct demand b);
/* In general counters, if the dedicated ones are free. */
unsigned demand_cost(const struct core *core, struct demand demand);
/* And if they are not. */
unsigned demand_total(struct demand demand);
/* Whether it takes at most that many general counters, and at most the same share of all that is
 * scarce, but one in any case. With all the core's counters: whether it can be counted at once. */
bool demand_fits(const struct core *core, struct demand demand, unsigned counters);
/* The name of the index'th thing that it takes of which a core has only one, or NULL. */
const char *demand_sole(struct demand demand, size_t index);
