#include "daemon/watch/watch.h"

#include <sched.h>
#include <search.h>

#include "daemon/regions/sheet.h"
#include "daemon/stacks/stacks.h"
#include "daemon/watch/lens.h"
#include "daemon/watch/paused.h"
#include "daemon/watch/shortcut.h"
#include "util/clock.h"

/* Half of what JSON readers hold in a signed 64-bit integer. */
#define TOTAL_MAX (UINT64_C(1) << 62)
/* How long ticks are skipped for counters that cannot be read, before the watch gives up. */
#define UNREADABLE_MAX_NS (5 * NS_PER_S)
#define LAST_READ_TRIES 8
/* The log holds the totals between saves. */
#define SAVE_PERIOD_NS (60 * NS_PER_S)
#define SAVE_RECORDS 16384 /* which a restart reads back */

static int compare_ids(const void *a, const void *b)
{
    return strcmp(a, b);
}

int watches_init(struct watches *watches, struct scheduler *scheduler, sd_event *loop)
{
    *watches = (struct watches){.scheduler = scheduler};
    TAILQ_INIT(&watches->list);
    gethostname(watches->host, sizeof(watches->host) - 1);
    return ticker_init(&watches->ticker, loop);
}

void watches_destroy(struct watches *watches)
{
    ticker_destroy(&watches->ticker);
    buffer_free(&watches->scratch);
    buffer_free(&watches->stage);
    buffer_free(&watches->ended_ids);
}

struct watch *watches_find(struct watches *watches, const char *id)
{
    char **found = tfind(id, &watches->by_id, compare_ids);
    return found ? CONTAINER_OF(*found, struct watch, stream.identity.watch) : NULL;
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
    size_t descriptors = ledger_descriptors(&watch->ledger);
    account_change_descriptors(watch->account, watch->charged, descriptors);
    watch->charged = descriptors;
    watch->ticket.weight = descriptors + 1;
    if (watch->lens && watch->lens->rebound)
        watch->lens->rebound(watch);
}

static const struct tally unknown[EVENTS_MAX];

static void add_reason(struct buffer *fields, enum flaw flaw)
{
    buffer_printf(fields, ",\"reason\":\"%s\"", flaw_name(flaw));
}

void watch_gap(struct watch *watch, enum flaw flaw, uint64_t dt_ns, json_t *fields)
{
    AUTO_BUFFER struct buffer members = {0};
    add_reason(&members, flaw);
    json_add_members(&members, fields);
    json_decref(fields);
    if (flaw & ~watch->ledger.flaws || flaw != FLAW_PAUSED)
        watch_touch(watch);
    watch->ledger.flaws |= flaw;
    stream_prepare(&watch->stream);
    /* A lens has older records still to send. */
    uint64_t now = watch->lens ? watch->read_ns : monotonic_ns();
    stream_advance(&watch->stream, watches_wall_us(watch->watches, now), 0);
    stream_gap(&watch->stream, dt_ns, NULL, unknown, &members);
}

static void publish_steps(struct watch *watch, uint64_t dt_ns)
{
    bool omitted[EVENTS_MAX];
    struct tally counts[EVENTS_MAX];
    steps_omit(watch->ledger.plan, omitted);
    ledger_collect_steps(&watch->ledger);
    for (struct step *step = watch->steps.items; step < watch->steps.items + watch->steps.n; step++)
        if (step_take_news(step, watch->ledger.plan->list.n, counts))
            stream_step(&watch->stream, dt_ns, step->name, counts, omitted);
}

/* Sends what has been collected: as samples, or as gaps if there is a flaw in it. */
static void publish(struct watch *watch, uint64_t now, enum flaw flaw, const struct buffer *lapse)
{
    struct ledger *ledger = &watch->ledger;
    struct stream *stream = &watch->stream;
    uint64_t dt = now - MIN(watch->read_ns, now);
    AUTO_BUFFER struct buffer fields = {0};
    flaw = flaw ?: ledger->short_by;
    ledger->short_by = 0;
    if (flaw)
        add_reason(&fields, flaw);
    stream_prepare(stream);
    stream_advance(stream, watches_wall_us(watch->watches, now), dt);
    watch->read_ns += dt;
    /* Counts that a flaw has cut short give no rate, now or in the summary. */
    for (size_t e = 0; flaw && e < ledger->plan->list.n; e++)
        ledger->totals[e].holes++;

    bool any = false;
    for (size_t first = 0, n; first < ledger->n_slots; first += n) {
        struct record_row socket;
        bool omitted[EVENTS_MAX];
        const struct record_row *row = watch->options.per_cpu      ? &ledger->slots[first].row
                                       : watch->options.per_socket ? &socket
                                                                   : NULL;
        n = !row             ? ledger->n_slots
            : row != &socket ? 1
                             : ledger_socket_row(ledger, first, &socket, omitted);
        struct tally counts[EVENTS_MAX];
        if (!ledger_settle(ledger, first, n, counts))
            continue;
        any = true;
        if (row && !ledger_row_has_events(ledger, row))
            continue;
        /* Where a flaw kept the counters from moving, that is no true 0. */
        for (size_t e = 0; flaw && e < ledger->plan->list.n; e++) {
            counts[e].known = counts[e].known && (counts[e].enabled > 0 || counts[e].count > 0);
            counts[e].holes++;
        }
        if (flaw || lapse)
            stream_gap(stream, dt, row, counts, flaw ? &fields : lapse);
        else
            stream_sample(stream, dt, row, counts);
    }
    if (watch->options.steps)
        publish_steps(watch, dt);
    if (watch->sheet && !watch->lens)
        sheet_tick(watch->sheet);
    if (!LIST_EMPTY(&watch->watches->pauses))
        watch_report_pauses(watch, dt);
    if (any)
        return;
    if (!flaw && watch->outlives_scopes)
        add_reason(&fields, ledger->flaws & FLAW_NOT_ATTACHED ?: FLAW_NO_CGROUP);
    else if (!flaw)
        buffer_add_text(&fields, ",\"reason\":\"offline\"");
    stream_gap(stream, dt, NULL, unknown, &fields);
}

void watch_publish(struct watch *watch, uint64_t now, const struct buffer *lapse)
{
    publish(watch, now, watch->lame ? FLAW_NOT_ATTACHED : 0, lapse);
}

static void send_summary(struct watch *watch, const char *reason)
{
    AUTO_BUFFER struct buffer fields = {0};
    ledger_collect_steps(&watch->ledger);
    if (watch->sheet) {
        sheet_refresh(watch->sheet, true);
        sheet_tick(watch->sheet);
    }
    watch_conclude(watch, &watch->ledger, reason, &fields);
    stream_summary(&watch->stream, &fields);
    buffer_add(&watch->watches->ended_ids, watch->stream.identity.watch, WATCH_ID_LENGTH);
}

/* Returns whether the owner's quota has room for more. */
static bool charge_log(struct watch *watch)
{
    if (!watch->account || !watch->log)
        return true;
    uint64_t bytes = watch->log->bytes;
    watch->log->bytes = 0;
    return account_charge_log(watch->account, bytes, watch->read_ns);
}

bool watch_count_tick(struct watch *watch)
{
    watch->ticks++;
    if (watch->log && watch->log->sink->type->between)
        watch->log->sink->type->between(watch->log->sink);
    return !watch_has_all_samples(watch) && charge_log(watch);
}

static void leave(struct watch *watch, const struct buffer *summary)
{
    struct watches *watches = watch->watches;
    tdelete(watch->stream.identity.watch, &watches->by_id, compare_ids);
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

static void finish(struct watch *watch, const char *reason)
{
    if (watch->hooks && watch->hooks->closing)
        watch->hooks->closing(watch);
    if (watch->stacks)
        stacks_finish(watch->stacks);
    send_summary(watch, reason);
    charge_log(watch);
    leave(watch, &watch->watches->scratch);
}

void watch_flush(struct watch *watch)
{
    if (watch->lens && watch->lens->flush(watch))
        return;
    uint64_t cpu_before = thread_cpu_ns(), now;
    int r = ledger_collect(&watch->ledger, watch->watches->scheduler->round, &now);
    for (int tries = 1; r < 0 && tries < LAST_READ_TRIES; tries++) {
        sched_yield(); /* to the child whose exit is in the way */
        r = ledger_collect(&watch->ledger, watch->watches->scheduler->round, &now);
    }
    unsigned flaws = (watch->ledger.flaws & FLAW_PRIVILEGED_EXEC) | (r < 0 ? FLAW_UNREADABLE : 0) |
                     watch_uncounted(watch);
    watch->ledger.flaws |= flaws;
    enum flaw flaw = flaws & -flaws; /* a gap gives one reason */
    publish(watch, watch->until_ns ? MAX(watch->until_ns, watch->read_ns) : now, flaw, NULL);
    watch->ticket.cost_ns += thread_cpu_ns() - cpu_before;
}

void watch_end(struct watch *watch, const char *reason)
{
    if (!watch->dormant || ledger_has_news(&watch->ledger))
        watch_flush(watch);
    if (watch->lens && watch_has_all_samples(watch))
        reason = "samples";
    if (watch->ledger.flaws & FLAW_PRIVILEGED_EXEC)
        reason = flaw_name(FLAW_PRIVILEGED_EXEC);
    if (!watch->awaited) {
        finish(watch, reason);
        return;
    }
    watch->put_off_end = watch->put_off_end ?: reason;
    watch->dormant = true;
    /* A job's cgroups can outlast it, and what they do from now on is not the job's. */
    if (watch->outlives_scopes)
        watch_unbind_all(watch);
    watch_touch(watch);
}

void watch_check_log(struct watch *watch)
{
    if (!charge_log(watch))
        watch_end(watch, "log-quota");
}

void watch_give_up(struct watch *watch, const char *reason)
{
    watch->awaited = false;
    watch_end(watch, watch->put_off_end ?: reason);
}

void watch_stop_waiting(struct watch *watch)
{
    watch->awaited = false;
    if (watch->put_off_end)
        finish(watch, watch->put_off_end);
    else if (watch->lens && !watch->pacer && !watch->dormant)
        watch->lens->start(watch);
}

static bool nearly_overflowing(const struct ledger *ledger)
{
    uint64_t bits = 0;
    for (size_t e = 0; e < ledger->plan->list.n; e++)
        bits |= ledger->totals[e].count | ledger->totals[e].enabled;
    return bits >= TOTAL_MAX;
}

/* Ends the stream and starts another, on the same counters and to the same sinks. */
static void renew(struct watch *watch)
{
    char *id = watch->stream.identity.watch;
    send_summary(watch, "renewed");
    tdelete(id, &watch->watches->by_id, compare_ids);
    memcpy(watch->continues, id, sizeof(watch->continues));
    stream_rename(&watch->stream);
    tsearch(id, &watch->watches->by_id, compare_ids);
    ledger_reset(&watch->ledger);
    steps_reset(&watch->steps, watch->ledger.plan->list.n, watch->read_ns);
    if (watch->stacks)
        stacks_renew(watch->stacks);
    watch->start_us = watches_wall_us(watch->watches, watch->read_ns);
    stream_begin(&watch->stream, watch->start_us);
    watch_touch(watch);
}

static void save_if_due(struct watch *watch, uint64_t now)
{
    if (now < watch->save_due_ns)
        return;
    watch->save_due_ns = now + SAVE_PERIOD_NS;
    if (watch->lame)
        watch_retry(watch);
    if (!watch->outlives_scopes || !watch->log) /* a job is saved at its reviews */
        watch_touch(watch);
}

/* A first stretch can be so short that some group has not had its turn. That is waited for once. */
static bool is_too_soon(struct watch *watch, uint64_t now)
{
    if (now - watch->read_ns < watch->options.interval_ns / 10)
        return true;
    bool waited = watch->waited_for_turns;
    watch->waited_for_turns = true;
    return !waited && !watch->ledger.paused && ledger_is_starved(&watch->ledger);
}

static bool is_due(struct watch *watch, uint64_t now)
{
    if (watch->dormant || watch->awaited)
        return false;
    bool resting = !account_may_tick(watch->account, now);
    watch->late_ticks += resting && !watch->lens;
    watch->watches->late_ticks += resting && !watch->lens;
    return !resting;
}

static void on_tick(struct ticket *ticket);

/* Between ticks everything falls out of the caches, and waiting for it is most of what a tick costs
 * beyond its system calls. So the watches that come next are on their way in: the further ahead one
 * is, the earlier the level of its pointers that is fetched. */
static void prefetch_following(const struct ticket *ticket)
{
    for (int level = LEDGER_LEVELS - 1; level >= 0; level--) {
        ticket = ticket->beat ? TAILQ_NEXT(ticket, link) : NULL;
        if (!ticket || ticket->tick != on_tick)
            return;
        const struct watch *next = CONTAINER_OF(ticket, struct watch, ticket);
        ledger_prefetch(&next->ledger, level);
        if (level > 0)
            continue;
        __builtin_prefetch(next->stream.identity.target);
        prefetch(LIST_FIRST(&next->stream.feeds), offsetof(struct feed, sink_link));
        prefetch(TAILQ_NEXT(ticket, link), offsetof(struct watch, recipe));
    }
}

static void on_tick(struct ticket *ticket)
{
    struct watch *watch = CONTAINER_OF(ticket, struct watch, ticket);
    uint64_t now, started = watch->account ? monotonic_ns() : 0;
    if (!is_due(watch, started))
        return;
    prefetch_following(ticket);
    uint64_t round = watch->watches->scheduler->round;
    bool plain =
        !watch->lame && shortcut_collect(&watch->ledger, round, &watch->watches->stage, &now);
    int r = plain ? 0 : ledger_collect(&watch->ledger, round, &now);
    account_charge_tick(watch->account, started, now);
    save_if_due(watch, now);
    watch->failing_ns = r < 0 ? watch->failing_ns ?: now : 0;
    if (watch->ledger.flaws & FLAW_PRIVILEGED_EXEC ||
        (r < 0 && now - watch->failing_ns > UNREADABLE_MAX_NS)) {
        watch_end(watch, flaw_name(FLAW_UNREADABLE));
        return;
    }
    /* The next sample covers a tick that is skipped: one that failed, one before a job's
     * cgroup is counted, or a first one that is too short to mean much. */
    if (r < 0 || watch->ledger.n_slots == 0 || watch->attaching ||
        (watch->ticks == 0 && is_too_soon(watch, now)))
        return;

    publish(watch, now, watch->lame ? FLAW_NOT_ATTACHED : 0, NULL);
    if (!plain && !watch->options.per_cpu && !watch->options.per_socket && !watch->options.steps)
        shortcut_open(&watch->ledger);
    if (++watch->ticks >= watch->options.samples && watch->options.samples > 0)
        finish(watch, "samples");
    else if (!charge_log(watch))
        finish(watch, "log-quota");
    else if (nearly_overflowing(&watch->ledger))
        renew(watch);
}

static void on_batch(struct ticket *ticket)
{
    struct watch *watch = CONTAINER_OF(ticket, struct watch, ticket);
    uint64_t started = monotonic_ns(), seq = watch->stream.place.seq;
    if (!is_due(watch, started))
        return;
    int r = watch->lens->batch(watch);
    uint64_t now = monotonic_ns();
    account_charge_tick(watch->account, started, now);
    if (watch->sheet)
        sheet_tick(watch->sheet);
    save_if_due(watch, now);
    if (seq / SAVE_RECORDS != watch->stream.place.seq / SAVE_RECORDS)
        watch_touch(watch);
    watch->failing_ns = r < 0 ? watch->failing_ns ?: now : 0;
    if (watch->ledger.flaws & FLAW_PRIVILEGED_EXEC ||
        (r < 0 && now - watch->failing_ns > UNREADABLE_MAX_NS))
        watch_end(watch, flaw_name(FLAW_UNREADABLE));
    else if (watch_has_all_samples(watch))
        finish(watch, "samples");
    else if (!charge_log(watch))
        finish(watch, "log-quota");
    else if (nearly_overflowing(&watch->ledger))
        renew(watch);
}

/* Gives it a ticket for the interval that it has now. */
static int keep_time(struct watch *watch)
{
    uint64_t period_ns = watch->lens ? lens_period(watch, SIZE_MAX) : watch_interval(watch);
    if (period_ns > 0)
        return ticker_add(&watch->watches->ticker, period_ns, &watch->ticket);
    ticker_remove(&watch->watches->ticker, &watch->ticket);
    return 0;
}

int watch_enlist(struct watch *watch)
{
    struct watches *watches = watch->watches;
    if (keep_time(watch) < 0 ||
        !tsearch(watch->stream.identity.watch, &watches->by_id, compare_ids))
        return -ENOMEM;
    TAILQ_INSERT_TAIL(&watches->list, watch, link);
    watches->n++;
    watches->n_lengthened += watch->doublings > 0;
    watches->past_bytes -= watch->stream.bytes; /* an earlier daemon's */
    /* Spread out, lest thousands that resume together be saved in one tick ever after. */
    watch->save_due_ns =
        monotonic_ns() + SAVE_PERIOD_NS - watches->n % 500 * (SAVE_PERIOD_NS / 1000);
    return 0;
}

int watch_begin(struct watch *watch, struct error *error)
{
    return watch_begin_at(watch, monotonic_ns(), error);
}

int watch_begin_at(struct watch *watch, uint64_t ns, struct error *error)
{
    struct watches *watches = watch->watches;
    size_t descriptors = ledger_descriptors(&watch->ledger);
    if (descriptors > account_descriptors_left(watch->account))
        return account_explain_descriptors(descriptors, account_descriptors_left(watch->account),
                                           error);
    if (watch_enlist(watch) < 0)
        return error_memory(error);

    watch->read_ns = ns;
    watch->ledger.since_ns = MIN(watch->ledger.since_ns, ns);
    struct tap *tap;
    LIST_FOREACH(tap, &watch->ledger.taps, link) {
        /* Counters that wait for an exec hold nothing that is not the watch's. */
        if (!watch->options.from_exec &&
            ledger_skip(&watch->ledger, &tap, watches->scheduler->round) == 0)
            watch->read_ns = tap->source->read_ns;
    }
    if (watch->lens)
        watch->lens->start(watch);
    /* A node can get its name after the daemon has started. */
    gethostname(watches->host, sizeof(watches->host) - 1);
    watch->start_us = watches_wall_us(watches, watch->read_ns);
    stream_begin(&watch->stream, watch->start_us);
    programs_offer(watches->programs, watch);
    watch_recharge(watch);
    watch_touch(watch);
    return 0;
}

int watch_set_interval(struct watch *watch, const struct watch_options *options)
{
    watch->options.interval_given = options->interval_given;
    if (watch->options.interval_ns == options->interval_ns)
        return 0;
    watch_lengthen(watch, 0);
    watch->options.interval_ns = options->interval_ns;
    return keep_time(watch);
}

void watch_lengthen(struct watch *watch, unsigned doublings)
{
    unsigned before = watch->doublings;
    if (doublings == before)
        return;
    /* A pacer keeps one interval, and its frames are judged by that. */
    bool paced = watch->pacer;
    if (paced) {
        watch->lens->flush(watch);
        watch->lens->stop(watch);
    }
    watch->doublings = doublings;
    if (keep_time(watch) < 0)
        watch->doublings = before;
    if (paced)
        watch->lens->start(watch);
    if (watch->doublings == before)
        return;
    watch->watches->n_lengthened += (size_t)(doublings > 0) - (before > 0);
    AUTO_BUFFER struct buffer fields = {0};
    buffer_printf(&fields, ",\"interval_ns\":%ju,\"asked_ns\":%ju,\"reason\":\"%s\"",
                  (uintmax_t)watch_interval(watch), (uintmax_t)watch->options.interval_ns,
                  doublings > 0 ? "max-overhead" : "restored");
    stream_prepare(&watch->stream);
    stream_note(&watch->stream, "interval", &fields);
    watch->stream.interval_seq = watch->stream.place.seq;
    watch->stream.interval_ns = watch_interval(watch);
    watch_touch(watch);
}

int watch_set_target(struct watch *watch, json_t *target)
{
    AUTO_BUFFER struct buffer members = {0};
    json_add_members(&members, target);
    char *text = members.failed ? NULL : strdup(buffer_text(&members));
    if (!text)
        return -ENOMEM;
    free(watch->stream.identity.target);
    watch->stream.identity.target = text;
    watch->stream.identity.target_size = members.size;
    return 0;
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

int watch_new(struct watches *watches, json_t *target, struct recipe *recipe,
              const struct watch_options *options, const struct user *user, struct watch **result,
              struct error *error)
{
    struct watch *watch = malloc(sizeof(*watch));
    if (!watch)
        return error_memory(error);
    *watch = (struct watch){
        .ticket.tick = on_tick,
        .watches = watches,
        .stream.identity.schema = &recipe->schema,
        .stream.scratch = &watches->scratch,
        .stream.describe = describe_stream,
        .options = *options,
        .recipe = recipe_ref(recipe),
        .user = *user,
        .outlives_scopes = json_object_get(target, "job"),
    };
    watch->options.cpus = NULL;
    if ((watch->lens = lens_choose(options, target)))
        watch->ticket.tick = on_batch;
    watches->n_on_sockets += watch->outlives_scopes && recipe->plan.has_boxes;
    /* On a hybrid machine, only a task's time on each CPU tells how long a group should have run.
     */
    bool by_cpu = options->per_cpu || options->per_socket || options->per_thread ||
                  watch->outlives_scopes || recipe->plan.hybrid;
    if (ledger_init(&watch->ledger, &recipe->plan, by_cpu) < 0 ||
        cpuset_assign(&watch->options.cpus, options->cpus) < 0 ||
        watch_set_target(watch, target) < 0) {
        watch_free(watch);
        return error_memory(error);
    }
    watch->ledger.idles = watch->outlives_scopes;
    watch->ledger.cpus = watch->options.cpus;
    watch->ledger.since_ns = monotonic_ns();
    watch->ledger.steps = options->steps ? &watch->steps : NULL;
    watch->ledger.topology = options->per_socket ? &watches->scheduler->topology : NULL;
    watch->stream.totals = watch->ledger.totals;
    stream_rename(&watch->stream);
    *result = watch;
    return 0;
}

void watch_free(struct watch *watch)
{
    if (!watch)
        return;
    if (watch->unsaved)
        LIST_REMOVE(watch, unsaved_link);
    ticker_remove(&watch->watches->ticker, &watch->ticket);
    if (watch->lens)
        watch->lens->stop(watch);
    struct binding *binding;
    LIST_FOREACH_SAFE(binding, &watch->bindings, link)
        binding_free(binding);
    stacks_free(watch->stacks);
    sheet_free(watch->sheet);
    stream_destroy(&watch->stream);
    ledger_destroy(&watch->ledger);
    steps_free(&watch->steps);
    lease_drop(&watch->lease);
    account_remove_watch(watch->account, watch->charged);
    watch->watches->n_on_sockets -= watch->outlives_scopes && watch->recipe->plan.has_boxes;
    recipe_unref(watch->recipe);
    free(watch->failure);
    free(watch->options.cpus);
    free(watch);
}
