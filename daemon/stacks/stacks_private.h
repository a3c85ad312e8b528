/* What the files behind stacks.h share. */
#pragma once

#include "daemon/stacks/sampler.h"
#include "daemon/stacks/stacks.h"

/* Why stacks are missing. A set of them is a bit mask. */
enum lapse {
    LAPSE_LOST,
    LAPSE_THROTTLED,
    LAPSE_PAUSED,
    LAPSE_SLICED,
    LAPSE_RESTART,
    LAPSE_CPU_ADDED,
    LAPSE_LATE_ATTACH,
    LAPSE_NOT_ATTACHED,
    LAPSE_ATTACH_RACE,
    LAPSE_NOT_PERMITTED,
    LAPSE_UNFOLLOWED,
    LAPSES,
};

extern const char *const lapse_names[];

/* Something that goes on, and is put on the record from time to time. */
struct stretch {
    uint64_t since_ns; /* 0 if there is none */
    uint64_t until_ns;
    uint64_t lost;
    struct cpuset cpus;
};

struct stacks {
    struct watches *watches;
    struct watch *watch; /* NULL until it is attached */
    struct quota *quota; /* NULL for an admin */
    struct sampling sampling;
    struct cpuset *cpus;
    char *keys[STACK_EVENTS_MAX]; /* by event: `,"event":"cycles","period":` */
    sd_event_source *timer;
    struct cpu_observer cpu_observer;
    struct active_sampler *active; /* NULL while nothing is sampled */
    struct stacks_work *work;      /* with a worker */
    struct task_cache task_cache;
    size_t charged_memory;
    size_t charged_descriptors;

    bool finished;
    bool begun;
    uint64_t begun_ns;
    uint64_t told_ns;     /* the time of the latest record */
    uint64_t report_ns;   /* when to report what goes on, and look for a user's new tasks */
    uint64_t stale_ns;    /* when lost records last made the task cache stale */
    bool stale;           /* and more have been lost since */
    bool just_scanned;    /* the next sample's task has just been scanned */
    struct cpuset frozen; /* CPUs whose events have stopped, because they went offline */
    bool cpus_changed;
    /* A user's tasks in their cgroups, as listed between these times; the second is 0 for none. */
    struct task_list members;
    uint64_t listed_from_ns, listed_until_ns;
    bool regroup;           /* they are not those that are sampled */
    enum lapse absence;     /* why there is no sampler */
    uint64_t absent_ns;     /* since when, or 0 if that is on the record */
    struct stretch dropped; /* over the user's rate */
    struct stretch paused;
    struct stretch sliced;

    uint64_t samples;
    uint64_t lost;
    unsigned lapses;
};

/* A sampler in use. */
struct active_sampler {
    struct sampler sampler;
    struct task closing;
    struct sampling_group sampling_groups[CORE_PMUS_MAX];
    size_t n_sampling_groups;
    struct stacks *stacks;
};

static inline struct scheduler *scheduler_of(const struct stacks *stacks)
{
    return stacks->watches->scheduler;
}

static inline bool stacks_are_live(const struct stacks *stacks)
{
    return stacks->begun && !watch_is_awaited(stacks->watch);
}

/* Stacks that have no sampler yet. */
int stacks_new(struct watches *watches, const struct sampling *sampling, const struct cpuset *cpus,
               struct stacks **result, struct error *error);

/* Sends all that was sampled up to the watch's last reading, and stops. */
void stacks_finish(struct watch *watch);

/* active_sampler.c */

/* The CPUs that should be sampled now. */
struct cpuset stacks_cpus(const struct stacks *stacks);
/* Brings the user's quota up to date. */
void stacks_recharge(struct stacks *stacks);
/* Takes a sampler that is open. */
void stacks_install_sampler(struct stacks *stacks, struct active_sampler *active);
/* Empties the sampler, if there is one, and frees it. */
void stacks_retire_sampler(struct stacks *stacks, uint64_t until_ns);
void active_sampler_free(struct scheduler *scheduler, struct active_sampler *active);
/* Gaps: for what has gone on since the last call, for the time without a sampler, and for the tasks
 * that this one lacks. */
void stacks_encode_stretches(struct stacks *stacks);
void stacks_encode_absence(struct stacks *stacks);
void stacks_encode_shortcomings(struct stacks *stacks);

/* drain.c */

enum drained {
    DRAINED_ALL,
    DRAINED_SLICE,        /* more is waiting */
    DRAINED_BLOCKED,      /* a reader needs a moment */
    DRAINED_UNKNOWN_TASK, /* the next sample is of a task that must be scanned first */
    DRAINED_UNKNOWN_RANK, /* or of a process whose rank must be looked up */
};

/* Passes on one slice of the records up to that time, in order. */
enum drained drain_slice(struct stacks *stacks, uint64_t until_ns, pid_t *pid, pid_t *tid);
/* Passes on all of them, or counts them as lost. The rings are not to be read again. */
void drain_last(struct stacks *stacks, uint64_t until_ns);

/* encode.c. Each follows stream_prepare(), and first restates whatever the record needs. */

/* Any copy of the stack follows the chain. */
void encode_stack(struct stacks *stacks, const struct sample_start *sample, int cpu, int event,
                  uint64_t period, const uint64_t *chain, size_t length);
/* `task` has its new name. */
void encode_name(struct stacks *stacks, const char *type, struct cached_task *task);
void encode_fork(struct stacks *stacks, struct cached_task *task, pid_t ppid, pid_t ptid);
void encode_exit(struct stacks *stacks, struct cached_task *task);
void encode_map(struct stacks *stacks, struct cached_task *process, const struct mapped *map,
                const char *path);
/* Makes sure that readers have its name, and its process's. */
void encode_task(struct stacks *stacks, struct cached_task *task);
/* `lost` is negative if it is not known. This one prepares the stream itself. */
void encode_gap(struct stacks *stacks, enum lapse lapse, const struct cpuset *cpus, uint64_t dt_ns,
                int64_t lost);
/* Puts the stretch on the record, if there is one, and ends it. */
void encode_stretch(struct stacks *stacks, enum lapse lapse, struct stretch *stretch);
