#include "daemon/jobs/registry.h"

#include <fcntl.h>

#include "daemon/base/journal.h"
#include "util/clock.h"

#define SECOND_LOOK_NS (250 * NS_PER_MS)

struct job *jobs_find(struct jobs *jobs, const char *id)
{
    return map_get(&jobs->by_id, TEXT_KEY(id));
}

struct job *jobs_find_target(struct jobs *jobs, const struct watch *watch)
{
    json_auto_t *target = watch_get_target(watch);
    return jobs_find(jobs, json_get_text(target, "job"));
}

void jobs_list(struct jobs *jobs, struct job *job)
{
    map_put(&jobs->by_id, TEXT_KEY(job->id), job);
    TAILQ_INSERT_TAIL(&jobs->list, job, link);
    if (!job->hooked)
        TAILQ_INSERT_TAIL(&jobs->unhooked, job, unhooked_link);
    jobs->n++;
}

void jobs_unlist(struct jobs *jobs, struct job *job)
{
    map_remove(&jobs->by_id, TEXT_KEY(job->id));
    TAILQ_REMOVE(&jobs->list, job, link);
    if (!job->hooked)
        TAILQ_REMOVE(&jobs->unhooked, job, unhooked_link);
    jobs->n--;
}

void jobs_set_hooked(struct jobs *jobs, struct job *job)
{
    if (!job->hooked)
        TAILQ_REMOVE(&jobs->unhooked, job, unhooked_link);
    job->hooked = true;
}

int jobs_create(struct jobs *jobs, const struct job_request *request, struct job **result,
                struct error *error)
{
    if (jobs->n >= JOBS_MAX)
        return error_set(error, ERROR_RESOURCES, "%d jobs are running; stop some", JOBS_MAX);
    if (jobs_find(jobs, request->id))
        return error_set(error, ERROR_CONFLICT, "job %s is running; stop it first", request->id);
    json_auto_t *target = json_pack("{s:s}", "job", request->id);
    struct user self = user_self();
    struct watch *watch =
        watch_new(jobs->watches, target, request->cached_plan, &request->options, &self);
    *result = job_new(jobs, request->id, watch);
    return 0;
}

/* A job is worth counting even when there is no log to write it to. */
int jobs_begin(struct job *job, uint64_t ns, struct error *error)
{
    watch_engine_ref(job->watch);
    if (logfile_follow(job->jobs->log, job->watch, error) < 0 && job->jobs->log->writer)
        journal_error("job %s will be in the history alone: %s", job->id, error->text);
    int r = watch_begin_at(job->watch, ns ?: monotonic_ns(), error);
    if (r < 0)
        job_discard(job);
    return r;
}

static struct engine_ref standing_engine_ref(bool needs_shares)
{
    return (struct engine_ref){.standing = true, .needs_shares = needs_shares};
}

void jobs_init(struct jobs *jobs, struct watches *watches, struct logfile *log,
               struct quota_table *quota_table, const struct config *config)
{
    *jobs = (struct jobs){
        .watches = watches,
        .log = log,
        .quota_table = quota_table,
        .config = config,
        .engine_ref = standing_engine_ref(false),
        .next_engine_ref = standing_engine_ref(true),
        .pauses.jobs = jobs,
        .give_way.jobs = jobs,
        .searches.scopes = &watches->scheduler->scopes,
        .searches.listener = {discovery_appeared, discovery_vanished, discovery_blinded,
                              discovery_added, discovery_unsearched},
    };
    TAILQ_INIT(&jobs->list);
    TAILQ_INIT(&jobs->unhooked);
    history_init(&jobs->history);
    tenancy_init(jobs);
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

static void drop_next(struct jobs *jobs)
{
    engine_ref_drop(&jobs->next_engine_ref);
    cached_plan_unref(TAKE(jobs->next_cached_plan));
}

static void drop_current(struct jobs *jobs)
{
    engine_ref_drop(&jobs->engine_ref);
    cached_plan_unref(TAKE(jobs->cached_plan));
}

void jobs_stand_by(struct jobs *jobs, struct cached_plan *cached_plan)
{
    if (!cached_plan) {
        jobs->discovery_unsaved |= jobs->engine_ref.counter_sets[0] != NULL;
        drop_next(jobs);
        drop_current(jobs);
        return;
    }
    struct engine *engine = &jobs->watches->scheduler->engine;
    struct user self = user_self();
    if (!jobs->cached_plan) {
        jobs->cached_plan = cached_plan_ref(cached_plan);
        engine_ref_take(engine, &jobs->engine_ref, cached_plan, &self);
    }
    /* Another reference holds the counter sets meanwhile, so that one that is loading goes on. */
    CLEANUP(engine_ref_drop) struct engine_ref bridge = {.needs_shares = true};
    engine_ref_take(engine, &bridge, cached_plan, &self);
    drop_next(jobs);
    jobs->next_cached_plan = cached_plan_ref(cached_plan);
    engine_ref_take(engine, &jobs->next_engine_ref, cached_plan, &self);
}

bool jobs_may_change_over(const struct jobs *jobs)
{
    return jobs->next_cached_plan && !jobs->next_engine_ref.pending;
}

void jobs_change_over(struct jobs *jobs)
{
    jobs->discovery_unsaved |=
        jobs->engine_ref.counter_sets[0] || jobs->next_engine_ref.counter_sets[0];
    /* A counter set with no shares is better than none. */
    if (!jobs->next_engine_ref.counter_sets[0] && jobs->engine_ref.counter_sets[0] &&
        cached_plan_equal(jobs->cached_plan, jobs->next_cached_plan)) {
        drop_next(jobs);
        return;
    }
    drop_current(jobs);
    jobs->cached_plan = TAKE(jobs->next_cached_plan);
    jobs->engine_ref = jobs->next_engine_ref;
    jobs->next_engine_ref = standing_engine_ref(true);
}

json_t *jobs_save_discovery(const struct jobs *jobs)
{
    const struct cached_plan *cached_plan = jobs->cached_plan;
    json_t *saved = json_pack("{s:s}", "type", "discovery");
    if (engine_ref_is_live(&jobs->engine_ref))
        json_object_update_new(
            saved, json_pack("{s:o, s:s, s:o, s:o}", "events", json_text(cached_plan->key.text),
                             "mode", event_mode_name(cached_plan->key.mode), "sets",
                             json_text(cached_plan_definitions(cached_plan)), "banks",
                             jobs->engine_ref.engine->ops->save(&jobs->engine_ref)));
    return saved;
}

void jobs_restore_discovery(struct jobs *jobs, const json_t *saved)
{
    struct scheduler *scheduler = jobs->watches->scheduler;
    const json_t *counter_sets = json_object_get(saved, "banks");
    struct plan_key key = {.text = json_get_text(saved, "events"), .reach = REACH_JOB};
    struct error error;
    if (!counter_sets || !scheduler->engine.bpf || LIST_EMPTY(&jobs->discovery) ||
        event_mode_parse(json_get_text(saved, "mode"), &key.mode) < 0 ||
        plan_cache_build(&scheduler->plan_cache, &key, json_get_text(saved, "sets"),
                         &jobs->cached_plan, &error) < 0)
        return;
    if (!scheduler->engine.ops->restore(&scheduler->engine, &jobs->engine_ref,
                                        &jobs->cached_plan->plan, counter_sets))
        drop_current(jobs);
}

void jobs_look(struct jobs *jobs)
{
    struct job *job;
    TAILQ_FOREACH(job, &jobs->list, link) {
        search_list_report(&job->searches);
        job_check_idle(job);
    }
    search_list_report(&jobs->discovery);
}

static int on_second_look(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *data)
{
    struct jobs *jobs = data;
    jobs->second_look = sd_event_source_disable_unref(jobs->second_look);
    int probe = open("/", O_PATH | O_CLOEXEC);
    if (probe < 0) {
        jobs_look_later(jobs);
        return 0;
    }
    close(probe);
    searches_reread(&jobs->searches);
    jobs_look(jobs);
    return 0;
}

void jobs_look_later(struct jobs *jobs)
{
    if (!jobs->second_look)
        sd_event_add_time_relative(jobs->searches.scopes->loop, &jobs->second_look, CLOCK_MONOTONIC,
                                   SECOND_LOOK_NS / NS_PER_US, 1000, on_second_look, jobs);
}

void jobs_destroy(struct jobs *jobs)
{
    if (!jobs->watches)
        return;
    jobs->second_look = sd_event_source_disable_unref(jobs->second_look);
    search_list_free(&jobs->discovery);
    drop_next(jobs);
    drop_current(jobs);
    uncounted_destroy(&jobs->uncounted);
    jobs_forget_dismissed(jobs);
    give_way_destroy(&jobs->give_way);
    pauses_destroy(&jobs->pauses);
    history_destroy(&jobs->history);
}
