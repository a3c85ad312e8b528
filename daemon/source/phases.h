/* Divides one CPU's groups into phases that each keep within the budget.
 *
 * Only the groups of the system, of the running task's cgroup and of its ancestors take counters at
 * any moment. So scopes have levels, by how many counted scopes are above them, and the scopes of
 * one level never compete: their first groups share a lane, their second groups another, and so
 * on. */
#pragma once

#include "pmu/capacity.h"

#define PHASE_ALWAYS (-1)

/* A hardware group on one CPU. */
struct placement {
    int cpu;
    unsigned level;
    size_t scope; /* any number that tells scopes apart */
    struct demand demand;

    int phase;
    unsigned n_phases; /* on its CPU */

    /* The caller's. */
    size_t order;
    struct source *source;
    struct sampling_group *sampling_group; /* in its place */
    size_t row;
    size_t group;
};

/* The placements are one CPU's, sorted by level and then by scope. A group that is over the budget
 * by itself gets a phase of its own. Returns the number of phases. */
int phases_assign(struct placement *places, size_t n, const struct core *core, unsigned budget);
/* After that: the most that they take at any moment of a phase. */
struct demand phases_peak(const struct placement *places, size_t n, int phase);
