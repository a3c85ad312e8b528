#include "daemon/collect/energy_counters.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "daemon/collect/counter_files.h"
#include "util/clock.h"
#include "util/units.h"

#define RAPL "/sys/class/powercap/intel-rapl:"
#define CRAY "/sys/cray/pm_counters"

/* Short of a second, so that a watch with that interval has a reading in every sample. */
#define SPACING_NS (900 * NS_PER_MS)
#define STEP_J 10
#define UJ_PER_J 1000000
#define BUSY_WEIGHT 3
/* More than a socket draws, and than the sockets of a node do. It tells a wrap from a reset. */
#define SOCKET_WATTS_MAX 1000
#define NODE_WATTS_MAX 8000
#define ZONES_MAX 128

struct zone {
    char folder[64];
    const char *file;
    enum energy_domain domain;
    uint64_t socket;
    uint64_t range_uj; /* at which it wraps, or 0 */
    bool has_value;
    uint64_t value_uj;
    uint64_t spare_uj; /* what is left of a step */
};

struct cpu {
    bool online;
    uint64_t socket;
    uint64_t ticks, idle_ticks;
    double busy;      /* a share of the latest stretch */
    unsigned covered; /* the domains for which its socket has a zone, as bits */
    struct energy_sums sums;
};

static struct {
    struct energy_reading latest;
    bool cray; /* whose counters are in joules, and are for all sockets together */
    size_t n_zones;
    struct zone zones[ZONES_MAX];
    size_t n_cpus;
    struct cpu *cpus; /* by number */
} node;

#define FOREACH_CPU_OF(cpu, zone)                                                           \
    for (struct cpu * (cpu) = node.cpus; (cpu) && (cpu) < node.cpus + node.n_cpus; (cpu)++) \
        if ((cpu)->online && (cpu)->socket == (zone)->socket)

bool energy_exists(void)
{
    return access(RAPL "0/energy_uj", F_OK) == 0 || access(CRAY "/cpu_energy", F_OK) == 0;
}

/* A zone that is listed and cannot be reached has been hidden on purpose. */
const char *energy_limitation(UNUSED int cgroups, const char **remedy)
{
    if (access(CRAY "/cpu_energy", F_OK) == 0)
        return NULL;
    *remedy = "run hpcd as the service, with CAP_DAC_READ_SEARCH";
    if (energy_exists() && faccessat(AT_FDCWD, RAPL "0/energy_uj", R_OK, AT_EACCESS) < 0)
        return "the energy counters cannot be read";
    *remedy = "load the module intel_rapl_msr, on AMD too";
    bool counted = access("/sys/bus/event_source/devices/power/events/energy-pkg", F_OK) == 0;
    return counted && lstat(RAPL "0", &(struct stat){0}) < 0
               ? "the CPU counts energy, but powercap has no zone for it"
               : NULL;
}

/* A socket is "package-N", or several "package-N-die-M". Its memory is the zone "dram" below that,
 * and comes after it in the order. Every other zone overlaps one of those. */
static void find_rapl(void)
{
    AUTO_GLOB glob_t found = counter_glob("", RAPL "*");
    AUTO_BUFFER struct buffer name = {0};
    for (size_t i = 0; i < found.gl_pathc && node.n_zones < ZONES_MAX; i++) {
        const char *folder = found.gl_pathv[i], *inner = strchr(folder + strlen(RAPL), ':');
        struct zone zone = {.file = "energy_uj", .domain = inner ? ENERGY_MEMORY : ENERGY_CPU};
        snprintf(zone.folder, sizeof(zone.folder), "%.*s", inner ? (int)(inner - folder) : 63,
                 folder);
        counter_read_text(zone.folder, "name", &name);
        const char *number = skip_prefix(buffer_text(&name), "package-");
        zone.socket = number ? strtoull(number, NULL, 10) : 0;
        if (!number || (inner && (counter_read_text(folder, "name", &name) < 0 ||
                                  !streq(buffer_text(&name), "dram\n"))))
            continue;
        snprintf(zone.folder, sizeof(zone.folder), "%s", folder);
        if (counter_read(folder, "max_energy_range_uj", &zone.range_uj) < 0)
            zone.range_uj = 0;
        node.zones[node.n_zones++] = zone;
    }
}

/* Anybody may read Cray's counters, and only root RAPL's. */
static void find_zones(void)
{
    node.cray = access(CRAY "/cpu_energy", F_OK) == 0 &&
                counter_read(RAPL "0", "energy_uj", &(uint64_t){0}) < 0;
    if (!node.cray) {
        find_rapl();
        return;
    }
    node.zones[node.n_zones++] = (struct zone){CRAY, "cpu_energy", .domain = ENERGY_CPU};
    node.zones[node.n_zones++] = (struct zone){CRAY, "memory_energy", .domain = ENERGY_MEMORY};
}

/* A line of /proc/stat, after "cpu". Of its first eight times, the fourth and fifth are idle. */
static void note_cpu(const char *line)
{
    uint64_t number, ticks = 0, idle = 0;
    if (*line == ' ' || !counter_parse(&line, &number) || number >= CPUS_MAX)
        return;
    for (uint64_t i = 0, value; i < 8 && counter_parse(&line, &value); i++) {
        ticks += value;
        idle += i == 3 || i == 4 ? value : 0;
    }
    if (number >= node.n_cpus)
        node.cpus = reallocarray(node.cpus, number + 1, sizeof(*node.cpus));
    while (node.n_cpus <= number)
        node.cpus[node.n_cpus++] = (struct cpu){.socket = node.cray ? 0 : UINT64_MAX};
    struct cpu *cpu = &node.cpus[number];
    if (cpu->socket == UINT64_MAX &&
        counter_read("/sys/devices/system/cpu",
                     label_printf("cpu%ju/topology/physical_package_id", (uintmax_t)number).text,
                     &cpu->socket) < 0)
        cpu->socket = UINT64_MAX;
    double all = (double)ticks - (double)cpu->ticks, rest = (double)idle - (double)cpu->idle_ticks;
    cpu->busy = all > 0 ? MIN(MAX(1 - rest / all, 0), 1) : 0;
    cpu->ticks = ticks;
    cpu->idle_ticks = idle;
    cpu->online = true;
}

static void read_cpus(void)
{
    AUTO_BUFFER struct buffer text = {0};
    if (counter_read_text("/proc", "stat", &text) < 0)
        return;
    for (size_t i = 0; i < node.n_cpus; i++)
        node.cpus[i].online = false;
    for (const char *line = buffer_text(&text); (line = strstr(line, "\ncpu"));)
        note_cpu(line += strlen("\ncpu"));
}

/* Adds what it has counted to `spare_uj`. Returns why that may not be all, or NULL. */
static const char *read_zone(struct zone *zone)
{
    uint64_t value = 0, before = zone->value_uj;
    int r = counter_read(zone->folder, zone->file, &value);
    bool had_value = zone->has_value;
    zone->value_uj = value *= node.cray ? UJ_PER_J : 1;
    zone->has_value = r == 0 && (!zone->range_uj || value <= zone->range_uj);
    node.latest.works |= zone->has_value;
    if (r == -EACCES)
        return "the kernel shows energy only to root; it needs the hpcd service";
    if (!zone->has_value || (!had_value && node.latest.ns))
        return "the energy counter is unreadable or garbled";
    if (!had_value)
        return NULL;
    uint64_t used_uj = value - before + (value < before ? zone->range_uj : 0);
    uint64_t most_uj = (monotonic_ns() - node.latest.ns) / NS_PER_US *
                       (node.cray ? NODE_WATTS_MAX : SOCKET_WATTS_MAX);
    if (used_uj == 0)
        return "the energy counter stands still";
    if (used_uj > most_uj)
        return "the energy counter was reset";
    zone->spare_uj += used_uj;
    return zone->range_uj && most_uj > zone->range_uj
               ? "the energy counter may have wrapped unseen; lower measure_interval"
               : NULL;
}

static void divide(struct zone *zone, bool flawed)
{
    uint64_t steps = zone->spare_uj / ((uint64_t)STEP_J * UJ_PER_J);
    zone->spare_uj -= steps * STEP_J * UJ_PER_J;
    double weights = 0;
    FOREACH_CPU_OF(cpu, zone)
    weights += 1 + (BUSY_WEIGHT - 1) * cpu->busy;
    FOREACH_CPU_OF(cpu, zone)
    {
        double each = (double)(steps * STEP_J) / weights;
        cpu->sums.joules[zone->domain] += each * (1 + (BUSY_WEIGHT - 1) * cpu->busy);
        cpu->sums.busy_joules[zone->domain] += each * BUSY_WEIGHT * cpu->busy;
        cpu->sums.flaws[zone->domain] += flawed;
        cpu->covered |= 1U << zone->domain;
    }
}

struct energy_reading energy_read(void)
{
    uint64_t before_ns = node.latest.ns;
    if (before_ns && monotonic_ns() - before_ns < SPACING_NS)
        return node.latest;
    if (node.n_zones == 0)
        find_zones();
    node.latest = (struct energy_reading){.ns = before_ns};
    const char *whys[ZONES_MAX] = {0};
    for (size_t i = 0; i < node.n_zones; i++)
        if ((whys[i] = read_zone(&node.zones[i])))
            node.latest.why[node.zones[i].domain] = whys[i];
    node.latest.ns = monotonic_ns();

    if (node.latest.works)
        read_cpus();
    for (size_t i = 0; i < node.n_zones; i++)
        divide(&node.zones[i], whys[i]);
    for (size_t i = 0; i < node.n_cpus; i++) {
        struct cpu *cpu = &node.cpus[i];
        for (size_t d = 0; cpu->online && d < ENERGY_DOMAINS; d++) {
            if (cpu->covered & 1U << d)
                continue;
            cpu->sums.flaws[d]++;
            node.latest.why[d] = node.latest.why[d] ?: "the socket has no counter for it";
        }
        cpu->covered = 0;
        if (cpu->online && before_ns)
            cpu->sums.busy_ns += cpu->busy * (double)(node.latest.ns - before_ns);
    }
    return node.latest;
}

struct energy_sums energy_sum(const struct cpuset *cpus)
{
    struct energy_sums all = {0};
    for (size_t i = 0; i < node.n_cpus; i++) {
        const struct energy_sums *own = &node.cpus[i].sums;
        if (cpus && !cpuset_has(cpus, (int)i))
            continue;
        all.busy_ns += own->busy_ns;
        for (size_t d = 0; d < ENERGY_DOMAINS; d++) {
            all.joules[d] += own->joules[d];
            all.busy_joules[d] += own->busy_joules[d];
            all.flaws[d] += own->flaws[d];
        }
    }
    return all;
}

bool energy_is_whole(const struct cpuset *cpus)
{
    for (size_t i = 0; i < node.n_zones; i++) {
        bool inside = false, outside = false;
        FOREACH_CPU_OF(cpu, &node.zones[i])
        *(cpuset_has(cpus, (int)(cpu - node.cpus)) ? &inside : &outside) = true;
        if (inside && outside)
            return false;
    }
    return true;
}
