#include "daemon/jobs/tenancy.h"

#include "daemon/base/proc.h"
#include "daemon/jobs/registry.h"
#include "daemon/watch/measurements.h"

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
    const struct job *job;
    TAILQ_FOREACH(job, &jobs->list, link) {
        struct cpuset given = tenancy_given(tenancy, job), again = given;
        cpuset_intersect(&again, &tenancy->taken);
        cpuset_unite(&tenancy->contested, &again);
        cpuset_unite(&tenancy->taken, &given);
    }
}

/* Sites keep some cores for the system, so a quarter of a socket may be nobody's. */
static bool has_socket(const struct tenancy *tenancy, const struct topology *topology,
                       const struct cpuset *own, int socket)
{
    size_t all = 0, owned = 0;
    CPUSET_FOREACH(cpu, tenancy->online) {
        if (topology->socket_of[cpu] != socket)
            continue;
        if (cpuset_has(&tenancy->taken, cpu) && !cpuset_has(own, cpu))
            return false;
        all++;
        owned += cpuset_has(own, cpu);
    }
    return 4 * owned >= 3 * all;
}

/* With a part of some socket, the job's whole figure is unknown, so none of its sockets is
 * counted. */
static void give_sockets(const struct tenancy *tenancy, const struct job *job, struct watch *watch)
{
    if (!watch->cached_plan->plan.has_boxes || watch->put_off_end)
        return;
    const struct topology *topology = &watch->watches->scheduler->topology;
    struct cpuset given = tenancy_given(tenancy, job), own = tenancy_own(tenancy, job);
    if (watch->options.cpus)
        cpuset_intersect(&given, watch->options.cpus);
    struct cpuset sockets = topology_sockets(topology, &given);
    bool whole = true;
    CPUSET_FOREACH(socket, &sockets)
        whole = whole && has_socket(tenancy, topology, &own, socket);
    watch_set_sockets(watch, whole ? &sockets : NULL);
}

/* It is looked for only while there is one job, since it matters only then. */
static const struct job *find_enclosing(struct jobs *jobs, struct watch *watch,
                                        const struct look_target *target)
{
    if (jobs->tenants.present == 1 && watch->enclosing_turnover != jobs->tenants.turnover) {
        watch->enclosing_turnover = jobs->tenants.turnover;
        AUTO_BUFFER struct buffer name = {0};
        if (target->is_process)
            proc_cgroup((pid_t)target->id, &name);
        const struct job *job;
        TAILQ_FOREACH(job, &jobs->list, link)
            if (job_encloses(job, target->is_process ? buffer_text(&name) : target->name))
                memcpy(watch->enclosing, job->watch->stream.identity.watch, WATCH_ID_LENGTH);
    }
    const struct watch *own = watches_find(jobs->watches, watch->enclosing);
    const struct job *job = own ? own->owner : NULL;
    return job && (watch->user.admin || job->owner == watch->user.uid || job->owner == NO_OWNER)
               ? job
               : NULL;
}

static void survey_look(void *context, struct watch *watch, struct look *look)
{
    struct jobs *jobs = context;
    bool is_job = look->job.exists && watch->owner;
    const struct job *job = is_job ? watch->owner : find_enclosing(jobs, watch, &look->target);
    struct tenant own = job ? job->tenant : (struct tenant){0};
    look->tenancy = (struct look_tenancy){
        .in_job = job,
        .alone = jobs->tenants.present == own.present,
        .turnover = jobs->tenants.turnover - own.turnover,
        .owns_cpus = is_job && own.own_cpus > 0,
        .goes_on = !look->target.gone || (is_job && job_has_cgroup(job, NULL)),
    };
}

void tenancy_init(struct jobs *jobs)
{
    jobs->watches->looks.survey = survey_look;
    jobs->watches->looks.survey_context = jobs;
}

/* Gives a look to each job whose own CPUs have changed, or that has been left alone. */
static void tell_collectors(struct jobs *jobs, const struct tenancy *tenancy)
{
    const struct tenants *all = &jobs->tenants;
    struct job *job;
    TAILQ_FOREACH(job, &jobs->list, link) {
        struct tenant *tenant = &job->tenant;
        struct cpuset given = tenancy_given(tenancy, job), own = tenancy_own(tenancy, job);
        size_t n = !all->crowded && memcmp(&given, &own, sizeof(own)) == 0 ? cpuset_count(&own) : 0;
        bool left_alone = tenant->present && all->present == 1 &&
                          tenant->alone_after != all->turnover - tenant->turnover;
        if (n == tenant->own_cpus && !left_alone)
            continue;
        tenant->own_cpus = n;
        tenant->alone_after = left_alone ? all->turnover - tenant->turnover : tenant->alone_after;
        JOB_FOREACH_WATCH(watch, job)
            measurements_note_tenancy(watch);
    }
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
    affinity_settle(jobs);
    if (!jobs->tenancy_changed)
        return;
    jobs->tenancy_changed = false;
    jobs->give_way.stale |= jobs->give_way.any_events;
    /* A survey at each change would be dear with thousands of jobs. */
    bool was_crowded = jobs->tenants.crowded;
    jobs->tenants.crowded =
        jobs->tenants.present > cpuset_count(scheduler_online(jobs->watches->scheduler));
    if (was_crowded && jobs->tenants.crowded && jobs->watches->n_on_sockets == 0 &&
        LIST_EMPTY(&jobs->pauses.list))
        return;
    struct tenancy tenancy;
    tenancy_survey(&tenancy, jobs);
    tell_collectors(jobs, &tenancy);
    pauses_confine(&jobs->pauses, &tenancy);
    struct job *job;
    TAILQ_FOREACH(job, &jobs->list, link) {
        give_sockets(&tenancy, job, job->watch);
        struct watch *follower;
        LIST_FOREACH(follower, &job->followers, owner_link)
            give_sockets(&tenancy, job, follower);
    }
}
