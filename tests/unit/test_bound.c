/* Registers that another tool zeroes, counts that wrap, and honest counts that look odd. */
#include "daemon/watch/watch.h"
#include "tests/unit/fixture.h"
#include "tests/unit/unit.h"

/* 10 ms pass on the CPU. */
static void run(int cpu)
{
    script_elapse(cpu, 10 * NS_PER_MS, 10 * NS_PER_MS);
    script_count(cpu, "faults", 1);
    script_count(cpu, "cycles", 3000);
    script_count(cpu, "r1", 10);
    script_count(cpu, "r2", 20);
    script_count(cpu, "r3", 30);
}

static const json_t *last_of(const struct recorder *sink)
{
    return recorder_at(sink, recorder_size(sink) - 1);
}

#define assert_sample(watch, sink, fields)    \
    do {                                      \
        fixture_tick(watch);                  \
        assert_fields(last_of(sink), fields); \
    } while (0)

#define assert_summary(watch, sink, fields)   \
    do {                                      \
        fixture_end(watch);                   \
        assert_fields(last_of(sink), fields); \
    } while (0)

/* The third tick is one that the quick tick would take. */
static void check_recovery(uint64_t jump)
{
    struct recorder *sink = recorder_new();
    struct watch *watch = fixture_watch("faults,cycles,r1", sink);
    for (int tick = 0; tick < 5; tick++) {
        if (tick == 2)
            script_zero(fixture_cpu(), jump);
        run(fixture_cpu());
        assert_sample(watch, sink,
                      tick == 2 ? "{'counts':{'faults':1,'cycles':null,'r1':null}}"
                                : "{'counts':{'faults':1,'cycles':3000,'r1':10}}");
        assert_true(tick == 2 || !json_object_get(last_of(sink), "coverage"));
    }
    assert_summary(watch, sink,
                   "{'incomplete':['disturbed'],'totals':{'faults':5,'cycles':12000,'r1':40}}");
}

TEST(a_jump_costs_one_sample_of_the_hardware_events)
{
    check_recovery(SCRIPT_JUMP);
}

TEST(so_do_cycles_that_stand_still)
{
    check_recovery(0);
}

TEST(a_disturbed_cpu_is_not_estimated_from_the_others)
{
    struct accumulator *accumulator = fixture_accumulator("r1", true);
    struct tally row;
    fixture_attach("0-3");
    for (int by_cpu = 0; by_cpu <= 1; by_cpu++) {
        script_zero(2, SCRIPT_JUMP);
        for (int cpu = 0; cpu < 4; cpu++)
            run(cpu);
        assert_ok(fixture_collect());
        for (size_t first = 0, n = by_cpu ? 1 : 4; first < 4; first += n) {
            require(accumulator_settle(accumulator, first, n, &row));
            assert_int_equal(row.known, by_cpu && first != 2);
            assert_int_equal(row.count, row.known ? 10 : 0);
        }
    }
    assert_int_equal(accumulator->flaws, FLAW_DISTURBED);
}

/* In 10,000 s the jump would be a possible count. */
static void run_for_hours(void)
{
    script_elapse(fixture_cpu(), 10000 * NS_PER_S, 10000 * NS_PER_S);
    script_count(fixture_cpu(), "r1", 7);
}

TEST(a_slow_watch_learns_of_it_from_a_quick_one_which_loses_no_more_for_that)
{
    struct recorder *quick_sink = recorder_new(), *slow_sink = recorder_new();
    struct watch *quick = fixture_watch("r1", quick_sink), *slow = fixture_watch("r1", slow_sink);
    fixture_tick(quick);
    fixture_tick(slow);
    script_zero(fixture_cpu(), SCRIPT_JUMP);
    run(fixture_cpu());
    assert_sample(quick, quick_sink, "{'counts':{'r1':null}}");
    run_for_hours();
    assert_sample(slow, slow_sink, "{'counts':{'r1':null}}");
    assert_sample(quick, quick_sink, "{'counts':{'r1':7}}");
    run(fixture_cpu());
    assert_sample(slow, slow_sink, "{'counts':{'r1':10}}");
}

static void fire_check(void)
{
    struct multiplexer *multiplexer = &fixture_scheduler()->multiplexer;
    fixture_scheduler()->round++;
    require(sd_event_source_get_enabled(multiplexer->check_timer, NULL) > 0);
    assert_ok(sd_event_source_set_time(multiplexer->check_timer, 1));
    for (uint64_t before = multiplexer->checked_ns; multiplexer->checked_ns == before;)
        require(sd_event_run(sd_event_source_get_event(multiplexer->check_timer), UINT64_MAX) > 0);
}

TEST(counters_that_nobody_reads_are_checked_and_the_others_are_left_alone)
{
    struct recorder *sink = recorder_new();
    struct watch *watch = fixture_watch("r1", sink);
    run(fixture_cpu());
    assert_sample(watch, sink, "{'counts':{'r1':10}}");
    unsigned reads = script.reads;
    fire_check();
    assert_int_equal(script.reads, reads);

    script_zero(fixture_cpu(), SCRIPT_JUMP);
    run(fixture_cpu());
    fire_check();
    run_for_hours();
    assert_sample(watch, sink, "{'counts':{'r1':null}}");
    run(fixture_cpu());
    assert_sample(watch, sink, "{'counts':{'r1':10}}");
}

TEST(a_group_that_waits_for_its_turn_is_not_estimated_from_a_jump)
{
    struct recorder *sink = recorder_new();
    struct watch *watch = fixture_watch("r1,r2,r3", sink);
    for (int tick = 0; tick < 6; tick++) {
        if (tick == 2)
            script_zero(fixture_cpu(), SCRIPT_JUMP);
        script_elapse(fixture_cpu(), 100, 100);
        fixture_next_slice();
        fixture_tick(watch);
    }
    fixture_end(watch);
    const json_t *totals = json_object_get(last_of(sink), "totals");
    assert_int_equal(json_get_u64(totals, "r1") + json_get_u64(totals, "r3"), 0);
}

TEST(the_highest_real_rates_and_a_count_ahead_of_its_time_are_believed)
{
    struct recorder *sink = recorder_new();
    struct watch *watch = fixture_watch("faults,cycles,r1", sink);
    /* 9 GHz, and 96 floating-point operations in each cycle. */
    script_elapse(fixture_cpu(), 10 * NS_PER_S, 10 * NS_PER_S);
    script_count(fixture_cpu(), "cycles", 90 * NS_PER_S);
    script_count(fixture_cpu(), "r1", 96 * (90 * NS_PER_S));
    script_count(fixture_cpu(), "faults", SCRIPT_JUMP);
    fixture_tick(watch);
    script_count(fixture_cpu(), "cycles", 9 * NS_PER_S);
    fixture_tick(watch);
    assert_summary(watch, sink,
                   "{'complete':true,'totals':{'faults':140737488355327,'cycles':99000000000,"
                   "'r1':8640000000000}}");
}

TEST(cycles_in_one_mode_may_be_0_and_so_may_any_that_did_not_run)
{
    struct recorder *sink = recorder_new();
    struct watch *watch = fixture_watch("cycles:u,instructions:k", sink);
    script_elapse(fixture_cpu(), NS_PER_S, NS_PER_S);
    assert_summary(watch, sink, "{'complete':true,'totals':{'cycles:u':0,'instructions:k':0}}");

    watch = fixture_watch("cycles", sink);
    fixture_tick(watch);
    script_elapse(fixture_cpu(), NS_PER_S, 0);
    assert_summary(watch, sink, "{'incomplete':['not-scheduled']}");
}

/* 20 days at 500 W in each tick, which renews the stream at every other one. */
TEST(energy_is_counted_through_two_wraps)
{
    const uint64_t step = UINT64_C(3) << 60;
    script_file("sys/devices/system/cpu/online", "0");
    script_pmu_file("power/type", "20");
    script_pmu_file("power/cpumask", "0");
    struct recorder *sink = recorder_new();
    struct watch *watch = fixture_watch("power/config=2/", sink);
    for (int tick = 0; tick < 11; tick++) {
        size_t next = recorder_size(sink);
        script_elapse(0, 20 * NS_PER_DAY, 20 * NS_PER_DAY);
        script_count(0, "power/config=2/", step);
        fixture_tick(watch);
        const json_t *counts = json_object_get(recorder_at(sink, next), "counts");
        assert_int_equal(json_get_u64(counts, "power/config=2/"), step);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(a_jump_costs_one_sample_of_the_hardware_events),
        FIXTURE_TEST(so_do_cycles_that_stand_still),
        FIXTURE_TEST(a_disturbed_cpu_is_not_estimated_from_the_others),
        FIXTURE_TEST(a_slow_watch_learns_of_it_from_a_quick_one_which_loses_no_more_for_that),
        FIXTURE_TEST(counters_that_nobody_reads_are_checked_and_the_others_are_left_alone),
        FIXTURE_TEST(a_group_that_waits_for_its_turn_is_not_estimated_from_a_jump),
        FIXTURE_TEST(the_highest_real_rates_and_a_count_ahead_of_its_time_are_believed),
        FIXTURE_TEST(cycles_in_one_mode_may_be_0_and_so_may_any_that_did_not_run),
        FIXTURE_TEST(energy_is_counted_through_two_wraps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
