#include "tests/unit/unit.h"
#include "util/cpuset.h"

static void check_format(const struct cpuset *set, const char *expected)
{
    AUTO_BUFFER struct buffer text = {0};
    cpuset_format(set, &text);
    assert_string_equal(buffer_text(&text), expected);
}

TEST(lists_come_out_sorted_and_merged)
{
    static const char *const examples[][2] = {
        {"", ""},
        {"\n", ""},
        {"0-3,8\n", "0-3,8"},
        {" 5 , 1 - 2,3", "1-3,5"},
        {"63,64,64", "63-64"},
        {"0-8191", "0-8191"},
        {"1-62,64-127,130-256,8190-8191", "1-62,64-127,130-256,8190-8191"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(examples); i++) {
        struct cpuset set;
        assert_ok(cpuset_parse(examples[i][0], &set));
        check_format(&set, examples[i][1]);
    }
}

TEST(a_bad_list_changes_nothing)
{
    static const char *const malformed[] = {",", "1,", "1,,2", "-1", "1-", "3-1", "1 2", "0x1"};
    struct cpuset set = {0};
    cpuset_add(&set, 7);
    for (size_t i = 0; i < ARRAY_SIZE(malformed); i++)
        assert_int_equal(cpuset_parse(malformed[i], &set), -EINVAL);
    assert_int_equal(cpuset_parse("8192", &set), -ERANGE);
    assert_int_equal(cpuset_parse("0-4294967297", &set), -ERANGE);
    check_format(&set, "7");
}

TEST(set_operations)
{
    struct cpuset set, other;
    assert_ok(cpuset_parse("0-3,60-70,8191", &set));
    assert_ok(cpuset_parse("3-64,8000-8191", &other));
    cpuset_intersect(&set, &other);
    cpuset_remove(&set, 62);
    check_format(&set, "3,60-61,63-64,8191");
    assert_false(cpuset_has(&set, -1));
    assert_false(cpuset_has(&set, CPUS_MAX));
}

TEST(random_sets_agree_with_an_array_and_read_back)
{
    struct rng rng = {2};
    for (int trial = 0; trial < 200; trial++) {
        bool model[CPUS_MAX] = {0};
        struct cpuset set = {0}, read;
        size_t n = 0, visited = 0;
        for (uint64_t i = rng_magnitude(&rng, 11); i > 0; i--) {
            int cpu = (int)rng_magnitude(&rng, 13);
            n += !model[cpu];
            model[cpu] = true;
            cpuset_add(&set, cpu);
        }
        CPUSET_FOREACH(cpu, &set) {
            assert_true(model[cpu]);
            visited++;
        }
        assert_int_equal(visited, n);
        assert_int_equal(cpuset_count(&set), n);

        AUTO_BUFFER struct buffer text = {0};
        cpuset_format(&set, &text);
        assert_ok(cpuset_parse(buffer_text(&text), &read));
        assert_memory_equal(&read, &set, sizeof(set));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lists_come_out_sorted_and_merged),
        cmocka_unit_test(a_bad_list_changes_nothing),
        cmocka_unit_test(set_operations),
        cmocka_unit_test(random_sets_agree_with_an_array_and_read_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
