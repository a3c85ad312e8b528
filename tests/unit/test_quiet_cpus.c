/* Which CPUs a reading that nobody asked for leaves alone. Each read would be an interrupt. */
#include "daemon/source/scheduler.h"
#include "tests/unit/fixture.h"
#include "tests/unit/unit.h"

/* The test runs on neither. */
#define BUSY 8000
#define IDLE 8001

static struct accumulator *accumulator;
static struct quiet_cpus *quiet;
static unsigned idle_work;

static struct cursor *begin(const char *events)
{
    accumulator = fixture_accumulator(events, false);
    quiet = &fixture_scheduler()->quiet_cpus;
    idle_work = 7;
    fixture_attach("8000-8001");
    return LIST_FIRST(&accumulator->cursors);
}

/* A second passes, in which the busy CPU has so many cycles and the idle one so many. */
static void pass(uint64_t busy_cycles, uint64_t idle_cycles)
{
    static unsigned ticks;
    char text[200];
    ticks += 100;
    snprintf(text, sizeof(text),
             "cpu  1 2 3\ncpu%d %u 0 0 5 0 0 0 0\ncpu%d 0 0 %u %u %u 0 0 %u\nintr 9", BUSY, ticks,
             IDLE, idle_work, ticks, ticks, ticks);
    script_file("proc/stat", text);
    quiet->looked_ns = 0;
    fixture_scheduler()->round++;
    script_elapse(BUSY, NS_PER_S, NS_PER_S);
    script_elapse(IDLE, NS_PER_S, NS_PER_S);
    script_count(BUSY, "cycles", busy_cycles);
    script_count(IDLE, "cycles", idle_cycles);
}

/* Returns how many CPUs it read, at two groups each. The sample has that many cycles. */
static unsigned tick(uint64_t cycles)
{
    unsigned before = script.reads;
    uint64_t read_ns;
    struct tally tally;
    quiet_cpus_refresh(quiet, LIST_FIRST(&accumulator->cursors), 1);
    assert_ok(accumulator_collect(accumulator, fixture_scheduler()->round, &read_ns));
    accumulator_settle(accumulator, 0, accumulator->n_slots, &tally);
    assert_int_equal(tally.count, cycles);
    assert_int_equal(tally.running, tally.enabled);
    return (script.reads - before) / 2;
}

TEST(an_idle_cpu_is_read_once_it_has_worked_and_nothing_is_lost)
{
    begin("cycles");
    pass(1000, 1);
    assert_int_equal(tick(1001), 2);
    for (int i = 0; i < 3; i++) {
        pass(1000, 2);
        assert_int_equal(tick(1000), 1);
    }
    idle_work++;
    pass(1000, 30);
    assert_int_equal(tick(1036), 2);

    pass(1000, 4);
    assert_int_equal(tick(1000), 1);
    struct tally last;
    assert_ok(fixture_collect());
    accumulator_settle(accumulator, 0, accumulator->n_slots, &last);
    assert_int_equal(last.count, 4);
}

TEST(a_cpu_that_polls_while_it_is_idle_is_always_read)
{
    begin("cycles");
    for (int i = 0; i < 3; i++) {
        pass(1000, NS_PER_S);
        assert_int_equal(tick(NS_PER_S + 1000), 2);
    }
}

TEST(a_site_can_ask_for_idle_cpus)
{
    begin("cycles");
    quiet_cpus_configure(quiet, &(struct config){.read_quiet_cpus = true});
    for (int i = 0; i < 3; i++) {
        pass(1000, 1);
        assert_int_equal(tick(1001), 2);
    }
}

TEST(a_cpu_that_is_paused_while_it_is_idle_is_read)
{
    struct cursor *cursor = begin("cycles");
    pass(1000, 1);
    tick(1001);
    struct cpuset paused = {0};
    cpuset_add(&paused, IDLE);
    scheduler_pause(fixture_scheduler(), &paused, &paused);
    pass(1000, 0);
    unsigned before = script.reads;
    quiet_cpus_refresh(quiet, cursor, 1);
    assert_int_equal(script.reads - before, 4);
}

TEST(only_work_on_a_tickless_cpu_holds_a_reading_back)
{
    struct source *source = begin("cycles")->source;
    script_file("sys/devices/system/cpu/nohz_full", "8001");
    quiet_cpus_init(quiet);
    pass(1000, 1);
    assert_true(quiet_cpus_hold_back(quiet, source));
    pass(1000, 1);
    assert_false(quiet_cpus_hold_back(quiet, source));
    idle_work++;
    pass(1000, 1);
    assert_true(quiet_cpus_hold_back(quiet, source));
    quiet_cpus_configure(quiet, &(struct config){.metrics.on = true});
    assert_false(quiet_cpus_hold_back(quiet, source));
}

TEST(the_check_for_disturbances_leaves_a_tickless_cpu_alone)
{
    struct source *source = begin("cycles")->source;
    script_file("sys/devices/system/cpu/nohz_full", "8000");
    quiet_cpus_init(quiet);
    assert_ok(fixture_collect());
    for (unsigned i = 0; i < 3; i++) {
        unsigned before = script.reads;
        pass(1000, 1);
        quiet_cpus_check(quiet, source);
        assert_int_equal(script.reads - before, i == 0 ? 2 : 0);
    }
}

/* Work that falls between the kernel's ticks never shows in /proc/stat. */
TEST(no_cpu_is_left_unread_for_good)
{
    struct source *source = begin("cs")->source;
    script_file("sys/devices/system/cpu/nohz_full", "8000-8001");
    quiet_cpus_init(quiet);
    source->read_ns = monotonic_ns() - 1300 * NS_PER_S;
    for (unsigned i = 0; i < 2; i++) {
        unsigned before = script.reads;
        quiet_cpus_check(quiet, source);
        assert_int_equal(script.reads - before, i == 0 ? 2 : 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(an_idle_cpu_is_read_once_it_has_worked_and_nothing_is_lost),
        FIXTURE_TEST(a_cpu_that_polls_while_it_is_idle_is_always_read),
        FIXTURE_TEST(a_site_can_ask_for_idle_cpus),
        FIXTURE_TEST(a_cpu_that_is_paused_while_it_is_idle_is_read),
        FIXTURE_TEST(only_work_on_a_tickless_cpu_holds_a_reading_back),
        FIXTURE_TEST(the_check_for_disturbances_leaves_a_tickless_cpu_alone),
        FIXTURE_TEST(no_cpu_is_left_unread_for_good),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
