/* PMU/TERMS/ on a modelled sysfs, and how a list is cut round it. */
#include "pmu/list.h"
#include "tests/unit/scripted_pmu.h"
#include "tests/unit/unit.h"

#define AUTO_LIST CLEANUP(event_list_free)

static void model_box(void)
{
    script_pmu_file("uncore_imc_0/type", "20");
    script_pmu_file("uncore_imc_0/cpumask", "0");
    script_pmu_file("uncore_imc_0/format/event", "config:0-7,32-35");
    script_pmu_file("uncore_imc_0/format/umask", "config:8-15");
    script_pmu_file("uncore_imc_0/format/edge", "config:18");
    script_pmu_file("uncore_imc_0/format/filter", "config1:0-63");
    script_pmu_file("uncore_imc_0/events/reads", "event=0x04,umask=0x0f");
    script_pmu_file("uncore_imc_0/events/reads.scale", "6.103515625e-5");
    script_pmu_file("uncore_imc_0/events/reads.unit", "MiB");
    script_pmu_file("uncore_imc_0/events/some", "event=1,umask=?");
}

static struct event_list list_of(const char *text)
{
    struct event_list list;
    struct error error;
    assert_ok(event_list_parse(text, MODE_ALL, NULL, &list, &error));
    return list;
}

static void check_code(const char *text, uint64_t config, uint64_t config1)
{
    AUTO_LIST struct event_list list = list_of(text);
    assert_null(list.events->unavailable);
    assert_int_equal(list.events->code.config, config);
    assert_int_equal(list.events->code.config1, config1);
}

static void check_names(const char *text, const char *expected)
{
    AUTO_LIST struct event_list list = list_of(text);
    AUTO_BUFFER struct buffer names = {0};
    for (size_t e = 0; e < list.n; e++)
        buffer_printf(&names, "<%s>", list.events[e].name);
    assert_string_equal(buffer_text(&names), expected);
}

static void check_refused(const char *text, const char *message)
{
    AUTO_LIST struct event_list list = {0};
    struct error error = {0};
    assert_true(event_list_parse(text, MODE_ALL, NULL, &list, &error) < 0);
    assert_contains(error.text, message);
}

TEST(values_go_into_their_formats_bits)
{
    model_box();
    check_code("uncore_imc/event=0x1c7,umask=56/", 0x1000038c7, 0);
    check_code("imc/ edge , event = 010 /", 0x4000a, 0);
    check_code("uncore_imc_0/event=1,filter=0xffffffffffffffff/", 1, UINT64_MAX);
    check_code("imc/config=0x420304/", 0x304, 0);
}

TEST(an_alias_brings_its_unit_and_yields_to_terms)
{
    model_box();
    check_code("imc/umask=3,READS/", 0x304, 0);
    check_code("imc/some,umask=2/", 0x201, 0);
    AUTO_LIST struct event_list list = list_of("reads");
    assert_int_equal(list.events->kind, EVENT_UNCORE);
    assert_string_equal(list.events->pmu, "uncore_imc");
    assert_string_equal(list.events->unit, "MiB");
    assert_true(list.events->scale * 1048576 == 64);
}

TEST(commas_between_slashes_are_the_events_own)
{
    model_box();
    check_names("imc/event=1,umask=2/,cs", "<imc/event=1,umask=2/><cs>");
    check_names("core/config=1,name=A,core/config=2,name=B,cs", "<A><B><cs>");
    check_names("{core/config=1,name='A'/u, cs},imc/fixed,/config=2",
                "<A><cs><DRAMClocks></config=2>");
    check_names("mem:0x10/8:w,core/fixed,config=0x203/",
                "<mem:0x10/8:w><InstructionsRetired><RefCycles>");
}

TEST(bad_terms_are_pointed_at)
{
    model_box();
    check_refused("imc/umask=256/", "umask=0x100 is too large; the most is 0xff");
    check_refused("imc/event=c7/", "event=c7 is not a 64-bit number");
    check_refused("imc/event=-1/", "event=-1 is not");
    check_refused("imc/evnt=1/", "has no term 'evnt'");
    check_refused("imc/raeds/", "reads");
    check_refused("imc/some/", "add umask=N");
    check_refused("imc/reads,some/", "would be a second event");
    check_refused("imc/name=x/", "nothing says what to count");
    check_refused("imc/event=1,,edge/", "a term is empty");
    check_refused("imc/event=1/z", "'z' follows the last slash");
    check_refused("core/fixed,config=0x444/", "bad config for the fixed counters");
}

TEST(bad_braces_are_pointed_at)
{
    check_refused("{cs,faults", "lacks its closing }");
    check_refused("cs,faults}", "closes no group");
    check_refused("{cs,{faults}}", "holds another");
    check_refused("cs{faults}", "a comma is missing before '{faults}'");
    check_refused("{cs}:z", "':z' follows a group");
    check_refused("{}", "empty name");
}

TEST(every_term_that_an_alias_leaves_open_must_be_given)
{
    model_box();
    script_pmu_file("uncore_imc_0/events/open", "event=1,umask=?,filter=?");
    check_refused("imc/open,filter=2/", "add umask=N");
    check_refused("imc/open,umask=2/", "add filter=N");
    check_code("imc/filter = 3,open,umask=2/", 0x201, 3);
}

TEST(pmus_that_are_named_together_must_agree_on_the_code)
{
    script_pmu_file("cpu_atom/type", "10");
    script_pmu_file("cpu_atom/cpus", "1");
    script_pmu_file("cpu_atom/events/retiring", "config=0xc2");
    script_pmu_file("cpu_atom/events/branching", "config=0xc4");
    script_pmu_file("cpu_atom/events/own", "config=0x71");
    script_pmu_file("cpu_core/type", "4");
    script_pmu_file("cpu_core/cpus", "0");
    script_pmu_file("cpu_core/events/retiring", "config=0x8000");
    script_pmu_file("cpu_core/events/branching", "config=0xc4");
    check_code("cpu/branching,name=B/", 0xc4, 0);
    check_code("cpu_core/retiring/", 0x8000, 0);
    check_refused("cpu/retiring/", "cpu_atom and cpu_core do not agree");
    check_refused("cpu/own/", "cpu_atom and cpu_core do not agree");

    model_box();
    script_pmu_file("uncore_imc_free_running_0/type", "21");
    script_pmu_file("uncore_imc_free_running_0/cpumask", "0");
    check_refused("uncore_imc*/reads/", "uncore_imc_0 and uncore_imc_free_running_0 do not agree");
}

TEST(a_pmu_that_only_traces_is_unavailable)
{
    script_pmu_file("intel_pt/type", "11");
    AUTO_LIST struct event_list list = list_of("intel_pt/config=1/");
    assert_non_null(list.events->unavailable);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRIPTED_TEST(values_go_into_their_formats_bits),
        SCRIPTED_TEST(an_alias_brings_its_unit_and_yields_to_terms),
        SCRIPTED_TEST(commas_between_slashes_are_the_events_own),
        SCRIPTED_TEST(bad_terms_are_pointed_at),
        SCRIPTED_TEST(bad_braces_are_pointed_at),
        SCRIPTED_TEST(every_term_that_an_alias_leaves_open_must_be_given),
        SCRIPTED_TEST(pmus_that_are_named_together_must_agree_on_the_code),
        SCRIPTED_TEST(a_pmu_that_only_traces_is_unavailable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
