/* A plan says how a list of events is counted on this machine: which are unavailable, and how the
 * rest form parts, each with groups that really run. It does not change once built. */
#pragma once

#include "pmu/list.h"
#include "pmu/part.h"
#include "pmu/probe.h"
#include "util/json.h"

/* What is to be counted, as far as a plan depends on that. In the order of TARGET_KEYS. */
enum reach {
    REACH_PROCESS,
    REACH_CGROUP,
    REACH_JOB,
    REACH_SYSTEM,
};

struct plan_setup {
    const struct machine *machine;
    struct budget budget;
    bool hands_off; /* the counters are lent out, so no trial may run */
};

struct plan {
    struct event_list list;
    /* One for the CPUs, or one for each type of core; and then one for each family of boxes. */
    struct part *parts;
    size_t n_parts;
    bool hybrid;
    bool has_times;
    bool has_boxes;
    struct pmus boxes; /* those of all its parts, each once */
};

/* Takes the list, even on failure. Opens trial counters, so it can block for milliseconds. */
int plan_build(struct plan *plan, struct event_list *list, enum reach reach,
               const struct plan_setup *setup, struct error *error);
/* It is an error if no event at all is available. */
int plan_check_useful(const struct plan *plan, struct error *error);
void plan_free(struct plan *plan);

/* A number that events have in common if they run together, or -1 for one that needs no counter of
 * the hardware's. */
int plan_group_of(const struct plan *plan, size_t event);
/* The name of an event on that counter of the part. */
const char *plan_counter_name(const struct plan *plan, const struct part *part, size_t counter);

/* For headers: describe.c */

/* Unless `with_times`, the times are unavailable. */
json_t *plan_describe_events(const struct plan *plan, bool with_times);
/* NULL if it has none. */
json_t *plan_describe_formulas(const struct plan *plan);
