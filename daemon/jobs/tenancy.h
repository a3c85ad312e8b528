/* Which CPUs and sockets a job has to itself: those in its cpuset, or all if it has none, that are
 * in no other job's. A job counts from when a process first enters its cgroup, because a scheduler
 * makes the cgroup first and narrows its cpuset afterwards. */
#pragma once

#include "daemon/jobs/job.h"

/* The sum of each struct tenant. */
struct tenants {
    size_t present;
    uint64_t turnover; /* how often a job has gained or lost a cgroup, or may have */
    bool crowded;      /* there are more of them than CPUs, so none has `own_cpus` */
};

struct tenancy {
    const struct cpuset *online;
    struct cpuset taken;
    struct cpuset contested;
};

void tenancy_survey(struct tenancy *tenancy, struct jobs *jobs);
/* None until it has begun to run. */
struct cpuset tenancy_given(const struct tenancy *tenancy, const struct job *job);
struct cpuset tenancy_own(const struct tenancy *tenancy, const struct job *job);

void tenancy_init(struct jobs *jobs);
/* The job has gained or lost a cgroup, or may have had one unseen. */
void tenancy_note(struct job *job);
/* Brings uncore counters, collectors, users' pauses and hpcd's affinity into line with this
 * iteration's changes. */
void tenancy_settle(struct jobs *jobs);
