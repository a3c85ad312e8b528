/* The accounting program's self-check. This thread makes a known number of page faults and takes
 * naps, on one CPU whose counters run only meanwhile. Others may run there too, so the exact answer
 * is the root's: it must equal what the kernel itself reads from the same counters. */
#include "daemon/source/bpf/accounting.h"

#include <inttypes.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <sys/mman.h>

#include "util/clock.h"

#define N_FAULTS 64
#define N_NAPS 3
#define NAPS_MAX 100
#define N_CELLS 4096

enum {
    CLOCK,
    FAULTS,
    N_COUNTERS
};

static const struct event_code codes[N_COUNTERS] = {
    [CLOCK] = {.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY, .mode = MODE_ALL},
    [FAULTS] = {.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_PAGE_FAULTS, .mode = MODE_ALL},
};
/* The faults have a group of their own, so that they can be stopped and compared. */
static const struct part_group groups[N_COUNTERS] = {{CLOCK, 1, GROUP_SOFTWARE},
                                                     {FAULTS, 1, GROUP_SOFTWARE}};

struct self_check {
    struct accounting *accounting;
    int cpu;
    int fds[N_COUNTERS];
};

static void check_free(struct self_check *check)
{
    accounting_free(check->accounting);
    group_close(check->fds, N_COUNTERS);
}

static int open_counters(struct self_check *check, struct error *error)
{
    const struct group_place place = {.kind = PLACE_CPU, .cpu = check->cpu};
    int r = 0;
    for (size_t i = 0; r == 0 && i < N_COUNTERS; i++)
        r = group_open(&codes[i], 1, &place, &check->fds[i], NULL);
    if (r == 0)
        r = group_enable(&check->fds[CLOCK]);
    if (r == -EACCES || r == -EPERM)
        return error_set(error, ERROR_KERNEL_DENIED,
                         "the kernel does not let hpcd count a whole CPU; it needs CAP_PERFMON, "
                         "and CAP_SYS_ADMIN where perf_event_paranoid is above 2");
    return r < 0 ? error_system(error, r, "cannot count on CPU %d", check->cpu) : 0;
}

static int make_faults(void)
{
    size_t page = sysconf(_SC_PAGESIZE);
    for (int i = 0; i < N_FAULTS; i++) {
        char *memory = mmap(NULL, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (memory == MAP_FAILED)
            return negative_errno();
        *(volatile char *)memory = 1;
        munmap(memory, page);
    }
    return 0;
}

static uint64_t switches_seen(const struct accounting *accounting)
{
    struct accounting_usage usage;
    accounting_usage(accounting, &usage);
    return usage.switches;
}

static int work(struct self_check *check)
{
    int r = group_enable(&check->fds[FAULTS]);
    if (r == 0)
        r = make_faults();
    /* On a slow machine a nap can be over before the thread has left its CPU. */
    const struct timespec nap = timespec_from_ns(200 * NS_PER_US);
    for (int i = 0; i < N_NAPS || (i < NAPS_MAX && switches_seen(check->accounting) == 0); i++)
        nanosleep(&nap, NULL);
    if (r == 0)
        r = group_disable(&check->fds[FAULTS]);
    return r < 0 ? r : accounting_flush(check->accounting, check->cpu);
}

static int compare_counts(const struct self_check *check, uint64_t expected, struct error *error)
{
    struct reading own[N_COUNTERS] = {0}, root[N_COUNTERS] = {0};
    uint32_t cell = accounting_owner(check->accounting, check->cpu);
    if (cell != ACCOUNTING_NO_CELL)
        accounting_read(check->accounting, accounting_cell(check->accounting, cell), own);
    for (; cell != ACCOUNTING_NO_CELL; cell = accounting_cell(check->accounting, cell)->parent)
        accounting_read(check->accounting, accounting_cell(check->accounting, cell), root);
    uint64_t switches = switches_seen(check->accounting);
    if (own[FAULTS].value >= N_FAULTS && own[FAULTS].value <= expected &&
        root[FAULTS].value == expected && own[CLOCK].enabled > 0 && switches > 0)
        return 0;
    return error_set(error, ERROR_UNAVAILABLE,
                     "the BPF engine counts wrongly on this kernel: it gave hpcd %" PRIu64
                     " page faults for its %d, and the CPU %" PRIu64 " for its %" PRIu64
                     ", in %" PRIu64 " ns and %" PRIu64 " switches; use another kernel",
                     own[FAULTS].value, N_FAULTS, root[FAULTS].value, expected, own[CLOCK].enabled,
                     switches);
}

static int check_on(struct self_check *check, struct error *error)
{
    int r = open_counters(check, error);
    if (r == 0)
        r = accounting_add_cpu(check->accounting, check->cpu, check->fds, error);
    if (r < 0)
        return r;
    struct reading faults = {0};
    r = work(check);
    if (r == 0)
        r = group_read(&check->fds[FAULTS], 1, &faults);
    if (r < 0)
        return error_system(error, r, "cannot carry out the BPF engine's self-check");
    return compare_counts(check, faults.value, error);
}

int accounting_self_check(struct error *error)
{
    CLEANUP(check_free) struct self_check check = {.fds = {-1, -1}};
    const struct part part = {(struct event_code *)codes, N_COUNTERS, (struct part_group *)groups,
                              .n_groups = N_COUNTERS};
    int r = accounting_new(&part, N_CELLS, &check.accounting, error);
    if (r < 0)
        return r;

    struct cpuset allowed = {0}, one = {0};
    check.cpu = sched_getcpu();
    if (check.cpu >= 0)
        cpuset_add(&one, check.cpu);
    if (sched_getaffinity(0, sizeof(allowed), (cpu_set_t *)&allowed) < 0 ||
        sched_setaffinity(0, sizeof(one), (cpu_set_t *)&one) < 0)
        return error_errno(error, "cannot stay on one CPU for the BPF engine's self-check");
    r = check_on(&check, error);
    sched_setaffinity(0, sizeof(allowed), (cpu_set_t *)&allowed);
    return r;
}
