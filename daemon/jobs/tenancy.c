#include "daemon/jobs/tenancy.h"

#include "daemon/jobs/registry.h"

struct cpuset tenancy_given(const struct tenancy *tenancy, const struct job *job)
{
    struct cpuset cpus = job_has_run(job) ? *tenancy->online : (struct cpuset){0};
    if (job->cpus)
        cpuset_intersect(&cpus, job->cpus);
    return cpus;
}

struct cpuset tenancy_own(const struct tenancy *tenancy, const struct job *job)
{
    struct cpuset cpus = tenancy_given(tenancy, job);
    cpuset_subtract(&cpus, &tenancy->contested);
    return cpus;
}

void tenancy_survey(struct tenancy *tenancy, struct jobs *jobs)
{
    *tenancy = (struct tenancy){.online = scheduler_online(jobs->watches->scheduler)};
    struct cpuset taken = {0};
    const struct job *job;
    TAILQ_FOREACH(job, &jobs->list, link) {
        struct cpuset given = tenancy_given(tenancy, job), again = given;
        cpuset_intersect(&again, &taken);
        cpuset_unite(&tenancy->contested, &again);
        cpuset_unite(&taken, &given);
    }
}

/* With a part of some socket, the job's whole figure is unknown, so none of its sockets is
 * counted. */
static void give_sockets(const struct tenancy *tenancy, const struct job *job, struct watch *watch)
{
    if (!watch->cached_plan->plan.has_boxes || watch->put_off_end)
        return;
    const struct topology *topology = &watch->watches->scheduler->topology;
    struct cpuset given = tenancy_given(tenancy, job), own = tenancy_own(tenancy, job);
    struct cpuset others = *tenancy->online;
    cpuset_subtract(&others, &own);
    if (watch->options.cpus)
        cpuset_intersect(&given, watch->options.cpus);
    struct cpuset sockets = topology_sockets(topology, &given);
    struct cpuset shared = topology_sockets(topology, &others);
    cpuset_intersect(&shared, &sockets);
    watch_set_sockets(watch, cpuset_count(&shared) > 0 ? NULL : &sockets);
}

void tenancy_init(struct jobs *jobs)
{
    jobs->tenants = (struct tenants){0};
}

void tenancy_note(struct job *job)
{
    struct tenants *tenants = &job->jobs->tenants;
    tenants->present -= job->tenant.present;
    job->tenant.present = !LIST_EMPTY(&job->cgroups);
    tenants->present += job->tenant.present;
    tenants->turnover++;
    job->tenant.turnover++;
    job->jobs->tenancy_changed = true;
}

void tenancy_settle(struct jobs *jobs)
{
    if (!jobs->tenancy_changed)
        return;
    jobs->tenancy_changed = false;
    if (jobs->watches->n_on_sockets == 0 && LIST_EMPTY(&jobs->pauses.list))
        return;
    struct tenancy tenancy;
    tenancy_survey(&tenancy, jobs);
    pauses_confine(&jobs->pauses, &tenancy);
    struct job *job;
    TAILQ_FOREACH(job, &jobs->list, link) {
        give_sockets(&tenancy, job, job->watch);
        struct watch *follower;
        LIST_FOREACH(follower, &job->followers, owner_link)
            give_sockets(&tenancy, job, follower);
    }
}
