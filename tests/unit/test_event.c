/* Codes are written as the numbers of the kernel's ABI, not with the macros that the parser uses.
 */
#include "pmu/list.h"
#include "tests/unit/unit.h"

#define AUTO_LIST CLEANUP(event_list_free)

static struct event_list parse(const char *text, enum event_mode mode)
{
    struct event_list list = {0};
    struct error error = {0};
    if (event_list_parse(text, mode, NULL, &list, &error) < 0)
        print_error("%s\n", error.text);
    require(list.n > 0);
    return list;
}

static void check_code(const char *name, enum event_kind kind, struct event_code code)
{
    AUTO_LIST struct event_list list = parse(name, MODE_ALL);
    const struct event_code *got = &list.events->code;
    code.mode = code.mode ?: MODE_ALL;
    assert_string_equal(list.events->name, name);
    assert_int_equal(list.events->kind, kind);
    if (!event_code_equal(got, &code))
        fail_msg("%s gave type %u, config %#jx, %#jx, %#jx, access %u, mode %d", name, got->type,
                 (uintmax_t)got->config, (uintmax_t)got->config1, (uintmax_t)got->config2,
                 got->breakpoint_type, got->mode);
}

static void check_config(const char *name, uint32_t type, uint64_t config)
{
    check_code(name, type == 1 ? EVENT_SOFTWARE : EVENT_HARDWARE,
               (struct event_code){.type = type, .config = config});
}

static void check_refused(const char *text, const char *message)
{
    AUTO_LIST struct event_list list = {0};
    struct error error = {0};
    assert_int_equal(event_list_parse(text, MODE_ALL, NULL, &list, &error), -EINVAL);
    assert_int_equal(error.kind, ERROR_EVENT);
    assert_contains(error.text, message);
    assert_null(list.events);
}

TEST(generic_names)
{
    static const char *const hardware[] = {
        "cycles",
        "instructions",
        "cache-references",
        "cache-misses",
        "branches",
        "branch-misses",
        "bus-cycles",
        "stalled-cycles-frontend",
        "stalled-cycles-backend",
        "ref-cycles",
    };
    static const char *const software[] = {
        "cpu-clock",    "task-clock",   "page-faults",      "context-switches", "cpu-migrations",
        "minor-faults", "major-faults", "alignment-faults", "emulation-faults",
    };
    for (size_t config = 0; config < ARRAY_SIZE(hardware); config++)
        check_config(hardware[config], 0, config);
    for (size_t config = 0; config < ARRAY_SIZE(software); config++)
        check_config(software[config], 1, config);
    check_config("cgroup-switches", 1, 11);
    check_config("CPU-Cycles", 0, 0);
    check_config("cs", 1, 3);
}

TEST(cache_names)
{
    check_config("L1-dcache-loads", 3, 0x00000);
    check_config("L1-dcache-store-misses", 3, 0x10100);
    check_config("L1-icache-load-misses", 3, 0x10001);
    check_config("llc-prefetches", 3, 0x00202);
    check_config("dTLB-stores", 3, 0x00103);
    check_config("iTLB-load-misses", 3, 0x10004);
    check_config("branch-loads", 3, 0x00005);
    check_config("node-prefetch-misses", 3, 0x10206);
    check_refused("L1-icache-stores", "unknown event");
}

TEST(raw_codes)
{
    check_config("r00c4", 4, 0xc4);
    check_config("r0x1A8", 4, 0x1a8);
    check_config("rffffffffffffffff", 4, UINT64_MAX);
    check_refused("r10000000000000000", "more than 16 hex digits");
    check_refused("r12g", "unknown event");
}

static void check_breakpoint(const char *text, uint32_t access, uint64_t address, uint64_t length,
                             enum event_mode mode)
{
    check_code(text, EVENT_BREAKPOINT,
               (struct event_code){.type = 5,
                                   .breakpoint_type = access,
                                   .config1 = address,
                                   .config2 = length,
                                   .mode = mode});
}

TEST(breakpoints)
{
    check_breakpoint("mem:0x404028:w", 2, 0x404028, 4, 0);
    check_breakpoint("mem:4096/8", 3, 4096, 8, 0);
    check_breakpoint("mem:0x11/1:r:u", 1, 17, 1, MODE_USER);
    check_breakpoint("mem:0x401001:x", 4, 0x401001, 8, 0);
    check_refused("mem:0x1002:w", "not a multiple of its length");
    static const char *const malformed[] = {"mem:",      "mem:-8",   "mem:8/3",
                                            "mem:16/16", "mem:8:wx", "mem:0x10000000000000000"};
    for (size_t i = 0; i < ARRAY_SIZE(malformed); i++)
        check_refused(malformed[i], "bad breakpoint");
}

TEST(modifiers_override_the_mode_where_it_means_something)
{
    static const enum event_mode expected[] = {MODE_USER, MODE_KERNEL, MODE_ALL, MODE_ALL,
                                               MODE_USER, MODE_ALL,    MODE_ALL};
    AUTO_LIST struct event_list list =
        parse("cycles,cycles:k,cycles:uk,cycles:k:u,faults:u,cs:u,task-clock:u", MODE_USER);
    assert_int_equal(list.n, ARRAY_SIZE(expected));
    for (size_t i = 0; i < ARRAY_SIZE(expected); i++)
        assert_int_equal(list.events[i].code.mode, expected[i]);
    check_refused("cycles:z", "unknown modifier");
}

TEST(perfs_other_modifiers_are_obeyed_or_refused)
{
    AUTO_LIST struct event_list list =
        parse("cycles:ppp,r1:kH,cpu/config=2/Gu,r3:ukh,{r4,r5:k}:Wu,r6:GH:P,cs:Hb", MODE_ALL);
    AUTO_BUFFER struct buffer found = {0};
    for (const struct event *e = list.events; e < list.events + list.n; e++)
        buffer_printf(&found, "<%s %s %c>", e->name, event_mode_name(e->code.mode),
                      "-HG"[e->code.side]);
    assert_string_equal(buffer_text(&found),
                        "<cycles:ppp all -><r1:kH kernel H><cpu/config=2/Gu user G><r3:ukh all ->"
                        "<r4 user -><r5:k kernel -><r6:GH:P all -><cs:Hb all ->");
    assert_int_equal(list.events[0].precise, 3);
    assert_int_equal(list.events[6].precise, PRECISE_MOST);
    check_refused("cycles:uD", "in 'cycles:uD': the modifier D pins a counter");
    check_refused("{cycles,cs}:S", "the modifier S is for sampling");
    check_refused("cycles:h", "write :ukh");
    check_refused("cs:G", "leave the G out");
    check_refused("{cycles}:H", "put them after each of its events");
}

TEST(vendor_names)
{
#if defined(__x86_64__)
    check_config("BR_MISP_RETIRED:CONDITIONAL", 4, 0x01c5);
    check_config("l2_rqsts.miss", 4, 0x3f24);
    check_code("L2_RQSTS:MISS:u", EVENT_HARDWARE,
               (struct event_code){.type = 4, .config = 0x3f24, .mode = MODE_USER});
    check_config("L2_RQSTS:MISS:c=1:e", 4, 0x1043f24);
    check_config("L2_RQSTS:MISS:p", 4, 0x3f24);
    check_refused("L2_RQSTS:NONSENSE", "'hpcctl events L2_RQSTS' lists its forms");
#else
    print_message("libpfm4 has Skylake's tables only on x86\n");
    skip();
#endif
}

TEST(a_list_keeps_its_order_and_drops_repeats)
{
    AUTO_LIST struct event_list list = parse(" cs ,\tcycles,cs,context-switches", MODE_ALL);
    require(list.n == 3);
    assert_string_equal(list.events[0].name, "cs");
    assert_string_equal(list.events[1].name, "cycles");
    assert_string_equal(list.events[2].name, "context-switches");
}

TEST(mistakes_are_explained)
{
    check_refused("cs,instrutcions", "unknown event 'instrutcions'; did you mean instructions");
    check_refused("cs,,cycles", "stray comma");
    check_refused("", "empty name");
    check_refused("cs cycles", "separate events with commas");
}

TEST(limits)
{
    AUTO_BUFFER struct buffer text = {0};
    for (int i = 0; i < EVENTS_MAX; i++)
        buffer_printf(&text, "%sr%x", i > 0 ? "," : "", i);
    AUTO_LIST struct event_list list = parse(buffer_text(&text), MODE_ALL);
    assert_int_equal(list.n, EVENTS_MAX);
    buffer_add_text(&text, ",cs");
    check_refused(buffer_text(&text), "more than 512 events");

    buffer_clear(&text);
    buffer_printf(&text, "%0*d", EVENT_NAME_MAX + 1, 0);
    check_refused(buffer_text(&text), "longer than 255 bytes");
    buffer_printf(&text, "%*s", EVENT_LIST_MAX, "");
    check_refused(buffer_text(&text), "longer than 16384 bytes");
}

int main(void)
{
    /* Before libpfm4 starts, so that its names do not depend on this CPU. */
    setenv("LIBPFM_FORCE_PMU", "skl", 1);
    setenv("HPCD_PMU_EVENTS", "", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(generic_names),
        cmocka_unit_test(cache_names),
        cmocka_unit_test(raw_codes),
        cmocka_unit_test(breakpoints),
        cmocka_unit_test(modifiers_override_the_mode_where_it_means_something),
        cmocka_unit_test(perfs_other_modifiers_are_obeyed_or_refused),
        cmocka_unit_test(vendor_names),
        cmocka_unit_test(a_list_keeps_its_order_and_drops_repeats),
        cmocka_unit_test(mistakes_are_explained),
        cmocka_unit_test(limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
