#include "pmu/constants.h"

#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <strings.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "pmu/kernel.h"
#include "pmu/sysfs.h"

#define CPU_FOLDER "/sys/devices/system/cpu"

static double count_online(void)
{
    struct cpuset cpus;
    return sysfs_online(&cpus) < 0 ? NAN : (double)cpuset_count(&cpus);
}

static double count_present(void)
{
    struct cpuset cpus;
    return sysfs_present(&cpus) < 0 ? NAN : (double)cpuset_count(&cpus);
}

static double count_parts(bool cores)
{
    struct cpuset cpus;
    AUTO_FREE struct topology *topology = calloc(1, sizeof(*topology));
    if (!topology || sysfs_online(&cpus) < 0)
        return NAN;
    topology_learn(topology, &cpus);
    return (double)(cores ? topology_count_cores(topology, &cpus) : MAX(topology->n_packages, 1));
}

static double count_cores(void)
{
    return count_parts(true);
}

static double count_packages(void)
{
    return count_parts(false);
}

/* Where sysfs has no dies, each package is one. */
static double count_dies(void)
{
    struct cpuset cpus, die;
    if (sysfs_online(&cpus) < 0)
        return NAN;
    double n = 0;
    CPUSET_FOREACH(cpu, &cpus) {
        char path[PATH_MAX];
        snprintf(path, sizeof(path), "%s" CPU_FOLDER "/cpu%d/topology/die_cpus_list",
                 kernel_root(CPU_FOLDER), cpu);
        n += cpuset_read(AT_FDCWD, path, &die) == 0 && cpuset_next(&die, -1) == cpu;
    }
    return n > 0 ? n : count_packages();
}

static double smt_on(void)
{
    double more = count_online() - count_cores();
    return isnan(more) ? NAN : (double)(more > 0);
}

/* The formulas for a single hardware thread hold for every target, and for a row of one CPU. */
static double core_wide(void)
{
    return 1 - smt_on();
}

static double has_pmem(void)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/sys/firmware/acpi/tables/NFIT", kernel_root("/sys/firmware"));
    return access(path, F_OK) == 0;
}

static double slots(void)
{
    CLEANUP(pmus_free) struct pmus all = sysfs_list();
    AUTO_BUFFER struct buffer text = {0};
    for (const struct pmu *pmu = all.items; pmu < all.items + all.n; pmu++) {
        const char *value = pmu->role == PMU_CORE ? sysfs_read(pmu, "caps", "slots", &text) : NULL;
        if (value && strtoul(value, NULL, 0) > 0)
            return (double)strtoul(value, NULL, 0);
    }
    return NAN;
}

/* The nominal rate: up to Ice Lake it ends the model's name, and since then CPUID has it. */
static double tsc_hz(void)
{
    char path[PATH_MAX], text[2048] = "";
    snprintf(path, sizeof(path), "%s/proc/cpuinfo", kernel_root("/proc"));
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    const char *at = fd >= 0 && read(fd, text, sizeof(text) - 1) > 0 ? strstr(text, " @ ") : NULL;
    char *unit = text;
    double ghz = at ? strtod(at + 3, &unit) : 0;
    if (ghz > 0 && skip_prefix(unit, "GHz"))
        return ghz * 1e9;
#ifdef __x86_64__
    unsigned divisor, factor, crystal_hz, reserved;
    if (__get_cpuid(0x15, &divisor, &factor, &crystal_hz, &reserved) && divisor && factor &&
        crystal_hz)
        return (double)crystal_hz * factor / divisor;
#endif
    return NAN;
}

static const struct constant constants[] = {
    {"#smt_on", smt_on, false},
    {"#core_wide", core_wide, false},
    {"#num_cpus", count_present, false},
    {"#num_cpus_online", count_online, false},
    {"#num_cores", count_cores, true},
    {"#num_dies", count_dies, true},
    {"#num_packages", count_packages, true},
    {"#has_pmem", has_pmem, false},
    {"#slots", slots, false},
    {"#system_tsc_freq", tsc_hz, false},
};

const struct constant *constant_find(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(constants); i++)
        if (strcasecmp(constants[i].name, name) == 0)
            return &constants[i];
    return NULL;
}
