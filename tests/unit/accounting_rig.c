#include "tests/unit/accounting_rig.h"

volatile uint64_t watched;
struct event_code codes[ACCOUNTING_COUNTERS_MAX];
struct part_group groups[ACCOUNTING_GROUPS_MAX];
struct part shape;
struct accounting *accounting;
int cpus[N_CPUS];
size_t n_cpus;
int fds[N_CPUS][ACCOUNTING_COUNTERS_MAX];
bool reported[N_CELLS];
pthread_t flusher;
bool flushing;

volatile struct child_work *shared;
static struct error error;

struct event_code software(uint64_t config)
{
    return (struct event_code){.type = PERF_TYPE_SOFTWARE, .config = config, .mode = MODE_ALL};
}

struct event_code tracepoint(const char *path)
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

void prepare(void)
{
    rig_begin();
    codes[CLOCK] = software(PERF_COUNT_SW_TASK_CLOCK);
    codes[CALLS] = codes[SLICED_CALLS] = tracepoint("syscalls/sys_enter_getppid/id");
    codes[WRITES] = (struct event_code){.type = PERF_TYPE_BREAKPOINT,
                                        .breakpoint_type = HW_BREAKPOINT_W,
                                        .config1 = (uintptr_t)&watched,
                                        .config2 = sizeof(watched),
                                        .mode = MODE_USER};
    codes[FAULTS] = software(PERF_COUNT_SW_PAGE_FAULTS);
    codes[SWITCHES] = software(PERF_COUNT_SW_CONTEXT_SWITCHES);
    codes[CGROUP_SWITCHES] = software(PERF_COUNT_SW_CGROUP_SWITCHES);
    codes[TRACED_SWITCHES] = tracepoint("sched/sched_switch/id");
    codes[MIGRATIONS] = software(PERF_COUNT_SW_CPU_MIGRATIONS);
    groups[0] = (struct part_group){0, N_SOFTWARE, GROUP_SOFTWARE};
    groups[1] = (struct part_group){SLICED_CALLS, 1, GROUP_CORE};
    shape = (struct part){codes, N_COUNTERS, groups, .n_groups = 2};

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

void open_groups(size_t c)
{
    const struct group_place place = {.kind = PLACE_CPU, .cpu = cpus[c]};
    for (const struct part_group *group = groups; group < groups + shape.n_groups; group++) {
        int *first = &fds[c][group->first], r;
        /* There are few breakpoints, and the kernel lets go of an accounting program's in its own
         * time. */
        uint64_t deadline = monotonic_ns() + 10 * NS_PER_S;
        while ((r = group_open(&codes[group->first], group->n, &place, first, &(size_t){0})) ==
                   -ENOSPC &&
               monotonic_ns() < deadline)
            usleep(1000);
        assert_int_equal(r, 0);
        assert_ok(group_enable(first));
    }
}

void start_accounting(size_t n_cells)
{
    assert_done(accounting_new(&shape, n_cells, &accounting, &error), error);
    for (size_t c = 0; c < n_cpus; c++) {
        open_groups(c);
        assert_done(accounting_add_cpu(accounting, cpus[c], fds[c], &error), error);
    }
}

void begin(void)
{
    prepare();
    start_accounting(N_CELLS);
}

void stop_flusher(void)
{
    shared->hits = -1;
    if (flushing)
        pthread_join(flusher, NULL);
    flushing = false;
}

int end(void **state)
{
    if (shared) {
        stop_flusher();
        accounting_free(TAKE(accounting));
        for (size_t c = 0; c < n_cpus; c++)
            group_close(fds[c], ACCOUNTING_COUNTERS_MAX);
        munmap((void *)shared, sizeof(*shared));
        shared = NULL;
    }
    return rig_end(state);
}

void learn_cells(void)
{
    for (uint32_t number; (number = accounting_next_cell(accounting)) != ACCOUNTING_NO_CELL;) {
        const struct accounting_cell *cell = accounting_cell(accounting, number);
        require(number < N_CELLS && !reported[number] && cell->id != 0);
        reported[number] = true;
        if (cell->parent == ACCOUNTING_NO_CELL) {
            assert_int_equal(cell->id, ROOT_ID);
            continue;
        }
        const struct accounting_cell *parent = accounting_cell(accounting, cell->parent);
        assert_true(reported[cell->parent] || parent->flags & ACCOUNTING_CELL_RELEASED);
        assert_true(parent->id != 0 && parent->depth + 1 == cell->depth);
        assert_int_equal(parent->cpu, cell->cpu);
    }
}

void flush(void)
{
    for (size_t c = 0; c < n_cpus; c++)
        assert_ok(accounting_flush(accounting, cpus[c]));
}

/* What has been charged so far, on all CPUs. */
struct reading charged(uint64_t id, size_t counter)
{
    learn_cells();
    struct reading sum = {0}, readings[ACCOUNTING_COUNTERS_MAX];
    for (uint32_t cell = 0; cell < N_CELLS; cell++) {
        if (!reported[cell] || accounting_cell(accounting, cell)->id != id)
            continue;
        accounting_read(accounting, accounting_cell(accounting, cell), readings);
        sum.value += readings[counter].value;
        sum.enabled += readings[counter].enabled;
        sum.running += readings[counter].running;
    }
    return sum;
}

struct reading total(uint64_t id, size_t counter)
{
    flush();
    return charged(id, counter);
}

uint32_t find_cell(uint64_t id)
{
    uint32_t cell = 0;
    while (cell < N_CELLS && !(reported[cell] && accounting_cell(accounting, cell)->id == id))
        cell++;
    require(cell < N_CELLS);
    return cell;
}

/* Returns how many cells the cgroup had. */
size_t release(uint64_t id)
{
    learn_cells();
    size_t n = 0;
    for (uint32_t cell = 0; cell < N_CELLS; cell++) {
        if (!reported[cell] || accounting_cell(accounting, cell)->id != id)
            continue;
        assert_ok(accounting_release(accounting, cell));
        reported[cell] = false;
        n++;
    }
    return n;
}

struct accounting_usage usage(void)
{
    struct accounting_usage figures;
    accounting_usage(accounting, &figures);
    return figures;
}

void hit(long n)
{
    for (long i = 0; i < n; i++) {
        syscall(SYS_getppid);
        watched = i;
    }
}

void run(const char *name, void (*work)(long), long argument)
{
    rig_wait(rig_start(name, cpus[0], work, argument));
}

void roam(long n)
{
    for (long i = 0; i < n; i++) {
        hit(3);
        volatile char *page = mmap(NULL, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        *page = 1;
        usleep(100);
        rig_pin(cpus[i % n_cpus]);
    }
}

void serve(UNUSED long nothing)
{
    for (long n; (n = shared->hits) >= 0;) {
        hit(n);
        if (n > 0)
            shared->hits = 0;
    }
}

void ask(long hits)
{
    shared->hits = hits;
    for (uint64_t deadline = monotonic_ns() + 60 * NS_PER_S; shared->hits > 0; usleep(50))
        require(monotonic_ns() < deadline);
}

/* The child spins on the last CPU, and the test keeps to the first. */
pid_t start_server(const char *name)
{
    require(rig_pin(cpus[0]));
    return rig_start(name, cpus[n_cpus - 1], serve, 0);
}
