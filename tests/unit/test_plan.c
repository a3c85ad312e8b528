#include "pmu/plan.h"
#include "tests/unit/scripted_pmu.h"
#include "tests/unit/unit.h"

#define AUTO_PLAN CLEANUP(plan_free)

#define ALL_COUNTERS ((struct budget){100, true})

static int build_for(struct plan *plan, const char *events, enum event_mode mode, enum reach reach,
                     struct budget budget, struct error *error)
{
    struct machine machine;
    struct event_list list;
    AUTO_SETS struct sets *sets = NULL;
    probe_machine(&machine);
    assert_ok(sets_restore("[ratio]\nevent r1\nevent r2\nevent r3\nevent r4\nmetric m = r1 / r4\n",
                           &sets, error));
    assert_ok(event_list_parse(events, mode, sets, &list, error));
    return plan_build(plan, &list, reach, &(struct plan_setup){&machine, budget, false}, error)
               ?: plan_check_useful(plan, error);
}

static int build(struct plan *plan, const char *events, enum event_mode mode, struct error *error)
{
    return build_for(plan, events, mode, REACH_PROCESS, ALL_COUNTERS, error);
}

static struct plan plan_of(const char *events, enum event_mode mode)
{
    struct plan plan;
    struct error error;
    assert_ok(build(&plan, events, mode, &error));
    return plan;
}

/* Hardware groups are written in braces, and the software group in parentheses. */
static void check_groups(const struct plan *plan, const char *expected)
{
    AUTO_BUFFER struct buffer text = {0};
    const struct part *part = plan->parts;
    for (const struct part_group *g = part->groups; g < part->groups + part->n_groups; g++) {
        if (event_code_equal(&part->counters[g->first], &clock_code))
            continue;
        buffer_add_text(&text, g->kind == GROUP_CORE ? "{" : "(");
        for (size_t i = 0; i < g->n; i++)
            buffer_printf(&text, "%s%s", i > 0 ? "," : "",
                          plan_counter_name(plan, part, g->first + i));
        buffer_add_text(&text, g->kind == GROUP_CORE ? "}" : ")");
    }
    assert_string_equal(buffer_text(&text), expected);
}

static void check_refused(const char *events, enum error_kind kind, const char *message)
{
    AUTO_PLAN struct plan plan = {0};
    struct error error = {0};
    assert_true(build(&plan, events, MODE_USER, &error) < 0);
    assert_int_equal(error.kind, kind);
    assert_contains(error.text, message);
}

TEST(software_keeps_apart_from_hardware)
{
    script.counters = 2;
    AUTO_PLAN struct plan plan = plan_of("cycles,cs,instructions,faults,task-clock", MODE_ALL);
    check_groups(&plan, "(cs,faults,task-clock){cycles,instructions}");
}

TEST(two_names_for_one_code_share_a_counter)
{
    AUTO_PLAN struct plan plan = plan_of("cycles,cpu-cycles,cycles:u", MODE_ALL);
    check_groups(&plan, "{cycles,cycles:u}");
    assert_int_equal(plan.parts->counter_of[0], plan.parts->counter_of[1]);
}

TEST(a_group_that_opens_but_starves_is_split)
{
    script.counters = 2;
    AUTO_PLAN struct plan plan = plan_of("r1,r2,r3,r4,r5", MODE_ALL);
    check_groups(&plan, "{r1,r2}{r3,r4}{r5}");
}

TEST(a_group_that_the_kernel_refuses_is_split)
{
    script.counters = 3;
    script.checks_group = true;
    AUTO_PLAN struct plan plan = plan_of("r1,r2,r3,r4,r5", MODE_ALL);
    check_groups(&plan, "{r1,r2,r3}{r4,r5}");
}

TEST(an_unavailable_event_spares_the_rest)
{
    script.lacks = "bus-cycles";
    AUTO_PLAN struct plan plan = plan_of("cycles,bus-cycles,instructions", MODE_ALL);
    check_groups(&plan, "{cycles,instructions}");
    assert_int_equal(plan.parts->counter_of[1], -1);
    assert_string_equal(plan.list.events[1].unavailable, "this CPU's PMU has no such event");
}

TEST(without_a_pmu_software_still_counts)
{
    script.counters = 0;
    AUTO_PLAN struct plan plan = plan_of("cycles,task-clock", MODE_ALL);
    check_groups(&plan, "(task-clock)");
    assert_string_equal(plan.list.events[0].unavailable, NO_PMU);
    check_refused("cycles,instructions", ERROR_UNAVAILABLE, NO_PMU);
}

TEST(without_kernel_mode_nothing_reads_a_false_zero)
{
    script.denies_kernel = true;
    AUTO_PLAN struct plan plan = plan_of("task-clock,cs,faults", MODE_USER);
    check_groups(&plan, "(task-clock,faults)");
    assert_non_null(plan.list.events[1].unavailable);
    check_refused("faults:k", ERROR_KERNEL_DENIED, "kernel");
}

TEST(a_kernel_that_denies_everything_is_an_error)
{
    script.denies_all = true;
    check_refused("task-clock", ERROR_KERNEL_DENIED, "kernel");
}

TEST(running_out_of_descriptors_is_not_taken_for_a_small_pmu)
{
    struct machine machine;
    struct event_list list;
    struct error error;
    AUTO_PLAN struct plan plan = {0};
    probe_machine(&machine);
    script.max_open = 2;
    assert_ok(event_list_parse("r1,r2,r3", MODE_ALL, NULL, &list, &error));
    struct plan_setup setup = {&machine, ALL_COUNTERS, false};
    assert_true(plan_build(&plan, &list, REACH_PROCESS, &setup, &error) < 0);
    assert_int_equal(error.kind, ERROR_RESOURCES);
}

TEST(a_plan_covers_those_with_fewer_counters)
{
    AUTO_PLAN struct plan wide = plan_of("cs,cycles,faults", MODE_ALL);
    AUTO_PLAN struct plan narrow = plan_of("cpu-cycles,context-switches", MODE_ALL);
    AUTO_PLAN struct plan user = plan_of("cycles", MODE_USER);
    assert_true(part_covers(wide.parts, narrow.parts));
    assert_false(part_covers(narrow.parts, wide.parts));
    assert_false(part_covers(wide.parts, user.parts));
}

static void check_plan(const char *events, enum reach reach, const char *expected)
{
    AUTO_PLAN struct plan plan = {0};
    struct error error;
    assert_ok(build_for(&plan, events, MODE_ALL, reach, BUDGET_DEFAULT, &error));
    check_groups(&plan, expected);
}

TEST(groups_keep_to_the_budget_or_to_what_it_leaves)
{
    script.counters = 5;
    check_plan("r1,r2,r3,r4,r5", REACH_JOB, "{r1,r2,r3}{r4,r5}");
    check_plan("r1,r2,r3,r4,r5", REACH_PROCESS, "{r1,r2}{r3,r4}{r5}");
}

TEST(braces_hold_where_they_fit_and_are_split_where_not)
{
    check_plan("r1,{r2,r3},r4", REACH_SYSTEM, "{r2,r3}{r1,r4}");
    check_plan("{r1,r2,r3,r4},r5", REACH_PROCESS, "{r1,r2,r3,r4}{r5}");
    check_plan("{r1,r2,r3}", REACH_SYSTEM, "{r1,r2}{r3}");
    check_plan("{cs,r1}", REACH_SYSTEM, "(cs){r1}");

    AUTO_PLAN struct plan plan = {0};
    struct error error;
    assert_ok(
        build_for(&plan, "{r1,r2,r3},{cs,r4,r5}", MODE_ALL, REACH_SYSTEM, BUDGET_DEFAULT, &error));
    json_auto_t *events = plan_describe_events(&plan, false);
    for (size_t e = 0; e < plan.list.n; e++)
        assert_int_equal(json_get_bool(json_array_get(events, e), "split"), e < 3);
}

TEST(a_formulas_events_stay_together)
{
    check_plan("@ratio", REACH_SYSTEM, "{r1,r4}{r2,r3}");
    check_plan("cycles,r1,instructions", REACH_SYSTEM, "{cycles,instructions}{r1}");
}

TEST(a_source_that_splits_a_group_does_not_serve_it)
{
    script.counters = 2;
    AUTO_PLAN struct plan open = plan_of("r1,r2,r3", MODE_ALL);
    AUTO_PLAN struct plan together = plan_of("{r1,r2}", MODE_ALL),
                          apart = plan_of("{r2,r3}", MODE_ALL);
    assert_true(part_serves(open.parts, together.parts));
    assert_true(part_covers(open.parts, apart.parts));
    assert_false(part_serves(open.parts, apart.parts));
}

TEST(hpcds_own_groups_do_not_make_a_trial_fail)
{
    struct machine machine;
    struct event_list list;
    struct error error;
    AUTO_PLAN struct plan plan = {0};
    probe_machine(&machine);
    script.taken = 4;
    assert_ok(event_list_parse("r1,r2,r3", MODE_ALL, NULL, &list, &error));
    struct plan_setup setup = {&machine, ALL_COUNTERS, false};
    assert_ok(plan_build(&plan, &list, REACH_JOB, &setup, &error));
    check_groups(&plan, "{r1,r2,r3}");
}

TEST(braces_leave_room_for_the_watchdog_even_with_no_trial)
{
    struct machine machine;
    struct event_list list;
    struct error error;
    AUTO_PLAN struct plan plan = {0};
    script.counters = 5;
    script.checks_group = true;
    script_watchdog();
    probe_machine(&machine);
    assert_ok(event_list_parse("{r1,r2,r3,r4,r5}", MODE_ALL, NULL, &list, &error));
    struct plan_setup setup = {&machine, BUDGET_DEFAULT, true};
    assert_ok(plan_build(&plan, &list, REACH_PROCESS, &setup, &error));
    check_groups(&plan, "{r1,r2}{r3,r4}{r5}");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRIPTED_TEST(software_keeps_apart_from_hardware),
        SCRIPTED_TEST(two_names_for_one_code_share_a_counter),
        SCRIPTED_TEST(a_group_that_opens_but_starves_is_split),
        SCRIPTED_TEST(a_group_that_the_kernel_refuses_is_split),
        SCRIPTED_TEST(an_unavailable_event_spares_the_rest),
        SCRIPTED_TEST(without_a_pmu_software_still_counts),
        SCRIPTED_TEST(without_kernel_mode_nothing_reads_a_false_zero),
        SCRIPTED_TEST(a_kernel_that_denies_everything_is_an_error),
        SCRIPTED_TEST(running_out_of_descriptors_is_not_taken_for_a_small_pmu),
        SCRIPTED_TEST(a_plan_covers_those_with_fewer_counters),
        SCRIPTED_TEST(groups_keep_to_the_budget_or_to_what_it_leaves),
        SCRIPTED_TEST(braces_hold_where_they_fit_and_are_split_where_not),
        SCRIPTED_TEST(a_formulas_events_stay_together),
        SCRIPTED_TEST(a_source_that_splits_a_group_does_not_serve_it),
        SCRIPTED_TEST(hpcds_own_groups_do_not_make_a_trial_fail),
        SCRIPTED_TEST(braces_leave_room_for_the_watchdog_even_with_no_trial),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
