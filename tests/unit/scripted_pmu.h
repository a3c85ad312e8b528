/* A PMU that counts what a test tells it to. It defines pmu/kernel.h, and comes before libpmu.a
 * in the link, so kernel.c is left out.
 *
 * Its descriptors are real, so the code under test closes them as usual. Change the script only
 * while no worker is opening counters. */
#pragma once

#include "pmu/kernel.h"
#include "util/macro.h"

struct script {
    size_t counters;       /* the largest hardware group that runs; 0 for no PMU */
    bool checks_group;     /* a larger one is refused, as on x86, and not left to starve */
    bool cycle_counter;    /* cycles have one more counter, of their own */
    size_t taken;          /* counters that others hold, which the driver's check does not see */
    bool has_topdown;      /* as on Ice Lake: raw code 0x8000 opens only behind 0x400 */
    bool denies_kernel;    /* as with perf_event_paranoid at 2 */
    bool denies_all;       /* and at 3 */
    bool task_exits;       /* as soon as it has a leader */
    const char *lacks;     /* an event that this CPU does not have, or NULL */
    const char *lacks_on;  /* the CPUs that lack it, or NULL for all */
    const char *root;      /* of a modelled /sys and /proc, or NULL for the real /sys */
    size_t max_open;       /* beyond which opening gives EMFILE, or 0 */
    unsigned failed_reads; /* how many reads are still to give ECHILD */
    unsigned reads;        /* how many were made */

    /* A bit for each counter that an event can use; 0, or no function, for any general one. */
    uint64_t (*mask_of)(const struct perf_event_attr *attr);
    /* The enabled groups of a CPU take counters from each other: see script_runs(). Otherwise each
     * group has the PMU to itself, as those of jobs that take turns do. */
    bool competes;
    bool has_guest; /* which holds the PMU, so that only events with exclude_guest open */
};

extern struct script script;

/* In a mask: Intel's fixed counters for instructions, cycles, ref-cycles and slots. */
#define SCRIPT_FIXED(n) (UINT64_C(1) << (32 + (n)))

#define SCRIPTED_TEST(name) cmocka_unit_test_setup_teardown(name, script_setup, script_teardown)
/* A cmocka set-up: four counters that work. */
int script_setup(void **state);
/* A cmocka tear-down, which fails if a counter was left open. */
int script_teardown(void **state);

/* Writes a file of the modelled /sys and /proc, which the first call makes. A PMU whose type is
 * SCRIPT_TYPE_MIN or more has the script's counters. */
#define SCRIPT_TYPE_MIN 10
void script_file(const char *path, const char *text);
/* Likewise, below /sys/bus/event_source/devices. */
void script_pmu_file(const char *path, const char *text);
/* The NMI watchdog comes on, and takes the cycle counter if there is one. */
void script_watchdog(void);
void script_watchdog_off(void);
/* The core PMU becomes an Ice Lake's, on which groups compete: eight general counters, of which
 * many events can use only the first four, four fixed ones, and two offcore registers. As on
 * Sapphire Rapids, r04a4 can use only the first counter. */
void script_ice_lake(void);

/* Whether the group of that descriptor is on the PMU when its target runs on the CPU. As in the
 * kernel, groups come in the order CPU-wide, cgroup, task, and none comes after one that does not
 * fit; the events that have the fewest counters to choose from choose first. Nothing rotates. */
bool script_runs(int fd, int cpu);
/* The same for a task's group of these events, separated by commas, that another program opens. */
bool script_rival_runs(int cpu, const char *events);

size_t script_open_counters(void);
/* The hardware counters on a CPU whose groups are enabled. */
size_t script_enabled_counters(int cpu);
/* What the kernel was asked, for an open descriptor. */
struct opened {
    struct perf_event_attr attr;
    int pid;
    int cpu;
    unsigned long flags;
};
const struct opened *script_opened(int fd);

/* Time passes for the enabled groups on a CPU. Hardware groups run for only `hardware_ns`. */
void script_elapse(int cpu, uint64_t ns, uint64_t hardware_ns);
/* The enabled counters of that event on a CPU go up. */
void script_count(int cpu, const char *event, uint64_t count);
/* Another tool zeroes the CPU's hardware registers. As on x86, each enabled counter then shows a
 * jump, and counts no more until its group is enabled anew. */
#define SCRIPT_JUMP ((UINT64_C(1) << 47) - 1)
void script_zero(int cpu, uint64_t jump);
/* The CPU goes offline: its counters freeze, and each becomes a group of one. */
void script_unplug(int cpu);
/* If that is a copy of a counter's descriptor, which has been closed, it now stands for the
 * counter. */
void script_follow_copy(int copy);
