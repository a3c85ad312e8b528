/* Which foreign events fit, and what giving way switches off. The script has four counters. */
#include <sys/eventfd.h>

#include "daemon/jobs/registry.h"
#include "daemon/source/foreign.h"
#include "daemon/watch/paused.h"
#include "tests/unit/fixture.h"
#include "tests/unit/unit.h"
#include "util/clock.h"

#define ON_CPU 0
#define TASK 1
#define OTHER_TASK 2

static struct foreign_event events[16];
static size_t n_events;

static int setup(void **state)
{
    n_events = 0;
    return fixture_setup(state);
}

#define GIVE_WAY_TEST(name) cmocka_unit_test_setup_teardown(name, setup, fixture_teardown)

static void open_events(size_t n, struct foreign_event model)
{
    model.pmu_type = model.pmu_type ?: PERF_TYPE_RAW;
    model.type = model.config ? PERF_TYPE_RAW : PERF_TYPE_HARDWARE; /* or else cycles */
    require(n_events + n <= ARRAY_SIZE(events));
    while (n-- > 0)
        events[n_events++] = model;
}

static void open_on(uint64_t context, int cpu, size_t n)
{
    open_events(n, (struct foreign_event){.context = context, .cpu = cpu, .config = 0xc5});
}

static bool fit(const char *cpus)
{
    struct multiplexer *mux = &fixture_scheduler()->multiplexer;
    struct cpuset set;
    assert_ok(cpuset_parse(cpus, &set));
    multiplexer_settle(mux);
    struct map measured = {0};
    bool fits = foreign_events_fit(mux, &measured, events, n_events, &set);
    assert_int_equal(foreign_events_fit(mux, &measured, events, n_events, &set), fits);
    map_free(&measured, free);
    return fits;
}

static void hold(const char *held, const char *cpus)
{
    fixture_accumulator(held, false);
    fixture_attach(cpus);
}

TEST(a_task_has_the_counters_that_hpcd_leaves)
{
    hold("r1", "0-1");
    open_on(TASK, -1, 3);
    open_on(OTHER_TASK, -1, 3);
    assert_true(fit("0-1"));
    open_on(TASK, -1, 1);
    assert_false(fit("0-1"));
    assert_true(fit("2-3"));
}

TEST(there_is_nothing_to_give_up_for_software_events_or_another_pmu)
{
    hold("faults", "0");
    open_on(TASK, -1, 5);
    assert_true(fit("0"));
    fixture_watch("r1", recorder_new());
    assert_false(fit("0-1023"));
    n_events = 0;
    open_events(5, (struct foreign_event){.context = TASK, .cpu = -1, .config = 9, .pmu_type = 99});
    assert_true(fit("0-1023"));
}

TEST(events_add_up_only_on_the_same_cpu)
{
    hold("r1,r2", "0-2");
    for (int cpu = 0; cpu < 3; cpu++)
        open_on(TASK, cpu, 1);
    open_on(TASK, -1, 1);
    assert_true(fit("0-2"));
    open_on(ON_CPU, 2, 1);
    assert_true(fit("0-1"));
    assert_false(fit("2"));
}

TEST(inherited_events_add_to_a_tasks_own)
{
    hold("r1", "0");
    open_on(TASK, -1, 2);
    open_events(2, (struct foreign_event){
                       .context = OTHER_TASK, .inherits_from = TASK, .cpu = -1, .config = 9});
    assert_true(fit("0"));
    events[0].inheritable = events[1].inheritable = true;
    assert_false(fit("0"));
}

TEST(one_cycle_counter_serves_one_event)
{
    script.cycle_counter = true;
    fixture_probe();
    hold("cycles,r1", "0");
    open_on(TASK, -1, 3);
    assert_true(fit("0"));
    open_events(1, (struct foreign_event){.context = TASK, .cpu = -1});
    assert_false(fit("0"));
}

TEST(events_that_fit_few_counters_are_judged_as_the_kernel_would)
{
    script_ice_lake();
    fixture_probe();
    hold("r01d1,r02d1", "0");
    open_on(TASK, -1, 3);
    open_events(2, (struct foreign_event){.context = TASK, .cpu = -1, .config = 0x04d1});
    assert_true(fit("0"));
    assert_true(script_rival_runs(0, "r04d1,r08d1"));
    open_events(1, (struct foreign_event){.context = TASK, .cpu = -1, .config = 0x10d1});
    assert_false(fit("0"));
    assert_false(script_rival_runs(0, "r04d1,r08d1,r10d1"));
    scheduler_pause(fixture_scheduler(), &(struct cpuset){0}, &(struct cpuset){{1}});
    assert_true(script_rival_runs(0, "r04d1,r08d1,r10d1"));
}

TEST(an_exclusive_event_fits_beside_nothing)
{
    hold("r1", "0");
    open_on(TASK, -1, 1);
    events->exclusive = true;
    assert_false(fit("0"));
}

TEST(sliced_groups_hold_only_the_budget)
{
    hold("r1,r2,r3,r4,r5", "0");
    open_on(TASK, -1, 2);
    assert_true(fit("0"));
    open_on(TASK, -1, 1);
    assert_false(fit("0"));
}

TEST(a_yielded_cpu_is_judged_as_if_hpcd_were_back)
{
    struct scheduler *scheduler = fixture_scheduler();
    const struct cpuset none = {0}, first = {{1}};
    hold("r1,r2,r3", "0-1");
    open_on(TASK, -1, 3);
    scheduler_pause(scheduler, &none, &first);
    assert_int_equal(script_enabled_counters(0), 0);
    assert_in_range(script_enabled_counters(1), 1, 2);
    assert_false(cpuset_has(&scheduler->multiplexer.sliced, 0));
    assert_false(fit("0"));
    /* A pause that was asked for leaves nothing to give up. */
    scheduler_pause(scheduler, &first, &none);
    assert_true(fit("0"));
    scheduler_pause(scheduler, &none, &none);
    assert_in_range(script_enabled_counters(0), 1, 2);
}

static void run(void)
{
    script_elapse(fixture_cpu(), 100, 100);
    script_count(fixture_cpu(), "r1", 10);
}

TEST(an_automatic_pause_is_on_the_record_and_names_nobody)
{
    struct recorder *sink = recorder_new();
    struct watch *watch = fixture_watch("r1", sink);
    struct paused paused = {.cpus = fixture_scheduler()->online, .automatic = true};
    run();
    watches_pause(watch->watches, &paused);
    assert_false(watches_pause_covers(watch->watches, NULL));
    assert_false(fixture_scheduler()->plan_cache.setup.plan.hands_off);
    run();
    /* As job.show does: the last collection of the pause then finds nothing new. */
    uint64_t read_ns;
    assert_ok(accumulator_collect(&watch->accumulator, ++fixture_scheduler()->round, &read_ns));
    watches_unpause(watch->watches, &paused);
    run();
    fixture_end(watch);
    assert_fields(recorder_at(sink, 1), "{'counts':{'r1':10}}");
    assert_fields(recorder_at(sink, 2), "{'type':'sample','counts':{'r1':null}}");
    assert_fields(recorder_at(sink, 3), "{'type':'gap','reason':'paused','automatic':true}");
    assert_null(json_object_get(recorder_at(sink, 3), "uid"));
    assert_fields(recorder_at(sink, recorder_size(sink) - 1),
                  "{'incomplete':['paused'],'totals':{'r1':20}}");
}

#define LISTING_NS (GIVE_WAY_BURST_NS / 10)

static int list_slowly(void *listings, UNUSED struct buffer *list)
{
    for (uint64_t until = thread_cpu_ns() + LISTING_NS; thread_cpu_ns() < until;)
        continue;
    ++*(uint64_t *)listings;
    return 0;
}

TEST(endless_changes_take_only_their_share_of_a_cpu)
{
    struct watch *watch = fixture_watch("r1", recorder_new());
    struct jobs jobs;
    struct error error;
    jobs_init(&jobs, watch->watches, NULL, NULL, NULL);
    AUTO_CLOSE int always_readable = eventfd(1, 0);
    uint64_t listings = 0, began = monotonic_ns();
    assert_ok(give_way_start(&jobs.give_way, always_readable, list_slowly, &listings, &error));
    /* The last of them comes after the burst, when its timer says so. */
    while (listings < 12)
        require(sd_event_run(jobs.searches.scopes->loop, 30000000) > 0);
    assert_true((listings - 1) * LISTING_NS <=
                GIVE_WAY_BURST_NS + (monotonic_ns() - began) / GIVE_WAY_SHARE);
    fixture_end(watch);
    jobs_destroy(&jobs);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        GIVE_WAY_TEST(a_task_has_the_counters_that_hpcd_leaves),
        GIVE_WAY_TEST(there_is_nothing_to_give_up_for_software_events_or_another_pmu),
        GIVE_WAY_TEST(events_add_up_only_on_the_same_cpu),
        GIVE_WAY_TEST(inherited_events_add_to_a_tasks_own),
        GIVE_WAY_TEST(one_cycle_counter_serves_one_event),
        GIVE_WAY_TEST(events_that_fit_few_counters_are_judged_as_the_kernel_would),
        GIVE_WAY_TEST(an_exclusive_event_fits_beside_nothing),
        GIVE_WAY_TEST(sliced_groups_hold_only_the_budget),
        GIVE_WAY_TEST(a_yielded_cpu_is_judged_as_if_hpcd_were_back),
        GIVE_WAY_TEST(an_automatic_pause_is_on_the_record_and_names_nobody),
        GIVE_WAY_TEST(endless_changes_take_only_their_share_of_a_cpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
