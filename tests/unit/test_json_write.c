#include "tests/unit/unit.h"
#include "util/json_write.h"

TEST(commas_go_between_members_and_elements_only)
{
    AUTO_BUFFER struct buffer out = {0};
    for (int line = 0; line < 2; line++) {
        json_write_open(&out, NULL, '{');
        json_write_i64(&out, "least", INT64_MIN);
        json_write_open(&out, "list", '[');
        json_write_text(&out, NULL, "ends in {");
        json_write_open(&out, NULL, '{');
        json_write_close(&out, '}');
        json_write_text(&out, NULL, NULL);
        json_write_close(&out, ']');
        json_write_key(&out, "a \"key\"");
        json_write_text(&out, NULL, "\xff\n");
        json_write_close(&out, '}');
        buffer_add_text(&out, "\n");
    }
#define LINE                                                                \
    "{\"least\":-9223372036854775808,\"list\":[\"ends in {\",{},null],\"a " \
    "\\\"key\\\"\":\"\xef\xbf\xbd\\n\"}\n"
    assert_string_equal(buffer_text(&out), LINE LINE);
}

TEST(members_in_an_empty_buffer_each_follow_a_comma)
{
    AUTO_BUFFER struct buffer out = {0};
    json_write_bool(&out, "a", true);
    json_write_u64(&out, "b", UINT64_MAX);
    assert_string_equal(buffer_text(&out), ",\"a\":true,\"b\":9223372036854775807");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(commas_go_between_members_and_elements_only),
        cmocka_unit_test(members_in_an_empty_buffer_each_follow_a_comma),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
