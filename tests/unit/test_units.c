#include <math.h>

#include "tests/unit/unit.h"
#include "util/clock.h"
#include "util/units.h"

#define UNTOUCHED 77

struct example {
    const char *text;
    int64_t result; /* the value, or a negative errno */
};

static void check(int (*parse)(const char *, uint64_t *), const struct example *examples, size_t n)
{
    for (const struct example *e = examples; e < examples + n; e++) {
        uint64_t value = UNTOUCHED;
        int r = parse(e->text, &value);
        if (r != MIN(e->result, 0) || value != (uint64_t)(r < 0 ? UNTOUCHED : e->result))
            fail_msg("'%s' gave %d and %ju", e->text, r, (uintmax_t)value);
    }
}

TEST(durations)
{
    static const struct example examples[] = {
        {"0", 0},
        {"100us", 100000},
        {"100µs", 100000},
        {"0.1s", 100000000},
        {".5ms", 500000},
        {"1.5 S", 1500000000},
        {"2min", 120000000000},
        {"1m", 60000000000},
        {"1h", 3600000000000},
        {"30d", 2592000000000000},
        {"9223372036854775807ns", INT64_MAX},
        {"9223372036854775808ns", -ERANGE},
        {"106752d", -ERANGE},
        {"0.1ns", -ERANGE},
        {"", -EINVAL},
        {"10", -EINVAL},
        {"s", -EINVAL},
        {"-1s", -EINVAL},
        {"1,5s", -EINVAL},
        {"1.2.3s", -EINVAL},
        {"1e3s", -EINVAL},
        {"1s1", -EINVAL},
    };
    check(parse_duration, examples, ARRAY_SIZE(examples));
}

TEST(sizes)
{
    static const struct example examples[] = {
        {"4096", 4096},         {"64K", 65536},        {"64 mb", 67108864},
        {"1.5GiB", 1610612736}, {"1t", 1099511627776}, {"8388608T", -ERANGE},
        {"0.5", -ERANGE},       {"1P", -EINVAL},       {"K", -EINVAL},
    };
    check(parse_size, examples, ARRAY_SIZE(examples));
}

TEST(counts)
{
    static const struct example examples[] = {
        {"0", 0},
        {"010", 10},
        {"9223372036854775807", INT64_MAX},
        {"18446744073709551617", -ERANGE},
        {"1.0", -EINVAL},
        {"1k", -EINVAL},
        {"0x10", -EINVAL},
        {"-1", -EINVAL},
        {"", -EINVAL},
    };
    check(parse_count, examples, ARRAY_SIZE(examples));
}

TEST(labels)
{
    assert_string_equal(label_interval(0).text, "0");
    assert_string_equal(label_interval(100 * NS_PER_US).text, "100us");
    assert_string_equal(label_interval(90 * NS_PER_S).text, "90s");
    assert_string_equal(label_interval(120 * NS_PER_S).text, "2m");
    assert_string_equal(label_duration(999).text, "999 ns");
    assert_string_equal(label_duration(1234 * NS_PER_MS).text, "1.23 s");
    assert_string_equal(label_duration(125 * NS_PER_S).text, "2m 05s");
    assert_string_equal(label_duration(7500 * NS_PER_S).text, "2h 05m");
    assert_string_equal(label_size(1536).text, "1.50 KiB");
    assert_string_equal(label_rounded(12345).text, "12.3 k");
    assert_string_equal(label_rounded(9999).text, "10.0 k");
    assert_string_equal(label_rounded(999999).text, "1.00 M");
    assert_string_equal(label_exact(0).text, "0");
    assert_string_equal(label_exact(100000).text, "100,000");
    assert_string_equal(label_exact(UINT64_MAX).text, "18,446,744,073,709,551,615");
}

TEST(a_fixed_label_is_what_printf_gives)
{
    static const double odd[] = {-0.0, -1.5, 1e15, 1e30, NAN, INFINITY, 0.005, 1.005, 2.675, 9.995};
    struct rng rng = {1};
    for (size_t i = 0; i < 30000; i++) {
        /* Eighths are exact ties, and thousandths are near ones. */
        double value = i / 3 < ARRAY_SIZE(odd)
                           ? odd[i / 3]
                           : (double)rng_magnitude(&rng, 60) / (i % 2 ? 8 : 1000);
        int decimals = (int)(i % 3);
        assert_string_equal(label_fixed(value, decimals, " s").text,
                            label_printf("%.*f s", decimals, value).text);
    }
}

TEST(an_interval_reads_back_from_its_label)
{
    static const uint64_t steps[] = {1, NS_PER_US, NS_PER_MS, NS_PER_S, NS_PER_DAY};
    struct rng rng = {1};
    for (size_t i = 0; i < 10000; i++) {
        uint64_t ns = rng_magnitude(&rng, 63), read;
        ns -= ns % steps[i % ARRAY_SIZE(steps)];
        assert_ok(parse_duration(label_interval(ns).text, &read));
        assert_int_equal(read, ns);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(durations),
        cmocka_unit_test(sizes),
        cmocka_unit_test(counts),
        cmocka_unit_test(labels),
        cmocka_unit_test(a_fixed_label_is_what_printf_gives),
        cmocka_unit_test(an_interval_reads_back_from_its_label),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
