/* Names from small tables in perf's format, on a modelled sysfs. */
#include "pmu/family.h"
#include "pmu/list.h"
#include "tests/unit/scripted_pmu.h"
#include "tests/unit/unit.h"

#define AUTO_LIST CLEANUP(event_list_free)
#define X86 "tables/arch/x86/"
#define ARM "tables/arm64/"

/* With apostrophes for quotes. */
static void write_json(const char *path, const char *text)
{
    AUTO_FREE char *copy = strdup(text);
    for (char *c = copy; (c = strchr(c, '\''));)
        *c = '"';
    script_file(path, copy);
}

static void use_tables(const char *folder)
{
    AUTO_BUFFER struct buffer path = {0};
    buffer_printf(&path, "%s/%s", script.root, folder);
    setenv("HPCD_PMU_EVENTS", buffer_text(&path), 1);
}

static void model_pmu(const char *name, const char *type, const char *cpus_file, const char *cpus)
{
    const char *files[][2] = {
        {"type", type},
        {"format/event", "config:0-7,32-35"},
        {"format/umask", "config:8-15"},
        {"format/edge", "config:18"},
        {"format/cmask", "config:24-31"},
        {"format/offcore_rsp", "config1:0-63"},
        {cpus_file, cpus},
    };
    for (size_t i = 0; i < ARRAY_SIZE(files) && files[i][0]; i++) {
        AUTO_BUFFER struct buffer path = {0};
        buffer_printf(&path, "%s/%s", name, files[i][0]);
        script_pmu_file(buffer_text(&path), files[i][1]);
    }
}

static void model_x86(const char *entries)
{
    script_file("proc/cpuinfo", "vendor_id : Maker\ncpu family : 6\nmodel : 10\nstepping : 5");
    script_file(X86 "mapfile.csv", "Family-model,Version,Filename,EventType\n"
                                   "# A comment\n"
                                   "Maker-6-A-[0-4],v1,early,core\n"
                                   "Maker-6-A[0-9],v1,other,core\n"
                                   "Maker-6-(9|A),v1,ours,core\n"
                                   "Maker-6-[[:xdigit:]]+,v1,later,core");
    write_json(X86 "ours/events.json", entries);
    use_tables("tables");
}

static void model_server(void)
{
    model_x86(
        "[{'EventName': 'STALLS.ANY', 'EventCode': '0xA3', 'UMask': '0x4', 'CounterMask': '4',\n"
        "  'Invert': '0', 'BriefDescription': 'A \\'stall\\' }', 'More': [1, {'a': null}]},\n"
        " {'EventName': 'OCR.DRAM', 'EventCode': '0x2A,0x2B', 'UMask': '0x1',\n"
        "  'MSRIndex': '0x1a6,0x1a7', 'MSRValue': '0x73C000001'},\n"
        " {'EventName': 'wide_code', 'EventCode': '0x1A0', 'MetricName': 'both'},\n"
        " {'EventName': 'CPU_CLK_UNHALTED.THREAD', 'UMask': '0x2'},\n"
        " {'EventName': 'UNC.READS', 'EventCode': '4', 'UMask': '3', 'Unit': 'iMC',\n"
        "  'PerPkg': '1', 'ScaleUnit': '64Bytes', 'Filter': 'config1=0x33'},\n"
        " {'EventName': 'UNC.ELSEWHERE', 'EventCode': '1', 'Unit': 'NOVEL'},\n"
        " {'MetricName': 'ratio', 'MetricExpr': 'STALLS.ANY / wide_code'},\n"
        " {'Unit': 'core', 'CountersNumFixed': 4}]");
    write_json(X86 "ours/metricgroups.json", "{'Group': 'What it is for'}");
    model_pmu("cpu", "4", NULL, NULL);
    model_pmu("uncore_imc_0", "20", "cpumask", "0");
    model_pmu("uncore_imc_1", "21", "cpumask", "0");
}

static struct event_list list_with(const struct sets *sets, const char *text)
{
    struct event_list list;
    struct error error;
    if (event_list_parse(text, MODE_ALL, sets, &list, &error) < 0)
        fail_msg("%s", error.text);
    return list;
}

static void check_code(const char *text, const char *pmu, uint64_t config, uint64_t config1)
{
    AUTO_LIST struct event_list list = list_with(NULL, text);
    assert_int_equal(list.n, 1);
    assert_null(list.events->unavailable);
    assert_string_equal(list.events->name, text);
    assert_string_equal(list.events->pmu, pmu);
    assert_int_equal(list.events->code.config, config);
    assert_int_equal(list.events->code.config1, config1);
}

static void check_refused(const char *text, const char *message)
{
    AUTO_LIST struct event_list list = {0};
    struct error error = {0};
    assert_true(event_list_parse(text, MODE_ALL, NULL, &list, &error) < 0);
    assert_int_equal(error.kind, ERROR_EVENT);
    assert_contains(error.text, message);
}

/* As after a restart, by when the files that gave the list its meaning have gone. */
static void check_restored(const char *text, const char *names)
{
    AUTO_LIST struct event_list list = list_with(NULL, text);
    AUTO_SETS struct sets *saved = NULL;
    struct error error;
    assert_ok(sets_restore(buffer_text(&list.definitions), &saved, &error));
    use_tables("gone");
    script_file("sys/kernel/tracing/events/calls/enter_later/id", "9");
    AUTO_LIST struct event_list again = list_with(saved, text);
    AUTO_BUFFER struct buffer found = {0};
    assert_int_equal(again.n, list.n);
    for (size_t e = 0; e < list.n; e++) {
        const struct event *a = &list.events[e], *b = &again.events[e];
        assert_true(event_code_equal(&a->code, &b->code) && a->scale == b->scale);
        assert_true(streq(a->name, b->name) && streq(a->pmu, b->pmu) && streq(a->unit, b->unit));
        buffer_printf(&found, "<%s>", b->name);
    }
    assert_string_equal(buffer_text(&found), names);
}

TEST(fields_become_the_terms_that_sysfs_encodes)
{
    model_server();
    check_code("stalls.any", "", 0x40004a3, 0);
    check_code("OCR.DRAM:u", "", 0x12a, 0x73c000001);
    check_code("Wide_Code", "", 0x1000000a0, 0);
    check_code("cpu_clk_unhalted.thread", "", 0x3c, 0);
    check_code("unc.reads", "uncore_imc", 0x304, 0x33);
    AUTO_LIST struct event_list list = list_with(NULL, "unc.reads,unc.elsewhere,stalls.any:k");
    assert_true(list.events[0].kind == EVENT_UNCORE && list.events[0].scale == 64);
    assert_string_equal(list.events[0].unit, "Bytes");
    assert_contains(list.events[1].unavailable, "no such PMU");
    assert_int_equal(list.events[2].code.mode, MODE_KERNEL);
}

TEST(masks_that_a_unit_mask_repeats_are_set_once)
{
    model_x86("[{'EventName': 'IO.A', 'EventCode': '1', 'Unit': 'IIO', 'UMask': '0x7002004',"
              "  'PortMask': '2', 'FCMask': '7'},"
              " {'EventName': 'IO.B', 'EventCode': '1', 'Unit': 'IIO', 'UMask': '0x7001004',"
              "  'PortMask': '2', 'FCMask': '7'}]");
    model_pmu("uncore_iio_0", "20", "cpumask", "0");
    script_pmu_file("uncore_iio_0/format/ch_mask", "config:36-47");
    script_pmu_file("uncore_iio_0/format/fc_mask", "config:48-50");
    check_code("io.a", "uncore_iio", 0x7002000000401, 0);
    check_refused("io.b", "umask=0x7001004 is too large");
}

TEST(a_name_between_slashes_yields_to_terms)
{
    model_server();
    check_code("cpu/STALLS.ANY,cmask=1/", "", 0x10004a3, 0);
    check_code("cpu/edge,stalls.any,cmask=0,period=9/k", "", 0x404a3, 0);
    check_code("uncore_imc_1/unc.reads/", "uncore_imc_1", 0x304, 0x33);
    check_code("imc/unc.reads,umask=1/", "uncore_imc", 0x104, 0x33);
    AUTO_LIST struct event_list list = list_with(NULL, "cpu/stalls.any,name=waits/");
    assert_string_equal(list.events->name, "waits");
    check_refused("cpu/unc.reads/", "cpu has no event 'unc.reads'");
    check_refused("uncore_imc/stalls.any/", "has no event 'stalls.any'");
    check_refused("cpu/stalls.any,ocr.dram/", "ocr.dram");
}

TEST(a_restored_list_needs_no_tables)
{
    model_server();
    check_restored("unc.reads,ocr.dram:uH,cpu/stalls.any,edge,name=a #|b/",
                   "<unc.reads><ocr.dram:uH><a #|b>");
    check_refused("unc.reads", "no event tables for this CPU");
}

static void add_listed(const struct catalog_entry *entry, void *out)
{
    buffer_printf(out, "<%s|%s>", entry->name, entry->description);
}

TEST(names_are_listed_and_suggested)
{
    model_server();
    AUTO_BUFFER struct buffer listed = {0};
    table_family.list(add_listed, &listed);
    assert_string_equal(buffer_text(&listed), "<STALLS.ANY|A \"stall\" }><OCR.DRAM|><wide_code|>"
                                              "<CPU_CLK_UNHALTED.THREAD|><UNC.READS|>");
    check_refused("stals.any", "did you mean STALLS.ANY");

    CLEANUP(tables_free) struct tables tables = {0};
    json_auto_t *metrics = NULL;
    struct error error;
    assert_ok(tables_metrics(&tables, &metrics, &error));
    assert_int_equal(json_array_size(metrics), 2);
    assert_fields(json_array_get(metrics, 1), "{'MetricExpr': 'STALLS.ANY / wide_code'}");
    json_auto_t *groups = tables_metric_groups(&tables);
    assert_fields(groups, "{'Group': 'What it is for'}");
}

TEST(types_of_core_share_a_name_only_if_they_agree)
{
    model_x86("[{'EventName': 'SAME.X', 'EventCode': '1', 'Unit': 'cpu_atom'},"
              " {'EventName': 'SAME.X', 'EventCode': '1', 'Unit': 'cpu_core'},"
              " {'EventName': 'OTHER.X', 'EventCode': '2', 'Unit': 'cpu_atom'},"
              " {'EventName': 'OTHER.X', 'EventCode': '3', 'Unit': 'cpu_core'},"
              " {'EventName': 'BIG.X', 'EventCode': '4', 'Unit': 'cpu_core'}]");
    model_pmu("cpu_core", "4", "cpus", "0");
    model_pmu("cpu_atom", "10", "cpus", "1");
    check_code("same.x", "", 1, 0);
    check_code("big.x", "cpu_core", 4, 0);
    check_code("cpu_atom/other.x/", "cpu_atom", 2, 0);
    check_code("cpu_core/other.x/", "cpu_core", 3, 0);
    check_refused("cpu/other.x/", "name one, as in cpu_atom/other.x/");
    check_refused("cpu_atom/big.x/", "cpu_atom has no event");
    check_restored("other.x:u", "<cpu_atom/other.x/u><cpu_core/other.x/u>");
}

TEST(arm_has_standard_events_and_system_pmus)
{
    script_file("proc/cpuinfo", "CPU implementer : 0x41\nCPU variant : 0x1\nCPU part : 0xd0c\n"
                                "CPU revision : 2");
    script_file(ARM "mapfile.csv", "0x00000000411fd0c3,v1,arm/newer,core\n"
                                   "0x00000000410fd0b0,v1,arm/other,core\n"
                                   "0x00000000410fd0c5,v1,arm/ours,core");
    write_json(ARM "common.json", "[{'EventName': 'OP_SPEC', 'EventCode': '0x3b'},"
                                  " {'EventName': 'OP_LACKED', 'EventCode': '0x3c'}]");
    write_json(ARM "arm/ours/events.json", "[{'ArchStdEvent': 'op_spec'}]");
    write_json(ARM "soc/one/sys/ddr.json",
               "[{'EventName': 'ddr.rd', 'ConfigCode': '5', 'Unit': 'soc,ddr', 'Compat': 'v[12]'},"
               " {'EventName': 'ddr.rd', 'ConfigCode': '6', 'Unit': 'soc,ddr', 'Compat': 'v2.'},"
               " {'EventName': 'ddr.wr', 'ConfigCode': '7', 'Unit': 'soc,ddr', 'Compat': 'v3'}]");
    use_tables("tables");
    model_pmu("armv8_pmuv3_0", "10", "cpus", "0");
    model_pmu("soc1_ddr0", "11", "cpumask", "0");
    script_pmu_file("soc1_ddr0/identifier", "v21");
    check_code("OP_SPEC", "", 0x3b, 0);
    check_code("armv8_pmuv3_0/op_spec/", "", 0x3b, 0);
    check_code("ddr.rd", "soc*_ddr*", 6, 0);
    check_refused("OP_LACKED", "unknown event");
    check_refused("ddr.wr", "unknown event");
    /* The tables are those of the first CPU alone. */
    model_pmu("armv8_little", "12", "cpus", "1");
    check_code("OP_SPEC", "armv8_pmuv3_0", 0x3b, 0);
    write_json(ARM "arm/ours/events.json", "[\n{'ArchStdEvent': 'NONE'}]");
    check_refused("OP_SPEC", "events.json:2: no file beside mapfile.csv defines");
}

TEST(a_fault_names_its_file_and_line_and_costs_no_other_name)
{
    static const char *const cases[][2] = {
        {"{}", "more.json:1: expected a JSON array"},
        {"[\n{'EventName': 'A.B'}\n{}]", "more.json:3: expected a comma or ]"},
        {"[{'EventName': 'A.B\n'}]", "more.json:1: expected a value"},
        {"[{'EventName': 'A.B'},]", "expected an entry in braces"},
        {"[]]", "expected nothing after the array"},
        {"[\n{'EventName': 'A.B', 'X': '\\q'}]", "more.json:2: the entry is not JSON"},
        {"[{'EventName': 'A.B'}]", "has no EventCode"},
        {"[{'EventName': 'A.B', 'EventCode': '0x1g'}]", "EventCode is not a 64-bit number"},
        {"[{'EventName': 'A.B', 'EventCode': -1}]", "EventCode is not a 64-bit number"},
        {"[{'EventName': 'A.B', 'EventCode': '1', 'UMask': '256'}]", "umask=0x100 is too large"},
        {"[{'EventName': 'A.B', 'EventCode': '1', 'Invert': '1'}]", "cpu has no term 'inv'"},
        {"[{'EventName': 'A.B', 'EventCode': '1', 'MSRIndex': '7'}]", "no term for MSRIndex 0x7"},
        {"[{'EventName': 'A.B', 'EventCode': '1', 'Filter': 'a/b'}]", "write the Filter as"},
        {"[{'EventName': 'A.B', 'EventCode': '1', 'ScaleUnit': 'MiB'}]", "write the ScaleUnit"},
        {"[{'EventName': 'A.B', 'EventCode': '1', 'PerPkg': '1'}]", "remove its PerPkg"},
    };
    model_server();
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        write_json(X86 "ours/more.json", cases[i][0]);
        check_refused("a.b", cases[i][1]);
    }
    script_file(X86 "mapfile.csv", "Other-1,v1,other,core\n(a{99}){99},v1,ours,core");
    check_refused("stalls.any", "mapfile.csv:2: write PATTERN,VERSION,FOLDER");
    script_file(X86 "mapfile.csv", "Maker-6-A,v1,lost,core");
    check_refused("stalls.any", "cannot read the event tables at");
    script_pmu_file("cpu/events/own", "event=1");
    AUTO_LIST struct event_list list = list_with(NULL, "cs,r1,00c4,own,cpu/own/,duration_time");
    assert_int_equal(list.n, 6);
}

TEST(tables_have_limits)
{
    model_server();
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "[{'EventName': '%*s'}]", TABLE_ENTRY_MAX, "");
    write_json(X86 "ours/more.json", buffer_text(&text));
    check_refused("stalls.any", "an entry of at most 64 KiB");
    buffer_clear(&text);
    for (size_t i = 0; i <= TABLES_ENTRIES_MAX; i++)
        buffer_add_text(&text, i ? ",{'EventName':'a'}" : "[{'EventName':'a'}");
    buffer_add_text(&text, "]");
    write_json(X86 "ours/more.json", buffer_text(&text));
    check_refused("stalls.any", "at most 65,536 entries");
    buffer_clear(&text);
    buffer_printf(&text, "%s/" X86 "ours/more.json", script.root);
    assert_ok(truncate(buffer_text(&text), TABLES_BYTES_MAX));
    check_refused("stalls.any", "may have 256 files and 16 MiB");
}

TEST(a_pattern_stands_for_the_tracepoints_that_it_first_matched)
{
    script_file("sys/kernel/tracing/events/calls/enter_write/id", "2");
    script_file("sys/kernel/tracing/events/calls/enter_read/id", "1");
    script_file("sys/kernel/tracing/events/calls/enter_unnumbered/format", "");
    script_file("sys/kernel/tracing/events/calls/exit_read/id", "3");
    script_file("sys/kernel/tracing/events/disk/exit_write/id", "4");
    check_refused("calls:none*", "no tracepoint matches 'calls:none*'");
    check_restored("calls:enter_*,*:e?it_[w]rite:u",
                   "<calls:enter_read><calls:enter_write><disk:exit_write>");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRIPTED_TEST(fields_become_the_terms_that_sysfs_encodes),
        SCRIPTED_TEST(masks_that_a_unit_mask_repeats_are_set_once),
        SCRIPTED_TEST(a_name_between_slashes_yields_to_terms),
        SCRIPTED_TEST(a_restored_list_needs_no_tables),
        SCRIPTED_TEST(names_are_listed_and_suggested),
        SCRIPTED_TEST(types_of_core_share_a_name_only_if_they_agree),
        SCRIPTED_TEST(arm_has_standard_events_and_system_pmus),
        SCRIPTED_TEST(a_fault_names_its_file_and_line_and_costs_no_other_name),
        SCRIPTED_TEST(tables_have_limits),
        SCRIPTED_TEST(a_pattern_stands_for_the_tracepoints_that_it_first_matched),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
