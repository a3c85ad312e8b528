/* The BPF meter on the real kernel. A "hit" is one getppid() and one write to `watched`, which a
 * tracepoint and a breakpoint must each count exactly. */
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "daemon/source/bpf/meter.h"
#include "tests/unit/kernel_rig.h"
#include "util/clock.h"
#include "util/file.h"

enum {
    CLOCK,
    CALLS,
    WRITES,
    FAULTS,
    SWITCHES,
    CGROUP_SWITCHES,
    TRACED_SWITCHES,
    MIGRATIONS,
    N_SOFTWARE,
    /* The second group, which stands in for hardware. */
    SLICED_CALLS = N_SOFTWARE,
    N_COUNTERS,
};

#define N_CPUS 2
#define N_CELLS 4096
#define ROOT_ID 1

static volatile uint64_t watched;
static struct event_code codes[METER_COUNTERS_MAX];
static struct part_group groups[METER_GROUPS_MAX];
static struct meter_shape shape;
static struct meter *meter;
static int cpus[N_CPUS];
static size_t n_cpus;
static int fds[N_CPUS][METER_COUNTERS_MAX];
static bool reported[N_CELLS];
static pthread_t flusher;
static bool flushing;
static struct error error;

/* Between a test and a child that stays on its CPU. */
static volatile struct {
    long hits; /* to be made; 0 once they are, and -1 to exit */
} * shared;

static struct event_code software(uint64_t config)
{
    return (struct event_code){.type = PERF_TYPE_SOFTWARE, .config = config, .mode = MODE_ALL};
}

static struct event_code tracepoint(const char *path)
{
    static int events = -1;
    if (events < 0) {
        assert_ok(unshare(CLONE_NEWNS));
        assert_ok(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
        require(mount("tracefs", "/sys/kernel/tracing", "tracefs", 0, NULL) == 0 || errno == EBUSY);
        events = open("/sys/kernel/tracing/events", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    }
    int64_t id;
    assert_ok(file_read_number(events, path, &id));
    return (struct event_code){.type = PERF_TYPE_TRACEPOINT, .config = id, .mode = MODE_ALL};
}

static void prepare(void)
{
    rig_begin();
    codes[CLOCK] = software(PERF_COUNT_SW_TASK_CLOCK);
    codes[CALLS] = codes[SLICED_CALLS] = tracepoint("syscalls/sys_enter_getppid/id");
    codes[WRITES] = (struct event_code){PERF_TYPE_BREAKPOINT, HW_BREAKPOINT_W, 0,
                                        (uintptr_t)&watched,  sizeof(watched), MODE_USER};
    codes[FAULTS] = software(PERF_COUNT_SW_PAGE_FAULTS);
    codes[SWITCHES] = software(PERF_COUNT_SW_CONTEXT_SWITCHES);
    codes[CGROUP_SWITCHES] = software(PERF_COUNT_SW_CGROUP_SWITCHES);
    codes[TRACED_SWITCHES] = tracepoint("sched/sched_switch/id");
    codes[MIGRATIONS] = software(PERF_COUNT_SW_CPU_MIGRATIONS);
    groups[0] = (struct part_group){0, N_SOFTWARE, GROUP_SOFTWARE};
    groups[1] = (struct part_group){SLICED_CALLS, 1, GROUP_CORE};
    shape = (struct meter_shape){codes, N_COUNTERS, groups, 2};

    cpu_set_t allowed;
    assert_ok(sched_getaffinity(0, sizeof(allowed), &allowed));
    n_cpus = 0;
    for (int cpu = 0; cpu < CPU_SETSIZE && n_cpus < N_CPUS; cpu++)
        if (CPU_ISSET(cpu, &allowed))
            cpus[n_cpus++] = cpu;
    memset(fds, -1, sizeof(fds));
    memset(reported, 0, sizeof(reported));
    shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(shared != MAP_FAILED);
}

static void open_groups(size_t c)
{
    const struct group_place place = {.kind = PLACE_CPU, .cpu = cpus[c]};
    for (const struct part_group *group = groups; group < groups + shape.n_groups; group++) {
        int *first = &fds[c][group->first], r;
        /* There are few breakpoints, and the kernel lets go of a meter's in its own time. */
        uint64_t deadline = monotonic_ns() + 10 * NS_PER_S;
        while ((r = group_open(&codes[group->first], group->n, &place, first, &(size_t){0})) ==
                   -ENOSPC &&
               monotonic_ns() < deadline)
            usleep(1000);
        assert_int_equal(r, 0);
        assert_ok(group_enable(first));
    }
}

static void start_meter(size_t n_cells)
{
    assert_done(meter_new(&shape, n_cells, &meter, &error), error);
    for (size_t c = 0; c < n_cpus; c++) {
        open_groups(c);
        assert_done(meter_add_cpu(meter, cpus[c], fds[c], &error), error);
    }
}

static void begin(void)
{
    prepare();
    start_meter(N_CELLS);
}

static void stop_flusher(void)
{
    shared->hits = -1;
    if (flushing)
        pthread_join(flusher, NULL);
    flushing = false;
}

static int end(void **state)
{
    if (shared) {
        stop_flusher();
        meter_free(TAKE(meter));
        for (size_t c = 0; c < n_cpus; c++)
            group_close(fds[c], METER_COUNTERS_MAX);
        munmap((void *)shared, sizeof(*shared));
        shared = NULL;
    }
    return rig_end(state);
}

static void learn_cells(void)
{
    for (uint32_t number; (number = meter_next_cell(meter)) != METER_NO_CELL;) {
        const struct meter_cell *cell = meter_cell(meter, number);
        require(number < N_CELLS && !reported[number] && cell->id != 0);
        reported[number] = true;
        if (cell->parent == METER_NO_CELL) {
            assert_int_equal(cell->id, ROOT_ID);
            continue;
        }
        const struct meter_cell *parent = meter_cell(meter, cell->parent);
        assert_true(reported[cell->parent] || parent->flags & METER_CELL_RELEASED);
        assert_int_equal(parent->id, cell->parent_id);
        assert_int_equal(parent->cpu, cell->cpu);
    }
}

static void flush(void)
{
    for (size_t c = 0; c < n_cpus; c++)
        assert_ok(meter_flush(meter, cpus[c]));
}

/* What has been charged so far, on all CPUs. */
static struct reading charged(uint64_t id, size_t counter)
{
    learn_cells();
    struct reading sum = {0}, readings[METER_COUNTERS_MAX];
    for (uint32_t cell = 0; cell < N_CELLS; cell++) {
        if (!reported[cell] || meter_cell(meter, cell)->id != id)
            continue;
        meter_read(meter, cell, readings);
        sum.value += readings[counter].value;
        sum.enabled += readings[counter].enabled;
        sum.running += readings[counter].running;
    }
    return sum;
}

static struct reading total(uint64_t id, size_t counter)
{
    flush();
    return charged(id, counter);
}

#define assert_hits(id, n)                            \
    do {                                              \
        assert_int_equal(total(id, CALLS).value, n);  \
        assert_int_equal(total(id, WRITES).value, n); \
    } while (0)

static uint32_t find_cell(uint64_t id)
{
    uint32_t cell = 0;
    while (cell < N_CELLS && !(reported[cell] && meter_cell(meter, cell)->id == id))
        cell++;
    require(cell < N_CELLS);
    return cell;
}

/* Returns how many cells the cgroup had. */
static size_t release(uint64_t id)
{
    learn_cells();
    size_t n = 0;
    for (uint32_t cell = 0; cell < N_CELLS; cell++) {
        if (!reported[cell] || meter_cell(meter, cell)->id != id)
            continue;
        assert_ok(meter_release(meter, cell));
        reported[cell] = false;
        n++;
    }
    return n;
}

static struct meter_usage usage(void)
{
    struct meter_usage figures;
    meter_usage(meter, &figures);
    return figures;
}

static void hit(long n)
{
    for (long i = 0; i < n; i++) {
        syscall(SYS_getppid);
        watched = i;
    }
}

static void run(const char *name, void (*work)(long), long argument)
{
    rig_wait(rig_start(name, cpus[0], work, argument));
}

static void roam(long n)
{
    for (long i = 0; i < n; i++) {
        hit(3);
        volatile char *page = mmap(NULL, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        *page = 1;
        usleep(100);
        rig_pin(cpus[i % n_cpus]);
    }
}

static void serve(UNUSED long nothing)
{
    for (long n; (n = shared->hits) >= 0;) {
        hit(n);
        if (n > 0)
            shared->hits = 0;
    }
}

static void ask(long hits)
{
    shared->hits = hits;
    for (uint64_t deadline = monotonic_ns() + 60 * NS_PER_S; shared->hits > 0; usleep(50))
        require(monotonic_ns() < deadline);
}

/* The child spins on the last CPU, and the test keeps to the first. */
static pid_t start_server(const char *name)
{
    require(rig_pin(cpus[0]));
    return rig_start(name, cpus[n_cpus - 1], serve, 0);
}

TEST(the_self_check_passes_and_leaves_the_affinity_alone)
{
    rig_begin();
    cpu_set_t before, after;
    assert_ok(sched_getaffinity(0, sizeof(before), &before));
    assert_done(meter_self_check(&error), error);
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
    int r = meter_self_check(&error);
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
    struct meter *none = NULL;
    struct part_group bad[] = {{0, METER_COUNTERS_MAX + 1, GROUP_SOFTWARE}, {3, 1, GROUP_CORE}};
    assert_int_equal(meter_new(&(struct meter_shape){codes, bad[0].n, bad, 1}, 0, &none, &error),
                     -EMSGSIZE);
    assert_contains(error.text, "at most 128 counters");
    bad[0].n = 2;
    assert_int_equal(meter_new(&(struct meter_shape){codes, 3, bad, 2}, 0, &none, &error), -EINVAL);
    assert_int_equal(
        meter_new(&(struct meter_shape){codes, 2, bad, 1}, METER_CELLS_MAX + 1, &none, &error),
        -EMSGSIZE);
    assert_null(none);
}

TEST(the_largest_shape_counts)
{
    prepare();
    for (size_t i = 0; i < METER_COUNTERS_MAX; i++)
        codes[i] = codes[CALLS];
    for (size_t g = 0; g < METER_GROUPS_MAX; g++)
        groups[g] = (struct part_group){2 * g, 2, g > 0 ? GROUP_CORE : GROUP_SOFTWARE};
    shape = (struct meter_shape){codes, METER_COUNTERS_MAX, groups, METER_GROUPS_MAX};
    start_meter(N_CELLS);
    uint64_t id = rig_mkdir("a");
    run("a", hit, 77);
    for (size_t i = 0; i < METER_COUNTERS_MAX; i++)
        assert_int_equal(total(id, i).value, 77);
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
    assert_int_equal(usage().failed_reads + usage().lost_ns + meter_loss_time(meter, a), 0);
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

    /* Not the breakpoint: earlier meters may still hold the others. */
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
    /* Exact too, unless the kernel left a switch untraced: see meter.h. */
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
    uint64_t ids[METER_DEPTH_MAX + 4];
    for (size_t depth = 2; depth < ARRAY_SIZE(ids); depth++) {
        memcpy(name + strlen(name), "/d", 3);
        ids[depth] = rig_mkdir(name);
    }
    run(name, hit, 55);
    assert_hits(ids[2], 55);
    assert_hits(ids[METER_DEPTH_MAX], 55);
    assert_int_equal(release(ids[METER_DEPTH_MAX + 1]), 0);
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
        assert_ok(meter_disturb(meter, cpus[c], disturbed));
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
    meter_drop_cpu(meter, cpus[c]);
    assert_false(meter_has_cpu(meter, cpus[c]));
    ask(20);
    assert_hits(id, 100);
    assert_done(meter_add_cpu(meter, cpus[c], fds[c], &error), error);
    ask(3);
    assert_hits(id, 103);

    ask(4);
    /* QEMU mishandles two breakpoints on one address. */
    assert_ok(ioctl(fds[c][0], PERF_EVENT_IOC_DISABLE, 0));
    group_close(fds[c], N_COUNTERS);
    open_groups(c);
    assert_done(meter_add_cpu(meter, cpus[c], fds[c], &error), error);
    ask(1000);
    assert_hits(id, 1107);
}

TEST(counters_that_cannot_be_read_are_refused)
{
    begin();
    assert_int_equal(meter_add_cpu(meter, CPUS_MAX, fds[0], &error), -EINVAL);
    if (n_cpus > 1) {
        assert_int_equal(meter_add_cpu(meter, cpus[0], fds[1], &error), -ENODATA);
        assert_false(meter_has_cpu(meter, cpus[0]));
    }
}

TEST(released_cells_are_used_again_from_zero)
{
    prepare();
    start_meter(256);
    for (long round = 1; round <= 150; round++) {
        uint64_t parent = rig_mkdir("a"), child = rig_mkdir("a/b");
        run("a/b", hit, round);
        assert_hits(child, round);
        assert_hits(parent, round);
        rig_rmdir("a/b");
        rig_rmdir("a");
        assert_int_equal(release(round % 2 ? parent : child), 1);
        assert_int_equal(release(round % 2 ? child : parent), 1);
        /* The child may have been exiting still. */
        release(child);
        release(parent);
    }
    assert_hits(rig_id("."), 150 * 151 / 2);
    assert_int_equal(meter_loss_time(meter, rig_id(".")), 0);
}

static void *flush_until_told(UNUSED void *nothing)
{
    while (shared->hits >= 0)
        for (size_t c = 0; c < n_cpus; c++)
            meter_flush(meter, cpus[c]);
    return NULL;
}

/* Flushes interrupt each other, moves and releases, while both CPUs draw on the pool. */
TEST(nothing_is_lost_or_leaked_under_churn)
{
    begin();
    enum {
        ROUNDS = 30,
        JOBS = 6
    };
    assert_ok(pthread_create(&flusher, NULL, flush_until_told, NULL));
    flushing = true;
    uint64_t ids[JOBS];
    for (int round = 0; round < ROUNDS; round++) {
        pid_t children[JOBS];
        for (int j = 0; j < JOBS; j++) {
            const char name[] = {(char)('a' + j), '\0'};
            ids[j] = rig_mkdir(name);
            children[j] = rig_start(name, cpus[j % n_cpus], roam, j + 1);
        }
        for (int j = 0; j < JOBS; j++) {
            rig_wait(children[j]);
            rig_rmdir((const char[]){(char)('a' + j), '\0'});
            assert_int_equal(total(ids[j], CALLS).value, 3 * (j + 1));
            release(ids[j]);
        }
    }
    stop_flusher();
    assert_hits(rig_id("."), ROUNDS * 3 * JOBS * (JOBS + 1) / 2);

    /* Every cell that is in use has been reported, and the other way round. */
    for (size_t c = 0; c < n_cpus; c++)
        meter_drop_cpu(meter, cpus[c]);
    learn_cells();
    for (uint32_t cell = 0; cell < N_CELLS; cell++)
        if (reported[cell])
            assert_ok(meter_release(meter, cell));
    assert_int_equal(usage().n_used, 0);
}

TEST(a_cgroup_that_runs_on_after_its_release_gets_a_new_cell)
{
    begin();
    uint64_t parent = rig_mkdir("a"), child = rig_mkdir("a/b");
    start_server("a/b");
    ask(100);
    assert_int_equal(release(child), 1);
    ask(5);
    assert_hits(child, 5);
    assert_hits(parent, 105);

    assert_int_equal(meter_cell(meter, find_cell(child))->flags, 0);

    /* A released parent still passes its child's counts up. */
    assert_int_equal(release(parent), 1);
    ask(20);
    assert_hits(child, 25);
    assert_hits(rig_id("."), 125);
    assert_int_equal(meter_release(meter, N_CELLS - 1), -EINVAL);
}

TEST(a_full_meter_charges_ancestors_and_says_who_lost)
{
    prepare();
    n_cpus = 1;
    start_meter(64);
    uint64_t first = rig_mkdir("first"), spare = rig_mkdir("spare");
    run("first", hit, 1);
    run("spare", hit, 2);
    long n = 0;
    for (char name[24]; usage().n_used < 64; n++) {
        require(n < 64);
        snprintf(name, sizeof(name), "%ld", n);
        rig_mkdir(name);
        run(name, hit, 0);
    }
    uint64_t late = rig_mkdir("first/late"), later = rig_mkdir("first/late/r");
    uint64_t start = monotonic_ns();
    run("first/late/r", hit, 40);
    assert_hits(first, 41);
    assert_hits(spare, 2);
    assert_hits(rig_id("."), 43);
    assert_int_equal(release(late) + release(later), 0);
    assert_true(meter_loss_time(meter, late) > start && meter_loss_time(meter, later) > start);
    assert_true(meter_cpu_loss_time(meter, cpus[0]) > start && usage().lost_ns > 0);
    assert_int_equal(meter_loss_time(meter, first) + meter_loss_time(meter, spare), 0);

    release(spare);
    for (char name[24]; n > 0; release(rig_id(name)))
        snprintf(name, sizeof(name), "%ld", --n);
    run("first/late/r", hit, 6);
    assert_hits(later, 6);
    assert_hits(first, 47);
}

TEST(a_stored_meter_counts_on_and_is_adopted)
{
    begin();
    uint64_t old = rig_mkdir("old"), gone = rig_mkdir("gone");
    run("old", hit, 10);
    run("gone", hit, 200);
    release(gone);

    int stored[METER_FDS_MAX];
    json_auto_t *note = NULL;
    int n = meter_descriptors(meter, stored, &note, &error);
    assert_done(n, error);
    for (int i = 0; i < n; i++)
        stored[i] = dup(stored[i]);
    meter_free(TAKE(meter));
    for (size_t c = 0; c < n_cpus; c++)
        group_close(fds[c], N_COUNTERS);
    memset(reported, 0, sizeof(reported));

    uint64_t brief = rig_mkdir("brief");
    run("brief", hit, 3000);
    rig_rmdir("brief");
    run("old", hit, 1);

    json_auto_t *wrong = json_deep_copy(note);
    json_object_set_new(wrong, "cells", json_integer(N_CELLS + 1));
    assert_int_equal(meter_adopt(wrong, stored, n, &meter, &error), -EINVAL);
    json_object_set_new(wrong, "layout", json_integer(METER_LAYOUT + 1));
    assert_int_equal(meter_adopt(wrong, stored, n, &meter, &error), -EOPNOTSUPP);
    assert_int_equal(meter_adopt(note, stored, n - 1, &meter, &error), -EINVAL);
    assert_done(meter_adopt(note, stored, n, &meter, &error), error);
    assert_int_equal(stored[0], -1);

    uint64_t new = rig_mkdir("new");
    run("new", hit, 40000);
    assert_hits(old, 11);
    assert_hits(brief, 3000);
    assert_hits(gone, 0);
    assert_hits(new, 40000);
    assert_hits(rig_id("."), 43211);
    assert_int_equal(release(brief), 1);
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
    shape = (struct meter_shape){codes, 1 + 3 * n_groups, groups, 1 + n_groups};
    start_meter(N_CELLS);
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

#define METER_TEST(name) cmocka_unit_test_teardown(name, end)

int main(void)
{
    const struct CMUnitTest tests[] = {
        METER_TEST(the_self_check_passes_and_leaves_the_affinity_alone),
        METER_TEST(the_self_check_needs_its_capabilities_and_no_more),
        METER_TEST(a_bad_shape_is_refused),
        METER_TEST(the_largest_shape_counts),
        METER_TEST(a_cgroup_has_its_own_counts_and_its_descendants),
        METER_TEST(counts_equal_those_of_the_kernels_cgroup_events),
        METER_TEST(a_switch_is_counted_for_the_task_that_leaves),
        METER_TEST(a_flush_charges_a_task_that_stays_on_its_cpu),
        METER_TEST(a_task_moved_while_running_leaves_its_counts_behind),
        METER_TEST(a_task_that_moves_itself_leaves_its_counts_behind),
        METER_TEST(a_cgroup_past_the_depth_limit_is_charged_to_its_ancestor),
        METER_TEST(a_disabled_group_misses_time_by_the_clock),
        METER_TEST(counting_stops_with_a_cpu_and_goes_on_with_new_counters),
        METER_TEST(counters_that_cannot_be_read_are_refused),
        METER_TEST(released_cells_are_used_again_from_zero),
        METER_TEST(nothing_is_lost_or_leaked_under_churn),
        METER_TEST(a_cgroup_that_runs_on_after_its_release_gets_a_new_cell),
        METER_TEST(a_full_meter_charges_ancestors_and_says_who_lost),
        METER_TEST(a_stored_meter_counts_on_and_is_adopted),
        METER_TEST(a_hardware_group_that_fits_misses_nothing),
        METER_TEST(multiplexed_hardware_groups_scale_to_the_answer),
        METER_TEST(a_sliced_hardware_group_scales_to_the_answer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
