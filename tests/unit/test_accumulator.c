#include "daemon/source/scheduler.h"
#include "daemon/watch/quick_tick.h"
#include "tests/unit/fixture.h"
#include "tests/unit/unit.h"

#define EVENT_LIST "faults,cycles"
enum {
    FAULTS,
    CYCLES,
    EVENTS
};

/* 100 ns pass on the CPU, with one fault. */
static void run(int cpu, uint64_t hardware_ns, uint64_t cycles)
{
    script_elapse(cpu, 100, hardware_ns);
    script_count(cpu, "faults", 1);
    script_count(cpu, "cycles", cycles);
}

static void take_sample(struct accumulator *accumulator, struct tally *row)
{
    assert_ok(fixture_collect());
    require(accumulator_settle(accumulator, 0, accumulator->n_slots, row));
}

#define assert_tally(tally, count_, enabled_, running_) \
    do {                                                \
        assert_true((tally).known);                     \
        assert_int_equal((tally).count, count_);        \
        assert_int_equal((tally).enabled, enabled_);    \
        assert_int_equal((tally).running, running_);    \
    } while (0)

TEST(each_cpu_is_scaled_before_they_are_added)
{
    struct accumulator *accumulator = fixture_accumulator(EVENT_LIST, false);
    struct tally row[EVENTS];
    fixture_attach("0,5");
    run(0, 100, 10);
    run(5, 25, 1000);
    take_sample(accumulator, row);
    assert_tally(row[FAULTS], 2, 200, 200);
    assert_tally(row[CYCLES], 4010, 200, 125);
    assert_int_equal(accumulator->flaws, 0);
}

TEST(a_target_that_did_not_run_reads_a_true_zero)
{
    struct accumulator *accumulator = fixture_accumulator(EVENT_LIST, false);
    struct tally row[EVENTS];
    fixture_attach("0");
    take_sample(accumulator, row);
    assert_tally(row[CYCLES], 0, 0, 0);
}

TEST(an_unavailable_event_is_unknown_and_no_flaw)
{
    script.lacks = "cycles";
    struct accumulator *accumulator = fixture_accumulator(EVENT_LIST, false);
    struct tally row[EVENTS];
    fixture_attach("0");
    run(0, 100, 10);
    take_sample(accumulator, row);
    assert_tally(row[FAULTS], 1, 100, 100);
    assert_false(row[CYCLES].known);
    assert_int_equal(accumulator->flaws, 0);
}

TEST(starved_rows_are_estimated_up_to_half_and_unknown_beyond)
{
    struct accumulator *accumulator = fixture_accumulator(EVENT_LIST, false);
    struct tally row[EVENTS];
    fixture_attach("0-2");
    run(0, 100, 300);
    run(1, 0, 0);
    take_sample(accumulator, row);
    assert_tally(row[CYCLES], 600, 200, 100);
    assert_int_equal(accumulator->flaws, 0);

    run(0, 100, 300);
    run(1, 0, 0);
    run(2, 0, 0);
    take_sample(accumulator, row);
    assert_false(row[CYCLES].known);
    assert_tally(row[FAULTS], 3, 300, 300);
    assert_tally(accumulator->totals[CYCLES], 600, 500, 100);
    assert_int_equal(accumulator->flaws, FLAW_NOT_SCHEDULED);
}

TEST(rows_stay_with_their_cpu_when_a_lower_one_joins)
{
    static const int cpus[] = {1, 4, 6, 70};
    struct accumulator *accumulator = fixture_accumulator(EVENT_LIST, true);
    fixture_attach("4,70");
    fixture_attach("1,6");
    for (size_t i = 0; i < ARRAY_SIZE(cpus); i++)
        run(cpus[i], 100, (uint64_t)cpus[i]);
    assert_ok(fixture_collect());
    require(accumulator->n_slots == ARRAY_SIZE(cpus));
    for (size_t i = 0; i < ARRAY_SIZE(cpus); i++) {
        struct tally row[EVENTS];
        require(accumulator_settle(accumulator, i, 1, row));
        assert_int_equal(accumulator->slots[i].row.cpu, cpus[i]);
        assert_tally(row[CYCLES], cpus[i], 100, 100);
    }
    assert_tally(accumulator->totals[CYCLES], 81, 400, 400);
}

TEST(an_unplugged_cpu_keeps_its_counts_and_can_return)
{
    struct accumulator *accumulator = fixture_accumulator("faults,cycles,instructions", true);
    struct tally row[EVENTS + 1];
    fixture_attach("1");
    run(1, 100, 10);
    script_unplug(1);
    take_sample(accumulator, row);
    assert_tally(row[CYCLES], 10, 100, 100);
    assert_int_equal(script_open_counters(), 0);
    assert_ok(fixture_collect());
    assert_false(accumulator_settle(accumulator, 0, 1, row));

    fixture_attach("1");
    run(1, 100, 5);
    take_sample(accumulator, row);
    assert_int_equal(accumulator->n_slots, 1);
    assert_tally(accumulator->totals[CYCLES], 15, 200, 200);
}

TEST(counts_are_conserved_through_starving_and_failed_reads)
{
    enum {
        CPUS = 4,
        STEPS = 500
    };
    struct accumulator *accumulator = fixture_accumulator(EVENT_LIST, true);
    struct tally sums[EVENTS] = {0}, by_cpu[EVENTS] = {0}, row[EVENTS];
    struct rng rng = {11};
    fixture_attach("0-3");
    for (int step = 1; step <= STEPS; step++) {
        for (int cpu = 0; cpu < CPUS; cpu++) {
            uint64_t share = rng_below(&rng, 4) == 0 ? 0 : 1 + rng_below(&rng, 100);
            run(cpu, share, share > 0 ? rng_magnitude(&rng, 30) : 0);
        }
        script.failed_reads = step < STEPS && rng_below(&rng, 4) == 0 ? 40 : 0;
        bool fails = script.failed_reads > 0;
        assert_int_equal(fixture_collect(), fails ? -ECHILD : 0);
        size_t width = rng_below(&rng, 2) ? 1 : CPUS;
        for (size_t first = 0; !fails && first < CPUS; first += width) {
            require(accumulator_settle(accumulator, first, width, row));
            tally_add(&sums[FAULTS], &row[FAULTS]);
            tally_add(&sums[CYCLES], &row[CYCLES]);
        }
    }
    assert_int_equal(sums[FAULTS].count, CPUS * STEPS);
    assert_int_equal(sums[CYCLES].enabled, CPUS * STEPS * 100);
    assert_memory_equal(sums, accumulator->totals, sizeof(sums));
    for (size_t e = 0; e < EVENTS; e++) {
        for (size_t slot = 0; slot < CPUS; slot++)
            tally_add(&by_cpu[e], &accumulator->slots[slot].totals[e]);
        assert_int_equal(by_cpu[e].count, sums[e].count);
    }
}

/* A second accumulator reads the same source in the same rounds, by the quick tick wherever it
 * can. */
TEST(the_quick_tick_gives_the_same_rows_and_totals)
{
    struct accumulator *accumulator = fixture_accumulator(EVENT_LIST, true);
    fixture_attach("0-2");
    struct cursor *cursor = LIST_FIRST(&accumulator->cursors);
    CLEANUP(accumulator_destroy) struct accumulator twin;
    accumulator_init(&twin, accumulator->plan, true);
    cursor->source->references++;
    assert_ok(accumulator_attach(&twin, cursor->part, cursor->source, NULL, &cursor));

    AUTO_BUFFER struct buffer stage = {0};
    struct rng rng = {1};
    size_t n_short = 0;
    for (int tick = 0; tick < 1000; tick++) {
        for (int cpu = 0; cpu < 3; cpu++)
            if (rng_below(&rng, 4) > 0)
                run(cpu, rng_below(&rng, 20) > 0 ? 100 : 25 * rng_below(&rng, 4), 1 + tick % 7);
        if (tick == 900)
            script_unplug(1);
        assert_ok(fixture_collect());
        uint64_t round = fixture_scheduler()->round, read_ns;
        bool plain = quick_tick_collect(&twin, round, &stage, &read_ns);
        /* What it has found may be thrown away, and is then found again. */
        if (plain && tick % 11 == 0) {
            quick_tick_close(&twin);
            plain = false;
        }
        if (!plain)
            assert_ok(accumulator_collect(&twin, round, &read_ns));
        n_short += plain;

        struct tally row[EVENTS], twins[EVENTS];
        require(accumulator_settle(accumulator, 0, 3, row) &&
                accumulator_settle(&twin, 0, 3, twins));
        assert_memory_equal(row, twins, sizeof(row));
        assert_memory_equal(accumulator->totals, twin.totals, sizeof(row));
        quick_tick_open(&twin);
        if (tick % 37 != 0)
            continue;
        quick_tick_close(&twin);
        for (size_t slot = 0; slot < 3; slot++)
            assert_memory_equal(accumulator->slots[slot].totals, twin.slots[slot].totals,
                                sizeof(row));
    }
    assert_in_range(n_short, 500, 900);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FIXTURE_TEST(each_cpu_is_scaled_before_they_are_added),
        FIXTURE_TEST(a_target_that_did_not_run_reads_a_true_zero),
        FIXTURE_TEST(an_unavailable_event_is_unknown_and_no_flaw),
        FIXTURE_TEST(starved_rows_are_estimated_up_to_half_and_unknown_beyond),
        FIXTURE_TEST(rows_stay_with_their_cpu_when_a_lower_one_joins),
        FIXTURE_TEST(an_unplugged_cpu_keeps_its_counts_and_can_return),
        FIXTURE_TEST(counts_are_conserved_through_starving_and_failed_reads),
        FIXTURE_TEST(the_quick_tick_gives_the_same_rows_and_totals),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
