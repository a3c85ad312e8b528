/* What this kernel lets this process count, found by trying. Probes can block for milliseconds. */
#pragma once

#include "pmu/event.h"

#define NO_PMU "this machine exposes no hardware PMU"

struct machine {
    bool counts;        /* perf_event_open works at all */
    bool counts_kernel; /* and may include kernel mode */
    bool counts_cpus;   /* and whole CPUs and cgroups */
    bool has_pmu;
};

void probe_machine(struct machine *machine);

/* The widest mode that can be counted. */
static inline enum event_mode machine_mode(const struct machine *machine)
{
    return machine->counts_kernel ? MODE_ALL : MODE_USER;
}

/* Sets `unavailable` if the event cannot count here, which is no failure. */
int probe_event(const struct machine *machine, struct event *event, struct error *error);
/* Returns 1 if the hardware codes run as one group, and 0 if they must be split. Opening proves
 * nothing: some drivers accept any group, and none reckons with the NMI watchdog's counter. */
int probe_group(const struct event_code *codes, size_t n);

/* Explains EACCES from the kernel. `what` completes "does not let this user ...". */
int probe_explain_denial(const char *what, struct error *error);
