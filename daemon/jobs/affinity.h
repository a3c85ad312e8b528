/* Keeps hpcd's threads out of the jobs' way.
 *
 * The site's CPUs are those that hpcd was started on or has been narrowed to since, less the
 * isolated and nohz_full ones if that leaves any. The threads keep to those of them that no job
 * has, or to all of them if there is none. A thread that has an affinity of its own keeps that. */
#pragma once

#include "util/cpuset.h"
#include "util/json.h"

struct jobs;

struct affinity {
    bool started;
    bool narrowed;          /* until then, hpcd has set no affinity */
    uint64_t hotplugs;      /* the scheduler's, when it was last settled */
    const char *reason;     /* for the last choice */
    struct cpuset allowed;  /* by whoever else sets hpcd's affinity */
    struct cpuset isolated; /* or nohz_full */
    struct cpuset online;   /* at the last choice */
    struct cpuset given;    /* what the kernel made of that choice */
    /* The last change of `allowed`: when it was seen, what it replaced, and which CPUs it took. */
    uint64_t changed_ns;
    struct cpuset allowed_before;
    struct cpuset lost;
};

/* Until this is called, the threads are left where they are. */
void affinity_start(struct jobs *jobs);
/* Call it while `tenancy_changed` still tells of this iteration's changes. */
void affinity_settle(struct jobs *jobs);
/* Somebody has changed the main thread's affinity from `given` to `now`. */
void affinity_follow(struct affinity *affinity, const struct cpuset *now, uint64_t ns);
/* A CPU leaves every affinity a moment before it is listed as offline. So this takes back a recent
 * change if all the CPUs that it took have gone offline since. */
void affinity_set_online(struct affinity *affinity, const struct cpuset *online, uint64_t ns);
/* `taken` are the jobs' CPUs. Returns the reason, as the status names it. */
const char *affinity_choose(const struct affinity *affinity, const struct cpuset *taken,
                            struct cpuset *cpus);
/* NULL unless it has been started. */
json_t *affinity_describe(const struct affinity *affinity);
