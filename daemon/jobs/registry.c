#include "daemon/jobs/registry.h"

#include <search.h>

#include "daemon/jobs/pattern.h"
#include "daemon/journal.h"
#include "util/text.h"

static int compare_jobs(const void *a, const void *b)
{
    return strcmp(((const struct job *)a)->id, ((const struct job *)b)->id);
}

struct job *jobs_find(struct jobs *jobs, const char *id)
{
    struct job **found = tfind(&(struct job){.id = (char *)id}, &jobs->by_id, compare_jobs);
    return found ? *found : NULL;
}

int jobs_list(struct jobs *jobs, struct job *job)
{
    struct job **node = tsearch(job, &jobs->by_id, compare_jobs);
    if (!node || *node != job)
        return node ? -EEXIST : -ENOMEM;
    TAILQ_INSERT_TAIL(&jobs->list, job, link);
    jobs->n++;
    return 0;
}

void jobs_unlist(struct jobs *jobs, struct job *job)
{
    if (!job->id || jobs_find(jobs, job->id) != job)
        return;
    tdelete(job, &jobs->by_id, compare_jobs);
    TAILQ_REMOVE(&jobs->list, job, link);
    jobs->n--;
}

struct dismissal {
    struct scope *scope;
    struct scope_observer observer;
    LIST_ENTRY(dismissal) link;
};

static void dismissal_free(struct scope_observer *observer)
{
    struct dismissal *dismissal = CONTAINER_OF(observer, struct dismissal, observer);
    scope_unobserve(observer);
    scope_unref(dismissal->scope);
    LIST_REMOVE(dismissal, link);
    free(dismissal);
}

static bool is_dismissed(const struct scope *scope)
{
    const struct scope_observer *observer;
    LIST_FOREACH(observer, &scope->observers, link)
        if (observer->ended == dismissal_free)
            return true;
    return false;
}

void jobs_dismiss(struct jobs *jobs, struct scope *scope)
{
    if (scope->gone || is_dismissed(scope) ||
        !search_list_matches(&jobs->discovery, scope->name, NULL))
        return;
    struct dismissal *dismissal = malloc(sizeof(*dismissal));
    if (!dismissal)
        return;
    *dismissal = (struct dismissal){.scope = scope_ref(scope), .observer.ended = dismissal_free};
    scope_observe(scope, &dismissal->observer);
    LIST_INSERT_HEAD(&jobs->dismissed, dismissal, link);
    jobs->dismissed_unsaved = true;
}

json_t *jobs_save_dismissed(const struct jobs *jobs)
{
    json_t *saved = json_array();
    const struct dismissal *dismissal;
    LIST_FOREACH(dismissal, &jobs->dismissed, link)
        json_array_append_new(saved, scope_save(dismissal->scope));
    return saved;
}

void jobs_restore_dismissed(struct jobs *jobs, const json_t *saved, bool same_boot)
{
    for (size_t i = 0; i < json_array_size(saved); i++) {
        AUTO_SCOPE struct scope *scope =
            scope_restore(jobs->searches.scopes, json_array_get(saved, i), same_boot);
        if (scope)
            jobs_dismiss(jobs, scope);
    }
}

/* The job is listed and has no cgroup, and its header is yet to be sent. */
static int create(struct jobs *jobs, const struct job_request *request, struct job **result,
                  struct error *error)
{
    if (jobs->n >= JOBS_MAX)
        return error_set(error, ERROR_RESOURCES, "%d jobs are running; stop some", JOBS_MAX);
    json_auto_t *target = json_pack("{s:s}", "job", request->id);
    struct user self = user_self();
    struct watch *watch;
    int r =
        watch_new(jobs->watches, target, request->recipe, &request->options, &self, &watch, error);
    if (r < 0)
        return r;
    *result = job_new(jobs, request->id, watch);
    if (!*result) {
        watch_free(watch);
        return error_memory(error);
    }
    return 0;
}

/* A job is worth counting even when there is no log to write it to. */
static int begin(struct job *job, struct error *error)
{
    logfile_follow(job->jobs->log, job->watch, error);
    int r = watch_begin(job->watch, error);
    if (r < 0)
        job_discard(job);
    return r;
}

/* A second cgroup with a job's id joins that job, but never shows its owner somebody else's work.
 */
static bool may_join(const struct job *job, const struct scope *scope, uid_t owner)
{
    if (job_has_cgroup(job, scope->name))
        return true;
    return job->hooked ? !job->named && (owner == NO_OWNER || owner == job->owner)
                       : owner == job->owner;
}

static void discover(struct jobs *jobs, struct scope *scope, const char *raw_id)
{
    uid_t owner = cgroup_owner(scope);
    AUTO_BUFFER struct buffer id = {0}, path = {0};
    text_add_utf8(&id, raw_id);
    text_add_utf8(&path, scope->name);
    struct job *job = jobs_find(jobs, buffer_text(&id));
    /* Where the id is somebody else's, the whole name serves as one. */
    bool taken = job && !may_join(job, scope, owner) && (job->hooked || !LIST_EMPTY(&job->cgroups));
    if (taken || jobs_find(jobs, buffer_text(&path))) {
        buffer_clear(&id);
        buffer_add_text(&id, buffer_text(&path));
        job = jobs_find(jobs, buffer_text(&id));
    }
    if (job && !may_join(job, scope, owner)) {
        if (job->hooked)
            return;
        watch_end(job->watch, "superseded");
        job = NULL;
    }
    struct job_request request = {
        .id = buffer_text(&id),
        .recipe = jobs->recipe,
        .options.interval_ns = jobs->config->jobs.interval_ns,
    };
    struct error error;
    int r = 0;
    if (!job && (r = create(jobs, &request, &job, &error)) == 0) {
        job->owner = owner;
        r = begin(job, &error);
    }
    if (r < 0)
        journal_error("%s is not counted: %s", scope->name, error.text);
    else
        job_add_cgroup(job, scope);
}

/* The cgroup has gone already, or cannot be opened. What ran in it is not known. */
static void missed(struct job *job, const char *name, const struct error *error)
{
    if (error->kind != ERROR_NO_CGROUP)
        journal_error("%s is not counted: %s", name, error->text);
    if (job)
        job_gap(job, FLAW_NOT_ATTACHED);
}

static void on_appeared(struct searches *searches, const char *name)
{
    struct jobs *jobs = CONTAINER_OF(searches, struct jobs, searches);
    AUTO_SCOPE struct scope *scope = NULL;
    struct error error;
    bool claimed = false;
    struct job *job;
    TAILQ_FOREACH(job, &jobs->list, link) {
        if (!search_list_matches(&job->searches, name, NULL))
            continue;
        claimed = true;
        if (scope || scope_cgroup(searches->scopes, name, &scope, &error) == 0)
            job_add_cgroup(job, scope);
        else
            missed(job, name, &error);
    }

    char id[JOB_ID_MAX + 1];
    if (claimed || !jobs->recipe || !search_list_matches(&jobs->discovery, name, id))
        return;
    if (scope_cgroup(searches->scopes, name, &scope, &error) < 0)
        missed(jobs_find(jobs, id), name, &error);
    else if (!is_dismissed(scope))
        discover(jobs, scope, id);
}

/* If a cgroup of that name is counted even so, the one that went was an earlier one, never seen. */
static void on_vanished(struct searches *searches, const char *name)
{
    struct jobs *jobs = CONTAINER_OF(searches, struct jobs, searches);
    struct job *job;
    TAILQ_FOREACH(job, &jobs->list, link)
        if (name ? job_has_cgroup(job, name) : !job_has_cgroup(job, NULL))
            job_gap(job, FLAW_NOT_ATTACHED);
}

static int search_for(struct jobs *jobs, struct search_list *searches, const char *pattern,
                      const struct job_request *request, struct error *error)
{
    const char *ids[] = {request->id, request->alias, NULL};
    for (const char **id = ids; *id; id++) {
        AUTO_FREE char *specific = NULL;
        int r = pattern_for_job(pattern, *id, &specific);
        if (r == -ENOENT)
            continue;
        r = r < 0 ? error_memory(error) : search_add(&jobs->searches, searches, specific, error);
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

static bool counts_alike(const struct watch *watch, const struct job_request *request)
{
    const struct watch_options *a = &watch->options, *b = &request->options;
    return streq(watch->recipe->text, request->recipe->text) &&
           watch->recipe->mode == request->recipe->mode && a->per_cpu == b->per_cpu &&
           (a->cpus && b->cpus ? memcmp(a->cpus, b->cpus, sizeof(*a->cpus)) == 0
                               : a->cpus == b->cpus);
}

/* Of the discovered jobs that are really this one, the first goes on under the request's id, unless
 * `job` has that id already. The others end, and leave their cgroups to it. */
static struct job *adopt(struct jobs *jobs, struct job *job, const struct job_request *request,
                         const struct search_list *searches)
{
    struct job *other;
    TAILQ_FOREACH_SAFE(other, &jobs->list, link) {
        if (other->hooked || !job_has_match(other, searches))
            continue;
        if ((!job || job == other) && counts_alike(other->watch, request) &&
            (job == other || job_rename(other, request->id) == 0) &&
            watch_set_interval(other->watch, request->options.interval_ns) == 0) {
            job = other;
            continue;
        }
        job = job == other ? NULL : job;
        other->forgotten = true;
        watch_end(other->watch, "superseded");
    }
    return job;
}

static void describe(struct job *job, const struct job_request *request)
{
    job->hooked = true;
    job->owner = request->owner == NO_OWNER ? job->owner : request->owner;
    if (request->labels && json_object_size(request->labels) > 0) {
        json_object_clear(job->labels);
        json_object_update(job->labels, request->labels);
    }
}

int jobs_start(struct jobs *jobs, const struct job_request *request, struct job_waiter *waiter,
               struct error *error)
{
    CLEANUP(search_list_free) struct search_list searches = {0};
    int r = plan_searches(jobs, request, &searches, error);
    if (r < 0)
        return r;

    /* A start for a job whose cgroup has been and gone is a requeue whose epilog was lost. */
    struct job *job = jobs_find(jobs, request->id);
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
    job = adopt(jobs, job, request, &searches);

    bool is_new = !job;
    r = is_new ? create(jobs, request, &job, error) : 0;
    if (r < 0)
        return r;
    describe(job, request);
    job->named = request->pattern != NULL;
    search_list_move(&job->searches, &searches);
    r = is_new ? begin(job, error) : 0;
    if (r < 0)
        return r;
    if (!is_new && job->watch->log)
        feed_restate(job->watch->log);

    free(TAKE(job->watch->failure));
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

void jobs_init(struct jobs *jobs, struct watches *watches, struct logfile *log,
               const struct config *config)
{
    *jobs = (struct jobs){
        .watches = watches,
        .log = log,
        .config = config,
        .searches = {.scopes = &watches->scheduler->scopes,
                     .appeared = on_appeared,
                     .vanished = on_vanished},
    };
    TAILQ_INIT(&jobs->list);
    history_init(&jobs->history);
}

void jobs_prepare(struct jobs *jobs, const struct config *config)
{
    jobs->config = config;
    jobs->history.keep_size = config->jobs.keep_size;
    jobs->history.keep_age_ns = config->jobs.keep_age_ns;
    history_prune(&jobs->history);

    /* The new searches start before the old ones stop, so that nothing appears unseen. */
    struct search_list discovery = {0};
    struct error error;
    for (char **pattern = config->jobs.cgroups; config->jobs.discovery && *pattern; pattern++)
        if (search_add(&jobs->searches, &discovery, *pattern, &error) < 0)
            journal_error("no job will be discovered in %s: %s", *pattern, error.text);
    search_list_move(&jobs->discovery, &discovery);
}

void jobs_look(struct jobs *jobs, struct recipe *recipe)
{
    recipe_unref(jobs->recipe);
    jobs->recipe = recipe ? recipe_ref(recipe) : NULL;
    struct job *job;
    TAILQ_FOREACH(job, &jobs->list, link) {
        search_list_report(&job->searches);
        job_check_idle(job);
    }
    search_list_report(&jobs->discovery);
}

void jobs_destroy(struct jobs *jobs)
{
    if (!jobs->watches)
        return;
    search_list_free(&jobs->discovery);
    recipe_unref(TAKE(jobs->recipe));
    struct dismissal *dismissal;
    LIST_FOREACH_SAFE(dismissal, &jobs->dismissed, link)
        dismissal_free(&dismissal->observer);
    history_destroy(&jobs->history);
}
