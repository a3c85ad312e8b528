#include "pmu/capacity.h"

#include <linux/perf_event.h>

#include "pmu/probe.h"

#define ARM_BRANCH_MISSES 0x10
#define ARM_EVENT_BITS 0xffff
#define ARM_EXTENDED 0x4000
#define AMD_EVENT_BITS UINT64_C(0xf000000ff)
#define AMD_FLOPS 0x03
#define INTEL_LOAD_LATENCY 0xcd
#define INTEL_TOPDOWN 0x8000
#define INTEL_TOPDOWN_KINDS UINT64_C(0x700)

static const uint64_t dedicated_configs[DEDICATED_KINDS] = {
    [DEDICATED_CYCLES] = PERF_COUNT_HW_CPU_CYCLES,
    [DEDICATED_INSTRUCTIONS] = PERF_COUNT_HW_INSTRUCTIONS,
    [DEDICATED_REF_CYCLES] = PERF_COUNT_HW_REF_CPU_CYCLES,
};

static const uint64_t intel_dedicated_configs[DEDICATED_KINDS] = {
    [DEDICATED_CYCLES] = 0x3c,
    [DEDICATED_INSTRUCTIONS] = 0xc0,
    [DEDICATED_REF_CYCLES] = 0x300,
};

static const char *const sole_names[SCARCE_KINDS] = {
    [SCARCE_FIRST] = "counter-0",
    [SCARCE_REF_CYCLES] = "ref-cycles",
    [SCARCE_SLOTS] = "slots",
    [SCARCE_FRONTEND] = "frontend",
};

/* No other maker has a counter for ref-cycles. */
static bool is_intel(const struct core *core)
{
    return core->dedicated[DEDICATED_REF_CYCLES];
}

/* Arm's kernel finds the PMU from the CPU. Intel's must be told, in the config's upper half. */
struct event_code core_code(const struct core *core, struct event_code code)
{
    if (core->cpu >= 0 && code.type == PERF_TYPE_RAW)
        code.type = core->pmu.type;
    else if (core->cpu >= 0 && skip_prefix(core->pmu.name, "cpu_") &&
             (code.type == PERF_TYPE_HARDWARE || code.type == PERF_TYPE_HW_CACHE))
        code.config |= (uint64_t)core->pmu.type << 32;
    return code;
}

/* Which word of `lacks` has the event, or -1. */
static int arm_range(uint64_t number)
{
    return (number & ~(uint64_t)ARM_EXTENDED) < 64 ? number >= ARM_EXTENDED : -1;
}

static void note_arm_alias(const char *alias, void *context)
{
    struct core *core = context;
    AUTO_BUFFER struct buffer file = {0};
    const char *text = sysfs_read(&core->pmu, "events", alias, &file);
    uint64_t number = strtoull(skip_prefix(text ?: "", "event=") ?: "0", NULL, 0);
    if (arm_range(number) >= 0)
        core->lacks[arm_range(number)] &= ~(UINT64_C(1) << number % 64);
}

/* Arm's driver opens any raw code, but shows an alias only for an event that the CPU says it has.
 * That tells of the codes that have aliases in every supported kernel: 0x01 to 0x3f but for CHAIN,
 * 0x4000 to 0x4006, 0x4009 to 0x400b, 0x4020 to 0x4022, and 0x4024 to 0x4026. */
static void find_arm_gaps(struct core *core)
{
    AUTO_BUFFER struct buffer file = {0};
    if (!skip_prefix(core->pmu.name, "armv") ||
        !sysfs_read(&core->pmu, "events", "cpu_cycles", &file))
        return;
    core->lacks[0] = UINT64_C(0xffffffffbffffffe);
    core->lacks[1] = UINT64_C(0x7700000e7f);
    sysfs_walk(&core->pmu, "events", note_arm_alias, core);
}

bool core_lacks(const struct core *core, const struct event_code *code)
{
    uint64_t number = code->config & ARM_EVENT_BITS;
    return (code->type == PERF_TYPE_RAW || code->type == core->pmu.type) &&
           arm_range(number) >= 0 && core->lacks[arm_range(number)] >> number % 64 & 1;
}

bool core_needs_slots(const struct core *core, const struct event_code *code)
{
    return core->has_slots && code->type == core->pmu.type &&
           (code->config & ~INTEL_TOPDOWN_KINDS) == INTEL_TOPDOWN;
}

struct event_code core_slots(const struct core *core, enum event_mode mode)
{
    return (struct event_code){.type = core->pmu.type, .config = INTEL_SLOTS, .mode = mode};
}

int core_trial_cpu(const struct core *core)
{
    struct cpuset cpus, online;
    if (core->cpu < 0 || sysfs_cpus(&core->pmu, &cpus) < 0 || sysfs_online(&online) < 0)
        return core->cpu;
    cpuset_intersect(&cpus, &online);
    return cpuset_count(&cpus) > 0 ? cpuset_next(&cpus, -1) : core->cpu;
}

static struct event_code user_code(const struct core *core, uint32_t type, uint64_t config)
{
    return core_code(core, (struct event_code){.type = type, .config = config, .mode = MODE_USER});
}

/* The driver's check is blind to what else is counting, so hpcd's own groups and other programs' do
 * not change the answer. But it is blind to the watchdog too, which gets a stand-in. A shortage
 * gives no answer, and is left in `failure`. */
static bool fits(const struct core *core, struct event_code filler, size_t n_fillers,
                 const struct event_code *extra, bool by_running, int *failure)
{
    struct event_code codes[COUNTERS_MAX + 3];
    size_t n = 0;
    while (n < n_fillers)
        codes[n++] = filler;
    if (extra)
        codes[n++] = *extra;
    if (!by_running && sysfs_has_watchdog())
        codes[n++] = user_code(core, PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES);
    struct group_place place = {.kind = PLACE_SELF, .cpu = core_trial_cpu(core)};
    int r = probe_group(codes, n, &place, by_running);
    *failure = *failure ?: MIN(r, 0);
    return r > 0;
}

int core_measure_counters(struct core *core)
{
    /* An event that any general counter takes, and no other. */
    struct event_code filler = user_code(core, PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES);
    struct group_place place = {.kind = PLACE_SELF, .cpu = core_trial_cpu(core)};
    int r = probe_group(&filler, 1, &place, false), failure = MIN(r, 0);
    if (r == 0)
        filler = user_code(core, PERF_TYPE_RAW, ARM_BRANCH_MISSES);

    bool by_running = fits(core, filler, COUNTERS_MAX + 1, NULL, false, &failure);
    unsigned general = 1;
    while (general < COUNTERS_MAX && fits(core, filler, general + 1, NULL, by_running, &failure))
        general++;
    bool dedicated[DEDICATED_KINDS];
    for (size_t i = 0; i < DEDICATED_KINDS; i++) {
        struct event_code code = user_code(core, PERF_TYPE_HARDWARE, dedicated_configs[i]);
        dedicated[i] = fits(core, filler, general, &code, by_running, &failure);
    }
    if (failure && core->general > 0)
        return failure;
    core->general = general;
    for (size_t i = 0; i < DEDICATED_KINDS; i++)
        core->dedicated[i] = dedicated[i];
    return 0;
}

void core_measure(struct core *core)
{
    core_measure_counters(core);
    struct event_code ref_cycles =
        user_code(core, PERF_TYPE_HARDWARE, PERF_COUNT_HW_REF_CPU_CYCLES);
    core->sole_ref_cycles = is_intel(core) && !fits(core, ref_cycles, 2, NULL, false, &(int){0});
    core->pairs_flops = sysfs_is_amd();
    AUTO_BUFFER struct buffer file = {0};
    core->has_slots = sysfs_read(&core->pmu, "events", "slots", &file);
    find_arm_gaps(core);
}

unsigned core_budget(const struct core *core, struct budget budget)
{
    unsigned all = core->general;
    unsigned counters = budget.percent ? (all * budget.amount + 50) / 100 : budget.amount;
    return MAX(MIN(counters, all), 1);
}

unsigned core_task_limit(const struct core *core, struct budget budget)
{
    unsigned taken = core_budget(core, budget), all = core->general;
    return 2 * taken > all + 1 || taken >= all ? taken : all - taken;
}

static bool is_raw(const struct event_code *code)
{
    return code->type == PERF_TYPE_RAW || code->type >= PERF_TYPE_MAX;
}

static bool is_slots(const struct core *core, const struct event_code *code)
{
    return core->has_slots && is_raw(code) && code->config == INTEL_SLOTS;
}

/* DEDICATED_KINDS for any other event. */
static enum dedicated dedicated_kind(const struct core *core, const struct event_code *code)
{
    enum dedicated kind = 0;
    for (; kind < DEDICATED_KINDS; kind++)
        if (code->type == PERF_TYPE_HARDWARE
                ? (uint32_t)code->config == dedicated_configs[kind]
                : is_intel(core) && is_raw(code) && code->config == intel_dedicated_configs[kind])
            break;
    return kind;
}

static unsigned general_weight(const struct core *core, const struct event_code *code)
{
    if (code->type == PERF_TYPE_SOFTWARE || dedicated_kind(core, code) < DEDICATED_KINDS ||
        core_needs_slots(core, code) || is_slots(core, code))
        return 0;
    if (!is_raw(code))
        return 1;
    bool chained = skip_prefix(core->pmu.name, "arm") && code->config1 & 1; /* the term "long" */
    return 1 + (chained || (core->pairs_flops && (code->config & AMD_EVENT_BITS) == AMD_FLOPS));
}

/* The driver refuses the first copy for which it has no counter left. */
int core_measure_code(const struct core *core, struct event_code *code)
{
    code->in_slots = core_needs_slots(core, code);
    if (!is_intel(core) || general_weight(core, code) == 0)
        return 0;
    struct event_code copies[COUNTERS_MAX];
    int fds[COUNTERS_MAX];
    size_t n = core->general, refused = 0;
    for (size_t i = 0; i < n; i++)
        copies[i] = *code;
    struct group_place place = {.kind = PLACE_SELF, .cpu = core_trial_cpu(core)};
    int r = group_open(copies, n, &place, fds, &refused);
    if (r == 0)
        group_close(fds, n);
    code->width = r == -EINVAL ? (uint8_t)refused : 0;
    return is_shortage(r) ? r : 0;
}

static bool is_offcore(const struct event_code *code)
{
    uint8_t number = (uint8_t)code->config;
    if (code->type == PERF_TYPE_HW_CACHE)
        return number == PERF_COUNT_HW_CACHE_LL || number == PERF_COUNT_HW_CACHE_NODE;
    return is_raw(code) && code->config1 &&
           (number == 0xb7 || number == 0xbb || number == 0x2a || number == 0x2b);
}

static void add_scarce(const struct core *core, const struct event_code *code, uint16_t *scarce)
{
    scarce[SCARCE_SLOTS] += is_slots(core, code);
    if (!is_intel(core))
        return;
    for (size_t n = code->width; n > 0 && SCARCE_FIRST + n <= SCARCE_REF_CYCLES; n++)
        scarce[SCARCE_FIRST + n - 1]++;
    if (dedicated_kind(core, code) == DEDICATED_REF_CYCLES)
        scarce[SCARCE_REF_CYCLES] += core->sole_ref_cycles || is_raw(code);
    else if (is_offcore(code))
        scarce[SCARCE_OFFCORE]++;
    else if (is_raw(code) && code->config1 && (uint8_t)code->config != INTEL_LOAD_LATENCY)
        scarce[SCARCE_FRONTEND]++;
}

struct demand demand_of(const struct core *core, const struct event_code *codes, size_t n)
{
    struct demand demand = {0};
    for (const struct event_code *code = codes; code < codes + n; code++) {
        enum dedicated kind = dedicated_kind(core, code);
        if (kind < DEDICATED_KINDS)
            demand.dedicated[kind]++;
        demand.general += general_weight(core, code);
        add_scarce(core, code, demand.scarce);
    }
    return demand;
}

struct demand demand_sum(struct demand a, struct demand b)
{
    a.general += b.general;
    for (size_t i = 0; i < DEDICATED_KINDS; i++)
        a.dedicated[i] += b.dedicated[i];
    for (size_t i = 0; i < SCARCE_KINDS; i++)
        a.scarce[i] += b.scarce[i];
    return a;
}

struct demand demand_max(struct demand a, struct demand b)
{
    a.general = MAX(a.general, b.general);
    for (size_t i = 0; i < DEDICATED_KINDS; i++)
        a.dedicated[i] = MAX(a.dedicated[i], b.dedicated[i]);
    for (size_t i = 0; i < SCARCE_KINDS; i++)
        a.scarce[i] = MAX(a.scarce[i], b.scarce[i]);
    return a;
}

unsigned demand_cost(const struct core *core, struct demand demand)
{
    unsigned cost = demand_total(demand);
    for (size_t i = 0; i < DEDICATED_KINDS; i++)
        cost -= demand.dedicated[i] > 0 && core->dedicated[i];
    return cost;
}

unsigned demand_total(struct demand demand)
{
    unsigned total = demand.general;
    for (size_t i = 0; i < DEDICATED_KINDS; i++)
        total += demand.dedicated[i];
    return total;
}

static unsigned supply_of(enum scarce kind)
{
    return kind < SCARCE_REF_CYCLES ? kind - SCARCE_FIRST + 1 : kind == SCARCE_OFFCORE ? 2 : 1;
}

bool demand_fits(const struct core *core, struct demand demand, unsigned counters)
{
    unsigned all = core->general;
    for (enum scarce kind = 0; kind < SCARCE_KINDS; kind++)
        if (demand.scarce[kind] > 1 &&
            demand.scarce[kind] * all > supply_of(kind) * MIN(counters, all))
            return false;
    return demand_cost(core, demand) <= counters;
}

const char *demand_sole(struct demand demand, size_t index)
{
    for (size_t i = 0; i < SCARCE_KINDS; i++)
        if (sole_names[i] && demand.scarce[i] > 0 && index-- == 0)
            return sole_names[i];
    return NULL;
}
