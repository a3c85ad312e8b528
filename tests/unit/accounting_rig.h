/* A BPF accounting program on the real kernel, and children that work in its cgroups. A "hit" is
 * one getppid() and one write to `watched`, which a tracepoint and a breakpoint must each count
 * exactly. */
#pragma once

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

#include "daemon/source/bpf/accounting.h"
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

extern volatile uint64_t watched;
extern struct event_code codes[ACCOUNTING_COUNTERS_MAX];
extern struct part_group groups[ACCOUNTING_GROUPS_MAX];
extern struct part shape;
extern struct accounting *accounting;
extern int cpus[N_CPUS];
extern size_t n_cpus;
extern int fds[N_CPUS][ACCOUNTING_COUNTERS_MAX];
extern bool reported[N_CELLS];
extern pthread_t flusher;
extern bool flushing;

/* Between a test and a child that stays on its CPU. */
extern volatile struct child_work {
    long hits; /* to be made; 0 once they are, and -1 to exit */
} * shared;

struct event_code software(uint64_t config);
struct event_code tracepoint(const char *path);
void prepare(void);
void open_groups(size_t c);
void start_accounting(size_t n_cells);
void begin(void);
void stop_flusher(void);
int end(void **state);
void learn_cells(void);
void flush(void);
struct reading charged(uint64_t id, size_t counter);
struct reading total(uint64_t id, size_t counter);
uint32_t find_cell(uint64_t id);
size_t release(uint64_t id);
struct accounting_usage usage(void);
void hit(long n);
void run(const char *name, void (*work)(long), long argument);
void roam(long n);
void serve(UNUSED long nothing);
void ask(long hits);
pid_t start_server(const char *name);

#define assert_hits(id, n)                            \
    do {                                              \
        assert_int_equal(total(id, CALLS).value, n);  \
        assert_int_equal(total(id, WRITES).value, n); \
    } while (0)

#define ACCOUNTING_TEST(name) cmocka_unit_test_teardown(name, end)
