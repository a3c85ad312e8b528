#include "tests/unit/unit.h"
#include "util/text.h"

#define BAD "\xef\xbf\xbd"

static void check(void (*add)(struct buffer *, const char *), const char *in, const char *expected)
{
    AUTO_BUFFER struct buffer out = {0};
    add(&out, in);
    assert_string_equal(buffer_text(&out), expected);
}

TEST(trimming)
{
    assert_string_equal(text_trim((char[]){" \ta b\r\n"}), "a b");
    assert_string_equal(text_trim((char[]){"  "}), "");
}

TEST(each_invalid_byte_is_replaced)
{
    check(text_add_utf8, "aé€𝄞\n", "aé€𝄞\n");
    check(text_add_utf8, "\x80z", BAD "z");
    check(text_add_utf8, "\xe2\x82", BAD BAD);                 /* cut short */
    check(text_add_utf8, "\xc0\xaf", BAD BAD);                 /* overlong */
    check(text_add_utf8, "\xed\xa0\x80", BAD BAD BAD);         /* a surrogate */
    check(text_add_utf8, "\xf4\x90\x80\x80", BAD BAD BAD BAD); /* past U+10FFFF */
}

TEST(control_characters_are_shown)
{
    check(text_add_printable, "\033[2J\n\x7f\xc2\x9bé", "\\x1b[2J\\x0a\\x7f\\x9bé");
    assert_true(text_is_printable("job é 1"));
    assert_false(text_is_printable("a\tb"));
    assert_false(text_is_printable("\xff"));
}

#define OVERRIDE "\xe2\x80\xae" /* NOLINT(misc-misleading-bidirectional) */
#define TAG_A "\xf3\xa0\x81\x81"

TEST(characters_that_reorder_or_hide_are_shown)
{
    /* NOLINTBEGIN(misc-misleading-bidirectional) */
    check(text_add_printable, "a" OVERRIDE "b" TAG_A, "a\\u202eb\\U000e0041");
    check(text_add_printable,
          "\xd8\x9c\xe2\x80\x8f\xe2\x80\xa8\xe2\x81\xa6\xe2\x81\xa9\xef\xbb\xbf",
          "\\u061c\\u200f\\u2028\\u2066\\u2069\\ufeff");
    check(text_add_printable, "\xd7\x90\xe2\x80\x8c\xe2\x80\xaf",
          "\xd7\x90\xe2\x80\x8c\xe2\x80\xaf");
    check(text_add_utf8, OVERRIDE, OVERRIDE);
    assert_false(text_is_printable(OVERRIDE));
    check(text_add_printable_json, "[\"é\x7f\xc2\x9b" OVERRIDE TAG_A "\"]\n",
          "[\"é\\u007f\\u009b\\u202e\\udb40\\udc41\"]\n");
    /* NOLINTEND(misc-misleading-bidirectional) */
}

TEST(ascii_has_escapes_for_the_rest)
{
    check(text_add_ascii, "a\né𝄞\xff", "a\\x0a\\u00e9\\U0001d11e\\ufffd");
}

TEST(jansson_agrees_on_what_is_valid)
{
    static const char bytes[] = "a\x1b\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xe0\xed\xef\xf0\xf4\xf5";
    struct rng rng = {3};
    for (int trial = 0; trial < 50000; trial++) {
        char text[6] = {0};
        for (size_t i = 0, n = 1 + rng_below(&rng, sizeof(text) - 1); i < n; i++)
            text[i] = bytes[rng_below(&rng, sizeof(bytes) - 1)];
        AUTO_BUFFER struct buffer clean = {0}, shown = {0};
        text_add_utf8(&clean, text);
        text_add_printable(&shown, text);
        json_auto_t *before = json_string(text), *after = json_string(buffer_text(&clean));
        assert_non_null(after);
        assert_int_equal(before != NULL, streq(text, buffer_text(&clean)));
        assert_true(text_is_printable(buffer_text(&shown)));
    }
}

static void suggest(struct buffer *out, const char *typed)
{
    static const char *const names[] = {"bus-cycles",   "cycles",       "cycles",
                                        "major-faults", "minor-faults", "task-clock"};
    struct suggestions nearest = {.typed = typed};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        suggestions_offer(&nearest, names[i]);
    buffer_add_text(out, suggestions_advice(&nearest, "nothing"));
}

TEST(suggestions_are_the_nearest_names)
{
    char long_name[300] = {0};
    memset(long_name, 'c', sizeof(long_name) - 1);
    check(suggest, "cylces", "; did you mean cycles?");
    check(suggest, "TASK_CLOCK", "; did you mean task-clock?");
    check(suggest, "faults", "; did you mean major-faults or minor-faults?");
    check(suggest, "temperature", "nothing");
    check(suggest, long_name, "nothing");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(trimming),
        cmocka_unit_test(each_invalid_byte_is_replaced),
        cmocka_unit_test(control_characters_are_shown),
        cmocka_unit_test(characters_that_reorder_or_hide_are_shown),
        cmocka_unit_test(ascii_has_escapes_for_the_rest),
        cmocka_unit_test(jansson_agrees_on_what_is_valid),
        cmocka_unit_test(suggestions_are_the_nearest_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
