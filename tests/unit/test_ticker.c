#include "daemon/base/ticker.h"
#include "tests/unit/unit.h"
#include "util/clock.h"

TEST(the_next_tick_is_strictly_later)
{
    assert_int_equal(ticker_align(0, 100, 0), 100);
    assert_int_equal(ticker_align(99, 100, 0), 100);
    assert_int_equal(ticker_align(100, 100, 0), 200);
    assert_int_equal(ticker_align(100, 100, 1030), 170);
}

TEST(the_wall_clock_may_be_behind_the_monotonic_one)
{
    assert_int_equal(ticker_align(1000, 100, (uint64_t)-30), 1030);
}

TEST(ticks_fall_on_multiples_in_wall_time)
{
    struct rng rng = {9};
    for (int trial = 0; trial < 10000; trial++) {
        uint64_t now = rng_magnitude(&rng, 56), offset = rng_magnitude(&rng, 61);
        uint64_t interval = 100 * NS_PER_US + rng_magnitude(&rng, 46);
        uint64_t tick = ticker_align(now, interval, offset);
        assert_in_range(tick, now + 1, now + interval);
        assert_int_equal((tick + offset) % interval, 0);
        assert_int_equal(ticker_align(tick, interval, offset), tick + interval);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_next_tick_is_strictly_later),
        cmocka_unit_test(the_wall_clock_may_be_behind_the_monotonic_one),
        cmocka_unit_test(ticks_fall_on_multiples_in_wall_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
