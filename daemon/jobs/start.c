/* What a start by name means: a new run, a repeat, or the true name of a discovered job. */
#include "daemon/jobs/pattern.h"
#include "daemon/jobs/registry.h"
#include "daemon/watch/measurements.h"

static int search_for(struct jobs *jobs, struct search_list *searches, const char *pattern,
                      const struct job_request *request, struct error *error)
{
    const char *ids[] = {request->id, request->alias, NULL};
    for (const char **id = ids; *id; id++) {
        AUTO_FREE char *specific = NULL;
        if (pattern_for_job(pattern, *id, &specific) < 0)
            continue;
        int r = search_add(&jobs->searches, searches, specific, error);
        if (r < 0)
            return r;
    }
    return 0;
}

static int plan_searches(struct jobs *jobs, const struct job_request *request,
                         struct search_list *searches, struct error *error)
{
    int r = 0;
    if (request->pattern && !strstr(request->pattern, "%j"))
        r = search_add(&jobs->searches, searches, request->pattern, error);
    else if (request->pattern)
        r = pattern_check(request->pattern, error)
                ?: search_for(jobs, searches, request->pattern, request, error);
    for (char **pattern = jobs->config->jobs.cgroups; !request->pattern && r == 0 && *pattern;
         pattern++)
        r = search_for(jobs, searches, *pattern, request, error);
    if (r < 0)
        return r;
    if (LIST_EMPTY(searches))
        return error_set(error, ERROR_PARAMS,
                         "no cgroup pattern can take the id '%s'; name the cgroup with --cgroup",
                         request->id);
    return 0;
}

static int check_steps(const struct jobs *jobs, const struct job_request *request,
                       struct error *error)
{
    const struct engine *engine = &jobs->watches->scheduler->engine;
    if (!request->options.steps || engine->ops->has_room(engine, request->cached_plan))
        return 0;
    return error_set(error, ERROR_UNAVAILABLE,
                     "steps need the BPF engine, which counts at most %d event lists of up to %d "
                     "events; use a list that is being counted, or leave them out",
                     COUNTER_SETS_MAX, COUNTER_SET_EVENTS_MAX);
}

static bool counts_alike(const struct watch *watch, const struct job_request *request)
{
    const struct watch_options *a = &watch->options, *b = &request->options;
    return cached_plan_equal(watch->cached_plan, request->cached_plan) &&
           a->per_cpu == b->per_cpu && a->per_socket == b->per_socket && a->steps == b->steps &&
           (a->cpus && b->cpus ? memcmp(a->cpus, b->cpus, sizeof(*a->cpus)) == 0
                               : a->cpus == b->cpus);
}

/* A job with none of these cannot match. With thousands of discovered jobs, to try each one's names
 * would be most of a start's work. */
static uint64_t wanted_bits(const struct search_list *searches)
{
    uint64_t bits = 0;
    const struct search *search;
    LIST_FOREACH(search, searches, link)
        bits |=
            strpbrk(strrchr(search->pattern, '/'), "*?[%") ? UINT64_MAX : name_bit(search->pattern);
    return bits;
}

/* Of the discovered jobs that are really this one, the first goes on under the request's id, unless
 * `job` has that id already. The others end, and leave their cgroups to it. */
static struct job *adopt(struct jobs *jobs, struct job *job, const struct job_request *request,
                         const struct search_list *searches)
{
    uint64_t bits = wanted_bits(searches);
    struct job *other;
    TAILQ_FOREACH_SAFE(other, &jobs->unhooked, unhooked_link) {
        if (!(other->name_bits & bits) || !job_has_match(other, searches))
            continue;
        if (measurements_are_awaited(other->watch)) {
            measurements_stop_waiting(other->watch);
            continue;
        }
        if ((!job || job == other) && counts_alike(other->watch, request)) {
            if (job != other)
                job_rename(other, request->id);
            watch_set_interval(other->watch, &request->options);
            job = other;
            continue;
        }
        job = job == other ? NULL : job;
        /* What it alone has counted is kept. What it was still counting is a late attach. */
        other->forgotten = other->n_cgroups <= 1 && !LIST_EMPTY(&other->cgroups);
        watch_end(other->watch, "superseded");
    }
    return job;
}

static void describe(struct job *job, const struct job_request *request)
{
    jobs_set_hooked(job->jobs, job);
    job->owner = request->owner == NO_OWNER ? job->owner : request->owner;
    job_drop_other_followers(job);
    job_set_labels(job, request->labels);
    job_allocate(job, &request->allocated);
}

void job_set_late_owner(struct job *job, uid_t owner)
{
    if (job->owner != NO_OWNER)
        return;
    job->owner = owner;
    if (job->watch->log)
        feed_restate(job->watch->log);
}

int jobs_start(struct jobs *jobs, const struct job_request *request, struct job_waiter *waiter,
               struct error *error)
{
    CLEANUP(search_list_free) struct search_list searches = {0};
    int r = plan_searches(jobs, request, &searches, error) ?: check_steps(jobs, request, error);
    if (r < 0)
        return r;

    /* A start for a job whose cgroup has been and gone is a requeue whose epilog was lost. */
    struct job *job = jobs_find(jobs, request->id);
    if (job && measurements_are_awaited(job->watch))
        measurements_stop_waiting(TAKE(job)->watch);
    bool other_owner =
        job && request->owner != NO_OWNER && job->owner != NO_OWNER && job->owner != request->owner;
    if (job && (job->hooked ? job_is_between_cgroups(job) || other_owner
                            : !job_has_match(job, &searches))) {
        watch_end(job->watch, "superseded");
        job = NULL;
    }
    if (job && job->hooked && !counts_alike(job->watch, request))
        return error_set(error, ERROR_CONFLICT,
                         "job %s is running, and counts other events; stop it first, or use "
                         "'hpcctl watch --job'",
                         job->id);
    if (job && job->hooked)
        watch_set_interval(job->watch, &request->options);
    job = adopt(jobs, job, request, &searches);

    bool is_new = !job;
    r = is_new ? jobs_create(jobs, request, &job, error) : 0;
    if (r < 0)
        return r;
    jobs->watches->payer = job->watch;
    describe(job, request);
    job->named = request->pattern != NULL;
    search_list_move(&job->searches, &searches);
    search_list_set_owner(&job->searches, job);
    r = is_new ? jobs_begin(job, 0, error) : 0;
    if (r < 0)
        return r;
    if (!is_new && job->watch->log)
        feed_restate(job->watch->log);

    free(TAKE(job->watch->settling.failure));
    search_list_report(&job->searches);
    job_check_idle(job);
    if (job->waiter) {
        waiter->started(waiter, job, NULL);
        return 0;
    }
    job->waiter = waiter;
    watch_settle(job->watch);
    return 0;
}
