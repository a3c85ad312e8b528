/* A sampler is the kernel's side of a watch's stacks: a ring on each CPU, and the sampling events
 * that write to them. It is opened and closed whole, on a worker, and never changes in between.
 *
 * An inherited event that may run anywhere cannot be mapped, so a task has an event on each CPU.
 * Each ring belongs to an idle event on the daemon itself, and so outlives any task.
 *
 * The daemon's privileges would let a CPU-wide or cgroup event sample anybody. An ordinary user's
 * events are therefore always on tasks that are theirs, whatever the target: the kernel itself
 * takes those away from a task that runs a privileged program. */
#pragma once

#include "daemon/source/multiplexer.h"
#include "daemon/source/task_event.h"
#include "daemon/stacks/task_scan.h"
#include "pmu/ring.h"

#define STACK_EVENTS_MAX 4

/* What to sample. */
struct sampling {
    struct cached_plan *cached_plan;
    uint64_t rate;   /* a second, or 0 */
    uint64_t period; /* events, or 0 */
    struct user user;
    /* Of each sample's copy of the stack, or 0. A sampler lowers its own to what its rings hold
     * and its user may read, and lowers an open rate first. */
    size_t copy_size;
    bool rate_is_open; /* the user named none, and no header has yet */
};

/* One CPU. */
struct sampler_cpu {
    int cpu;
    int fd;
    struct ring ring;
    struct buffer events; /* of struct open_event, by rising id */
    bool on;              /* its hardware events are */

    /* The reader's. */
    uint64_t next_ns;      /* of its oldest record */
    uint64_t last_ns;      /* of the one before */
    uint64_t lost;         /* as the kernel has reported */
    bool overflowing;      /* it may have lost more */
    uint64_t throttled_ns; /* since when the kernel has held its events back, or 0 */
    uint64_t spent_ns;     /* up to when the user's rate of samples is used up */
};

struct open_event {
    uint64_t id;
    int fd;
    int event; /* -1 for one that only follows tasks and mappings */
    bool hardware;
};

struct sampler {
    /* Set these, and zero the rest. The references are the caller's to keep. */
    struct sampling sampling;
    struct scope **scopes;
    size_t n_scopes;
    struct cpuset cpus;
    struct cpuset followed; /* those and more, for forks, execs and mappings */
    struct cpuset paused;
    bool from_exec;
    size_t max_descriptors;
    size_t max_memory;

    struct sampler_cpu *percpus;
    size_t n_percpus;
    size_t descriptors;
    size_t memory; /* locked */
    bool on_tasks;
    bool build_ids; /* mappings come with those, where a file has one */
    bool counts_losses;
    bool narrowed;           /* the quota allowed only the sampled CPUs to be followed */
    bool raced;              /* a task may have been missed */
    bool denied;             /* some descendants are not the user's */
    struct buffer task_scan; /* of the tasks that were there */
};

static inline const struct event_list *sampling_events(const struct sampling *sampling)
{
    return &sampling->cached_plan->plan.list;
}

/* The modes in which an event is sampled. Unlike their counts, the clocks' samples obey one. */
enum event_mode sampling_mode(const struct sampling *sampling, const struct event *event);
/* The counters that its events on one type of core take. */
struct demand sampling_demand(const struct sampling *sampling, const struct part *part,
                              const struct core *core);

/* These two block. Close it even on failure. Hardware events that are not on tasks start off. */
int sampler_open(struct sampler *sampler, struct error *error);
void sampler_close(struct sampler *sampler);

/* The event that a sample's id stands for, or -1. */
int sampler_cpu_event(const struct sampler_cpu *percpu, uint64_t id);
void sampler_cpu_switch(struct sampler_cpu *percpu, bool on);
/* All that its ring has dropped, reported or not; or a negative errno. */
int64_t sampler_cpu_read_losses(const struct sampler *sampler, const struct sampler_cpu *percpu);
