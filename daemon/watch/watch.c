/* A watch's life, from its making to its end, and the list of them all. */
#include "daemon/watch/watch.h"

#include "daemon/base/dense.h"
#include "daemon/base/numbers.h"
#include "daemon/watch/measurements.h"
#include "daemon/watch/quick_tick.h"
#include "daemon/watch/tick_driver.h"
#include "daemon/watch/watch_private.h"
#include "util/clock.h"

int watches_init(struct watches *watches, struct scheduler *scheduler, sd_event *loop)
{
    *watches = (struct watches){.scheduler = scheduler};
    TAILQ_INIT(&watches->list);
    gethostname(watches->host, sizeof(watches->host) - 1);
    int r = ticker_init(&watches->ticker, loop);
    return r < 0 ? r : looks_init(&watches->looks, loop);
}

void watches_destroy(struct watches *watches)
{
    ticker_destroy(&watches->ticker);
    looks_destroy(&watches->looks);
    buffer_free(&watches->scratch);
    buffer_free(&watches->stage);
    buffer_free(&watches->ceilings);
    buffer_free(&watches->ended_ids);
}

struct watch *watches_find(struct watches *watches, const char *id)
{
    return map_get(&watches->by_id, TEXT_KEY(id));
}

uint64_t watches_wall_us(struct watches *watches, uint64_t monotonic)
{
    if (watches->offset_round != watches->scheduler->round) {
        watches->offset_round = watches->scheduler->round;
        watches->wall_offset_ns = wall_ns() - monotonic_ns();
    }
    return (monotonic + watches->wall_offset_ns) / NS_PER_US;
}

void watch_touch(struct watch *watch)
{
    if (watch->unsaved || !watch->stream.begun)
        return;
    watch->unsaved = true;
    LIST_INSERT_HEAD(&watch->watches->unsaved, watch, unsaved_link);
}

void watch_recharge(struct watch *watch)
{
    if (!watch->stream.begun)
        return;
    size_t descriptors = accumulator_descriptors(&watch->accumulator);
    quota_change_descriptors(watch->quota, watch->charged, descriptors);
    watch->charged = descriptors;
    watch->tick_timer.weight = descriptors + 1;
    ATTACHMENTS_CALL(watch, rebound);
}

bool watch_charge_log(struct watch *watch)
{
    if (!watch->quota || !watch->log)
        return true;
    uint64_t bytes = watch->log->bytes;
    watch->log->bytes = 0;
    return quota_charge_log(watch->quota, bytes, watch->read_ns);
}

void watch_rename(struct watch *watch)
{
    char *id = watch->stream.identity.watch;
    map_remove(&watch->watches->by_id, TEXT_KEY(id));
    memcpy(watch->continues, id, sizeof(watch->continues));
    stream_rename(&watch->stream);
    map_put(&watch->watches->by_id, TEXT_KEY(id), watch);
}

static void leave(struct watch *watch, const struct buffer *summary)
{
    struct watches *watches = watch->watches;
    map_remove(&watches->by_id, TEXT_KEY(watch->stream.identity.watch));
    if (watches->bookmark == watch)
        watches->bookmark = TAILQ_NEXT(watch, link);
    TAILQ_REMOVE(&watches->list, watch, link);
    watches->n--;
    watches->n_lengthened -= watch->doublings > 0;
    watches->past_bytes += watch->stream.bytes;
    if (watch->hooks && watch->hooks->ended)
        watch->hooks->ended(watch, summary);
    watch_free(watch);
}

void watch_suspend(struct watch *watch)
{
    leave(watch, NULL);
}

void watch_finish(struct watch *watch, const char *reason)
{
    if (watch->hooks && watch->hooks->closing)
        watch->hooks->closing(watch);
    ATTACHMENTS_CALL(watch, finish);
    watch_send_summary(watch, reason);
    watch_charge_log(watch);
    leave(watch, &watch->watches->scratch);
}

void watch_end(struct watch *watch, const char *reason)
{
    if (watch->state == WATCH_CLOSING)
        reason = watch->put_off_end;
    else
        ATTACHMENTS_CALL(watch, stop);
    if (watch->state == WATCH_CLOSING
            ? !watch->tick_driver
            : !watch_is_dormant(watch) || accumulator_has_news(&watch->accumulator))
        watch_flush(watch);
    if (watch->tick_driver && watch_has_all_samples(watch))
        reason = "samples";
    if (watch->accumulator.flaws & FLAW_PRIVILEGED_EXEC)
        reason = flaw_name(FLAW_PRIVILEGED_EXEC);
    if (!watch_is_awaited(watch)) {
        watch_finish(watch, reason);
        return;
    }
    watch->put_off_end = watch->put_off_end ?: reason;
    watch->state = WATCH_ENDING;
    /* A job's cgroups can outlast it, and what they do from now on is not the job's. */
    if (watch->outlives_scopes)
        watch_unbind_all(watch);
    watch_touch(watch);
}

static void on_measured(struct watch *watch, UNUSED void *context)
{
    if (watch)
        watch_end(watch, watch->put_off_end);
}

void watch_end_soon(struct watch *watch, const char *reason)
{
    if (watch->state == WATCH_CLOSING)
        return;
    if (watch->state != WATCH_RUNNING || !measurements_await(watch, on_measured, NULL)) {
        watch_end(watch, reason);
        return;
    }
    ATTACHMENTS_CALL(watch, stop);
    if (watch->tick_driver)
        watch_flush(watch);
    else
        watch->accumulator.short_by =
            watch_collect(watch, &watch->until_ns) ?: watch->accumulator.short_by;
    watch->put_off_end = reason;
    watch->state = WATCH_CLOSING;
}

bool watch_await_last_sample(struct watch *watch, uint64_t now)
{
    if (!measurements_await(watch, on_measured, NULL)) {
        measurements_close(watch);
        return false;
    }
    watch->accumulator.short_by |= watch->short_by & FLAW_NOT_ATTACHED;
    watch->until_ns = now;
    watch->until_us = watches_wall_us(watch->watches, now);
    watch->put_off_end = "samples";
    watch->state = WATCH_CLOSING;
    return true;
}

void watches_hasten_ends(struct watches *watches)
{
    /* From the start each time, because a job takes its followers with it. */
    for (struct watch *watch = TAILQ_FIRST(&watches->list); watch;) {
        bool awaited = measurements_are_awaited(watch);
        if (awaited)
            measurements_stop_waiting(watch);
        watch = awaited ? TAILQ_FIRST(&watches->list) : TAILQ_NEXT(watch, link);
    }
}

void watch_withdraw(struct watch *watch)
{
    watch->accumulator.steps = NULL;
    watch_unbind_all(watch);
    /* A watch that is being restored has cursors and no bindings. */
    for (const struct cursor *cursor; (cursor = LIST_FIRST(&watch->accumulator.cursors));)
        accumulator_confine(
            &watch->accumulator,
            &(struct source_spec){.scope = cursor->source->scope, .part = cursor->part},
            &(struct cpuset){0});
    watch->accumulator.flaws |= FLAW_WITHDRAWN;
    watch->accumulator.short_by |= FLAW_WITHDRAWN;
}

void watch_check_log(struct watch *watch)
{
    if (!watch_charge_log(watch))
        watch_end(watch, "log-quota");
}

void watch_set_dormant(struct watch *watch, bool dormant)
{
    if (watch_is_awaited(watch))
        watch->state = dormant ? WATCH_ENDING : WATCH_AWAITED;
    else
        watch->state = dormant ? WATCH_DORMANT : WATCH_RUNNING;
}

void watch_give_up(struct watch *watch, const char *reason)
{
    if (watch_is_awaited(watch))
        watch->state = watch_is_dormant(watch) ? WATCH_DORMANT : WATCH_RUNNING;
    watch_end(watch, watch->put_off_end ?: reason);
}

void watch_stop_waiting(struct watch *watch)
{
    watch->state = watch_is_dormant(watch) ? WATCH_DORMANT : WATCH_RUNNING;
    if (watch->put_off_end)
        watch_finish(watch, watch->put_off_end);
    else if (watch->state == WATCH_RUNNING)
        ATTACHMENTS_CALL(watch, begin);
}

void watch_heed_selftest(struct watch *watch)
{
    const struct failed_events *failed = watch->watches->scheduler->plan_cache.machine.failed;
    const struct event_list *list = &watch->cached_plan->plan.list;
    for (struct event *event = list->events; event < list->events + list->n; event++) {
        event->failed |= !event->unavailable && !watch->cached_plan->key.retest &&
                         failed_events_has(failed, event);
        if (!event->failed)
            continue;
        quick_tick_close(&watch->accumulator);
        watch->accumulator.flaws |= FLAW_FAILED_SELFTEST;
    }
}

void watch_enlist(struct watch *watch)
{
    struct watches *watches = watch->watches;
    watch_heed_selftest(watch);
    watch_keep_time(watch);
    map_put(&watches->by_id, TEXT_KEY(watch->stream.identity.watch), watch);
    TAILQ_INSERT_TAIL(&watches->list, watch, link);
    watches->n++;
    watches->n_lengthened += watch->doublings > 0;
    watches->past_bytes -= watch->stream.bytes; /* an earlier daemon's */
    watch_plan_first_save(watch);
}

int logfile_follow(struct logfile *log, struct watch *watch, struct error *error)
{
    int r = logfile_check(log, error);
    if (r == 0)
        watch->log = feed_new(&watch->stream, &log->sink);
    return r;
}

int watch_begin(struct watch *watch, struct error *error)
{
    return watch_begin_at(watch, monotonic_ns(), error);
}

int watch_begin_at(struct watch *watch, uint64_t ns, struct error *error)
{
    struct watches *watches = watch->watches;
    size_t descriptors = accumulator_descriptors(&watch->accumulator);
    if (excess(descriptors, watch->charged) > quota_descriptors_left(watch->quota))
        return quota_explain_descriptors(descriptors, quota_descriptors_left(watch->quota), error);
    watch_enlist(watch);

    watch->read_ns = ns;
    watch->accumulator.since_ns = MIN(watch->accumulator.since_ns, ns);
    struct cursor *cursor;
    LIST_FOREACH(cursor, &watch->accumulator.cursors, link) {
        /* Counters that wait for an exec hold nothing that is not the watch's. */
        if (!watch->options.from_exec &&
            accumulator_skip(&watch->accumulator, &cursor, watches->scheduler->round) == 0)
            watch->read_ns = cursor->source->read_ns;
    }
    ATTACHMENTS_CALL(watch, begin);
    /* A node can get its name after the daemon has started. */
    gethostname(watches->host, sizeof(watches->host) - 1);
    watch->start_us = watches_wall_us(watches, watch->read_ns);
    stream_begin(&watch->stream, watch->start_us);
    attachments_offer(watch);
    watch_recharge(watch);
    watch_touch(watch);
    return 0;
}

void watch_set_target(struct watch *watch, json_t *target)
{
    AUTO_BUFFER struct buffer members = {0};
    json_add_members(&members, target);
    dense_free(watch->stream.identity.target);
    watch->stream.identity.target =
        memcpy(dense_alloc(members.size + 1), buffer_text(&members), members.size);
    watch->stream.identity.target_size = members.size;
}

json_t *watch_get_target(const struct watch *watch)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "{%s}", watch->stream.identity.target + 1);
    return json_loads(buffer_text(&text), 0, NULL);
}

static void describe_stream(const struct stream *stream, struct buffer *out)
{
    watch_describe(CONTAINER_OF(stream, struct watch, stream), out);
}

struct watch *watch_new(struct watches *watches, json_t *target, struct cached_plan *cached_plan,
                        const struct watch_options *options, const struct user *user)
{
    struct watch *watch = dense_alloc(sizeof(*watch));
    *watch = (struct watch){
        .watches = watches,
        .stream.identity.schema = &cached_plan->schema,
        .stream.identity.whole_node = cached_plan->key.reach == REACH_SYSTEM && !options->cpus,
        .stream.scratch = &watches->scratch,
        .stream.describe = describe_stream,
        .options = *options,
        .cached_plan = cached_plan_ref(cached_plan),
        .user = *user,
        .outlives_scopes = json_object_get(target, "job"),
    };
    watch->options.cpus = NULL;
    watches->n_on_sockets += watch->outlives_scopes && cached_plan->plan.has_boxes;
    /* On a hybrid machine, only a task's time on each CPU tells how long a group should have run.
     */
    bool every_cpu =
        options->per_cpu || options->per_socket || options->per_thread || cached_plan->plan.hybrid;
    accumulator_init(&watch->accumulator, &cached_plan->plan, every_cpu || watch->outlives_scopes);
    watch->accumulator.few_slots = !every_cpu;
    cpuset_assign(&watch->options.cpus, options->cpus);
    watch_set_target(watch, target);
    watch->accumulator.idles = watch->outlives_scopes;
    watch->accumulator.cpus = watch->options.cpus;
    watch->accumulator.since_ns = monotonic_ns();
    watch->accumulator.topology = options->per_socket ? &watches->scheduler->topology : NULL;
    watch->stream.totals = watch->accumulator.totals;
    stream_rename(&watch->stream);
    attachments_attach(watch, watch_reach(target));
    watch->tick_timer.tick = watch->tick_driver ? watch_on_batch : watch_on_tick;
    watch->tick_timer.prefetch = watch_prefetch;
    return watch;
}

void watch_free(struct watch *watch)
{
    if (!watch)
        return;
    if (watch->unsaved)
        LIST_REMOVE(watch, unsaved_link);
    if (watch->watches->payer == watch)
        watch->watches->payer = NULL;
    ticker_remove(&watch->watches->ticker, &watch->tick_timer);
    struct binding *binding;
    LIST_FOREACH_SAFE(binding, &watch->bindings, link)
        binding_free(binding);
    attachments_free(watch);
    stream_destroy(&watch->stream);
    accumulator_destroy(&watch->accumulator);
    engine_ref_drop(&watch->engine_ref);
    quota_remove_watch(watch->quota, watch->charged);
    watch->watches->n_on_sockets -= watch->outlives_scopes && watch->cached_plan->plan.has_boxes;
    cached_plan_unref(watch->cached_plan);
    free(watch->settling.failure);
    free(watch->options.cpus);
    dense_free(watch);
}
