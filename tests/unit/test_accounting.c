/* What the BPF accounting program counts, and for whom. */
#include "tests/unit/accounting_rig.h"

static struct error error;

TEST(the_self_check_passes_and_leaves_the_affinity_alone)
{
    rig_begin();
    cpu_set_t before, after;
    assert_ok(sched_getaffinity(0, sizeof(before), &before));
    assert_done(accounting_self_check(&error), error);
    assert_ok(sched_getaffinity(0, sizeof(after), &after));
    assert_true(CPU_EQUAL(&before, &after));
}

static void check_with_capabilities(long mask)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct data[2] = {{mask, mask, 0}, {mask >> 32, mask >> 32, 0}};
    int64_t paranoia = 0;
    file_read_number(AT_FDCWD, "/proc/sys/kernel/perf_event_paranoid", &paranoia);
    if (mask != 0 && paranoia > 2)
        data[0].effective = data[0].permitted = 1U << CAP_SYS_ADMIN;
    if (syscall(SYS_capset, &header, data) < 0)
        _exit(1);
    int r = accounting_self_check(&error);
    if (mask != 0 ? r == 0 : error.kind == ERROR_KERNEL_DENIED && strstr(error.text, "CAP_BPF"))
        return;
    print_error("%s\n", r < 0 ? error.text : "it passed");
    _exit(1);
}

TEST(the_self_check_needs_its_capabilities_and_no_more)
{
    prepare();
    run(".", check_with_capabilities, 1L << CAP_BPF | 1L << CAP_PERFMON);
    run(".", check_with_capabilities, 0);
}

TEST(a_bad_shape_is_refused)
{
    struct accounting *none = NULL;
    struct part_group bad[] = {{0, ACCOUNTING_COUNTERS_MAX + 1, GROUP_SOFTWARE},
                               {3, 1, GROUP_CORE}};
    assert_int_equal(
        accounting_new(&(struct part){codes, bad[0].n, bad, .n_groups = 1}, 0, &none, &error),
        -EMSGSIZE);
    assert_contains(error.text, "at most 128 counters");
    bad[0].n = 2;
    assert_int_equal(accounting_new(&(struct part){codes, 3, bad, .n_groups = 2}, 0, &none, &error),
                     -EINVAL);
    assert_int_equal(accounting_new(&(struct part){codes, 2, bad, .n_groups = 1},
                                    ACCOUNTING_CELLS_MAX + 1, &none, &error),
                     -EMSGSIZE);
    assert_null(none);
}

static void check_largest(size_t n_groups)
{
    prepare();
    size_t n = ACCOUNTING_COUNTERS_MAX / n_groups;
    for (size_t i = 0; i < ACCOUNTING_COUNTERS_MAX; i++)
        codes[i] = codes[CALLS];
    /* As for topdown, which gives the verifier the most to do. */
    codes[ACCOUNTING_COUNTERS_MAX - 1].in_slots = true;
    for (size_t g = 0; g < n_groups; g++)
        groups[g] = (struct part_group){n * g, n, g > 0 ? GROUP_CORE : GROUP_SOFTWARE};
    shape = (struct part){codes, ACCOUNTING_COUNTERS_MAX, groups, .n_groups = n_groups};
    start_accounting(N_CELLS);
    uint64_t id = rig_mkdir("a");
    run("a", hit, 77);
    for (size_t i = 0; i < ACCOUNTING_COUNTERS_MAX; i++)
        assert_int_equal(total(id, i).value, 77);
}

TEST(the_largest_shape_counts)
{
    check_largest(ACCOUNTING_GROUPS_MAX);
}

TEST(the_largest_group_counts)
{
    check_largest(1);
}

/* The program takes the time enabled for a clock, and reads that from another counter if any. */
static void check_clocks(size_t n_counters)
{
    prepare();
    codes[2] = codes[CALLS];
    codes[1] = software(PERF_COUNT_SW_CPU_CLOCK);
    groups[0].n = n_counters;
    shape = (struct part){codes, n_counters, groups, .n_groups = 1};
    start_accounting(N_CELLS);
    uint64_t id = rig_mkdir("a");
    run("a", roam, 5);
    for (size_t c = 0; c < n_cpus; c++)
        accounting_drop_cpu(accounting, cpus[c]);
    struct reading task_clock = charged(id, 0);
    assert_int_equal(charged(id, 1).value, task_clock.value);
    /* A turn in which the clock stood still is given a nanosecond. */
    assert_in_range(task_clock.value, task_clock.enabled / 2 + 1, task_clock.enabled);
    if (n_counters > 2)
        assert_int_equal(charged(id, 2).value, 15);
}

TEST(clocks_alone_count_the_time_on_the_cpu)
{
    check_clocks(2);
}

TEST(clocks_before_another_counter_count_the_time_on_the_cpu)
{
    check_clocks(3);
}

TEST(a_cgroup_has_its_own_counts_and_its_descendants)
{
    begin();
    uint64_t a = rig_mkdir("a"), b = rig_mkdir("a/b"), c = rig_mkdir("a/c"), d = rig_mkdir("d");
    pid_t children[] = {rig_start("a/b", cpus[0], roam, 100), rig_start("a/c", cpus[0], roam, 50),
                        rig_start("d", cpus[0], hit, 7), rig_start("a", cpus[0], hit, 1)};
    for (size_t i = 0; i < ARRAY_SIZE(children); i++)
        rig_wait(children[i]);
    assert_hits(b, 300);
    assert_hits(c, 150);
    assert_hits(a, 451);
    assert_hits(d, 7);
    assert_hits(rig_id("."), 458);
    assert_int_equal(total(ROOT_ID, WRITES).value, 458);

    struct reading sliced = total(a, SLICED_CALLS);
    assert_int_equal(sliced.value, 451);
    assert_true(sliced.enabled > 0);
    assert_int_equal(sliced.running, sliced.enabled);
    assert_int_equal(usage().failed_reads + usage().lost_ns + accounting_loss_time(accounting, a),
                     0);
}

static void roam_between_stops(long n)
{
    raise(SIGSTOP);
    roam(n);
    raise(SIGSTOP);
}

/* Reading /proc/PID/syscall waits until the task is off its CPU. */
static void await_stop(pid_t child)
{
    require(waitpid(child, NULL, WUNTRACED) == child);
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/syscall", child);
    AUTO_BUFFER struct buffer text = {0};
    assert_ok(file_read(AT_FDCWD, path, 4096, &text));
}

TEST(counts_equal_those_of_the_kernels_cgroup_events)
{
    begin();
    uint64_t id = rig_mkdir("a");
    rig_mkdir("a/b");
    rig_mkdir("a/c");
    rig_mkdir("other");
    pid_t children[] = {rig_start("a/b", cpus[0], roam_between_stops, 200),
                        rig_start("a/c", cpus[0], roam_between_stops, 100),
                        rig_start("a/c", cpus[0], roam_between_stops, 100),
                        rig_start("other", cpus[0], roam_between_stops, 200)};
    for (size_t i = 0; i < ARRAY_SIZE(children); i++)
        await_stop(children[i]);

    /* Not the breakpoint: earlier accounting programs may still hold the others. */
    struct event_code compared[N_SOFTWARE];
    memcpy(compared, codes, sizeof(compared));
    compared[WRITES] = codes[CALLS];
    AUTO_CLOSE int directory = openat(rig_directory(), "a", O_RDONLY | O_CLOEXEC);
    int references[N_CPUS][N_SOFTWARE];
    for (size_t c = 0; c < n_cpus; c++) {
        const struct group_place place = {.kind = PLACE_CGROUP, .id = directory, .cpu = cpus[c]};
        assert_ok(group_open(compared, N_SOFTWARE, &place, references[c], &(size_t){0}));
        assert_ok(group_enable(references[c]));
    }
    uint64_t before[N_SOFTWARE], expected[N_SOFTWARE] = {0};
    for (size_t i = 0; i < N_SOFTWARE; i++)
        before[i] = total(id, i).value;
    uint64_t moves = usage().moves;
    for (size_t i = 0; i < ARRAY_SIZE(children); i++)
        assert_ok(kill(children[i], SIGCONT));
    for (size_t i = 0; i < ARRAY_SIZE(children); i++)
        await_stop(children[i]);

    for (size_t c = 0; c < n_cpus; c++) {
        struct reading readings[N_SOFTWARE];
        assert_ok(group_read(references[c], N_SOFTWARE, readings));
        group_close(references[c], N_SOFTWARE);
        for (size_t i = 0; i < N_SOFTWARE; i++)
            expected[i] += readings[i].value;
    }
    assert_int_equal(expected[CALLS], 1200);
    assert_true(expected[FAULTS] >= 400 && expected[SWITCHES] > 0 && expected[CGROUP_SWITCHES] > 0);
    assert_true(n_cpus == 1 || expected[MIGRATIONS] >= 390);
    for (size_t i = CALLS; i < MIGRATIONS; i++)
        assert_int_equal(charged(id, i).value - before[i], expected[i]);
    /* Exact too, unless the kernel left a switch untraced: see accounting.h. */
    uint64_t untraced = MIN(usage().moves - moves, expected[MIGRATIONS]);
    assert_in_range(charged(id, MIGRATIONS).value - before[MIGRATIONS],
                    expected[MIGRATIONS] - untraced, expected[MIGRATIONS]);
    /* The two read the clock at different points of a switch, and this load is mostly switches. */
    assert_in_range(charged(id, CLOCK).value - before[CLOCK], expected[CLOCK] / 2,
                    expected[CLOCK] * 2);
}

/* The child comes in by a move and leaves by a switch, so it is switched out once more than in. */
TEST(a_switch_is_counted_for_the_task_that_leaves)
{
    begin();
    uint64_t id = rig_mkdir("a");
    await_stop(rig_start("a", cpus[0], roam_between_stops, 0));
    uint64_t traced = total(id, TRACED_SWITCHES).value;
    assert_true(traced > 0);
    assert_int_equal(total(id, SWITCHES).value, traced);
    assert_int_equal(total(id, CGROUP_SWITCHES).value, traced);
}

TEST(a_flush_charges_a_task_that_stays_on_its_cpu)
{
    begin();
    uint64_t id = rig_mkdir("a");
    start_server("a");
    for (long round = 1; round <= 20; round++) {
        ask(100);
        assert_hits(id, 100 * round);
    }
}

/* No flush comes between the hits and the move, and none between the move and the next hits. */
TEST(a_task_moved_while_running_leaves_its_counts_behind)
{
    begin();
    uint64_t a = rig_mkdir("a"), b = rig_mkdir("b");
    pid_t child = start_server("a");
    for (int round = 0; round < 25; round++) {
        ask(30);
        require(rig_move("b", child));
        ask(7);
        require(rig_move("a", child));
    }
    assert_hits(a, 750);
    assert_hits(b, 175);
}

static void move_about(long rounds)
{
    for (long round = 0; round < rounds; round++) {
        hit(30);
        bool moved = rig_move("b", 0);
        hit(7);
        if (!moved || !rig_move("a", 0))
            _exit(1);
    }
}

TEST(a_task_that_moves_itself_leaves_its_counts_behind)
{
    begin();
    uint64_t a = rig_mkdir("a"), b = rig_mkdir("b");
    run("a", move_about, 25);
    assert_hits(a, 750);
    assert_hits(b, 175);
}

TEST(a_cgroup_past_the_depth_limit_is_charged_to_its_ancestor)
{
    begin();
    char name[256] = ".";
    uint64_t ids[ACCOUNTING_DEPTH_MAX + 4];
    for (size_t depth = 2; depth < ARRAY_SIZE(ids); depth++) {
        memcpy(name + strlen(name), "/d", 3);
        ids[depth] = rig_mkdir(name);
    }
    run(name, hit, 55);
    assert_hits(ids[2], 55);
    assert_hits(ids[ACCOUNTING_DEPTH_MAX], 55);
    assert_int_equal(release(ids[ACCOUNTING_DEPTH_MAX + 1]), 0);
    assert_int_equal(total(ROOT_ID, WRITES).value, 55);
}

static void set_group(size_t group, unsigned long request)
{
    for (size_t c = 0; c < n_cpus; c++)
        assert_ok(ioctl(fds[c][groups[group].first], request, 0));
}

static void disturb(bool disturbed)
{
    for (size_t c = 0; c < n_cpus; c++)
        assert_ok(accounting_disturb(accounting, cpus[c], disturbed));
}

TEST(a_disabled_group_misses_time_by_the_clock)
{
    begin();
    uint64_t id = rig_mkdir("a"), unseen = rig_mkdir("unseen");
    start_server("a");
    ask(10);
    disturb(true);
    set_group(1, PERF_EVENT_IOC_DISABLE);
    struct reading paused = total(id, SLICED_CALLS);
    ask(100);
    run("unseen", hit, 5);
    struct reading idle = total(id, SLICED_CALLS);
    assert_int_equal(idle.running, paused.running);
    assert_true(idle.enabled > paused.enabled);
    assert_int_equal(total(unseen, SLICED_CALLS).running, 0);

    /* The group is enabled in the middle of a turn, of which it has missed this much at least. */
    uint64_t before = total(id, CLOCK).enabled;
    ask(200);
    set_group(1, PERF_EVENT_IOC_ENABLE);
    disturb(false);
    struct reading resumed = total(id, SLICED_CALLS);
    assert_true(resumed.enabled - resumed.running > before - idle.running);
    ask(1000);
    struct reading last = total(id, SLICED_CALLS);
    assert_int_equal(last.value, 1010);
    assert_int_equal(last.enabled - last.running, resumed.enabled - resumed.running);
    assert_hits(id, 1310);
}

TEST(counting_stops_with_a_cpu_and_goes_on_with_new_counters)
{
    begin();
    uint64_t id = rig_mkdir("a");
    size_t c = n_cpus - 1;
    start_server("a");
    ask(100);
    accounting_drop_cpu(accounting, cpus[c]);
    assert_false(accounting_has_cpu(accounting, cpus[c]));
    ask(20);
    assert_hits(id, 100);
    assert_done(accounting_add_cpu(accounting, cpus[c], fds[c], &error), error);
    ask(3);
    assert_hits(id, 103);

    ask(4);
    /* QEMU mishandles two breakpoints on one address. */
    assert_ok(ioctl(fds[c][0], PERF_EVENT_IOC_DISABLE, 0));
    group_close(fds[c], N_COUNTERS);
    open_groups(c);
    assert_done(accounting_add_cpu(accounting, cpus[c], fds[c], &error), error);
    ask(1000);
    assert_hits(id, 1107);
}

TEST(counters_that_cannot_be_read_are_refused)
{
    begin();
    assert_int_equal(accounting_add_cpu(accounting, CPUS_MAX, fds[0], &error), -EINVAL);
    if (n_cpus > 1) {
        assert_int_equal(accounting_add_cpu(accounting, cpus[0], fds[1], &error), -ENODATA);
        assert_false(accounting_has_cpu(accounting, cpus[0]));
    }
}

/* Two instructions a turn. */
static void loop(long n)
{
#if defined(__aarch64__)
    __asm__ volatile("1: subs %0, %0, #1\n b.ne 1b" : "+r"(n) : : "cc");
#else
    __asm__ volatile("1: dec %0\n jnz 1b" : "+r"(n) : : "cc");
#endif
}

#define TURNS 200000000L

/* Each group is instructions and two more, which take up counters. */
static void begin_hardware(size_t n_groups)
{
    prepare();
    const struct event_code instructions = {
        .type = PERF_TYPE_HARDWARE, .config = PERF_COUNT_HW_INSTRUCTIONS, .mode = MODE_USER};
    AUTO_CLOSE int trial = -1;
    if (group_open(&instructions, 1, &(struct group_place){.kind = PLACE_SELF}, &trial,
                   &(size_t){0}) < 0)
        rig_skip("needs a PMU");
    groups[0].n = 1;
    for (size_t g = 1; g <= n_groups; g++)
        groups[g] = (struct part_group){3 * g - 2, 3, GROUP_CORE};
    for (size_t i = 1; i <= 3 * n_groups; i++)
        codes[i] = instructions;
    shape = (struct part){codes, 1 + 3 * n_groups, groups, .n_groups = 1 + n_groups};
    start_accounting(N_CELLS);
}

static void assert_scales_to_the_loop(struct reading reading)
{
    assert_in_range(reading.running, 1, reading.enabled - reading.enabled / 10);
    double estimate = (double)reading.value * (double)reading.enabled / (double)reading.running;
    print_message("%.0f for %ld, at %.1f%%\n", estimate, 2 * TURNS,
                  100.0 * (double)reading.running / (double)reading.enabled);
    assert_in_range((uint64_t)estimate, 2 * TURNS * 3 / 4, 2 * TURNS * 5 / 4);
}

TEST(a_hardware_group_that_fits_misses_nothing)
{
    begin_hardware(1);
    uint64_t id = rig_mkdir("a");
    run("a", loop, TURNS);
    for (size_t i = 1; i <= 3; i++) {
        struct reading reading = total(id, i);
        assert_in_range(reading.value, 2 * TURNS, 2 * TURNS + 100000);
        assert_int_equal(reading.running, reading.enabled);
    }
}

TEST(multiplexed_hardware_groups_scale_to_the_answer)
{
    begin_hardware(6);
    uint64_t id = rig_mkdir("a");
    run("a", loop, TURNS);
    for (size_t g = 1; g <= 6; g++)
        assert_scales_to_the_loop(total(id, groups[g].first + 1));
}

TEST(a_sliced_hardware_group_scales_to_the_answer)
{
    begin_hardware(1);
    uint64_t id = rig_mkdir("a");
    disturb(true);
    pid_t child = rig_start("a", cpus[0], loop, TURNS);
    siginfo_t ended = {0};
    for (bool on = false; ended.si_pid == 0; on = !on) {
        set_group(1, on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE);
        usleep(2000);
        assert_ok(waitid(P_PID, child, &ended, WEXITED | WNOHANG | WNOWAIT));
    }
    rig_wait(child);
    assert_scales_to_the_loop(total(id, 1));
}

/* An argument is a pattern for the names of the tests to run. */
int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ACCOUNTING_TEST(the_self_check_passes_and_leaves_the_affinity_alone),
        ACCOUNTING_TEST(the_self_check_needs_its_capabilities_and_no_more),
        ACCOUNTING_TEST(a_bad_shape_is_refused),
        ACCOUNTING_TEST(the_largest_shape_counts),
        ACCOUNTING_TEST(the_largest_group_counts),
        ACCOUNTING_TEST(clocks_alone_count_the_time_on_the_cpu),
        ACCOUNTING_TEST(clocks_before_another_counter_count_the_time_on_the_cpu),
        ACCOUNTING_TEST(a_cgroup_has_its_own_counts_and_its_descendants),
        ACCOUNTING_TEST(counts_equal_those_of_the_kernels_cgroup_events),
        ACCOUNTING_TEST(a_switch_is_counted_for_the_task_that_leaves),
        ACCOUNTING_TEST(a_flush_charges_a_task_that_stays_on_its_cpu),
        ACCOUNTING_TEST(a_task_moved_while_running_leaves_its_counts_behind),
        ACCOUNTING_TEST(a_task_that_moves_itself_leaves_its_counts_behind),
        ACCOUNTING_TEST(a_cgroup_past_the_depth_limit_is_charged_to_its_ancestor),
        ACCOUNTING_TEST(a_disabled_group_misses_time_by_the_clock),
        ACCOUNTING_TEST(counting_stops_with_a_cpu_and_goes_on_with_new_counters),
        ACCOUNTING_TEST(counters_that_cannot_be_read_are_refused),
        ACCOUNTING_TEST(a_hardware_group_that_fits_misses_nothing),
        ACCOUNTING_TEST(multiplexed_hardware_groups_scale_to_the_answer),
        ACCOUNTING_TEST(a_sliced_hardware_group_scales_to_the_answer),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
