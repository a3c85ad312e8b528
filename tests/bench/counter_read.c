/* Times three ways to read one group of events, in turns, and prints the nanoseconds of CPU time
 * that a read took in each round. The argument is "software" or "hardware". */
#include <hpcd.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#ifdef HAVE_PAPI
#include <papi.h>
#endif

#define ROUNDS 301
#define READS 2000
#define EVENTS_MAX 4

struct events {
    const char *list;
    size_t n;
    uint32_t type;
    uint64_t configs[EVENTS_MAX];
    const char *papi[EVENTS_MAX];
};

static const struct events software = {
    "task-clock,page-faults,minor-faults,major-faults",
    4,
    PERF_TYPE_SOFTWARE,
    {PERF_COUNT_SW_TASK_CLOCK, PERF_COUNT_SW_PAGE_FAULTS, PERF_COUNT_SW_PAGE_FAULTS_MIN,
     PERF_COUNT_SW_PAGE_FAULTS_MAJ},
    {"perf::TASK-CLOCK", "perf::PAGE-FAULTS", "perf::MINOR-FAULTS", "perf::MAJOR-FAULTS"},
};
static const struct events hardware = {
    "cycles,instructions",
    2,
    PERF_TYPE_HARDWARE,
    {PERF_COUNT_HW_CPU_CYCLES, PERF_COUNT_HW_INSTRUCTIONS},
    {"perf::CYCLES", "perf::INSTRUCTIONS"},
};

static int leader = -1;
static struct hpcd_counters *counters;

static void must(int condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "%s\n", what);
    exit(1);
}

static void open_bare(const struct events *events)
{
    for (size_t i = 0; i < events->n; i++) {
        struct perf_event_attr attr = {
            .size = sizeof(attr),
            .type = events->type,
            .config = events->configs[i],
            .read_format =
                PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING,
            .disabled = i == 0,
            .exclude_kernel = 1,
        };
        int fd = (int)syscall(SYS_perf_event_open, &attr, 0, -1, leader, 0);
        must(fd >= 0, "the kernel refuses the bare group");
        leader = i == 0 ? fd : leader;
    }
    ioctl(leader, PERF_EVENT_IOC_ENABLE, 0);
}

static void read_bare(void)
{
    uint64_t data[3 + EVENTS_MAX];
    for (int i = 0; i < READS; i++)
        must(read(leader, data, sizeof(data)) > 0, "read() failed");
}

static void read_hpcd(void)
{
    struct hpcd_value values[EVENTS_MAX];
    for (int i = 0; i < READS; i++)
        must(hpcd_counters_read(counters, values, EVENTS_MAX) == 0, "hpcd_counters_read() failed");
}

#ifdef HAVE_PAPI
static int papi_set = PAPI_NULL;

/* Returns why it cannot count, or NULL. */
static const char *open_papi(const struct events *events)
{
    if (PAPI_library_init(PAPI_VER_CURRENT) != PAPI_VER_CURRENT)
        return "it does not start";
    const PAPI_component_info_t *perf = PAPI_get_component_info(0);
    if (perf && perf->disabled)
        return perf->disabled_reason;
    int r = PAPI_create_eventset(&papi_set);
    for (size_t i = 0; r == PAPI_OK && i < events->n; i++)
        r = PAPI_add_named_event(papi_set, events->papi[i]);
    r = r == PAPI_OK ? PAPI_start(papi_set) : r;
    return r == PAPI_OK ? NULL : PAPI_strerror(r);
}

static void read_papi(void)
{
    long long values[EVENTS_MAX];
    for (int i = 0; i < READS; i++)
        must(PAPI_read(papi_set, values) == PAPI_OK, "PAPI_read() failed");
}
#else
#define open_papi(events) "it is not installed"
#define read_papi NULL
#endif

static double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

int main(int argc, char **argv)
{
    const struct events *events =
        argc > 1 && strcmp(argv[1], "hardware") == 0 ? &hardware : &software;
    if (hpcd_counters_open(events->list, HPCD_GROUP, &counters) < 0) {
        printf("unavailable %s\n", hpcd_last_error());
        return 0;
    }
    open_bare(events);
    const char *no_papi = open_papi(events);

    void (*ways[])(void) = {read_bare, read_hpcd, read_papi};
    if (no_papi)
        ways[2] = NULL;
    static const char *const names[] = {"bare", "hpcd", "papi"};
    static double times[3][ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        for (int way = 0; way < 3 && ways[way]; way++) {
            double start = now_ns();
            ways[way]();
            times[way][round] = (now_ns() - start) / READS;
        }
    }
    for (int way = 0; way < 3 && ways[way]; way++) {
        printf("%s", names[way]);
        for (int round = 0; round < ROUNDS; round++)
            printf(" %.1f", times[way][round]);
        printf("\n");
    }
    if (no_papi)
        printf("no-papi %s\n", no_papi);
    printf("by %s\n", hpcd_counters_access(counters) & HPCD_BY_RDPMC ? "rdpmc" : "read()");
    return 0;
}
