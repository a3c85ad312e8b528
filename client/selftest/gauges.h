/* A gauge is a second account of what an event counts, for answers that are not known in advance.
 * Its readings only rise, and are NAN if this machine has none. */
#pragma once

#include <sys/types.h>

struct gauge {
    const char *name;
    /* Read just after counting starts and just before it stops, so no more than the count. */
    double (*inner)(pid_t runner);
    /* Read just before and just after, so no less. */
    double (*outer)(pid_t runner);
};

extern const struct gauge gauge_cpu_time, gauge_switches, gauge_reference_ticks,
    gauge_package_energy, gauge_dram_energy;
