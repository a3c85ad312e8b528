/* What the two sources of the figures for memory share. memory.c reads the memory controller.
 * memory_of_tasks.c stands in where a target has none, and adds brief peaks where it has. */
#pragma once

#include "daemon/collect/collector.h"

enum {
    MEMORY_NEEDED,
    MEMORY_LIMIT,
    MEMORY_SWAP,
    MEMORY_OOM_KILLS,
    MEMORY_LIMIT_OOMS,
    /* Only the controller gives the rest. */
    MEMORY_PEAK,
    MEMORY_REFAULTS,
    MEMORY_MAJOR_FAULTS,
};

static inline uint64_t page_bytes(void)
{
    return (uint64_t)getpagesize();
}

/* Of a transparent huge page: what one table of pages maps. */
static inline uint64_t huge_page_bytes(void)
{
    return page_bytes() * (page_bytes() / sizeof(uint64_t));
}

static inline uint64_t excess(uint64_t a, uint64_t b)
{
    return a - MIN(b, a);
}

/* By more than the kernel's counts can be off. */
static inline bool clearly_exceeds(uint64_t a, uint64_t b)
{
    return a > b + b / 50 + (1 << 20);
}

/* memory_limit.c */

struct memory_limit {
    uint64_t bytes; /* 0 for none */
    enum limit_origin {
        LIMIT_NONE,
        LIMIT_ALLOCATION,
        LIMIT_CGROUP, /* its own, or those below it together */
        LIMIT_ABOVE,  /* so other work may share it */
    } origin;
    enum limit_origin given; /* the origin of the last that was given as a value */
    bool replaced; /* by one of another origin, so the highest value may be no limit of its own */
    bool controllable;   /* the memory controller is on it or above it */
    uint64_t above_ooms; /* how often the limit above it has been the cause of an OOM */
    uint64_t first_ns, due_ns;
};

/* The lowest that applies to a cgroup, or to the tree of processes that lies in it. It is sought
 * less often as time passes, unless `fresh` is set. Returns whether it is a limit above the cgroup
 * that has been the cause of an OOM since it was last sought. */
bool memory_limit_update(struct memory_limit *limit, const struct look *look, int cgroup_fd,
                         bool fresh);
/* Takes that, or the job's allocation if that is lower, for the look's value. */
void memory_limit_give(struct memory_limit *limit, struct look *look, size_t index);

/* memory_facts.c */

#define MEMORY_POINTS_MAX 16

/* What a summary says beside the measurements. Of several cgroups at once, it follows the first. */
struct memory_facts {
    uint64_t id; /* of that target, or 0 */
    bool any;    /* has been followed */
    struct memory_limit limit;
    uint64_t origin_ns, step_ns;
    size_t n;
    /* The most that it needed in each step of time, and the step's last look. */
    struct memory_point {
        uint64_t ns, bytes;
    } points[MEMORY_POINTS_MAX];
};

/* Whether this is the target that they follow. They let go of one that has gone. */
bool memory_facts_follow(struct memory_facts *facts, const struct look_target *target);
void memory_facts_add(struct memory_facts *facts, uint64_t now_ns, uint64_t needed_bytes);
/* These append members. */
void memory_facts_conclude(const struct memory_facts *facts, struct buffer *out);
void memory_facts_save(const struct memory_facts *facts, struct buffer *out);
void memory_facts_restore(struct memory_facts *facts, const json_t *saved);
