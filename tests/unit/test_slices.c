/* Whose counts a time slice gets, from a ring that is filled by hand. */
#include "daemon/fast/slices.h"
#include "tests/unit/unit.h"

enum {
    OURS = 100,
    OTHER = 200,
    HIDDEN = 300,
};

/* One CPU that counts faults, and the trigger after them. */
static struct event_code codes[] = {
    {.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_PAGE_FAULTS},
    {.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_CONTEXT_SWITCHES},
};
static struct part_group group = {.n = ARRAY_SIZE(codes)};
static const struct part part = {
    .counters = codes, .n_counters = ARRAY_SIZE(codes), .groups = &group, .n_groups = 1};
static const struct plan plan = {.list.n = 1};

static struct {
    struct perf_event_mmap_page page;
    uint64_t data[4096];
    struct ring ring;
    uint64_t id;
    struct switches switches;
    struct source source;
    struct thread_table table;
    struct slices slices;
    uint64_t time_ns, faults, n_switches;
} cpu;

static int set_up(UNUSED void **state)
{
    memset(&cpu, 0, sizeof(cpu));
    cpu.ring =
        (struct ring){.page = &cpu.page, .data = (const char *)cpu.data, .size = sizeof(cpu.data)};
    cpu.switches = (struct switches){.rings = &cpu.ring, .ids = &cpu.id};
    cpu.source = (struct source){.part = &part, .n_rows = 1, .switches = &cpu.switches};
    thread_table_init(&cpu.table, &plan, OURS);
    struct task_table task_table = {0};
    buffer_add(&task_table.threads, &(struct listed_thread){.pid = OURS, .tid = OURS},
               sizeof(struct listed_thread));
    thread_table_merge(&cpu.table, &task_table);
    buffer_free(&task_table.threads);
    cpu.slices.table = &cpu.table;
    slices_add(&cpu.slices, &(struct cursor){.source = &cpu.source, .counters = (int[]){0}});
    return 0;
}

static int tear_down(UNUSED void **state)
{
    slices_destroy(&cpu.slices);
    thread_table_destroy(&cpu.table);
    return 0;
}

static void put(uint32_t type, uint16_t misc, const uint64_t *words, size_t n)
{
    struct perf_event_header header = {type, misc, (uint16_t)((1 + n) * sizeof(*words))};
    uint64_t *at = &cpu.data[cpu.page.data_head / sizeof(*words)];
    memcpy(at, &header, sizeof(header));
    memcpy(at + 1, words, n * sizeof(*words));
    cpu.page.data_head += header.size;
}

/* A pid and a tid. */
static uint64_t task(pid_t tid)
{
    return (uint64_t)tid << 32 | (uint64_t)tid;
}

static void put_switch(uint16_t misc, pid_t tid, pid_t peer)
{
    if (tid == HIDDEN)
        return;
    uint64_t words[] = {task(peer), task(tid), cpu.time_ns, cpu.id};
    put(PERF_RECORD_SWITCH_CPU_WIDE, misc, words, ARRAY_SIZE(words));
}

/* `tid` makes some faults, and gives way to `next`. */
static void run(pid_t tid, uint64_t faults, pid_t next)
{
    uint64_t now = ++cpu.time_ns;
    cpu.faults += faults;
    cpu.n_switches++;
    uint64_t words[] = {cpu.id, task(tid), now, group.n, now, now, cpu.faults, cpu.n_switches};
    if (tid != HIDDEN)
        put(PERF_RECORD_SAMPLE, 0, words, ARRAY_SIZE(words));
    put_switch(PERF_RECORD_MISC_SWITCH_OUT, tid, next);
    put_switch(0, next, tid);
}

static void check(uint64_t faults, uint64_t mixed)
{
    slices_read(&cpu.slices);
    const struct counted_thread *thread = thread_table_find(&cpu.table, OURS);
    require(thread);
    assert_int_equal(thread->counts[0].count, faults);
    assert_int_equal(cpu.slices.mixed, mixed);
    assert_false(cpu.slices.lost);
}

TEST(a_thread_gets_its_own_slices_alone)
{
    run(OTHER, 1000, OURS);
    run(OURS, 3, OTHER);
    run(OTHER, 1000, OURS);
    run(OURS, 4, OTHER);
    check(7, 0);
}

TEST(a_slice_after_a_task_with_no_records_is_dropped)
{
    run(OTHER, 1000, HIDDEN);
    run(HIDDEN, 50, OURS);
    run(OURS, 3, HIDDEN);
    run(HIDDEN, 50, OURS);
    run(OURS, 4, OTHER);
    run(OTHER, 1000, OURS);
    run(OURS, 5, OTHER);
    check(5, 2);
}

TEST(so_is_one_whose_start_has_no_record_either)
{
    run(OTHER, 1000, HIDDEN);
    cpu.faults += 50;
    run(OURS, 3, OTHER);
    check(0, 1);
}

TEST(and_both_slices_at_a_switch_with_no_reading)
{
    run(OTHER, 1000, OURS);
    put_switch(PERF_RECORD_MISC_SWITCH_OUT, OURS, OTHER);
    put_switch(0, OTHER, OURS);
    cpu.faults += 50;
    put_switch(PERF_RECORD_MISC_SWITCH_OUT, OTHER, OURS);
    put_switch(0, OURS, OTHER);
    run(OURS, 3, OTHER);
    check(0, 2);
}

TEST(such_a_task_before_a_stranger_does_not_matter)
{
    run(OTHER, 1000, OURS);
    run(OURS, 3, HIDDEN);
    run(HIDDEN, 50, OTHER);
    run(OTHER, 1000, OURS);
    run(OURS, 4, OTHER);
    check(7, 0);
}

#define CPU_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CPU_TEST(a_thread_gets_its_own_slices_alone),
        CPU_TEST(a_slice_after_a_task_with_no_records_is_dropped),
        CPU_TEST(so_is_one_whose_start_has_no_record_either),
        CPU_TEST(and_both_slices_at_a_switch_with_no_reading),
        CPU_TEST(such_a_task_before_a_stranger_does_not_matter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
