#include "daemon/config_file.h"
#include "daemon/prometheus/exposition.h"
#include "daemon/prometheus/finished.h"
#include "daemon/prometheus/port.h"
#include "tests/unit/unit.h"

static void decimals_are_exact(UNUSED void **state)
{
    static const struct {
        uint64_t value;
        unsigned places;
        const char *text;
    } cases[] = {
        {0, 9, " 0\n"},
        {1, 9, " 0.000000001\n"},
        {1000, 0, " 1000\n"},
        {10000000000, 9, " 10\n"},
        {1050000000, 9, " 1.05\n"},
        {UINT64_MAX, 0, " 18446744073709551615\n"},
        {UINT64_MAX, 9, " 18446744073.709551615\n"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_BUFFER struct buffer out = {0};
        exposition_end_decimal(&out, cases[i].value, cases[i].places);
        assert_string_equal(buffer_text(&out), cases[i].text);
    }
}

static void bytes_that_are_not_utf8_stay_apart(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"\xff", "\"\\\\xff\""},
        {"\xfe", "\"\\\\xfe\""},
        {"\\xff", "\"\\\\x5cxff\""},
        {"\xe2\x82", "\"\\\\xe2\\\\x82\""},
        {"\xe2\"\n", "\"\\\\xe2\\\"\\n\""},
        {"\xc0\xa2", "\"\\\\xc0\\\\xa2\""},
        {"\xed\xa0\x80", "\"\\\\xed\\\\xa0\\\\x80\""},
        {"\x80\xc3\xa9", "\"\\\\x80\xc3\xa9\""},
        {"\\x", "\"\\\\x\""},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        AUTO_BUFFER struct buffer out = {0};
        exposition_add_quoted(&out, cases[i][0]);
        assert_string_equal(buffer_text(&out), cases[i][1]);
    }
}

static void the_address_is_loopback_unless_one_is_given(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"80", "127.0.0.1:80"},
        {"localhost:81", "127.0.0.1:81"},
        {"0.0.0.0:65535", "0.0.0.0:65535"},
        {"[0::1]:82", "[::1]:82"},
    };
    AUTO_CONFIG struct config *config = NULL;
    struct error error;
    assert_ok(config_load(NULL, &config, &error));
    assert_false(config->metrics.on || config->metrics.jobs);
    assert_string_equal(address_format(&config->metrics.listen).text, "127.0.0.1:14723");
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        assert_int_equal(config_set(config, "metrics_listen", cases[i][0], &error), 0);
        assert_string_equal(address_format(&config->metrics.listen).text, cases[i][1]);
    }
}

static void finish(struct finished *finished, int run)
{
    json_auto_t *summary = json_pack("{s:s, s:i}", "job", "7", "run", run);
    finished_add(finished, figures_of_summary(summary), run);
}

static void finished_runs_are_bounded_in_number_and_age(UNUSED void **state)
{
    CLEANUP(finished_clear) struct finished finished = {0};
    for (int run = 1; run <= FINISHED_MAX + 5; run++)
        finish(&finished, run);
    finish(&finished, FINISHED_MAX + 5);
    assert_int_equal(finished.by_key.n, FINISHED_MAX);
    assert_int_equal(finished.crowded_out, 5);
    assert_int_equal(TAILQ_FIRST(&finished.runs)->figures->run, 6);
    finished_expire(&finished, FINISHED_MAX);
    assert_int_equal(finished.by_key.n, 6);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decimals_are_exact),
        cmocka_unit_test(bytes_that_are_not_utf8_stay_apart),
        cmocka_unit_test(the_address_is_loopback_unless_one_is_given),
        cmocka_unit_test(finished_runs_are_bounded_in_number_and_age),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
