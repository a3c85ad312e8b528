/* A part is the share of a plan that is opened alike in every place: on all CPUs, on those of one
 * type, or on each box of an uncore family.
 *
 * A counter is one distinct code; "cs" and "context-switches" are two events on one counter. */
#pragma once

#include "pmu/bound.h"
#include "pmu/capacity.h"

/* With a clock, and slots in each mode. */
#define COUNTERS_OF_PART_MAX (EVENTS_MAX + 4)

struct part_group {
    size_t first; /* its counters are first .. first + n - 1 */
    size_t n;
    enum group_kind {
        /* Never multiplexed, so it is the clock for the others. Any part but a box's starts with
         * one, if need be of a dummy event. */
        GROUP_SOFTWARE,
        GROUP_CORE,
        GROUP_BOX,
        GROUP_OTHER,
    } kind;
};

struct part {
    struct event_code *counters;
    size_t n_counters;
    struct part_group *groups;
    size_t n_groups;
    int *counter_of; /* by the plan's event; -1 if it is not here */

    size_t core;         /* which of the machine's, for its core groups */
    struct cpuset *cpus; /* on a hybrid machine, that core's, as they are met; otherwise NULL */
    struct pmus boxes;   /* none for a part on CPUs */
};

void part_free(struct part *part);
/* The index of the counter with that code, or -1. */
int part_find(const struct part *part, const struct event_code *code);
size_t part_group_of(const struct part *part, size_t counter);
struct bound part_bound(const struct part *part, size_t counter);
/* Whether `part` has every counter of `other`. */
bool part_covers(const struct part *part, const struct part *other);
/* And also keeps together all that `other` does. */
bool part_serves(const struct part *part, const struct part *other);
bool part_has(const struct part *part, enum group_kind kind);

static inline bool part_is_uncore(const struct part *part)
{
    return part->boxes.n > 0;
}
