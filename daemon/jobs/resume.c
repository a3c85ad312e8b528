#include "daemon/jobs/resume.h"

#include "daemon/jobs/checkpoint.h"
#include "daemon/jobs/orphans.h"
#include "daemon/jobs/replay.h"
#include "daemon/journal.h"
#include "daemon/source/proc.h"
#include "util/clock.h"

struct revival {
    struct replayed replayed; /* its watch is NULL once that is settled */
    json_t *saved;            /* a reference */
    bool orphan;
    struct job *job;
};

/* A subscriber may have had records that neither the log nor the state knows of, and a number must
 * not be used twice. This is more than the watch can have sent. */
static uint64_t seq_margin(const struct watch *watch, uint64_t outage_ns)
{
    uint64_t interval = watch->options.interval_ns;
    bool split = watch->options.per_cpu || watch->options.per_socket;
    uint64_t rows = (split ? watch->ledger.n_slots : 1) + 1;      /* and a gap, if it is paused */
    uint64_t stacks = watch->stacks ? outage_ns / 100 + 1000 : 0; /* none takes less than 100 ns */
    rows += REGIONS_MAX + (watch->options.per_thread ? TASKS_MAX : 0);
    uint64_t interval_changes = outage_ns / (NS_PER_S / 2);
    return stacks + interval_changes +
           ((interval ? outage_ns / interval : 0) + 8) *
               (rows + (watch->options.steps ? STEPS_MAX + 1 : 0));
}

/* The log has cgroups that the state lacks. They will be found and counted from their start again,
 * and that much of it must not be told twice. */
static void prepay(struct ledger *ledger, size_t event, uint64_t count)
{
    ledger->prepaid = ledger->prepaid ?: array_new(ledger->plan->list.n, sizeof(uint64_t));
    if (ledger->prepaid)
        ledger->prepaid[event] = count;
    else
        ledger->since_ns = monotonic_ns();
}

/* Whether the log has exact counts from counters that the state never knew of. */
static bool has_lost_counters(const struct watch *watch, const struct replayed *log)
{
    for (size_t e = 0; !lease_is_live(&watch->lease) && e < watch->ledger.plan->list.n; e++) {
        const struct tally *total = &watch->ledger.totals[e], *logged = &log->totals[e];
        if (logged->count > total->count && logged->running >= logged->enabled &&
            total->running >= total->enabled)
            return true;
    }
    return false;
}

/* Brings the totals and the time up to now. */
static void catch_up(struct watch *watch, const struct replayed *log, bool same_boot)
{
    struct ledger *ledger = &watch->ledger;
    struct stream *stream = &watch->stream;
    watch->dormant &= log->ticks == 0;
    watch->ticks += log->ticks;
    uint64_t now = monotonic_ns();
    struct tally row[EVENTS_MAX];
    if (!watch->dormant && !LIST_EMPTY(&ledger->taps))
        ledger_collect(ledger, watch->watches->scheduler->round, &now);
    ledger_settle(ledger, 0, ledger->n_slots, row);
    watch->interrupted |= has_lost_counters(watch, log);
    for (size_t e = 0; e < ledger->plan->list.n; e++) {
        struct tally *total = &ledger->totals[e];
        if (watch->interrupted && log->totals[e].count > total->count)
            *total = log->totals[e];
        if (log->totals[e].count > total->count && !row[e].holes && watch->outlives_scopes &&
            lease_is_live(&watch->lease))
            prepay(ledger, e, log->totals[e].count - total->count);
        /* An estimate over the whole stretch can come out below the sum of those already logged. */
        total->count = MAX(total->count, log->totals[e].count);
        total->known = MAX(total->known, log->totals[e].known);
        total->holes += watch->interrupted && !watch->dormant;
    }
    ledger->flaws |= watch->interrupted ? FLAW_RESTART : 0;
    if (watch->interrupted)
        steps_trust_log(&watch->steps, ledger->plan->list.n);

    uint64_t outage = same_boot ? now - MIN(watch->read_ns, now) : 0;
    uint64_t elapsed =
        MAX(log->place.span_ns, stream->place.span_ns + (watch->dormant ? 0 : outage));
    stream->place = log->place;
    stream->place.span_ns = elapsed;
    if (!watch->dormant || !same_boot)
        stream->place.seq += seq_margin(watch, outage);
    if (!watch->dormant && same_boot)
        stream->place.time_us = watches_wall_us(watch->watches, now);
    if (!watch->dormant || !same_boot)
        watch->read_ns = now;
}

/* An orphan has no cgroup yet, so its time stands still until one is found, which may have gone
 * long before now. */
static void stop_at_log(struct watch *watch, struct replayed *log)
{
    watch->read_ns = MIN(watch->read_ns + log->place.span_ns, monotonic_ns());
    watch->ticks = log->ticks;
    log->ticks = 0;
    watch->dormant = true;
}

/* Gives the watch back to its owner, who has a part in its header. */
static bool find_owner(struct daemon *daemon, struct revival *revival, bool same_boot)
{
    struct watch *watch = revival->replayed.watch;
    const json_t *job = json_object_get(revival->saved, "job");
    const json_t *follows = json_object_get(revival->saved, "follows");
    if (job) {
        revival->job = job_restore(&daemon->jobs, watch, job, same_boot);
        return revival->job != NULL;
    }
    if (follows) {
        const char *id = json_string_value(json_array_get(follows, 0)) ?: "";
        const struct watch *leader = watches_find(&daemon->watches, id);
        revival->job = leader ? jobs_find_target(&daemon->jobs, leader) : NULL;
        watch->job_run = (uint64_t)json_at(follows, 1);
        job_add_follower(revival->job, watch);
    } else if (json_get_bool(revival->saved, "node") && !daemon->node.current) {
        node_adopt(&daemon->node, watch);
    }
    if (!watch->user.admin)
        watch->account = accounts_restore_watch(&daemon->accounts, watch->user.uid);
    return true;
}

static void end_unobserved(struct watch *watch, const char *reason)
{
    /* Whatever there was to read is in the gap. A sample of 0 would claim to know more. */
    watch->dormant = true;
    watch_end(watch, reason);
}

static void bind_again(struct daemon *daemon, struct revival *revival, bool same_boot)
{
    struct watch *watch = revival->replayed.watch;
    const json_t *job = json_object_get(revival->saved, "job");
    if (job)
        job_restore_cgroups(revival->job, json_object_get(job, "cgroups"), same_boot);
    if (!same_boot) {
        watch->awaited = false;
        end_unobserved(watch, "reboot");
    } else if (!job && watch->ledger.flaws & FLAW_WITHDRAWN) {
        end_unobserved(watch, flaw_name(FLAW_WITHDRAWN));
    } else if (watch->outlives_scopes && !revival->job) {
        end_unobserved(watch, "job-ended");
    } else if (watch->outlives_scopes && !job) {
        job_resume_bindings(revival->job, watch);
    } else if (!job) {
        AUTO_SCOPE struct scope *scope = scope_restore(
            &daemon->scheduler.scopes, json_object_get(revival->saved, "scope"), true);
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
    for (size_t e = 0; e < log->watch->ledger.plan->list.n; e++)
        if (log->totals[e].count > 0)
            return true;
    return false;
}

static void revive(struct daemon *daemon, struct revival *revival, bool same_boot)
{
    struct replayed *log = &revival->replayed;
    struct watch *watch = log->watch;
    const json_t *job = json_object_get(revival->saved, "job");
    if (log->summary.size > 0 && job) {
        orphan_conclude(&daemon->jobs, log->summary.data, log->summary.size);
        job_dismiss_saved(&daemon->jobs, json_object_get(job, "cgroups"), same_boot);
    }
    bool started = revival->orphan && json_get_bool(revival->saved, "started");
    watch->ledger.flaws |= started ? FLAW_RESTART : 0;
    if (log->summary.size > 0 || (started && !has_counted(log)) || watch_enlist(watch) < 0) {
        watch_free(watch);
        return;
    }
    if (!find_owner(daemon, revival, same_boot)) {
        watch_suspend(watch);
        return;
    }
    if (revival->job && revival->job->watch->ledger.flaws & FLAW_WITHDRAWN) {
        watch_withdraw(watch);
        watch->interrupted = true;
    }
    if (revival->orphan && !watch->interrupted)
        stop_at_log(watch, log);
    catch_up(watch, log, same_boot);
    watch_recharge(watch);
    struct resumption from = {log->place, log->totals, !watch->interrupted, .needs_header = true};
    if (json_get_bool(revival->saved, "logged") && daemon->log.writer)
        watch->log = feed_resume(&watch->stream, &daemon->log.sink, &from);
    bind_again(daemon, revival, same_boot);
}

/* A cgroup that went between the loading of the state and its job's revival has counters, and no
 * binding to read them a last time and let them go. */
static void read_strays(struct job *job)
{
    struct watch *watch = job->watch;
    bool any = false;
    struct tap *tap;
    LIST_FOREACH(tap, &watch->ledger.taps, link) {
        struct scope *scope = tap->source->scope;
        if (scope->kind != SCOPE_CGROUP || scope_exists(scope))
            continue;
        any = true;
        if (!scope->gone)
            scope_end(scope);
    }
    if (any && !watch->dormant)
        watch_flush(watch);
}

/* Takes the watch, even if memory is short. Returns how many revivals that has made. */
static size_t prepare(struct revival *revival, struct watch *watch, json_t *saved, bool orphan)
{
    size_t size = watch->recipe->plan.list.n * sizeof(struct tally);
    struct tally *totals = malloc(size);
    if (!totals) {
        watch_free(watch);
        return 0;
    }
    memcpy(totals, watch->ledger.totals, size);
    *revival = (struct revival){
        {watch, watch->stream.place, totals, 0, {0}}, json_incref(saved), orphan, NULL};
    return 1;
}

static size_t read_watches(struct daemon *daemon, struct legacy *legacy, struct revival *revivals)
{
    size_t n = 0;
    const char *id;
    json_t *saved;
    json_object_foreach(legacy->watches, id, saved) {
        struct watch *watch;
        struct error error;
        if (checkpoint_read(&daemon->watches, saved, legacy_source, legacy, &watch, &error) < 0) {
            journal_error("cannot resume watch %s: %s", id, error.text);
            continue;
        }
        watch->interrupted |= !legacy->same_boot;
        n += prepare(&revivals[n], watch, saved, false);
    }
    return n;
}

static size_t read_orphans(struct jobs *jobs, const struct orphans *orphans, struct recipe *recipe,
                           struct revival *revivals)
{
    size_t n = 0;
    const char *id;
    const json_t *header;
    json_object_foreach(orphans->headers, id, header) {
        json_auto_t *saved = NULL;
        struct watch *watch = orphan_restore(jobs, header, recipe, &saved);
        if (watch)
            n += prepare(&revivals[n], watch, saved, true);
    }
    return n;
}

int resume_all(struct daemon *daemon, struct recipe *discovery, struct unseen *unseen,
               struct error *error)
{
    CLEANUP(legacy_free) struct legacy legacy;
    int r = legacy_load(&legacy, &daemon->keeper, error);
    if (r < 0)
        return r;
    CLEANUP(orphans_free) struct orphans orphans;
    orphans_find(&orphans, &daemon->keeper, &legacy);
    size_t capacity = json_object_size(legacy.watches) + json_object_size(orphans.headers);
    size_t n_logged = 0;
    AUTO_FREE struct revival *revivals = array_new(capacity, sizeof(*revivals));
    AUTO_FREE struct replayed **logged = array_new(capacity, sizeof(struct replayed *));
    if (!revivals || !logged)
        return error_memory(error);

    if (legacy.same_boot) {
        pauses_restore(&daemon->jobs.pauses,
                       json_object_get(json_object_get(legacy.lines, "pauses"), "pauses"));
        jobs_restore_discovery(&daemon->jobs, json_object_get(legacy.lines, "discovery"));
    }
    uncounted_restore(&daemon->jobs.uncounted, json_object_get(legacy.lines, "uncounted"),
                      legacy.same_boot && !legacy.damaged);
    rota_settle(&daemon->scheduler.rota);
    size_t n_saved = read_watches(daemon, &legacy, revivals);
    size_t n = n_saved + read_orphans(&daemon->jobs, &orphans, daemon->jobs.recipe ?: discovery,
                                      revivals + n_saved);
    for (size_t i = 0; i < n; i++)
        if (json_get_bool(revivals[i].saved, "logged"))
            logged[n_logged++] = &revivals[i].replayed;
    replay_log(&daemon->jobs, legacy.saved_ns, logged, n_logged);
    uint64_t unlogged_us = json_get_u64(json_object_get(legacy.lines, "unlogged"), "since_us");
    if (unlogged_us && daemon->log.writer) {
        replay_summaries(&daemon->jobs, legacy.saved_ns, unlogged_us);
        keeper_note_logged(&daemon->keeper, unlogged_us);
    }

    /* Followers come after the jobs that they follow. */
    for (int followers = 0; followers <= 1; followers++)
        for (size_t i = 0; i < n_saved; i++)
            if ((json_object_get(revivals[i].saved, "follows") != NULL) == followers)
                revive(daemon, &revivals[i], legacy.same_boot);
    orphans_conclude(&orphans, &daemon->jobs);
    for (size_t i = n_saved; i < n; i++)
        revive(daemon, &revivals[i], true);
    for (size_t i = 0; i < n; i++) {
        json_decref(revivals[i].saved);
        free(revivals[i].replayed.totals);
        buffer_free(&revivals[i].replayed.summary);
    }

    struct job *job;
    unseen_check(&daemon->jobs, &legacy, unseen);
    TAILQ_FOREACH(job, &daemon->jobs.list, link) {
        watch_lease(job->watch);
        job_review(job, true);
        if (LIST_EMPTY(&job->cgroups))
            read_strays(job);
        /* As above: a discovered job whose cgroup has gone has nothing more to report. */
        job->watch->dormant |= !job->hooked && LIST_EMPTY(&job->cgroups);
    }
    pauses_reap(&daemon->jobs.pauses);
    programs_reap(&daemon->programs);
    jobs_restore_dismissed(&daemon->jobs, legacy.dismissed, legacy.same_boot);
    if (n > 0)
        journal_info("resumed what was running (jobs: %zu, other watches: %zu)", daemon->jobs.n,
                     daemon->watches.n - daemon->jobs.n);
    return 0;
}

void resume_finish(struct daemon *daemon, const struct unseen *unseen)
{
    unseen_record(&daemon->jobs, unseen);
    struct watch *watch;
    TAILQ_FOREACH(watch, &daemon->watches.list, link) {
        if (!watch->ledger.prepaid)
            continue;
        if (ledger_has_news(&watch->ledger))
            watch_flush(watch);
        free(TAKE(watch->ledger.prepaid));
    }
}
