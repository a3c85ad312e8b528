#include <stdio.h>

#include "tests/unit/unit.h"
#include "util/buffer.h"

static void check_u64(uint64_t value)
{
    char expected[U64_DIGITS_MAX + 1], actual[U64_DIGITS_MAX + 1] = {0};
    int n = snprintf(expected, sizeof(expected), "%ju", (uintmax_t)value);
    assert_ptr_equal(put_u64(actual, value), actual + n);
    assert_string_equal(actual, expected);
}

TEST(put_u64_agrees_with_printf)
{
    uint64_t power = 1;
    for (int digits = 1; digits <= U64_DIGITS_MAX; digits++, power *= 10) {
        check_u64(power - 1);
        check_u64(power);
        check_u64(power + 1);
    }
    check_u64(UINT64_MAX);
    struct rng rng = {4};
    for (int i = 0; i < 10000; i++)
        check_u64(rng_magnitude(&rng, 64));
}

TEST(appends_follow_each_other)
{
    AUTO_BUFFER struct buffer buffer = {0};
    assert_string_equal(buffer_text(&buffer), "");
    buffer_add_text(&buffer, "n=");
    buffer_add_u64(&buffer, UINT64_MAX);
    buffer_printf(&buffer, "%s", "");
    buffer_printf(&buffer, " %03d", 7);
    assert_string_equal(buffer_text(&buffer), "n=18446744073709551615 007");
}

TEST(there_is_always_room_for_the_terminator)
{
    for (int width = 1; width < 600; width++) {
        AUTO_BUFFER struct buffer buffer = {0};
        buffer_add_text(&buffer, "x");
        buffer_printf(&buffer, "%*d", width, 1);
        assert_true(buffer.capacity > buffer.size);
        assert_int_equal(strlen(buffer_text(&buffer)), width + 1);
    }
}

TEST(clearing_keeps_the_memory_and_forgets_a_failure)
{
    AUTO_BUFFER struct buffer buffer = {0};
    buffer_printf(&buffer, "%1000d", 1);
    struct buffer before = buffer;
    buffer.failed = true;
    buffer_clear(&buffer);
    buffer_printf(&buffer, "%1000d", 2);
    assert_ptr_equal(buffer.data, before.data);
    assert_int_equal(buffer.capacity, before.capacity);
    assert_false(buffer.failed);
}

TEST(bytes_leave_in_the_order_they_came)
{
    AUTO_BUFFER struct buffer buffer = {0};
    struct rng rng = {5};
    size_t added = 0, taken = 0;
    for (int step = 0; step < 1000; step++) {
        for (uint64_t n = rng_magnitude(&rng, 10); n > 0; n--)
            buffer_add(&buffer, &(uint8_t){added++ % 251}, 1);
        size_t n = rng_below(&rng, buffer.size + 1);
        for (size_t i = 0; i < n; i++)
            assert_int_equal((uint8_t)buffer_text(&buffer)[i], taken++ % 251);
        buffer_consume(&buffer, n);
        assert_int_equal(buffer.size, added - taken);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(put_u64_agrees_with_printf),
        cmocka_unit_test(appends_follow_each_other),
        cmocka_unit_test(there_is_always_room_for_the_terminator),
        cmocka_unit_test(clearing_keeps_the_memory_and_forgets_a_failure),
        cmocka_unit_test(bytes_leave_in_the_order_they_came),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
