/* The arithmetic of reading a counter from its register, and of estimates between two readings. */
#include "client/lib/hpcd.h"
#include "client/lib/userpage.h"
#include "tests/unit/unit.h"

/* x86 starts a 48-bit counter below 0, and the page's offset makes up for that. */
TEST(a_counter_is_sign_extended_from_its_width)
{
    const uint64_t start = (UINT64_C(1) << 48) - 1000;
    struct perf_event_mmap_page page = {.pmc_width = 48, .offset = 5000 + 1000};
    assert_int_equal(userpage_count(&page, start), 5000);
    assert_int_equal(userpage_count(&page, start + 999), 5999);
    assert_int_equal(userpage_count(&page, 7), 6007);
    page = (struct perf_event_mmap_page){.pmc_width = 64, .offset = 3};
    assert_int_equal(userpage_count(&page, UINT64_C(1) << 50), (UINT64_C(1) << 50) + 3);
}

/* 2.5 cycles a nanosecond, after a year: the product needs more than 64 bits. */
TEST(the_age_of_a_page_comes_from_the_cycle_clock)
{
    const uint64_t then = UINT64_C(5) << 54;
    struct perf_event_mmap_page page = {.time_mult = 858993459, .time_shift = 31};
    page.time_offset = -((then >> 31) * page.time_mult);
    assert_int_equal(userpage_age(&page, then), 0);
    assert_int_equal(userpage_age(&page, then + 2500001), 1000000);
}

TEST(a_short_clock_may_wrap)
{
    struct perf_event_mmap_page page = {.cap_user_time_short = 1,
                                        .time_mult = 1,
                                        .time_mask = 0xffff,
                                        .time_cycles = 0x3fff0,
                                        .time_offset = (uint64_t)-0x3fff0};
    assert_int_equal(userpage_age(&page, 0x0010), 0x20);
}

TEST(only_the_difference_is_scaled)
{
    /* The lifetime estimate falls from 4000 to 3080, though events have happened. */
    struct hpcd_value before = {1000, 4000, 400, 100, 0.25}, after = {1100, 3080, 560, 200, 0.357};
    struct hpcd_value between = hpcd_value_between(&before, &after);
    assert_int_equal(between.raw, 100);
    assert_int_equal(between.scaled, 160);
    assert_true(between.coverage == 0.625);

    after = (struct hpcd_value){1000, 5000, 500, 100, 0.2};
    assert_true(hpcd_value_between(&before, &after).coverage == 0);
    assert_true(hpcd_value_between(&after, &after).coverage == 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_counter_is_sign_extended_from_its_width),
        cmocka_unit_test(the_age_of_a_page_comes_from_the_cycle_clock),
        cmocka_unit_test(a_short_clock_may_wrap),
        cmocka_unit_test(only_the_difference_is_scaled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
