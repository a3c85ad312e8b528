#include "daemon/jobs/affinity.h"
#include "tests/unit/unit.h"

TEST(the_sites_cpus_come_first_and_then_those_of_no_job)
{
    static const struct {
        const char *online, *allowed, *isolated, *taken, *chosen, *reason;
    } cases[] = {
        {"0-7", "0-8191", "", "", "0-7", "free"},
        {"0-7", "0-8191", "", "2-7", "0-1", "free"},
        {"0-7", "0-8191", "", "0-7", "0-7", "shared"},
        {"1-7", "0-8191", "", "1-7", "1-7", "shared"},
        {"0-7", "0-1", "", "1-3", "0", "set-aside"},
        {"0-7", "0-1", "", "0-3", "0-1", "set-aside"},
        {"0-7", "0-8191", "2-7", "0-1", "0-1", "set-aside"},
        {"0-7", "1-3", "2-7", "", "1", "set-aside"},
        {"0-7", "6-7", "2-7", "", "6-7", "set-aside"},
        {"1-7", "0", "", "2-7", "1", "free"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct affinity affinity;
        struct cpuset taken, chosen;
        assert_ok(cpuset_parse(cases[i].online, &affinity.online));
        assert_ok(cpuset_parse(cases[i].allowed, &affinity.allowed));
        assert_ok(cpuset_parse(cases[i].isolated, &affinity.isolated));
        assert_ok(cpuset_parse(cases[i].taken, &taken));
        assert_string_equal(affinity_choose(&affinity, &taken, &chosen), cases[i].reason);
        AUTO_BUFFER struct buffer text = {0};
        cpuset_format(&chosen, &text);
        assert_string_equal(buffer_text(&text), cases[i].chosen);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_sites_cpus_come_first_and_then_those_of_no_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
