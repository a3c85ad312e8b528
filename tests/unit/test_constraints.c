/* The budget on an Ice Lake, where events differ in the counters that they can use. */
#include "daemon/source/source_note.h"
#include "daemon/watch/watch.h"
#include "tests/unit/fixture.h"
#include "tests/unit/unit.h"

#define AUTO_PLAN CLEANUP(plan_free)
#define FOUR_LOW "r81d0,r08d1,r10d1,r20d1"
#define HALF_OF_ALL "L1-dcache-loads,LLC-loads,branches,branch-misses"

static struct multiplexer *multiplexer(void)
{
    return &fixture_scheduler()->multiplexer;
}

static const struct core *ice_lake(void)
{
    script_ice_lake();
    script_file("sys/devices/system/cpu/online", "0");
    fixture_probe();
    return multiplexer()->machine->cores;
}

static struct plan plan_of(const char *events, enum reach reach)
{
    struct plan plan;
    struct event_list list;
    struct error error;
    assert_ok(event_list_parse(events, MODE_ALL, NULL, &list, &error));
    assert_ok(plan_build(&plan, &list, reach, &fixture_scheduler()->plan_cache.setup.plan, &error));
    return plan;
}

/* A digit for each event: its group. */
static void check_groups(const char *events, enum reach reach, const char *expected)
{
    AUTO_PLAN struct plan plan = plan_of(events, reach);
    AUTO_BUFFER struct buffer text = {0};
    for (size_t e = 0; e < plan.list.n; e++)
        buffer_printf(&text, "%d", plan_group_of(&plan, e));
    assert_string_equal(buffer_text(&text), expected);
}

static bool is_sliced(void)
{
    multiplexer_settle(multiplexer());
    return cpuset_count(&multiplexer()->sliced) > 0;
}

TEST(the_driver_tells_how_many_counters_can_take_an_event)
{
    const struct core *core = ice_lake();
    assert_int_equal(core->general, 8);
    assert_true(core->sole_ref_cycles);
    AUTO_PLAN struct plan plan = plan_of("r08d1,L1-dcache-loads,r04a4,r01c7,cycles", REACH_JOB);
    static const unsigned widths[] = {4, 4, 1, 0, 0};
    for (size_t e = 0; e < ARRAY_SIZE(widths); e++)
        assert_int_equal(plan.parts->counters[plan.parts->counter_of[e]].width, widths[e]);
}

TEST(a_group_takes_half_of_what_is_scarce)
{
    ice_lake();
    check_groups(FOUR_LOW, REACH_JOB, "0011");
    check_groups(FOUR_LOW ",r01c7,r02c7", REACH_JOB, "001100");
    check_groups("LLC-loads,LLC-load-misses,r08d1", REACH_JOB, "010");
    check_groups("r3c,rc0,r300,r01c7,r02c7,r04c7,r08c7", REACH_JOB, "0000000");
    check_groups(FOUR_LOW, REACH_PROCESS, "0011");
    check_groups("{" FOUR_LOW "}", REACH_PROCESS, "0000");
    check_groups("{" FOUR_LOW ",r40d1}", REACH_PROCESS, "00112");
}

TEST(a_rivals_constrained_group_runs_beside_the_cache_events)
{
    ice_lake();
    struct recorder *sink = recorder_new();
    struct watch *watch = fixture_watch("cycles,instructions," FOUR_LOW, sink);
    for (int slice = 0; slice < 2; slice++) {
        assert_true(script_rival_runs(fixture_cpu(), HALF_OF_ALL));
        assert_false(script_rival_runs(fixture_cpu(), "r01d1,r02d1,r04d1"));
        script_elapse(fixture_cpu(), 100, 100);
        script_count(fixture_cpu(), "cycles", 300);
        script_count(fixture_cpu(), "instructions", 500);
        script_count(fixture_cpu(), "r81d0", 70);
        script_count(fixture_cpu(), "r20d1", 3);
        fixture_next_slice();
    }
    fixture_tick(watch);
    assert_fields(recorder_at(sink, 1), "{'counts':{'cycles':600,'instructions':1000,'r81d0':140,"
                                        "'r08d1':0,'r10d1':0,'r20d1':6}}");
}

TEST(the_whole_budget_takes_all_four)
{
    ice_lake();
    scheduler_configure(fixture_scheduler(), (struct budget){100, true}, NULL);
    fixture_watch(FOUR_LOW, recorder_new());
    assert_false(is_sliced());
    assert_false(script_rival_runs(fixture_cpu(), "L1-dcache-loads"));
    assert_true(script_rival_runs(fixture_cpu(), "branches"));
    fixture_watch("r40d1", recorder_new());
    assert_true(is_sliced());
}

TEST(groups_take_turns_on_a_sole_counter)
{
    static const char *const pairs[][2] = {
        {"ref-cycles", "r300"}, {"topdown-retiring", "topdown-retiring:u"}, {"r04a4", "r04a4:u"}};
    ice_lake();
    struct recorder *sink = recorder_new();
    for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
        struct watch *first = fixture_watch(pairs[i][0], sink);
        assert_false(is_sliced());
        struct watch *second = fixture_watch(pairs[i][1], sink);
        assert_true(is_sliced());
        fixture_end(first);
        fixture_end(second);
    }
}

TEST(a_held_sole_counter_does_not_split_the_next_plan)
{
    ice_lake();
    fixture_watch("ref-cycles", recorder_new());
    check_groups("{ref-cycles,r01c7}", REACH_JOB, "00");
}

TEST(a_group_from_an_earlier_daemon_is_measured_too)
{
    ice_lake();
    json_auto_t *note =
        json_loads("{\"counters\":[[4,0,3,\"8d1\",\"0\",\"0\"]],\"groups\":[[1,1]]}", 0, NULL);
    struct cached_plan *adopted;
    assert_ok(source_note_read_cached_plan(note, multiplexer()->machine, &adopted));
    assert_int_equal(adopted->plan.parts->counters->width, 4);
    cached_plan_unref(adopted);
}

TEST(the_budget_follows_the_watchdog)
{
    const struct core *core = ice_lake();
    fixture_watch("cycles", recorder_new());
    fixture_watch("r01c7,r02c7,r04c7,r08c7", recorder_new());
    assert_false(is_sliced());
    script_watchdog();
    plan_cache_follow_watchdog(fixture_scheduler());
    assert_true(is_sliced() && !core->dedicated[DEDICATED_CYCLES]);
    assert_true(script_rival_runs(fixture_cpu(), HALF_OF_ALL));
    script_watchdog_off();
    plan_cache_follow_watchdog(fixture_scheduler());
    assert_false(is_sliced());
}

TEST(a_lack_of_descriptors_is_not_taken_for_a_lack_of_counters)
{
    const struct core *core = ice_lake();
    script_watchdog();
    script.max_open = 3;
    plan_cache_follow_watchdog(fixture_scheduler());
    assert_int_equal(core->general, 8);
    script.max_open = 0;
    plan_cache_follow_watchdog(fixture_scheduler());
    assert_true(core->general == 8 && !core->dedicated[DEDICATED_CYCLES]);
}

TEST(the_watchdog_does_not_shrink_a_budget_of_six_counters)
{
    script.counters = 6;
    script.checks_group = script.competes = true;
    script_watchdog();
    fixture_probe();
    fixture_watch("cycles,instructions,r1", recorder_new());
    assert_false(is_sliced());
    assert_true(script_rival_runs(fixture_cpu(), "r2,r3"));
    check_groups("r1,r2,r3", REACH_PROCESS, "001");
}

TEST(events_leave_guests_out_only_while_one_has_the_pmu)
{
    struct event_code cycles = {.type = PERF_TYPE_HARDWARE, .mode = MODE_ALL};
    for (int guest = 0; guest <= 1; guest++) {
        script.has_guest = guest;
        fixture_probe();
        assert_int_equal(multiplexer()->machine->cores->general, 4);
        AUTO_CLOSE int fd = -1;
        assert_ok(group_open(&cycles, 1, &(struct group_place){.kind = PLACE_CPU}, &fd, NULL));
        assert_int_equal(script_opened(fd)->attr.exclude_guest, guest);
    }
    /* Without the guests, an event of guests alone would read a false 0. */
    int fd;
    cycles.side = SIDE_GUEST;
    assert_int_equal(group_open(&cycles, 1, &(struct group_place){.kind = PLACE_CPU}, &fd, NULL),
                     -EOPNOTSUPP);
}

static const char *const pool[] = {
    "cycles",
    "instructions",
    "ref-cycles",
    "r3c",
    "rc0",
    "r300",
    "r04a4",
    "r81d0",
    "r08d1",
    "r10d1",
    "r20d1",
    "r0e08",
    "r0e49",
    "r01c7",
    "r02c7",
    "r04c7",
    "r08c7",
    "branches",
    "LLC-loads",
    "LLC-stores",
    "slots",
    "topdown-retiring",
    "cpu/event=0xb7,umask=1,offcore_rsp=0x10001/",
};

static void random_list(struct rng *rng, struct buffer *list)
{
    size_t first = rng_below(rng, ARRAY_SIZE(pool)),
           stride = 1 + rng_below(rng, ARRAY_SIZE(pool) - 1);
    size_t n = 1 + rng_below(rng, 8);
    bool braces = rng_below(rng, 4) == 0;
    /* The pool's size is a prime, so none comes twice. */
    for (size_t i = 0; i < n; i++)
        buffer_printf(list, "%s%s",
                      i > 0    ? ","
                      : braces ? "{"
                               : "",
                      pool[(first + i * stride) % ARRAY_SIZE(pool)]);
    buffer_add_text(list, braces ? "}" : "");
}

/* Slices go by without the clock. */
static void next_slice(void)
{
    multiplexer()->slice++;
    multiplexer_touch(multiplexer());
    multiplexer_settle(multiplexer());
}

static unsigned count_phases(void)
{
    return is_sliced() ? ((const struct placement *)multiplexer()->places.data)->n_phases : 1;
}

/* The rival comes last, so if it runs, then so does every group that hpcd has switched on. */
TEST(whatever_hpcd_counts_runs_and_leaves_a_rival_its_half)
{
    static const char *const rivals[] = {HALF_OF_ALL, "r01d1,r02d1,cycles,instructions",
                                         "r10c7,r20c7,r40c7,r80c7"};
    struct rng rng = {19};
    size_t sliced = 0;
    ice_lake();
    struct recorder *sink = recorder_new();
    for (int round = 0; round < 60; round++) {
        if (rng_below(&rng, 2))
            script_watchdog();
        else
            script_watchdog_off();
        plan_cache_follow_watchdog(fixture_scheduler());
        struct watch *watches[3];
        size_t n = 1 + rng_below(&rng, ARRAY_SIZE(watches));
        AUTO_BUFFER struct buffer all = {0};
        for (size_t w = 0; w < n; w++) {
            AUTO_BUFFER struct buffer list = {0};
            random_list(&rng, &list);
            watches[w] = fixture_watch(buffer_text(&list), sink);
            buffer_printf(&all, " %s", buffer_text(&list));
        }
        sliced += is_sliced();
        for (unsigned phase = count_phases(); phase > 0; phase--, next_slice())
            for (size_t r = 0; r < ARRAY_SIZE(rivals); r++)
                if (!script_rival_runs(fixture_cpu(), rivals[r]))
                    fail_msg("round %d: %s does not run beside%s", round, rivals[r], all.data);
        while (n > 0)
            fixture_end(watches[--n]);
    }
    assert_in_range(sliced, 20, 58);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(the_driver_tells_how_many_counters_can_take_an_event),
        FIXTURE_TEST(a_group_takes_half_of_what_is_scarce),
        FIXTURE_TEST(a_rivals_constrained_group_runs_beside_the_cache_events),
        FIXTURE_TEST(the_whole_budget_takes_all_four),
        FIXTURE_TEST(groups_take_turns_on_a_sole_counter),
        FIXTURE_TEST(a_held_sole_counter_does_not_split_the_next_plan),
        FIXTURE_TEST(a_group_from_an_earlier_daemon_is_measured_too),
        FIXTURE_TEST(the_budget_follows_the_watchdog),
        FIXTURE_TEST(a_lack_of_descriptors_is_not_taken_for_a_lack_of_counters),
        FIXTURE_TEST(the_watchdog_does_not_shrink_a_budget_of_six_counters),
        FIXTURE_TEST(events_leave_guests_out_only_while_one_has_the_pmu),
        FIXTURE_TEST(whatever_hpcd_counts_runs_and_leaves_a_rival_its_half),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
