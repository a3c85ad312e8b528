/* The multiplexer says which hardware groups are on. A group is off while nobody reads it, while
 * its CPU is paused, and out of its turn where the CPU-wide and cgroup groups together are over the
 * budget.
 *
 * A task's groups are outside the budget, and the kernel gives them turns on what is left. On a CPU
 * that has been yielded they stay on, as uncore boxes do, and only those within the budget go off.
 *
 * The multiplexer also reads the groups that nobody else has read for a while, to see whether
 * another tool has disturbed them: see pmu/bound.h. */
#pragma once

#include "daemon/source/phases.h"
#include "daemon/source/source.h"

/* Hardware events that are no source's, but go by the same rules: those that sample. */
struct sampling_group {
    /* Says whether they are to be on on that CPU, whether or not that is a change. */
    void (*switched)(struct sampling_group *sampling_group, int cpu, bool on);
    void *owner;
    const struct core *core;
    struct demand demand;
    bool on_tasks;
    struct cpuset cpus;
    LIST_ENTRY(sampling_group) link;
};

/* What the groups within the budget take of a CPU in one phase, or would if it were not yielded. */
struct holding {
    int cpu;
    const struct core *core;
    struct demand demand;
};

struct multiplexer {
    const struct machine *machine;
    const struct topology *topology;
    const struct cpuset *online;
    struct budget budget;
    struct cpuset paused;
    struct cpuset yielded; /* the paused ones too */
    struct cpuset sliced;
    bool stale;
    bool frozen; /* the groups are left as they are, for the next daemon */
    LIST_HEAD(, source) sources;
    LIST_HEAD(, sampling_group) sampling_groups;
    struct buffer holdings;
    uint64_t generation; /* how often it has settled */

    struct buffer places; /* those that take turns */
    uint64_t slice;       /* how many have begun */
    uint64_t longest_ns;  /* that a slice may last, for all to have a turn in each sample */
    uint64_t cost_ns;     /* of one change of slice, on average */
    size_t changed;       /* places, in a change that is under way */
    uint64_t changing_ns; /* its cost so far */
    uint64_t due_ns;
    sd_event_source *timer;

    uint64_t checked_ns;
    sd_event_source *check_timer;
};

/* Whether the source's hardware groups are within the budget. */
static inline bool source_is_wide(const struct source *source)
{
    return source_is_on_cpus(source) && !part_is_uncore(source->part);
}

/* Set the first three fields, and zero the rest. */
int multiplexer_init(struct multiplexer *mux, sd_event *loop);
void multiplexer_destroy(struct multiplexer *mux);

/* For a source that is adopted, or about to be opened: room is made at once. `held`, unless it is
 * NULL, receives the CPUs or sockets on which its hardware groups must start off. */
void multiplexer_enroll(struct multiplexer *mux, struct source *source, struct cpuset *held);
void multiplexer_withdraw(struct multiplexer *mux, struct source *source);
/* Its turns begin before this returns. */
void multiplexer_admit(struct multiplexer *mux, struct sampling_group *sampling_group);
void multiplexer_dismiss(struct multiplexer *mux, struct sampling_group *sampling_group);
/* Something about a source has changed. It takes effect soon, or at multiplexer_settle(). */
void multiplexer_touch(struct multiplexer *mux);
void multiplexer_settle(struct multiplexer *mux);

void multiplexer_set_budget(struct multiplexer *mux, struct budget budget);
/* Whether it has a group that was formed for a higher budget, and that no slicing can help. */
bool multiplexer_is_oversized(const struct multiplexer *mux, const struct source *source);
/* The groups on those CPUs are off when this returns, but for sources that are with a worker. */
void multiplexer_set_paused(struct multiplexer *mux, const struct cpuset *paused,
                            const struct cpuset *yielded);
/* The CPUs on which a sampling group is off for another program's sake. */
const struct cpuset *multiplexer_paused_for(const struct multiplexer *mux,
                                            const struct sampling_group *sampling_group);
