/* Sorts one part's counters into groups that really run. The events in a pair of braces go
 * together where they fit, then each event and its own cycles, then the events of each formula, and
 * the rest wherever there is room. */
#pragma once

#include "pmu/plan.h"

struct packing {
    const struct event_list *list;
    /* By event: its code in this part, or NULL if it is not here. */
    const struct event_code *codes[EVENTS_MAX];
    const struct core *core; /* NULL where there is no core event */
    bool for_tasks;
    unsigned limit;        /* on a group's general counters */
    unsigned braces_limit; /* the same where the user asked for the group */
    unsigned trial_limit;  /* the counters that hpcd's other groups are sure to leave a trial */
    struct group_place trial_place;
    bool trials_run; /* otherwise the driver's check has to do */
    bool singly;     /* there is neither, so only a group of one is sure to run */
};

/* Fills in the part's counters, groups and counter_of. Free the part even on failure. */
int packing_run(const struct packing *packing, struct part *part);
