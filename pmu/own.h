/* Counters on one thread, for that thread's own use. libhpcd opens them where the kernel lets it,
 * and hpcd does on its behalf where not; both go through here, and so give the same layout.
 *
 * The layout is the result of counters.open, which docs/reference/protocol.md describes. */
#pragma once

#include "pmu/plan.h"

struct own_options {
    pid_t tid; /* 0 for the calling thread */
    bool children;
    enum own_grouping {
        OWN_PACKED,   /* as the plan has them */
        OWN_TOGETHER, /* the hardware events in one group, or not at all */
        OWN_SINGLY,
        OWN_GROUPINGS,
    } grouping;
};

extern const char *const own_grouping_names[OWN_GROUPINGS];

/* All zeros is empty. */
struct own {
    json_t *layout;
    struct buffer fds; /* of int: group after group, each with its leader first */
};

/* Takes the list, even on failure. It blocks as plan_build() does. */
int own_plan(struct plan *plan, struct event_list *list, const struct own_options *options,
             const struct plan_setup *setup, struct error *error);
/* Every group is opened disabled. An event that the kernel refuses becomes unavailable, and it is
 * an error only if all do. Free `own` even on failure. */
int own_open(struct plan *plan, const struct machine *machine, const struct own_options *options,
             struct own *own, struct error *error);
void own_free(struct own *own);

static inline size_t own_descriptors(const struct own *own)
{
    return own->fds.size / sizeof(int);
}
