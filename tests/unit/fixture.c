#include "tests/unit/fixture.h"

#include "daemon/source/perf/perf_source.h"
#include "daemon/watch/watch.h"
#include "tests/unit/unit.h"

static const struct user admin = {.admin = true};

static struct fixture {
    sd_event *loop;
    struct scheduler scheduler;
    struct watches watches;
    struct scope *system;
    struct cached_plan *cached_plan; /* the accumulator's */
    struct accumulator accumulator;
    struct sink_list unflushed;
    struct recorder recorders[4];
    size_t n_recorders;
} fixture;

static uint64_t next_round(void)
{
    return ++fixture.scheduler.round;
}

static void wait_for_workers(void)
{
    const uint64_t patience_us = 30000000;
    while (scheduler_busy(&fixture.scheduler)) {
        next_round();
        require(sd_event_run(fixture.loop, patience_us) > 0);
    }
}

int fixture_setup(void **state)
{
    struct error error;
    script_setup(state);
    fixture = (struct fixture){0};
    require(sd_event_new(&fixture.loop) >= 0);
    require(watches_init(&fixture.watches, &fixture.scheduler, fixture.loop) >= 0);
    fixture.scheduler.source_ops = &perf_source_ops;
    assert_ok(scheduler_init(&fixture.scheduler, fixture.loop, &error));
    fixture.system = scope_of_system(&fixture.scheduler.scopes);
    return 0;
}

int fixture_teardown(void **state)
{
    for (struct watch *watch; (watch = TAILQ_FIRST(&fixture.watches.list));)
        fixture_end(watch);
    accumulator_destroy(&fixture.accumulator);
    cached_plan_unref(fixture.cached_plan);
    scope_unref(fixture.system);
    wait_for_workers();
    watches_destroy(&fixture.watches);
    scheduler_destroy(&fixture.scheduler);
    sd_event_unref(fixture.loop);
    for (size_t i = 0; i < fixture.n_recorders; i++)
        json_decref(fixture.recorders[i].records);
    return script_teardown(state);
}

void fixture_probe(void)
{
    probe_machine(&fixture.scheduler.plan_cache.machine);
}

struct scheduler *fixture_scheduler(void)
{
    return &fixture.scheduler;
}

void fixture_next_slice(void)
{
    const uint64_t patience_us = 30000000;
    for (uint64_t slice = fixture.scheduler.multiplexer.slice;
         fixture.scheduler.multiplexer.slice == slice;)
        require(sd_event_run(fixture.loop, patience_us) > 0);
}

static struct cached_plan *cached_plan_for(const char *events)
{
    struct cached_plan *cached_plan;
    struct error error;
    assert_ok(plan_cache_build(&fixture.scheduler.plan_cache,
                               &(struct plan_key){events, MODE_ALL, REACH_SYSTEM, false}, NULL,
                               &cached_plan, &error));
    return cached_plan;
}

struct accumulator *fixture_accumulator(const char *events, bool by_cpu)
{
    fixture.cached_plan = cached_plan_for(events);
    accumulator_init(&fixture.accumulator, &fixture.cached_plan->plan, by_cpu);
    return &fixture.accumulator;
}

static void on_settled(UNUSED struct claim *claim, struct source *source, UNUSED bool fresh,
                       UNUSED const struct error *error)
{
    struct cursor *cursor;
    require(source);
    accumulator_attach(&fixture.accumulator, fixture.cached_plan->plan.parts, source, NULL,
                       &cursor);
}

void fixture_attach(const char *cpus)
{
    struct cpuset set;
    assert_ok(cpuset_parse(cpus, &set));
    struct source_spec spec = {
        .scope = fixture.system,
        .cached_plan = fixture.cached_plan,
        .part = fixture.cached_plan->plan.parts,
        .cpus = &set,
        .user = admin,
        .max_descriptors = SIZE_MAX,
    };
    struct claim claim = {.settled = on_settled};
    wait_for_workers();
    scheduler_claim(&fixture.scheduler, &spec, &claim);
    wait_for_workers();
}

int fixture_collect(void)
{
    uint64_t read_ns;
    int r = accumulator_collect(&fixture.accumulator, next_round(), &read_ns);
    wait_for_workers();
    return r;
}

static bool recorder_has_room(struct sink *sink)
{
    return !CONTAINER_OF(sink, struct recorder, sink)->full;
}

static void recorder_put(struct sink *sink, const char *record, size_t size)
{
    json_t *records = CONTAINER_OF(sink, struct recorder, sink)->records;
    assert_ok(
        json_array_append_new(records, json_loadb(record, size, JSON_REJECT_DUPLICATES, NULL)));
}

struct recorder *recorder_new(void)
{
    static const struct sink_type type = {
        .has_room = recorder_has_room, .put = recorder_put, .lag_reason = RECORDER_LAG};
    require(fixture.n_recorders < ARRAY_SIZE(fixture.recorders));
    struct recorder *recorder = &fixture.recorders[fixture.n_recorders++];
    sink_init(&recorder->sink, &type, &fixture.unflushed);
    recorder->records = json_array();
    return recorder;
}

size_t recorder_size(const struct recorder *recorder)
{
    return json_array_size(recorder->records);
}

const json_t *recorder_at(const struct recorder *recorder, size_t index)
{
    require(index < recorder_size(recorder));
    return json_array_get(recorder->records, index);
}

static void on_bound(struct watch *watch, const struct error *error)
{
    struct error own;
    require(!error);
    assert_ok(watch_begin(watch, &own));
}

struct watch *fixture_watch(const char *events, struct recorder *first)
{
    static const struct watch_hooks hooks = {.bound = on_bound};
    /* With no interval, the only ticks are the test's. */
    static const struct watch_options options = {0};
    json_auto_t *target = watch_target(fixture.system);
    struct cached_plan *cached_plan = cached_plan_for(events);
    struct watch *watch = watch_new(&fixture.watches, target, cached_plan, &options, &admin);
    cached_plan_unref(cached_plan);
    watch->hooks = &hooks;
    fixture_subscribe(watch, first);
    next_round();
    watch_bind(watch, fixture.system);
    watch_settle(watch);
    wait_for_workers();
    return watch;
}

int fixture_cpu(void)
{
    return cpuset_next(&fixture.scheduler.online, -1);
}

void fixture_subscribe(struct watch *watch, struct recorder *recorder)
{
    require(feed_new(&watch->stream, &recorder->sink));
}

void fixture_tick(struct watch *watch)
{
    next_round();
    watch->tick_timer.tick(&watch->tick_timer);
}

void fixture_end(struct watch *watch)
{
    next_round();
    watch_end(watch, "stopped");
}

struct watch *fixture_find(const char *id)
{
    return watches_find(&fixture.watches, id);
}
