/* The names that perf gives to the kernel's generic hardware, software and cache events, and to
 * three times. */
#include <linux/perf_event.h>
#include <stdio.h>
#include <strings.h>

#include "pmu/family.h"

#define HW(name) PERF_TYPE_HARDWARE, PERF_COUNT_HW_##name
#define SW(name) PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##name

static const struct generic {
    const char *name;
    const char *alias;
    uint32_t type;
    uint32_t config;
    enum mode_rule mode_rule;
    const char *description;
} generics[] = {
    {"task-clock", NULL, SW(TASK_CLOCK), MODE_IGNORED, "time that the target spent on a CPU"},
    {"cpu-clock", NULL, SW(CPU_CLOCK), MODE_IGNORED, "the same by each CPU's own clock"},
    {"context-switches", "cs", SW(CONTEXT_SWITCHES), MODE_FORCED, "times a task left a CPU"},
    {"cpu-migrations", "migrations", SW(CPU_MIGRATIONS), MODE_FORCED, "moves to another CPU"},
    {"cgroup-switches", NULL, SW(CGROUP_SWITCHES), MODE_FORCED, "switches to another cgroup"},
    {"page-faults", "faults", SW(PAGE_FAULTS), MODE_OBEYED, "page faults of every kind"},
    {"minor-faults", NULL, SW(PAGE_FAULTS_MIN), MODE_OBEYED, "page faults served from memory"},
    {"major-faults", NULL, SW(PAGE_FAULTS_MAJ), MODE_OBEYED, "page faults that waited for I/O"},
    {"alignment-faults", NULL, SW(ALIGNMENT_FAULTS), MODE_OBEYED, "unaligned accesses fixed up"},
    {"emulation-faults", NULL, SW(EMULATION_FAULTS), MODE_OBEYED, "instructions emulated"},
    {"cycles", "cpu-cycles", HW(CPU_CYCLES), MODE_OBEYED, "core clock cycles"},
    {"instructions", NULL, HW(INSTRUCTIONS), MODE_OBEYED, "instructions retired"},
    {"ref-cycles", NULL, HW(REF_CPU_CYCLES), MODE_OBEYED, "cycles at the nominal frequency"},
    {"bus-cycles", NULL, HW(BUS_CYCLES), MODE_OBEYED, "bus clock cycles"},
    {"branches", "branch-instructions", HW(BRANCH_INSTRUCTIONS), MODE_OBEYED, "branches retired"},
    {"branch-misses", NULL, HW(BRANCH_MISSES), MODE_OBEYED, "branches mispredicted"},
    {"cache-references", NULL, HW(CACHE_REFERENCES), MODE_OBEYED,
     "cache accesses, on most CPUs at the last level"},
    {"cache-misses", NULL, HW(CACHE_MISSES), MODE_OBEYED, "those of them that missed"},
    {"stalled-cycles-frontend", "idle-cycles-frontend", HW(STALLED_CYCLES_FRONTEND), MODE_OBEYED,
     "cycles with no instruction issued"},
    {"stalled-cycles-backend", "idle-cycles-backend", HW(STALLED_CYCLES_BACKEND), MODE_OBEYED,
     "cycles spent waiting for data or execution units"},
};

static enum event_kind kind_of(const struct generic *generic)
{
    return generic->type == PERF_TYPE_SOFTWARE ? EVENT_SOFTWARE : EVENT_HARDWARE;
}

enum mode_rule software_mode_rule(uint64_t config)
{
    for (const struct generic *g = generics; g < generics + ARRAY_SIZE(generics); g++)
        if (g->type == PERF_TYPE_SOFTWARE && g->config == config)
            return g->mode_rule;
    return MODE_OBEYED;
}

static int parse_generic(const char *name, struct event *event, UNUSED struct error *error)
{
    for (const struct generic *g = generics; g < generics + ARRAY_SIZE(generics); g++) {
        if (strcasecmp(name, g->name) != 0 && (!g->alias || strcasecmp(name, g->alias) != 0))
            continue;
        event->kind = kind_of(g);
        event->code.type = g->type;
        event->code.config = g->config;
        event->mode_rule = g->mode_rule;
        if (g->mode_rule == MODE_IGNORED)
            snprintf(event->unit, sizeof(event->unit), "ns");
        return 1;
    }
    return 0;
}

static void list_generic(catalog_visitor *visit, void *context)
{
    for (const struct generic *g = generics; g < generics + ARRAY_SIZE(generics); g++)
        visit(&(struct catalog_entry){g->name, g->alias, g->description, kind_of(g), true},
              context);
}

const struct event_family generic_family = {parse_generic, list_generic};

static const char *const times[][2] = {
    [TIME_DURATION] = {"duration_time", "time that passed"},
    [TIME_USER] = {"user_time", "CPU time in user mode, by the kernel's accounting"},
    [TIME_SYSTEM] = {"system_time", "CPU time in the kernel, by its own accounting"},
};

static int parse_time(const char *name, struct event *event, UNUSED struct error *error)
{
    for (enum event_time time = TIME_DURATION; time < ARRAY_SIZE(times); time++) {
        if (strcasecmp(name, times[time][0]) != 0)
            continue;
        event->kind = EVENT_SOFTWARE;
        event->code.type = NO_TYPE;
        event->mode_rule = MODE_IGNORED;
        event->time = time;
        event->unavailable =
            "no counter has it, so only a watch with no rows and no fast series does";
        snprintf(event->unit, sizeof(event->unit), "ns");
        return 1;
    }
    return 0;
}

static void list_times(catalog_visitor *visit, void *context)
{
    for (enum event_time time = TIME_DURATION; time < ARRAY_SIZE(times); time++)
        visit(&(struct catalog_entry){times[time][0], NULL, times[time][1], EVENT_SOFTWARE, false},
              context);
}

const struct event_family time_family = {parse_time, list_times};

enum {
    LOADS = 1 << PERF_COUNT_HW_CACHE_OP_READ,
    STORES = 1 << PERF_COUNT_HW_CACHE_OP_WRITE,
    PREFETCHES = 1 << PERF_COUNT_HW_CACHE_OP_PREFETCH,
};

static const struct {
    const char *name;
    const char *description;
    unsigned operations;
} caches[] = {
    [PERF_COUNT_HW_CACHE_L1D] = {"L1-dcache", "level-1 data cache", LOADS | STORES | PREFETCHES},
    [PERF_COUNT_HW_CACHE_L1I] = {"L1-icache", "level-1 instruction cache", LOADS | PREFETCHES},
    [PERF_COUNT_HW_CACHE_LL] = {"LLC", "last-level cache", LOADS | STORES | PREFETCHES},
    [PERF_COUNT_HW_CACHE_DTLB] = {"dTLB", "data TLB", LOADS | STORES | PREFETCHES},
    [PERF_COUNT_HW_CACHE_ITLB] = {"iTLB", "instruction TLB", LOADS},
    [PERF_COUNT_HW_CACHE_BPU] = {"branch", "branch predictor", LOADS},
    [PERF_COUNT_HW_CACHE_NODE] = {"node", "local NUMA node", LOADS | STORES | PREFETCHES},
};

/* By operation, then by result: accesses, misses. */
static const char *const outcomes[][2] = {
    [PERF_COUNT_HW_CACHE_OP_READ] = {"loads", "load-misses"},
    [PERF_COUNT_HW_CACHE_OP_WRITE] = {"stores", "store-misses"},
    [PERF_COUNT_HW_CACHE_OP_PREFETCH] = {"prefetches", "prefetch-misses"},
};

#define CACHE_EVENTS (ARRAY_SIZE(caches) * ARRAY_SIZE(outcomes) * 2)

struct cache_event {
    char name[48];
    char description[64];
    uint64_t config;
};

/* False for the combinations that make no sense, such as stores to the instruction cache. */
static bool cache_event_at(size_t index, struct cache_event *event)
{
    size_t result = index % 2, operation = index / 2 % ARRAY_SIZE(outcomes);
    size_t cache = index / 2 / ARRAY_SIZE(outcomes);
    const char *outcome = outcomes[operation][result];
    snprintf(event->name, sizeof(event->name), "%s-%s", caches[cache].name, outcome);
    snprintf(event->description, sizeof(event->description), "%s: %s", caches[cache].description,
             outcome);
    event->config = cache | operation << 8 | result << 16;
    return caches[cache].operations & 1U << operation;
}

static int parse_cache(const char *name, struct event *event, UNUSED struct error *error)
{
    for (size_t i = 0; i < CACHE_EVENTS; i++) {
        struct cache_event candidate;
        if (!cache_event_at(i, &candidate) || strcasecmp(name, candidate.name) != 0)
            continue;
        event->kind = EVENT_HARDWARE;
        event->code.type = PERF_TYPE_HW_CACHE;
        event->code.config = candidate.config;
        return 1;
    }
    return 0;
}

static void list_cache(catalog_visitor *visit, void *context)
{
    for (size_t i = 0; i < CACHE_EVENTS; i++) {
        struct cache_event event;
        if (cache_event_at(i, &event))
            visit(
                &(struct catalog_entry){event.name, NULL, event.description, EVENT_HARDWARE, true},
                context);
    }
}

const struct event_family cache_family = {parse_cache, list_cache};
