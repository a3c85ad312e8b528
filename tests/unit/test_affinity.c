#include "daemon/jobs/affinity.h"
#include "tests/unit/unit.h"
#include "util/clock.h"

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

TEST(a_cpu_on_its_way_offline_is_not_taken_for_the_sites_choice)
{
    static const struct {
        const char *given, *now, *online;
        uint64_t after_s;
        const char *allowed;
    } cases[] = {
        {"0-3", "0-2", "0-2,4-7", 1, "0-5"},  {"3", "0-2,4-5", "0-2,4-7", 1, "0-5"},
        {"0-3", "0-2", "0-2,4-7", 60, "0-2"}, {"0-3", "0-2", "0-7", 1, "0-2"},
        {"0-3", "0-1", "0-2,4-7", 1, "0-1"},  {"0-3", "0-4", "0-6", 1, "0-4"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct affinity affinity = {0};
        struct cpuset now, online;
        assert_ok(cpuset_parse("0-7", &affinity.online));
        assert_ok(cpuset_parse("0-5", &affinity.allowed));
        assert_ok(cpuset_parse(cases[i].given, &affinity.given));
        assert_ok(cpuset_parse(cases[i].now, &now));
        assert_ok(cpuset_parse(cases[i].online, &online));
        affinity_follow(&affinity, &now, NS_PER_S);
        affinity_set_online(&affinity, &online, (1 + cases[i].after_s) * NS_PER_S);
        AUTO_BUFFER struct buffer text = {0};
        cpuset_format(&affinity.allowed, &text);
        assert_string_equal(buffer_text(&text), cases[i].allowed);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_sites_cpus_come_first_and_then_those_of_no_job),
        cmocka_unit_test(a_cpu_on_its_way_offline_is_not_taken_for_the_sites_choice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
