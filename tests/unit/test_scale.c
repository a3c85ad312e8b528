#include "record/scale.h"
#include "tests/unit/unit.h"

static void check(struct reading *position, struct reading now, unsigned kind, uint64_t count)
{
    struct delta delta = scale_advance(position, &now);
    assert_int_equal(delta.state, kind);
    assert_int_equal(delta.count, count);
    assert_true(delta.running <= delta.enabled);
}

TEST(exact_scaled_and_unknown_are_told_apart)
{
    struct reading position = {0};
    check(&position, (struct reading){10, 100, 100}, DELTA_EXACT, 10);
    check(&position, (struct reading){10, 100, 100}, DELTA_EXACT, 0);
    check(&position, (struct reading){20, 200, 125}, DELTA_SCALED, 40);
    check(&position, (struct reading){20, 300, 125}, DELTA_UNKNOWN, 0);
    check(&position, (struct reading){27, 400, 225}, DELTA_EXACT, 7);
}

/* Scaled as lifetime totals, these would be 10,000 and then 1,010. */
TEST(a_quiet_interval_after_an_estimate_is_not_negative)
{
    struct reading position = {0};
    check(&position, (struct reading){1000, 100, 10}, DELTA_SCALED, 10000);
    check(&position, (struct reading){1001, 10000, 9910}, DELTA_EXACT, 1);
}

TEST(a_reading_that_steps_back_is_not_counted_twice)
{
    struct reading position = {0};
    check(&position, (struct reading){105, 105, 105}, DELTA_EXACT, 105);
    check(&position, (struct reading){100, 100, 100}, DELTA_EXACT, 0);
    check(&position, (struct reading){110, 110, 111}, DELTA_EXACT, 5);
}

TEST(estimates_are_rounded_and_capped)
{
    assert_int_equal(scale_count(1, 19, 10), 2);
    assert_int_equal(scale_count(1, 14, 10), 1);
    assert_int_equal(scale_count(UINT64_C(1) << 50, UINT64_C(3) << 40, UINT64_C(1) << 40),
                     UINT64_C(3) << 50);
    assert_int_equal(scale_count(UINT64_MAX, UINT64_MAX, 1), UINT64_C(1) << 60);
}

TEST(a_steady_rate_is_recovered_whatever_the_share)
{
    struct rng rng = {10};
    struct reading position = {0}, now = {0};
    for (int step = 0; step < 10000; step++) {
        uint64_t rate = rng_magnitude(&rng, 10), enabled = 1 + rng_magnitude(&rng, 36);
        uint64_t running = 1 + rng_below(&rng, enabled);
        now.value += rate * running;
        now.enabled += enabled;
        now.running += running;
        check(&position, now, running == enabled ? DELTA_EXACT : DELTA_SCALED, rate * enabled);
    }
}

/* The check multiplies, so that it shares no division with what it checks. */
TEST(an_estimate_is_the_nearest_integer_or_else_the_cap)
{
    const uint64_t cap = UINT64_C(1) << 60;
    for (uint64_t seed = 0; seed < 200000; seed++) {
        struct rng rng = {seed};
        uint64_t count = rng_magnitude(&rng, 64), to = rng_magnitude(&rng, 64);
        uint64_t from = rng_magnitude(&rng, 64) ?: 1, scaled = scale_count(count, to, from);
        unsigned __int128 exact = (unsigned __int128)count * to;
        unsigned __int128 given = (unsigned __int128)scaled * from;
        /* A half goes up. */
        bool holds = given > exact ? given - exact <= from / 2
                                   : scaled == cap || exact - given <= (from - 1) / 2;
        if (!holds || scaled > cap)
            fail_msg("seed %ju: %ju * %ju / %ju gave %ju", (uintmax_t)seed, (uintmax_t)count,
                     (uintmax_t)to, (uintmax_t)from, (uintmax_t)scaled);
    }
}

/* Near the truth, or a little behind it. */
static uint64_t glimpse(uint64_t truth, struct rng *rng)
{
    uint64_t lag = rng_below(rng, 4) == 0 ? rng_magnitude(rng, 20) : 0;
    return truth - MIN(lag, truth);
}

TEST(deltas_add_up_to_the_highest_reading_however_it_wavers)
{
    for (uint64_t seed = 0; seed < 2000; seed++) {
        struct rng rng = {seed};
        struct reading position = {0}, truth = {0};
        uint64_t counted = 0, enabled = 0, highest = 0, longest = 0;
        bool holds = true, all_exact = true;
        for (int step = 0; step < 50; step++) {
            uint64_t ns = rng_magnitude(&rng, 24);
            truth.value += rng_magnitude(&rng, 24);
            truth.enabled += ns;
            truth.running += seed % 2 ? rng_below(&rng, ns + 1) : ns;
            struct reading now = {glimpse(truth.value, &rng), glimpse(truth.enabled, &rng), 0};
            now.running = seed % 2 ? glimpse(truth.running, &rng) : now.enabled;
            struct delta delta = scale_advance(&position, &now);
            counted += delta.count;
            enabled += delta.enabled;
            highest = MAX(highest, now.value);
            longest = MAX(longest, now.enabled);
            all_exact &= delta.state == DELTA_EXACT;
            holds &= delta.running <= delta.enabled && enabled == longest &&
                     (delta.state == DELTA_EXACT) == (delta.running == delta.enabled) &&
                     (delta.state != DELTA_UNKNOWN || delta.count == 0) &&
                     (all_exact ? counted == highest : counted >= highest && seed % 2);
        }
        if (!holds)
            fail_msg("seed %ju: counted %ju of %ju", (uintmax_t)seed, (uintmax_t)counted,
                     (uintmax_t)highest);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(exact_scaled_and_unknown_are_told_apart),
        cmocka_unit_test(a_quiet_interval_after_an_estimate_is_not_negative),
        cmocka_unit_test(a_reading_that_steps_back_is_not_counted_twice),
        cmocka_unit_test(estimates_are_rounded_and_capped),
        cmocka_unit_test(a_steady_rate_is_recovered_whatever_the_share),
        cmocka_unit_test(an_estimate_is_the_nearest_integer_or_else_the_cap),
        cmocka_unit_test(deltas_add_up_to_the_highest_reading_however_it_wavers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
