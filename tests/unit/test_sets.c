/* Files of sets, and what a list makes of them. */
#include "pmu/list.h"
#include "tests/unit/scripted_pmu.h"
#include "tests/unit/unit.h"

#define AUTO_LIST CLEANUP(event_list_free)

static struct sets *sets_of(const char *text)
{
    struct sets *sets;
    struct error error;
    script_file(
        "proc/cpuinfo",
        "vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel name\t: 9\nmodel\t: 106\nstepping\t: 6");
    assert_ok(sets_restore(text, &sets, &error));
    return sets;
}

static struct event_list list_of(const char *text, const struct sets *sets)
{
    struct event_list list;
    struct error error;
    assert_ok(event_list_parse(text, MODE_ALL, sets, &list, &error));
    return list;
}

static void check_refused(const char *text, const char *message)
{
    struct sets *sets = NULL;
    struct error error = {0};
    assert_true(sets_restore(text, &sets, &error) < 0);
    assert_contains(error.text, message);
    assert_null(sets);
}

TEST(the_first_section_for_this_cpu_goes_before_one_for_any)
{
    AUTO_SETS struct sets *sets = sets_of("[s]\nevent r1\n"
                                          "[s]\ncpus = ARM-*\nevent r2\n"
                                          "[s]\ncpus = ARM-*, genuineintel-6-6[ac]-*\nevent r3\n"
                                          "[s]\ncpus = GenuineIntel-6-6A-6\nevent r4\n");
    AUTO_LIST struct event_list list = list_of("@S", sets);
    assert_int_equal(list.n, 1);
    assert_int_equal(list.events->code.config, 3);
}

TEST(what_this_machine_lacks_is_unavailable)
{
    AUTO_SETS struct sets *sets = sets_of("[other]\ncpus = ARM-*\nevent r1\n"
                                          "[s]\nevent a = nopmu/x/ | r7\nevent b = nopmu/x/\n"
                                          "[names]\nevent GONE = none\n");
    AUTO_LIST struct event_list list = list_of("@other,@s,GONE", sets);
    assert_int_equal(list.n, 4);
    assert_string_equal(list.events[0].name, "@other");
    assert_int_equal(list.events[1].code.config, 7);
    for (size_t e = 0; e < list.n; e++)
        assert_int_equal(list.events[e].unavailable != NULL, e != 1);
}

TEST(a_metric_follows_its_events_into_the_list)
{
    AUTO_SETS struct sets *sets =
        sets_of("[s]\nevent r1\nevent b = r2 # two\n"
                "metric sum [B/s] = r1 + \\\n b\nmetric share = b / sum\n");
    AUTO_LIST struct event_list list = list_of("cs,{@s}:u,cs", sets);
    assert_int_equal(list.n, 3);
    assert_int_equal(list.events[2].code.mode, MODE_USER);
    assert_int_equal(list.events[2].bundle, list.events[1].bundle);
    assert_int_not_equal(list.events[2].bundle, list.events[0].bundle);
    assert_string_equal(list.metrics[0].unit, "B/s");
    assert_true(formula_evaluate(&list.metrics[1].formula, (double[]){100, 3, 1}, 1) == 0.25);
}

TEST(saved_definitions_give_the_same_list)
{
    static const char text[] = "@s:u,MINE,@other,FAR";
    AUTO_SETS struct sets *sets =
        sets_of("[names]\nevent MINE = r5\nevent INNER = r6\nevent IDLE = r7\n"
                "[names]\ncpus = ARM-*\nevent FAR = r8\n"
                "[other]\ncpus = ARM-*\nevent r1\n"
                "[s]\nevent cs\nevent i = INNER\nmetric m [#/s] = i / seconds\n");
    AUTO_LIST struct event_list first = list_of(text, sets);
    assert_null(strstr(first.definitions.data, "IDLE"));
    AUTO_SETS struct sets *saved = sets_of(first.definitions.data);
    AUTO_LIST struct event_list second = list_of(text, saved);
    assert_string_equal(second.definitions.data, first.definitions.data);
    assert_int_equal(second.n, 5);
    for (size_t e = 0; e < second.n; e++) {
        assert_string_equal(second.events[e].name, first.events[e].name);
        assert_true(event_code_equal(&second.events[e].code, &first.events[e].code));
    }
    assert_string_equal(second.metrics->unit, "#/s");
}

TEST(a_mistake_is_given_its_line_whichever_cpu_it_is_for)
{
    check_refused("event r1\n", ":1: 'event r1' is in no set");
    check_refused("[s\n", ":1: a section's name is closed by ]");
    check_refused("[s]\n[t]\nevent r1\n", "[s] on line 1 has no event");
    check_refused("[s]\nevent r1\nevent r1\n", ":3: [s] has 'r1' already");
    check_refused("[s]\nevent seconds = r1\n", ":2: 'seconds' cannot be a name");
    check_refused("[s]\nevent r1 | r2\n", ":2: write 'event NAME = SPELLING'");
    check_refused("[s]\ncpus = none\nevent r1\nmetric m = r1-1\n", ":4: 'r1-1' is no event");
    check_refused("[s]\nevent r1\nmetric m = m\n", ":3: 'm' is no event or metric above it");
    check_refused("[s]\nevent r1\nmetric m [B = r1\n", ":3: write 'metric NAME");
    check_refused("[names]\nevent A = r1\nmetric m = A\n", ":3: expected");
}

TEST(a_pattern_that_can_match_no_cpu_is_refused)
{
    check_refused("cpus = \"GenuineIntel-*\"\n", ":1: '\"GenuineIntel-*\"' can match no CPU");
    check_refused("cpus = GenuineIntel-6-(55|6A)-*\n", "can match no CPU");
    check_refused("cpus = ARM-41-D0C, GenuineIntel-6-6A\n", "'GenuineIntel-6-6A' can match no CPU");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRIPTED_TEST(the_first_section_for_this_cpu_goes_before_one_for_any),
        SCRIPTED_TEST(what_this_machine_lacks_is_unavailable),
        SCRIPTED_TEST(a_metric_follows_its_events_into_the_list),
        SCRIPTED_TEST(saved_definitions_give_the_same_list),
        SCRIPTED_TEST(a_mistake_is_given_its_line_whichever_cpu_it_is_for),
        SCRIPTED_TEST(a_pattern_that_can_match_no_cpu_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
