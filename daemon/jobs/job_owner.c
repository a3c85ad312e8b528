/* A job ends when one of its cgroups passes to another owner, whose work it must not count. */
#include "daemon/jobs/registry.h"
#include "util/clock.h"

/* What may run in a new cgroup before it is handed to its owner. */
#define SET_UP_CPU_NS NS_PER_S

bool job_may_keep_cgroup(uid_t owner, bool hooked, uid_t before, uid_t now, uint64_t cpu_ns)
{
    /* Whoever makes a cgroup for another hands it over a moment later. */
    bool first_owner = before == 0 && owner == NO_OWNER && cpu_ns < SET_UP_CPU_NS;
    /* Where a hook has named the owner, the cgroup may as well be the scheduler's. */
    return now == before || now == owner || first_owner || (hooked && now == 0);
}

void job_drop_other_followers(struct job *job)
{
    struct watch *follower;
    LIST_FOREACH_SAFE(follower, &job->followers, owner_link) {
        if (follower->user.admin || follower->user.uid == job->owner)
            continue;
        LIST_REMOVE(follower, owner_link);
        follower->owner = NULL;
        watch_end(follower, flaw_name(FLAW_WITHDRAWN));
    }
}

static void withdraw(struct job *job)
{
    job->usage_stale = true;
    JOB_FOREACH_WATCH(watch, job)
        watch_withdraw(watch);
}

void jobs_pass_cgroup(struct jobs *jobs, struct scope *scope, uid_t before, bool prompt)
{
    bool passed = false;
    struct job *job;
    TAILQ_FOREACH_SAFE(job, &jobs->list, link) {
        if (!job_check_cgroup_owner(job, scope, before))
            continue;
        if (!prompt)
            withdraw(job);
        watch_end(job->watch, flaw_name(FLAW_WITHDRAWN));
        passed = true;
    }
    if (passed)
        discovery_appeared(&jobs->searches.listener, scope->name);
}

void jobs_end_withdrawn(struct jobs *jobs)
{
    /* From the start each time, because discovery may end any job. */
    for (struct job *job = TAILQ_FIRST(&jobs->list); job;) {
        if (!(job->watch->accumulator.flaws & FLAW_WITHDRAWN)) {
            job = TAILQ_NEXT(job, link);
            continue;
        }
        AUTO_SCOPE struct scope *passed = job_passed_cgroup(job);
        job->usage_stale = true;
        watch_end(job->watch, flaw_name(FLAW_WITHDRAWN));
        if (passed)
            discovery_appeared(&jobs->searches.listener, passed->name);
        job = TAILQ_FIRST(&jobs->list);
    }
}
