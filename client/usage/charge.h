/* What a run, or its part on one node or in one program, was given and used. The numbers are the
 * report's, multiplied out. NaN is unknown. */
#pragma once

#include "client/report/nodes.h"
#include "client/usage/usage.h"

enum amount {
    AMOUNT_USED,
    AMOUNT_GIVEN,
    AMOUNT_WASTED,
    AMOUNT_JUDGED, /* the part of what was given whose use is known, which the waste is a part of */
    AMOUNTS
};

/* Each amount of each resource, in those orders. They are columns of the index and of the output.
 */
#define EACH_FIGURE(X)         \
    X(cpu_used_hours)          \
    X(cpu_given_hours)         \
    X(cpu_wasted_hours)        \
    X(cpu_judged_hours)        \
    X(memory_used_gib_hours)   \
    X(memory_given_gib_hours)  \
    X(memory_wasted_gib_hours) \
    X(memory_judged_gib_hours) \
    X(gpu_used_hours)          \
    X(gpu_given_hours)         \
    X(gpu_wasted_hours)        \
    X(gpu_judged_hours)        \
    X(energy_kwh)
#define FIGURE(resource, amount) ((size_t)(resource)*AMOUNTS + (amount))
#define FIGURES (FIGURE(RESOURCE_ENERGY, AMOUNT_USED) + 1)
extern const char *const figure_names[FIGURES];

enum doubt {
    DOUBT_USED_UNKNOWN, /* wholly or in part */
    DOUBT_GIVEN_UNKNOWN,
    DOUBT_USED_AT_LEAST,
    DOUBT_USED_ESTIMATE,
    DOUBTS
};
#define DOUBT_BIT(resource, doubt) (UINT32_C(1) << ((resource)*DOUBTS + (doubt)))
#define INCOMPLETE_BIT DOUBT_BIT(RESOURCES, 0)

struct charge {
    double figures[FIGURES];
    uint32_t doubts;
};

/* Fills one for each node. Returns false if their numbers are beyond any real node. */
bool charge_nodes(const struct nodes *nodes, const json_t *report, struct charge *charges);
/* From one for each of its nodes. It is `incomplete` if others are missing. */
struct charge charge_of_run(const struct charge *of_nodes, size_t n, bool incomplete);

/* Divides a run's charge by the CPU time of the programs in its report. `name` is NULL for the
 * part that has none. */
void charge_divide(const struct charge *whole, const json_t *report,
                   void (*take)(void *context, const char *name, const struct charge *part),
                   void *context);

static inline double add_known(double sum, double value)
{
    return isnan(sum) ? value : isnan(value) ? sum : sum + value;
}
