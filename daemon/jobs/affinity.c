#include "daemon/jobs/affinity.h"

#include <fcntl.h>
#include <sched.h>

#include "daemon/jobs/registry.h"
#include "util/clock.h"
#include "util/file.h"

#define GOING_OFFLINE_NS (5 * NS_PER_S)

static struct cpuset affinity_of(pid_t tid)
{
    struct cpuset cpus = {0};
    sched_getaffinity(tid, sizeof(cpus), (cpu_set_t *)&cpus);
    return cpus;
}

static bool is_same(const struct cpuset *a, const struct cpuset *b)
{
    return memcmp(a, b, sizeof(*a)) == 0;
}

static bool covers(const struct cpuset *outer, struct cpuset inner)
{
    cpuset_subtract(&inner, outer);
    return cpuset_next(&inner, -1) < 0;
}

static struct cpuset sites_cpus(const struct affinity *affinity)
{
    struct cpuset cpus = affinity->online;
    cpuset_intersect(&cpus, &affinity->allowed);
    if (cpuset_next(&cpus, -1) < 0)
        cpus = affinity->online;
    if (!covers(&affinity->isolated, cpus))
        cpuset_subtract(&cpus, &affinity->isolated);
    return cpus;
}

const char *affinity_choose(const struct affinity *affinity, const struct cpuset *taken,
                            struct cpuset *cpus)
{
    *cpus = sites_cpus(affinity);
    bool set_aside = !is_same(cpus, &affinity->online), all_taken = covers(taken, *cpus);
    if (!all_taken)
        cpuset_subtract(cpus, taken);
    return set_aside ? "set-aside" : all_taken ? "shared" : "free";
}

void affinity_follow(struct affinity *affinity, const struct cpuset *now, uint64_t ns)
{
    affinity->changed_ns = ns;
    affinity->allowed_before = affinity->allowed;
    affinity->lost = affinity->given;
    cpuset_subtract(&affinity->lost, now);
    affinity->allowed = *now;
}

void affinity_set_online(struct affinity *affinity, const struct cpuset *online, uint64_t ns)
{
    struct cpuset gone = affinity->online;
    cpuset_subtract(&gone, online);
    if (ns - affinity->changed_ns < GOING_OFFLINE_NS && cpuset_count(&affinity->lost) > 0 &&
        covers(&gone, affinity->lost))
        affinity->allowed = affinity->allowed_before;
    affinity->online = *online;
}

/* A job with no cpuset of its own may have been bound by its launcher. */
static struct cpuset find_taken(const struct jobs *jobs)
{
    struct cpuset site = sites_cpus(&jobs->affinity), taken = {0};
    const struct job *job;
    TAILQ_FOREACH(job, &jobs->list, link) {
        if (!job_has_run(job))
            continue;
        const struct cpuset *cpus = job->confined ? job->cpus : job->affinity ?: job->cpus;
        cpuset_unite(&taken, cpus ?: &site);
        if (covers(&taken, site))
            break;
    }
    return taken;
}

/* The main thread has `now`. The others may not have been moved along with it. */
static void move_threads(const struct affinity *affinity, const struct cpuset *now,
                         const struct cpuset *cpus)
{
    AUTO_DIR DIR *threads = directory_open(AT_FDCWD, "/proc/self/task");
    for (const struct dirent *entry; threads && (entry = readdir(threads));) {
        pid_t tid = (pid_t)strtol(entry->d_name, NULL, 10);
        struct cpuset has = affinity_of(tid);
        /* hpcd's own cpuset may have lost all of the chosen ones. */
        if (tid > 0 && (is_same(&has, now) || is_same(&has, &affinity->given)) &&
            sched_setaffinity(tid, sizeof(*cpus), (const cpu_set_t *)cpus) < 0)
            sched_setaffinity(tid, sizeof(*cpus), (const cpu_set_t *)&affinity->allowed);
    }
}

static void settle(struct jobs *jobs)
{
    struct affinity *affinity = &jobs->affinity;
    struct scheduler *scheduler = jobs->watches->scheduler;
    const struct cpuset *online = scheduler_online(scheduler);
    struct cpuset now = affinity_of(0), cpus;
    /* Hotplug changes an affinity too, and older kernels widen it when a cpuset changes. */
    if (!is_same(&now, &affinity->given) && !covers(&now, *online) &&
        affinity->hotplugs == scheduler->hotplugs && sysfs_online(&cpus) == 0 &&
        is_same(&cpus, &affinity->online))
        affinity_follow(affinity, &now, monotonic_ns());
    affinity->hotplugs = scheduler->hotplugs;
    affinity_set_online(affinity, online, monotonic_ns());

    struct cpuset taken = find_taken(jobs);
    affinity->reason = affinity_choose(affinity, &taken, &cpus);
    affinity->narrowed |= !is_same(&cpus, online);
    if (affinity->narrowed && (!is_same(&cpus, &now) || !is_same(&now, &affinity->given)))
        move_threads(affinity, &now, &cpus);
    affinity->given = affinity->narrowed ? affinity_of(0) : cpus;
}

void affinity_settle(struct jobs *jobs)
{
    if (jobs->affinity.started &&
        (jobs->tenancy_changed || jobs->affinity.hotplugs != jobs->watches->scheduler->hotplugs))
        settle(jobs);
}

void affinity_start(struct jobs *jobs)
{
    struct affinity *affinity = &jobs->affinity;
    struct scheduler *scheduler = jobs->watches->scheduler;
    *affinity = (struct affinity){.started = true,
                                  .hotplugs = scheduler->hotplugs,
                                  .isolated = sysfs_isolated(),
                                  .online = *scheduler_online(scheduler)};
    memset(&affinity->allowed, 0xff, sizeof(affinity->allowed));
    settle(jobs);
}

json_t *affinity_describe(const struct affinity *affinity)
{
    struct cpuset now = affinity_of(0);
    if (!affinity->started)
        return NULL;
    return json_pack("{s:o, s:s}", "cpus", json_cpuset(&now), "reason",
                     is_same(&now, &affinity->given) ? affinity->reason : "set-aside");
}
