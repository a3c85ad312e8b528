/* The budget, slices and pauses. The script has four counters, so the budget is two. */
#include "daemon/watch/paused.h"
#include "tests/unit/fixture.h"
#include "tests/unit/unit.h"

/* 100 ns pass, in which rN occurs 10 N times. */
static void run(int cpu)
{
    static const char *const events[] = {"r1", "r2", "r3", "r4"};
    script_elapse(cpu, 100, 100);
    for (size_t i = 0; i < ARRAY_SIZE(events); i++)
        script_count(cpu, events[i], 10 * (i + 1));
}

static const json_t *sample_of(struct watch *watch, const struct recorder *sink)
{
    size_t next = recorder_size(sink);
    fixture_tick(watch);
    return recorder_at(sink, next);
}

static const json_t *summary_of(struct watch *watch, const struct recorder *sink)
{
    fixture_end(watch);
    return recorder_at(sink, recorder_size(sink) - 1);
}

static void set_budget(unsigned counters)
{
    scheduler_configure(fixture_scheduler(), (struct budget){counters, false}, NULL);
    multiplexer_settle(&fixture_scheduler()->multiplexer);
}

TEST(groups_within_the_budget_are_exact)
{
    struct recorder *sink = recorder_new();
    struct watch *watch = fixture_watch("r1,r2", sink);
    run(fixture_cpu());
    const json_t *sample = sample_of(watch, sink);
    assert_fields(sample, "{'counts':{'r1':10,'r2':20}}");
    assert_null(json_object_get(sample, "coverage"));
    assert_int_equal(cpuset_count(&fixture_scheduler()->multiplexer.sliced), 0);
}

TEST(sliced_groups_are_scaled_by_a_clock_that_stays_on)
{
    struct recorder *sink = recorder_new();
    struct watch *watch = fixture_watch("r1,r2,r3,r4", sink);
    for (size_t tick = 0; tick < 2; tick++) {
        for (size_t slice = 0; slice < 4; slice++) {
            assert_int_equal(script_enabled_counters(fixture_cpu()), 2);
            run(fixture_cpu());
            fixture_next_slice();
        }
        assert_fields(sample_of(watch, sink), "{'counts':{'r1':40,'r2':80,'r3':120,'r4':160},"
                                              "'coverage':{'r1':0.5,'r2':0.5,'r3':0.5,'r4':0.5}}");
    }
    assert_fields(summary_of(watch, sink),
                  "{'complete':true,'totals':{'r1':80,'r2':160,'r3':240,'r4':320}}");
}

TEST(a_first_tick_before_every_group_has_had_a_turn_is_left_to_the_next)
{
    struct recorder *sink = recorder_new();
    struct watch *watch = fixture_watch("r1,r2,r3,r4", sink);
    run(fixture_cpu());
    fixture_tick(watch);
    assert_int_equal(recorder_size(sink), 1);
    fixture_next_slice();
    run(fixture_cpu());
    assert_fields(sample_of(watch, sink), "{'counts':{'r1':20,'r2':40,'r3':60,'r4':80}}");
    assert_fields(summary_of(watch, sink), "{'complete':true}");
}

TEST(watches_share_the_budget_and_get_it_back)
{
    struct recorder *sink = recorder_new();
    struct watch *watch = fixture_watch("r1,r2", sink),
                 *other = fixture_watch("r3", recorder_new());
    for (size_t slice = 0; slice < 2; slice++) {
        assert_in_range(script_enabled_counters(fixture_cpu()), 1, 2);
        run(fixture_cpu());
        fixture_next_slice();
    }
    fixture_end(other);
    multiplexer_settle(&fixture_scheduler()->multiplexer);
    assert_fields(sample_of(watch, sink),
                  "{'counts':{'r1':20,'r2':40},'coverage':{'r1':0.5,'r2':0.5}}");
    run(fixture_cpu());
    const json_t *sample = sample_of(watch, sink);
    assert_fields(sample, "{'counts':{'r1':10,'r2':20}}");
    assert_null(json_object_get(sample, "coverage"));
}

static void finish_change(const struct scheduler *scheduler)
{
    while (scheduler->multiplexer.changed > 0)
        require(sd_event_run(scheduler->scopes.loop, UINT64_MAX) > 0);
}

TEST(a_wide_node_changes_slices_over_several_turns)
{
    const struct scheduler *scheduler = fixture_scheduler();
    fixture_accumulator("r1,r2,r3,r4", false);
    fixture_attach("0-99");
    finish_change(scheduler);
    const struct source *source = LIST_FIRST(&scheduler->multiplexer.sources);
    for (size_t slice = 0; slice < 2; slice++) {
        enum mux_position before = source_mux_state(source, 0, 1)->state;
        fixture_next_slice();
        assert_int_equal(source_mux_state(source, 99, 1)->state, before);
        finish_change(scheduler);
        for (size_t row = 0; row < 100; row++) {
            assert_int_not_equal(source_mux_state(source, row, 1)->state, before);
            assert_int_equal(source_mux_state(source, row, 2)->state, before);
        }
    }
}

TEST(a_group_that_nobody_reads_goes_off)
{
    struct recorder *sink = recorder_new();
    struct watch *wide = fixture_watch("r1,r2,r3", recorder_new());
    size_t open = script_open_counters();
    struct watch *narrow = fixture_watch("r3", sink);
    fixture_end(wide);
    multiplexer_settle(&fixture_scheduler()->multiplexer);
    assert_int_equal(script_open_counters(), open);
    assert_int_equal(script_enabled_counters(fixture_cpu()), 1);
    run(fixture_cpu());
    assert_fields(sample_of(narrow, sink), "{'counts':{'r3':30}}");
}

TEST(a_paused_stretch_is_unknown_and_spoils_neither_side)
{
    struct recorder *sink = recorder_new();
    struct watch *watch = fixture_watch("r1,faults", sink);
    struct paused paused = {.cpus = fixture_scheduler()->online, .uid = 7};
    run(fixture_cpu());
    watches_pause(watch->watches, &paused);
    assert_fields(recorder_at(sink, 1), "{'counts':{'r1':10,'faults':0}}");
    assert_int_equal(script_enabled_counters(fixture_cpu()), 0);

    run(fixture_cpu());
    script_count(fixture_cpu(), "faults", 3);
    watches_unpause(watch->watches, &paused);
    assert_fields(recorder_at(sink, 2), "{'type':'sample','counts':{'r1':null,'faults':3}}");
    assert_fields(recorder_at(sink, 3), "{'type':'gap','reason':'paused','uid':7}");

    run(fixture_cpu());
    assert_fields(sample_of(watch, sink), "{'counts':{'r1':10,'faults':0}}");
    assert_fields(summary_of(watch, sink),
                  "{'incomplete':['paused'],'totals':{'r1':20,'faults':3}}");
}

TEST(a_few_paused_cpus_are_estimated_at_the_others_rate)
{
    struct accumulator *accumulator = fixture_accumulator("r1", false);
    struct cpuset paused = {{1}};
    struct tally row;
    scheduler_pause(fixture_scheduler(), &paused, &(struct cpuset){0});
    fixture_attach("0-3");
    assert_int_equal(script_enabled_counters(0), 0);
    for (int cpu = 0; cpu < 4; cpu++)
        run(cpu);
    assert_ok(fixture_collect());
    require(accumulator_settle(accumulator, 0, accumulator->n_slots, &row) && row.known);
    assert_int_equal(row.count, 40);
    assert_int_equal(row.running, 300);
    assert_int_equal(row.enabled, 400);
}

TEST(a_higher_budget_ends_the_slicing)
{
    fixture_watch("r1,r2,r3,r4", recorder_new());
    set_budget(4);
    assert_int_equal(script_enabled_counters(fixture_cpu()), 4);
    assert_int_equal(cpuset_count(&fixture_scheduler()->multiplexer.sliced), 0);
}

TEST(a_dedicated_counter_is_outside_the_budget)
{
    script.cycle_counter = true;
    fixture_probe();
    fixture_watch("cycles,r1,r2", recorder_new());
    assert_int_equal(script_enabled_counters(fixture_cpu()), 3);
}

static void check_capacity(unsigned general, bool dedicated)
{
    const struct core *core = fixture_scheduler()->plan_cache.machine.cores;
    for (int checks = 0; checks <= 1; checks++) {
        script.checks_group = checks;
        fixture_probe();
        assert_int_equal(core->general, general);
        assert_int_equal(core->dedicated[DEDICATED_CYCLES], dedicated);
    }
}

TEST(the_watchdog_takes_the_cycle_counter_or_else_a_general_one)
{
    check_capacity(4, false);
    script.cycle_counter = true;
    check_capacity(4, true);
    script_watchdog();
    check_capacity(4, false);
    script.cycle_counter = false;
    check_capacity(3, false);
}

TEST(a_group_over_a_lowered_budget_serves_no_new_watch)
{
    set_budget(4);
    struct watch *old = fixture_watch("r1,r2,r3,r4", recorder_new());
    set_budget(2);
    fixture_watch("r1,r2,r3,r4", recorder_new());
    fixture_end(old);
    multiplexer_settle(&fixture_scheduler()->multiplexer);
    assert_int_equal(script_enabled_counters(fixture_cpu()), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(groups_within_the_budget_are_exact),
        FIXTURE_TEST(sliced_groups_are_scaled_by_a_clock_that_stays_on),
        FIXTURE_TEST(watches_share_the_budget_and_get_it_back),
        FIXTURE_TEST(a_first_tick_before_every_group_has_had_a_turn_is_left_to_the_next),
        FIXTURE_TEST(a_wide_node_changes_slices_over_several_turns),
        FIXTURE_TEST(a_group_that_nobody_reads_goes_off),
        FIXTURE_TEST(a_paused_stretch_is_unknown_and_spoils_neither_side),
        FIXTURE_TEST(a_few_paused_cpus_are_estimated_at_the_others_rate),
        FIXTURE_TEST(a_higher_budget_ends_the_slicing),
        FIXTURE_TEST(a_dedicated_counter_is_outside_the_budget),
        FIXTURE_TEST(the_watchdog_takes_the_cycle_counter_or_else_a_general_one),
        FIXTURE_TEST(a_group_over_a_lowered_budget_serves_no_new_watch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
