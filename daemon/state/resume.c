#include "daemon/state/resume.h"

#include "daemon/base/journal.h"
#include "daemon/base/numbers.h"
#include "daemon/state/checkpoint.h"
#include "daemon/state/replay.h"
#include "daemon/state/unsaved_jobs.h"
#include "util/clock.h"

struct resumed_watch {
    struct replayed replayed;
    json_t *saved; /* a reference */
    bool unsaved_job;
    struct job *job;
};

/* A subscriber may have had records that neither the log nor the state knows of, and a number must
 * not be used twice. This is more than the watch can have sent. */
static uint64_t seq_margin(const struct watch *watch, uint64_t outage_ns)
{
    uint64_t interval = watch->options.interval_ns;
    bool split = watch->options.per_cpu || watch->options.per_socket;
    uint64_t rows = (split ? watch->accumulator.n_slots : 1) + 1; /* and a gap, if it is paused */
    uint64_t ticks = (interval ? outage_ns / interval : 0) + 8;
    uint64_t interval_changes = outage_ns / (NS_PER_S / 2);
    return interval_changes + ticks * rows + attachments_most_records(watch, ticks, outage_ns);
}

/* The log has cgroups that the state lacks. They will be found and counted from their start again,
 * and that much of it must not be told twice. */
static void prepay(struct accumulator *accumulator, size_t event, uint64_t count)
{
    accumulator->prepaid =
        accumulator->prepaid ?: array_new(accumulator->plan->list.n, sizeof(uint64_t));
    accumulator->prepaid[event] = count;
}

/* Whether the log has exact counts from counters that the state never knew of. */
static bool has_lost_counters(const struct watch *watch, const struct replayed *log)
{
    for (size_t e = 0;
         !engine_ref_is_live(&watch->engine_ref) && e < watch->accumulator.plan->list.n; e++) {
        const struct tally *total = &watch->accumulator.totals[e], *logged = &log->totals[e];
        if (logged->count > total->count && logged->running >= logged->enabled &&
            total->running >= total->enabled)
            return true;
    }
    return false;
}

/* Brings the totals and the time up to now. */
static void catch_up(struct watch *watch, const struct replayed *log, bool same_boot)
{
    struct accumulator *accumulator = &watch->accumulator;
    struct stream *stream = &watch->stream;
    bool dormant = watch_is_dormant(watch) && log->ticks == 0;
    watch_set_dormant(watch, dormant);
    watch->ticks += log->ticks;
    uint64_t now = monotonic_ns();
    struct tally row[EVENTS_MAX];
    if (!dormant && !LIST_EMPTY(&accumulator->cursors))
        accumulator_collect(accumulator, watch->watches->scheduler->round, &now);
    accumulator_settle(accumulator, 0, accumulator->n_slots, row);
    watch->interrupted |= has_lost_counters(watch, log);
    for (size_t e = 0; e < accumulator->plan->list.n; e++) {
        struct tally *total = &accumulator->totals[e];
        if (watch->interrupted && log->totals[e].count > total->count)
            *total = log->totals[e];
        if (log->totals[e].count > total->count && !row[e].holes && watch->outlives_scopes &&
            engine_ref_is_live(&watch->engine_ref))
            prepay(accumulator, e, log->totals[e].count - total->count);
        /* An estimate over the whole stretch can come out below the sum of those already logged. */
        total->count = MAX(total->count, log->totals[e].count);
        total->known = MAX(total->known, log->totals[e].known);
        total->holes += watch->interrupted && !dormant;
    }
    accumulator->flaws |= watch->interrupted ? FLAW_RESTART : 0;
    if (watch->interrupted)
        ATTACHMENTS_CALL(watch, trust_log);

    uint64_t outage = same_boot ? now - MIN(watch->read_ns, now) : 0;
    uint64_t elapsed = MAX(log->place.span_ns, stream->place.span_ns + (dormant ? 0 : outage));
    stream->place = log->place;
    /* Measurements go on while ticks are skipped, and so tell how long it ran before a reboot. */
    uint64_t skipped_ns =
        !same_boot && stream->measured ? excess(stream->measured->span_ns, elapsed) : 0;
    stream->place.span_ns = elapsed + skipped_ns;
    stream->place.time_us += skipped_ns / NS_PER_US;
    if (!dormant || !same_boot)
        stream->place.seq += seq_margin(watch, outage);
    if (!dormant && same_boot)
        stream->place.time_us = watches_wall_us(watch->watches, now);
    if (!dormant || !same_boot)
        watch->read_ns = now;
}

/* An unsaved job has no cgroup yet, so its time stands still until one is found, which may have
 * gone long before now. */
static void stop_at_log(struct watch *watch, struct replayed *log)
{
    watch->read_ns = MIN(watch->read_ns + log->place.span_ns, monotonic_ns());
    watch->ticks = log->ticks;
    log->ticks = 0;
    watch_set_dormant(watch, true);
}

/* Gives the watch back to its owner, who has a part in its header. */
static bool find_owner(struct daemon *daemon, struct resumed_watch *resumed, bool same_boot)
{
    struct watch *watch = resumed->replayed.watch;
    const json_t *job = json_object_get(resumed->saved, "job");
    const json_t *follows = json_object_get(resumed->saved, "follows");
    if (job) {
        resumed->job = job_restore(&daemon->jobs, watch, job, same_boot);
        return resumed->job != NULL;
    }
    if (follows) {
        const char *id = json_string_value(json_array_get(follows, 0)) ?: "";
        const struct watch *leader = watches_find(&daemon->watches, id);
        resumed->job = leader ? jobs_find_target(&daemon->jobs, leader) : NULL;
        watch->job_run = (uint64_t)json_at(follows, 1);
        job_add_follower(resumed->job, watch);
    } else if (json_get_bool(resumed->saved, "node") && !daemon->node.current) {
        node_adopt(&daemon->node, watch);
    }
    if (!watch->user.admin)
        watch->quota = quota_table_restore_watch(&daemon->quota_table, watch->user.uid);
    return true;
}

static void end_unobserved(struct watch *watch, const char *reason)
{
    /* Whatever there was to read is in the gap. A sample of 0 would claim to know more. */
    watch_set_dormant(watch, true);
    watch_end(watch, reason);
}

static void bind_again(struct daemon *daemon, struct resumed_watch *resumed, bool same_boot)
{
    struct watch *watch = resumed->replayed.watch;
    const json_t *job = json_object_get(resumed->saved, "job");
    if (job)
        job_restore_cgroups(resumed->job, json_object_get(job, "cgroups"), same_boot);
    if (!same_boot) {
        watch->state = WATCH_DORMANT; /* no client outlasts that */
        watch_end(watch, "reboot");
    } else if (!job && watch->accumulator.flaws & FLAW_WITHDRAWN) {
        end_unobserved(watch, flaw_name(FLAW_WITHDRAWN));
    } else if (watch->outlives_scopes && !resumed->job) {
        end_unobserved(watch, "job-ended");
    } else if (watch->outlives_scopes && !job) {
        job_resume_bindings(resumed->job, watch);
    } else if (!job) {
        AUTO_SCOPE struct scope *scope = scope_restore(
            &daemon->scheduler.scopes, json_object_get(resumed->saved, "scope"), true);
        if (scope && !scope->gone) {
            watch_expect(watch, scope, true, 0);
            watch_bind(watch, scope);
        } else if (scope) {
            end_unobserved(watch, scope->kind == SCOPE_PROCESS ? "exited" : "removed");
        } else {
            end_unobserved(watch, flaw_name(FLAW_NOT_ATTACHED));
        }
    }
}

static bool has_counted(const struct replayed *log)
{
    for (size_t e = 0; e < log->watch->accumulator.plan->list.n; e++)
        if (log->totals[e].count > 0)
            return true;
    return false;
}

static void resume_watch(struct daemon *daemon, struct resumed_watch *resumed, bool same_boot)
{
    struct replayed *log = &resumed->replayed;
    struct watch *watch = log->watch;
    const json_t *job = json_object_get(resumed->saved, "job");
    if (log->summary.size > 0 && job) {
        unsaved_job_conclude(&daemon->jobs, log->summary.data, log->summary.size);
        job_dismiss_saved(&daemon->jobs, json_object_get(job, "cgroups"), same_boot);
    }
    bool started = resumed->unsaved_job && json_get_bool(resumed->saved, "started");
    watch->accumulator.flaws |= started ? FLAW_RESTART : 0;
    if (log->summary.size > 0 || (started && !has_counted(log))) {
        watch_free(watch);
        return;
    }
    watch_enlist(watch);
    if (!find_owner(daemon, resumed, same_boot)) {
        watch_suspend(watch);
        return;
    }
    if (resumed->job && resumed->job->watch->accumulator.flaws & FLAW_WITHDRAWN) {
        watch_withdraw(watch);
        watch->interrupted = true;
    }
    if (resumed->unsaved_job && !watch->interrupted)
        stop_at_log(watch, log);
    catch_up(watch, log, same_boot);
    watch_recharge(watch);
    struct resumption from = {log->place, log->totals, !watch->interrupted, .needs_header = true};
    if (json_get_bool(resumed->saved, "logged") && daemon->log.writer)
        watch->log = feed_resume(&watch->stream, &daemon->log.sink, &from);
    bind_again(daemon, resumed, same_boot);
}

/* A cgroup that went between the loading of the state and its job's resumption has counters, and
 * no binding to read them a last time and let them go. */
static void read_unbound(struct job *job)
{
    struct watch *watch = job->watch;
    bool any = false;
    struct cursor *cursor;
    LIST_FOREACH(cursor, &watch->accumulator.cursors, link) {
        struct scope *scope = cursor->source->scope;
        if (scope->kind != SCOPE_CGROUP || scope_exists(scope))
            continue;
        any = true;
        if (!scope->gone)
            scope_end(scope);
    }
    if (any && !watch_is_dormant(watch))
        watch_flush(watch);
}

/* Takes the watch. */
static void prepare(struct resumed_watch *resumed, struct watch *watch, json_t *saved,
                    bool unsaved_job)
{
    size_t size = watch->cached_plan->plan.list.n * sizeof(struct tally);
    struct tally *totals = malloc(size);
    memcpy(totals, watch->accumulator.totals, size);
    *resumed = (struct resumed_watch){
        {watch, watch->stream.place, totals, 0, {0}}, json_incref(saved), unsaved_job, NULL};
}

static size_t read_watches(struct daemon *daemon, struct state_loader *loader,
                           struct resumed_watch *all)
{
    size_t n = 0;
    const char *id;
    json_t *saved;
    json_object_foreach(loader->watches, id, saved) {
        struct watch *watch;
        struct error error;
        if (checkpoint_read(&daemon->watches, saved, state_loader_source, loader, &watch, &error) <
            0) {
            journal_error("cannot resume watch %s: %s", id, error.text);
            continue;
        }
        watch->interrupted |= !loader->same_boot;
        prepare(&all[n++], watch, saved, false);
    }
    return n;
}

static size_t read_unsaved_jobs(struct jobs *jobs, const struct unsaved_jobs *unsaved,
                                struct cached_plan *cached_plan, struct resumed_watch *all)
{
    size_t n = 0;
    const char *id;
    const json_t *header;
    json_object_foreach(unsaved->headers, id, header) {
        json_auto_t *saved = NULL;
        struct watch *watch = unsaved_job_restore(jobs, header, cached_plan, &saved);
        if (watch)
            prepare(&all[n++], watch, saved, true);
    }
    return n;
}

int resume_all(struct daemon *daemon, struct cached_plan *discovery, struct missed_cgroups *unseen,
               struct error *error)
{
    CLEANUP(state_loader_free) struct state_loader loader;
    int r = state_loader_open(&loader, daemon, error);
    if (r < 0)
        return r;
    CLEANUP(unsaved_jobs_free) struct unsaved_jobs unsaved;
    unsaved_jobs_find(&unsaved, &daemon->state_writer, &loader);
    size_t capacity = json_object_size(loader.watches) + json_object_size(unsaved.headers);
    size_t n_logged = 0;
    AUTO_FREE struct resumed_watch *all = array_new(capacity, sizeof(*all));
    AUTO_FREE struct replayed **logged = array_new(capacity, sizeof(struct replayed *));

    if (loader.same_boot) {
        pauses_restore(&daemon->jobs.pauses,
                       json_object_get(json_object_get(loader.lines, "pauses"), "pauses"));
        jobs_restore_discovery(&daemon->jobs, json_object_get(loader.lines, "discovery"));
    }
    uncounted_restore(&daemon->jobs.uncounted, json_object_get(loader.lines, "uncounted"),
                      loader.same_boot && !loader.damaged);
    multiplexer_settle(&daemon->scheduler.multiplexer);
    size_t n_saved = read_watches(daemon, &loader, all);
    size_t n = n_saved + read_unsaved_jobs(&daemon->jobs, &unsaved,
                                           daemon->jobs.cached_plan ?: discovery, all + n_saved);
    for (size_t i = 0; i < n; i++)
        if (json_get_bool(all[i].saved, "logged"))
            logged[n_logged++] = &all[i].replayed;
    replay_log(&daemon->jobs, loader.saved_ns, logged, n_logged);
    uint64_t unlogged_us = json_get_u64(json_object_get(loader.lines, "unlogged"), "since_us");
    if (unlogged_us && daemon->log.writer) {
        replay_summaries(&daemon->jobs, loader.saved_ns, unlogged_us);
        state_writer_note_logged(&daemon->state_writer, unlogged_us);
    }

    /* Followers come after the jobs that they follow. */
    for (int followers = 0; followers <= 1; followers++)
        for (size_t i = 0; i < n_saved; i++)
            if ((json_object_get(all[i].saved, "follows") != NULL) == followers)
                resume_watch(daemon, &all[i], loader.same_boot);
    unsaved_jobs_conclude(&unsaved, &daemon->jobs);
    for (size_t i = n_saved; i < n; i++)
        resume_watch(daemon, &all[i], true);
    for (size_t i = 0; i < n; i++) {
        json_decref(all[i].saved);
        free(all[i].replayed.totals);
        buffer_free(&all[i].replayed.summary);
    }

    struct job *job;
    missed_cgroups_check(&daemon->jobs, &loader, unseen);
    TAILQ_FOREACH(job, &daemon->jobs.list, link) {
        watch_engine_ref(job->watch);
        job_poll(job, true);
        if (LIST_EMPTY(&job->cgroups))
            read_unbound(job);
        /* As above: a discovered job whose cgroup has gone has nothing more to report. */
        if (!job->hooked && LIST_EMPTY(&job->cgroups))
            watch_set_dormant(job->watch, true);
    }
    pauses_reap(&daemon->jobs.pauses);
    jobs_restore_dismissed(&daemon->jobs, loader.dismissed, loader.same_boot);
    if (n > 0)
        journal_info("resumed what was running (jobs: %zu, other watches: %zu)", daemon->jobs.n,
                     daemon->watches.n - daemon->jobs.n);
    return 0;
}

void resume_finish(struct daemon *daemon, const struct missed_cgroups *unseen)
{
    missed_cgroups_record(&daemon->jobs, unseen);
    struct watch *watch;
    TAILQ_FOREACH(watch, &daemon->watches.list, link) {
        if (!watch->accumulator.prepaid)
            continue;
        if (accumulator_has_news(&watch->accumulator))
            watch_flush(watch);
        free(TAKE(watch->accumulator.prepaid));
    }
}
