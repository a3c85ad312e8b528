#include "client/selftest/gauges.h"

#include <fcntl.h>
#include <math.h>

#include "client/selftest/loops.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/units.h"

static double cpu_time(pid_t runner)
{
    clockid_t clock;
    return clock_getcpuclockid(runner, &clock) == 0 ? (double)clock_ns(clock) : NAN;
}

static double real_time(UNUSED pid_t runner)
{
    return (double)monotonic_ns();
}

static double switches(pid_t runner)
{
    AUTO_BUFFER struct buffer status = {0};
    file_read(AT_FDCWD, label_printf("/proc/%d/status", (int)runner).text, 1 << 20, &status);
    const char *chosen = file_field(buffer_text(&status), "voluntary_ctxt_switches:");
    const char *forced = file_field(buffer_text(&status), "nonvoluntary_ctxt_switches:");
    return chosen && forced ? strtod(chosen, NULL) + strtod(forced, NULL) : NAN;
}

static double reference_ticks(UNUSED pid_t runner)
{
    return loops.reference_ticks ? (double)loops.reference_ticks() : NAN;
}

/* In Joules, of all the zones whose names start so. AMD's are "intel-rapl" too. */
static double powercap(const char *name)
{
    AUTO_DIR DIR *zones = directory_open(AT_FDCWD, "/sys/class/powercap");
    double sum = NAN;
    for (const struct dirent *entry; zones && (entry = readdir(zones));) {
        if (!skip_prefix(entry->d_name, "intel-rapl:"))
            continue;
        AUTO_CLOSE int zone = openat(dirfd(zones), entry->d_name, O_PATH | O_CLOEXEC);
        AUTO_BUFFER struct buffer text = {0};
        int64_t microjoules;
        if (file_read(zone, "name", 256, &text) < 0 || !skip_prefix(buffer_text(&text), name))
            continue;
        if (file_read_number(zone, "energy_uj", &microjoules) < 0)
            return NAN;
        sum = (isnan(sum) ? 0 : sum) + (double)microjoules / 1e6;
    }
    return sum;
}

static double package_energy(UNUSED pid_t runner)
{
    return powercap("package");
}

static double dram_energy(UNUSED pid_t runner)
{
    return powercap("dram");
}

const struct gauge gauge_cpu_time = {"a process's CPU clock", cpu_time, real_time};
const struct gauge gauge_switches = {"a process's status", switches, switches};
const struct gauge gauge_reference_ticks = {"the time-stamp counter", reference_ticks,
                                            reference_ticks};
const struct gauge gauge_package_energy = {"powercap's packages", package_energy, package_energy};
const struct gauge gauge_dram_energy = {"powercap's memory", dram_energy, dram_energy};
