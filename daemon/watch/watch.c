#include "daemon/watch/watch.h"

#include <sched.h>
#include <search.h>

#include "util/clock.h"

/* Half of what JSON readers hold in a signed 64-bit integer. */
#define TOTAL_MAX (UINT64_C(1) << 62)
/* How long ticks are skipped for counters that cannot be read, before the watch gives up. */
#define UNREADABLE_MAX_NS (5 * NS_PER_S)
#define LAST_READ_TRIES 8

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
}

struct watch *watches_find(struct watches *watches, const char *id)
{
    char **found = tfind(id, &watches->by_id, compare_ids);
    return found ? CONTAINER_OF(*found, struct watch, stream.identity.watch) : NULL;
}

static uint64_t wall_us(struct watches *watches, uint64_t monotonic)
{
    if (watches->offset_round != watches->scheduler->round) {
        watches->offset_round = watches->scheduler->round;
        watches->wall_offset_ns = wall_ns() - monotonic_ns();
    }
    return (monotonic + watches->wall_offset_ns) / NS_PER_US;
}

json_t *watch_target(const struct scope *scope)
{
    if (scope->kind == SCOPE_PROCESS)
        return json_pack("{s:o}", "pid", json_u64(scope->id));
    if (scope->kind == SCOPE_CGROUP)
        return json_pack("{s:o}", "cgroup", json_text(scope->name));
    return json_pack("{s:b}", "system", true);
}

json_t *watch_describe(const struct watch *watch)
{
    const struct watch_options *options = &watch->options;
    return json_pack(
        "{s:i, s:o, s:o, s:o, s:o, s:b, s:o*, s:s*, s:o}", "format", RECORD_FORMAT, "host",
        json_text(watch->watches->host), "uid", json_u64(watch->user.uid), "start_us",
        json_u64(watch->start_us), "interval_ns", json_u64(options->interval_ns), "per_cpu",
        options->per_cpu, "cpus", options->cpus ? json_cpuset(options->cpus) : NULL, "continues",
        *watch->continues ? watch->continues : NULL, "events", recipe_describe(watch->recipe));
}

static json_t *describe_stream(const struct stream *stream)
{
    return watch_describe(CONTAINER_OF(stream, struct watch, stream));
}

/* Sends what has been collected: as samples, or as gaps if there is a reason. */
static void publish(struct watch *watch, uint64_t now, const char *gap_reason)
{
    struct ledger *ledger = &watch->ledger;
    struct stream *stream = &watch->stream;
    uint64_t dt = now - MIN(watch->read_ns, now);
    json_auto_t *fields = gap_reason ? json_pack("{s:s}", "reason", gap_reason) : NULL;
    stream_prepare(stream);
    stream_advance(stream, wall_us(watch->watches, now), dt);
    watch->read_ns += dt;

    struct tally row[EVENTS_MAX];
    size_t step = watch->options.per_cpu ? 1 : ledger->n_slots;
    for (size_t first = 0; first < ledger->n_slots; first += step) {
        int cpu = watch->options.per_cpu ? ledger->slots[first].cpu : NO_CPU;
        if (!ledger_settle(ledger, first, step, row))
            continue;
        if (gap_reason)
            stream_gap(stream, dt, cpu, row, fields);
        else
            stream_sample(stream, dt, cpu, row);
    }
}

static void send_summary(struct watch *watch, const char *reason)
{
    unsigned flaws = watch->ledger.flaws;
    json_auto_t *fields =
        json_pack("{s:s, s:b, s:o*, s:{s:o}, s:o, s:o, s:o}", "end", reason, "complete", !flaws,
                  "incomplete", flaws ? flaws_describe(flaws) : NULL, "cost", "cpu_ns",
                  json_u64(ticket_cost(&watch->ticket)), "host", json_text(watch->watches->host),
                  "start_us", json_u64(watch->start_us), "events", recipe_describe(watch->recipe));
    stream_summary(&watch->stream, fields);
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

static void finish(struct watch *watch, const char *reason)
{
    struct watches *watches = watch->watches;
    send_summary(watch, reason);
    charge_log(watch);
    tdelete(watch->stream.identity.watch, &watches->by_id, compare_ids);
    TAILQ_REMOVE(&watches->list, watch, link);
    watches->n--;
    if (watch->hooks && watch->hooks->ended)
        watch->hooks->ended(watch);
    watch_free(watch);
}

void watch_end(struct watch *watch, const char *reason)
{
    uint64_t cpu_before = thread_cpu_ns(), now;
    int r = ledger_collect(&watch->ledger, watch->watches->scheduler->round, &now);
    for (int tries = 1; r < 0 && tries < LAST_READ_TRIES; tries++) {
        sched_yield(); /* to the child whose exit is in the way */
        r = ledger_collect(&watch->ledger, watch->watches->scheduler->round, &now);
    }
    if (r < 0)
        watch->ledger.flaws |= FLAW_UNREADABLE;
    bool cut_off = watch->ledger.flaws & FLAW_PRIVILEGED_EXEC;
    const char *gap = r < 0 ? flaw_name(FLAW_UNREADABLE) : NULL;
    publish(watch, now, cut_off ? flaw_name(FLAW_PRIVILEGED_EXEC) : gap);
    watch->ticket.cost_ns += thread_cpu_ns() - cpu_before;
    finish(watch, cut_off ? flaw_name(FLAW_PRIVILEGED_EXEC) : reason);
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
    watch->ticket.cost_ns = 0;
    watch->start_us = wall_us(watch->watches, watch->read_ns);
    stream_begin(&watch->stream, watch->start_us);
}

static void on_tick(struct ticket *ticket)
{
    struct watch *watch = CONTAINER_OF(ticket, struct watch, ticket);
    uint64_t now;
    int r = ledger_collect(&watch->ledger, watch->watches->scheduler->round, &now);
    watch->failing_ns = r < 0 ? watch->failing_ns ?: now : 0;
    if (watch->ledger.flaws & FLAW_PRIVILEGED_EXEC ||
        (r < 0 && now - watch->failing_ns > UNREADABLE_MAX_NS)) {
        watch_end(watch, flaw_name(FLAW_UNREADABLE));
        return;
    }
    /* The next sample covers a tick that is skipped, as is a first one too short to mean much. */
    if (r < 0 || (watch->ticks == 0 && now - watch->read_ns < watch->options.interval_ns / 10))
        return;

    publish(watch, now, NULL);
    if (++watch->ticks == watch->options.samples)
        finish(watch, "samples");
    else if (!charge_log(watch))
        finish(watch, "log-quota");
    else if (nearly_overflowing(&watch->ledger))
        renew(watch);
}

static void on_attached(struct binding *binding, struct tap *tap, const struct error *error)
{
    struct watch *watch = binding->owner;
    if (tap) { /* the first to use a source pays for its opening */
        watch->ticket.cost_ns += tap->source->opening_cost_ns;
        tap->source->opening_cost_ns = 0;
    }
    watch->hooks->bound(watch, error);
}

static void on_missed(struct binding *binding, const struct cpuset *cpus, uint64_t since_ns)
{
    struct watch *watch = binding->owner;
    if (!watch->stream.begun)
        return;
    watch->ledger.flaws |= FLAW_CPU_ADDED;
    static const struct tally unknown[EVENTS_MAX];
    json_auto_t *fields =
        json_pack("{s:s, s:o}", "reason", flaw_name(FLAW_CPU_ADDED), "cpus", json_cpuset(cpus));
    uint64_t now = monotonic_ns();
    stream_prepare(&watch->stream);
    stream_advance(&watch->stream, wall_us(watch->watches, now), 0);
    stream_gap(&watch->stream, now - since_ns, NO_CPU, unknown, fields);
}

static void on_scope_ended(struct binding *binding)
{
    watch_end(binding->owner, binding->spec.scope->kind == SCOPE_PROCESS ? "exited" : "removed");
}

void watch_bind(struct watch *watch, struct scope *scope)
{
    static const struct binding_hooks hooks = {on_attached, on_missed, on_scope_ended};
    const struct watch_options *options = &watch->options;
    struct binding model = {
        .hooks = &hooks,
        .owner = watch,
        .scheduler = watch->watches->scheduler,
        .ledger = &watch->ledger,
        .spec.scope = scope,
        .spec.recipe = watch->recipe,
        .spec.user = watch->user,
        .spec.from_exec = options->from_exec,
        .spec.max_descriptors = account_descriptors_left(watch->account),
        .by_cpu = scope->kind != SCOPE_PROCESS || options->per_cpu || options->cpus,
        .wanted = options->cpus,
    };
    struct binding *binding;
    struct error error;
    if (binding_new(&model, &binding, &error) < 0) {
        watch->hooks->bound(watch, &error);
        return;
    }
    LIST_INSERT_HEAD(&watch->bindings, binding, link);
    binding_start(binding);
}

int watch_begin(struct watch *watch, struct error *error)
{
    struct watches *watches = watch->watches;
    size_t descriptors = ledger_descriptors(&watch->ledger);
    int r = account_add_descriptors(watch->account, descriptors, error);
    if (r < 0)
        return r;
    watch->charged = descriptors;
    watch->ticket.weight = descriptors + 1;
    if ((watch->options.interval_ns > 0 &&
         ticker_add(&watches->ticker, watch->options.interval_ns, &watch->ticket) < 0) ||
        !tsearch(watch->stream.identity.watch, &watches->by_id, compare_ids))
        return error_memory(error);
    TAILQ_INSERT_TAIL(&watches->list, watch, link);
    watches->n++;

    watch->read_ns = monotonic_ns();
    struct tap *tap;
    LIST_FOREACH(tap, &watch->ledger.taps, link) {
        /* Counters that wait for an exec hold nothing that is not the watch's. */
        if (!watch->options.from_exec &&
            ledger_skip(&watch->ledger, tap, watches->scheduler->round) == 0)
            watch->read_ns = tap->source->read_ns;
    }
    watch->start_us = wall_us(watches, watch->read_ns);
    stream_begin(&watch->stream, watch->start_us);
    return 0;
}

int watch_new(struct watches *watches, json_t *target, struct recipe *recipe,
              const struct watch_options *options, const struct user *user, struct watch **result,
              struct error *error)
{
    struct watch *watch = malloc(sizeof(*watch));
    if (!watch)
        return error_memory(error);
    AUTO_BUFFER struct buffer members = {0};
    json_add_members(&members, target);
    *watch = (struct watch){
        .ticket.tick = on_tick,
        .watches = watches,
        .stream.identity.schema = &recipe->schema,
        .stream.identity.target = strdup(buffer_text(&members)),
        .stream.identity.target_size = members.size,
        .stream.scratch = &watches->scratch,
        .stream.describe = describe_stream,
        .options = *options,
        .recipe = recipe_ref(recipe),
        .user = *user,
        .target = json_incref(target),
    };
    watch->options.cpus = options->cpus ? malloc(sizeof(struct cpuset)) : NULL;
    if (ledger_init(&watch->ledger, &recipe->plan, options->per_cpu) < 0 || members.failed ||
        !watch->stream.identity.target || (options->cpus && !watch->options.cpus)) {
        watch_free(watch);
        return error_memory(error);
    }
    if (options->cpus)
        *watch->options.cpus = *options->cpus;
    watch->stream.totals = watch->ledger.totals;
    stream_rename(&watch->stream);
    *result = watch;
    return 0;
}

void watch_free(struct watch *watch)
{
    if (!watch)
        return;
    ticker_remove(&watch->watches->ticker, &watch->ticket);
    struct binding *binding;
    LIST_FOREACH_SAFE(binding, &watch->bindings, link)
        binding_free(binding);
    stream_destroy(&watch->stream);
    ledger_destroy(&watch->ledger);
    account_remove_watch(watch->account, watch->charged);
    recipe_unref(watch->recipe);
    json_decref(watch->target);
    free(watch->options.cpus);
    free(watch);
}
