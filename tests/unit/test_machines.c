/* Where real drivers differ from the plain case: boxes, hybrid CPUs and Intel's topdown events. */
#include "daemon/watch/watch.h"
#include "tests/unit/fixture.h"
#include "tests/unit/unit.h"

#define AUTO_PLAN CLEANUP(plan_free)

static struct plan plan_of(const char *events, bool hands_off)
{
    struct plan plan;
    struct event_list list;
    struct error error;
    struct plan_setup setup = {&fixture_scheduler()->plan_cache.machine, BUDGET_DEFAULT, hands_off};
    AUTO_SETS struct sets *sets = NULL;
    assert_ok(sets_restore(
        "[s]\nevent branches\nevent branch-misses\nmetric m = branch-misses / branches", &sets,
        &error));
    assert_ok(event_list_parse(events, MODE_ALL, sets, &list, &error));
    assert_ok(plan_build(&plan, &list, REACH_SYSTEM, &setup, &error));
    return plan;
}

/* A digit for each event: its group. */
static void check_groups(const char *events, bool hands_off, const char *expected)
{
    AUTO_PLAN struct plan plan = plan_of(events, hands_off);
    AUTO_BUFFER struct buffer text = {0};
    for (size_t e = 0; e < plan.list.n; e++)
        buffer_printf(&text, "%d", plan_group_of(&plan, e));
    assert_string_equal(buffer_text(&text), expected);
}

#define THREE_ON_A_BOX "box/config=1/,box/config=2/,box/config=3/"

static void model_box(void)
{
    script.counters = 2;
    script_pmu_file("box/type", "20");
    script_pmu_file("box/cpumask", "0");
}

TEST(a_box_whose_driver_takes_any_group_is_not_taken_at_its_word)
{
    model_box();
    check_groups(THREE_ON_A_BOX, false, "001");
    check_groups(THREE_ON_A_BOX, true, "012");
}

TEST(a_box_whose_driver_checks_needs_no_free_counter_for_a_trial)
{
    model_box();
    script.checks_group = true;
    script.taken = 2;
    check_groups(THREE_ON_A_BOX, false, "001");
    check_groups(THREE_ON_A_BOX, true, "001");
}

static void model_hybrid(const char *online, const char *atoms)
{
    script.checks_group = true;
    script_file("sys/devices/system/cpu/online", online);
    script_pmu_file("cpu_core/type", "4");
    script_pmu_file("cpu_core/cpus", "0");
    script_pmu_file("cpu_atom/type", "10");
    script_pmu_file("cpu_atom/cpus", atoms);
}

TEST(an_event_that_one_type_of_core_lacks_does_not_pass_for_the_whole)
{
    model_hybrid("0-1", "1");
    fixture_probe();
    script.lacks = "branch-misses";
    script.lacks_on = "1";
    AUTO_PLAN struct plan alone = plan_of("branch-misses,branches", false);
    assert_null(alone.list.events[0].unavailable);
    assert_string_equal(alone.list.events[0].pmu, "cpu_core");
    assert_string_equal(alone.list.events[1].pmu, "");

    AUTO_PLAN struct plan ratio = plan_of("@s", false);
    assert_null(ratio.list.events[0].unavailable);
    require(ratio.list.events[1].unavailable);
    assert_contains(ratio.list.events[1].unavailable, "only some types of core");
}

TEST(events_are_tried_on_a_cpu_that_is_online_now)
{
    model_hybrid("0-2", "1-2");
    fixture_probe();
    model_hybrid("0,2", "2");
    script.lacks = "branches";
    script.lacks_on = "1";
    AUTO_PLAN struct plan plan = plan_of("branches", false);
    assert_int_equal(plan.list.events->cores, 3);
}

TEST(a_cpu_that_was_offline_when_the_plan_was_made_is_counted)
{
    model_hybrid("0-1", "1");
    fixture_probe();
    fixture_accumulator("branches", false); /* which keeps the plan, as the one for jobs is kept */
    model_hybrid("0-2", "1-2");
    fixture_watch("branches", recorder_new());
    for (int cpu = 0; cpu <= 2; cpu++)
        assert_int_equal(script_enabled_counters(cpu), 1);
}

static void model_topdown(void)
{
    script.has_topdown = true;
    script_pmu_file("cpu/type", "4");
    script_pmu_file("cpu/events/slots", "config=0x400");
    script_pmu_file("cpu/events/topdown-retiring", "config=0x8000");
    fixture_probe();
}

TEST(topdown_events_are_opened_behind_slots_and_take_no_general_counter)
{
    model_topdown();
    check_groups("r1,topdown-retiring,slots,r2", false, "1001");
    check_groups("r1,slots,topdown-retiring", false, "100");

    struct recorder *sink = recorder_new();
    struct watch *watch = fixture_watch("r1,r2,topdown-retiring", sink);
    assert_int_equal(script_enabled_counters(fixture_cpu()), 4);
    script_elapse(fixture_cpu(), 100, 100);
    script_count(fixture_cpu(), "slots", 500);
    script_count(fixture_cpu(), "topdown-retiring", 120);
    fixture_tick(watch);
    assert_fields(recorder_at(sink, 1), "{'counts':{'r1':0,'r2':0,'topdown-retiring':120}}");
}

TEST(the_fourth_fixed_counter_is_unavailable_where_there_is_none)
{
    script_pmu_file("cpu/type", "4");
    fixture_probe();
    AUTO_PLAN struct plan without = plan_of("core/fixed,config=0x3003/", false);
    assert_null(without.list.events[0].unavailable);
    assert_non_null(without.list.events[1].unavailable);
    model_topdown();
    AUTO_PLAN struct plan with = plan_of("core/fixed,config=0x3003/", false);
    assert_null(with.list.events[1].unavailable);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(a_box_whose_driver_takes_any_group_is_not_taken_at_its_word),
        FIXTURE_TEST(a_box_whose_driver_checks_needs_no_free_counter_for_a_trial),
        FIXTURE_TEST(an_event_that_one_type_of_core_lacks_does_not_pass_for_the_whole),
        FIXTURE_TEST(events_are_tried_on_a_cpu_that_is_online_now),
        FIXTURE_TEST(a_cpu_that_was_offline_when_the_plan_was_made_is_counted),
        FIXTURE_TEST(topdown_events_are_opened_behind_slots_and_take_no_general_counter),
        FIXTURE_TEST(the_fourth_fixed_counter_is_unavailable_where_there_is_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
