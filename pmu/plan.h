/* A plan says how a list of events is counted on this machine: which are unavailable, and how the
 * rest form groups that really run. It does not change once built.
 *
 * A counter is one distinct code; "cs" and "context-switches" are two events on one counter. */
#pragma once

#include "pmu/probe.h"

struct plan_group {
    size_t first; /* its counters are first .. first + n - 1 */
    size_t n;
    /* Only hardware groups compete for the PMU. Software events keep to a group of their own,
     * which comes first, so that they are never multiplexed. */
    bool hardware;
};

struct plan {
    struct event_list list;
    int *counter_of; /* by event; -1 if unavailable */
    struct event_code *counters;
    size_t n_counters;
    struct plan_group *groups;
    size_t n_groups;
};

/* Takes the list, even on failure. Opens trial counters, so it can block for milliseconds. It is
 * an error if no event at all is available. */
int plan_build(struct plan *plan, struct event_list *list, const struct machine *machine,
               struct error *error);
void plan_free(struct plan *plan);

/* The index of the counter with that code, or -1. */
int plan_find(const struct plan *plan, const struct event_code *code);
/* Whether `plan` has every counter of `other`. */
bool plan_covers(const struct plan *plan, const struct plan *other);
/* The name of an event on that counter. */
const char *plan_counter_name(const struct plan *plan, size_t counter);
