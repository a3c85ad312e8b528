/* When a watch ticks, and what it does then. A tick may end the watch, and so free it. */
#include "daemon/watch/quick_tick.h"
#include "daemon/watch/tick_driver.h"
#include "daemon/watch/watch_private.h"
#include "util/clock.h"
#include "util/json_write.h"

/* Half of what JSON readers hold in a signed 64-bit integer. */
#define TOTAL_MAX (UINT64_C(1) << 62)
/* How long ticks are skipped for counters that cannot be read, before the watch gives up. */
#define UNREADABLE_MAX_NS (5 * NS_PER_S)
/* The log holds the totals between saves. */
#define SAVE_PERIOD_NS (60 * NS_PER_S)
#define SAVE_RECORDS 16384 /* which a restart reads back */
/* A shorter interval asks for every CPU to be read. */
#define SPARING_MIN_NS NS_PER_S
/* Counts that are in no record would go with a node that crashes. */
#define HELD_BACK_MAX_NS (1200 * NS_PER_S)

bool watch_count_tick(struct watch *watch)
{
    watch->ticks++;
    if (watch->log && watch->log->sink->type->between)
        watch->log->sink->type->between(watch->log->sink);
    return !watch_has_all_samples(watch) && watch_charge_log(watch);
}

static bool nearly_overflowing(const struct accumulator *accumulator)
{
    uint64_t bits = 0;
    for (size_t e = 0; e < accumulator->plan->list.n; e++)
        bits |= accumulator->totals[e].count | accumulator->totals[e].enabled;
    return bits >= TOTAL_MAX;
}

/* Ends the stream and starts another, on the same counters and to the same sinks. */
static void renew(struct watch *watch)
{
    watch_send_summary(watch, "renewed");
    watch_rename(watch);
    accumulator_reset(&watch->accumulator);
    ATTACHMENTS_CALL(watch, renew);
    watch->start_us = watches_wall_us(watch->watches, watch->read_ns);
    stream_begin(&watch->stream, watch->start_us);
    watch_touch(watch);
}

void watch_plan_first_save(struct watch *watch)
{
    /* Spread out, lest thousands that resume together be saved in one tick ever after. */
    watch->save_due_ns =
        monotonic_ns() + SAVE_PERIOD_NS - watch->watches->n % 500 * (SAVE_PERIOD_NS / 1000);
}

static void save_if_due(struct watch *watch, uint64_t now)
{
    if (watch->accumulator.shrunk)
        watch_touch(watch);
    watch->accumulator.shrunk = false;
    if (now < watch->save_due_ns)
        return;
    watch->save_due_ns = now + SAVE_PERIOD_NS;
    if (watch_lacks_counters(watch))
        watch_retry(watch);
    if (!watch->outlives_scopes || !watch->log) /* a job is saved when its cgroups are polled */
        watch_touch(watch);
}

/* A first stretch can be so short that some group has not been on the counters. That is waited for
 * once. */
static bool is_too_soon(struct watch *watch, uint64_t now)
{
    if (now - watch->read_ns < watch->options.interval_ns / 10)
        return true;
    bool waited = watch->waited_for_groups;
    watch->waited_for_groups = true;
    return !waited && !watch->accumulator.paused && accumulator_is_starved(&watch->accumulator);
}

static bool is_due(struct watch *watch, uint64_t now)
{
    if (watch->state != WATCH_RUNNING)
        return false;
    bool resting = !quota_may_tick(watch->quota, now);
    watch->late_ticks += resting && !watch->tick_driver;
    watch->watches->late_ticks += resting && !watch->tick_driver;
    return !resting;
}

void watch_prefetch(const struct tick_timer *tick_timer, int level)
{
    const struct watch *watch = CONTAINER_OF(tick_timer, struct watch, tick_timer);
    if (level == 0) {
        prefetch(watch, offsetof(struct watch, stream.measured));
        return;
    }
    if (watch->accumulator.quick)
        quick_tick_prefetch(&watch->accumulator, level - 1);
    else
        accumulator_prefetch(&watch->accumulator, level - 1);
    if (level > 1)
        return;
    __builtin_prefetch(watch->stream.identity.target);
    __builtin_prefetch(LIST_FIRST(&watch->stream.feeds));
}

/* Takes the result of a reading, and returns whether to give up. */
static bool is_unreadable(struct watch *watch, int r, uint64_t now)
{
    watch->failing_ns = r < 0 ? watch->failing_ns ?: now : 0;
    return watch->accumulator.flaws & FLAW_PRIVILEGED_EXEC ||
           (r < 0 && now - watch->failing_ns > UNREADABLE_MAX_NS);
}

/* Ends or renews the watch, if it is time to. */
static void after_ticks(struct watch *watch)
{
    if (watch_has_all_samples(watch))
        watch_finish(watch, "samples");
    else if (!watch_charge_log(watch))
        watch_finish(watch, "log-quota");
    else if (nearly_overflowing(&watch->accumulator))
        renew(watch);
}

/* Readies its sources so that the tick leaves quiet CPUs alone. Returns false if the whole tick is
 * to be skipped for them, and then sends its measurements and regions. */
static bool spare_quiet_cpus(struct watch *watch)
{
    const struct watch_options *options = &watch->options;
    if (options->interval_given || options->per_cpu || options->per_socket || options->steps ||
        !watch->hooks || !watch->hooks->spares_cpus || watch->short_by)
        return true;
    struct quiet_cpus *quiet = &watch->watches->scheduler->quiet_cpus;
    const struct cursor *cursor;
    LIST_FOREACH(cursor, &watch->accumulator.cursors, link) {
        if (!quiet_cpus_hold_back(quiet, cursor->source) ||
            monotonic_ns() - watch->read_ns > HELD_BACK_MAX_NS)
            continue;
        stream_prepare(&watch->stream);
        stream_advance(&watch->stream, watches_wall_us(watch->watches, monotonic_ns()), 0);
        stream_send_measured(&watch->stream);
        ATTACHMENTS_CALL(watch, tick, 0);
        return false;
    }
    LIST_FOREACH(cursor, &watch->accumulator.cursors, link)
        if (!watch->outlives_scopes)
            quiet_cpus_refresh(quiet, cursor, watch->accumulator.plan->list.n);
    return true;
}

void watch_on_tick(struct tick_timer *tick_timer)
{
    struct watch *watch = CONTAINER_OF(tick_timer, struct watch, tick_timer);
    uint64_t now, started = watch->quota ? monotonic_ns() : 0;
    if (!is_due(watch, started) ||
        (watch->options.interval_ns >= SPARING_MIN_NS && !spare_quiet_cpus(watch)))
        return;
    uint64_t round = watch->watches->scheduler->round;
    bool last = watch->ticks + 1 == watch->options.samples;
    bool plain = !last && !watch_lacks_counters(watch) &&
                 quick_tick_collect(&watch->accumulator, round, &watch->watches->stage, &now);
    int r = plain ? 0 : accumulator_collect(&watch->accumulator, round, &now);
    quota_charge_tick(watch->quota, started, now);
    save_if_due(watch, now);
    if (is_unreadable(watch, r, now)) {
        watch_end(watch, flaw_name(FLAW_UNREADABLE));
        return;
    }
    /* The next sample covers a tick that is skipped: one that failed, one before a job's
     * cgroup is counted, or a first one that is too short to mean much. */
    if (r < 0 || watch->accumulator.n_slots == 0 || watch->short_by & FLAW_LATE_ATTACH ||
        (watch->ticks == 0 && is_too_soon(watch, now)))
        return;

    if (watch->has_tick_hooks)
        ATTACHMENTS_CALL(watch, before_sample);
    if (last && watch_await_last_sample(watch, now)) {
        watch->ticks++;
        return;
    }
    watch_publish(watch, now, NULL);
    if (!plain && !watch->options.per_cpu && !watch->options.per_socket && !watch->options.steps)
        quick_tick_open(&watch->accumulator);
    watch->ticks++;
    after_ticks(watch);
}

void watch_on_batch(struct tick_timer *tick_timer)
{
    struct watch *watch = CONTAINER_OF(tick_timer, struct watch, tick_timer);
    uint64_t started = monotonic_ns(), seq = watch->stream.place.seq;
    if (!is_due(watch, started))
        return;
    int r = watch->tick_driver->batch(watch);
    uint64_t now = monotonic_ns();
    quota_charge_tick(watch->quota, started, now);
    stream_send_measured(&watch->stream);
    ATTACHMENTS_CALL(watch, tick, 0);
    save_if_due(watch, now);
    if (seq / SAVE_RECORDS != watch->stream.place.seq / SAVE_RECORDS)
        watch_touch(watch);
    if (is_unreadable(watch, r, now))
        watch_end(watch, flaw_name(FLAW_UNREADABLE));
    else
        after_ticks(watch);
}

void watch_keep_time(struct watch *watch)
{
    uint64_t period_ns =
        watch->tick_driver ? tick_driver_period(watch, SIZE_MAX) : watch_interval(watch);
    if (period_ns > 0)
        ticker_add(&watch->watches->ticker, period_ns, &watch->tick_timer);
    else
        ticker_remove(&watch->watches->ticker, &watch->tick_timer);
}

void watch_set_interval(struct watch *watch, const struct watch_options *options)
{
    watch->options.interval_given = options->interval_given;
    if (watch->options.interval_ns == options->interval_ns)
        return;
    watch_lengthen(watch, 0);
    watch->options.interval_ns = options->interval_ns;
    watch_keep_time(watch);
}

void watch_lengthen(struct watch *watch, unsigned doublings)
{
    unsigned before = watch->doublings;
    if (doublings == before)
        return;
    /* A tick thread keeps one interval, and its frames are judged by that. */
    bool threaded =
        watch->tick_driver && watch->tick_driver->halt && watch->tick_driver->halt(watch);
    watch->doublings = doublings;
    watch_keep_time(watch);
    if (threaded)
        ATTACHMENTS_CALL(watch, begin);
    watch->watches->n_lengthened += (size_t)(doublings > 0) - (before > 0);
    AUTO_BUFFER struct buffer fields = {0};
    json_write_u64(&fields, "interval_ns", watch_interval(watch));
    json_write_u64(&fields, "asked_ns", watch->options.interval_ns);
    json_write_text(&fields, "reason", doublings > 0 ? "max-overhead" : "restored");
    stream_prepare(&watch->stream);
    stream_note(&watch->stream, "interval", &fields);
    watch->stream.interval_seq = watch->stream.place.seq;
    watch->stream.interval_ns = watch_interval(watch);
    watch_touch(watch);
}
