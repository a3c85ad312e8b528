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

#define TIMERS 100

static struct {
    struct ticker ticker;
    struct tick_timer timers[TIMERS];
    size_t n_ticks;
    size_t ticked[2 * TIMERS];
} crowd;

/* An even one removes the next, and every tenth removes itself too. */
static void tick_and_remove(struct tick_timer *timer)
{
    size_t i = (size_t)(timer - crowd.timers);
    require(crowd.n_ticks < ARRAY_SIZE(crowd.ticked));
    crowd.ticked[crowd.n_ticks++] = i;
    if (i % 2 == 0)
        ticker_remove(&crowd.ticker, timer + 1);
    if (i % 10 == 0)
        ticker_remove(&crowd.ticker, timer);
}

static void check_added(const struct tick_timer *timer, UNUSED int level)
{
    assert_non_null(timer->interval_group);
}

TEST(timers_keep_their_order_while_others_are_removed)
{
    sd_event *loop;
    require(sd_event_new(&loop) >= 0);
    require(ticker_init(&crowd.ticker, loop) >= 0);
    for (size_t i = 0; i < TIMERS; i++) {
        crowd.timers[i] = (struct tick_timer){.tick = tick_and_remove, .prefetch = check_added};
        ticker_add(&crowd.ticker, NS_PER_MS, &crowd.timers[i]);
    }
    while (crowd.ticker.ticks < 2)
        require(sd_event_run(loop, UINT64_MAX) >= 0);

    size_t n = 0;
    for (int round = 0; round < 2; round++)
        for (size_t i = 0; i < TIMERS; i += 2)
            if (round == 0 || i % 10 != 0)
                assert_int_equal(crowd.ticked[n++], i);
    assert_int_equal(crowd.n_ticks, n);
    for (size_t i = 0; i < TIMERS; i++)
        ticker_remove(&crowd.ticker, &crowd.timers[i]);
    assert_true(LIST_EMPTY(&crowd.ticker.groups));
    ticker_destroy(&crowd.ticker);
    sd_event_unref(loop);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_next_tick_is_strictly_later),
        cmocka_unit_test(the_wall_clock_may_be_behind_the_monotonic_one),
        cmocka_unit_test(ticks_fall_on_multiples_in_wall_time),
        cmocka_unit_test(timers_keep_their_order_while_others_are_removed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
