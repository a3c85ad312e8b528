/* What this kernel lets this process count, found by trying. Probes can block for milliseconds. */
#pragma once

#include "pmu/capacity.h"
#include "pmu/failed.h"
#include "pmu/group.h"

struct machine {
    bool counts;        /* perf_event_open works at all */
    bool counts_kernel; /* and may include kernel mode */
    bool counts_cpus;   /* and whole CPUs and cgroups */
    bool has_pmu;
    bool has_watchdog; /* when the cores were measured */
    size_t n_cores;    /* types of core; 0 with no PMU */
    struct core cores[CORE_PMUS_MAX];
    /* Or NULL. It comes last, since its owner may replace it while other threads probe. */
    const struct failed_events *_Atomic failed;
};

void probe_machine(struct machine *machine);

/* The widest mode that can be counted. */
static inline enum event_mode machine_mode(const struct machine *machine)
{
    return machine->counts_kernel ? MODE_ALL : MODE_USER;
}

/* Sets `unavailable` if the event cannot count here, which is no failure. */
int probe_event(const struct machine *machine, struct event *event, struct error *error);
/* Returns 1 if the codes can be one group, and 0 if they must be split. Unless it is to `run` them,
 * that is only the driver's word, and no driver reckons with the NMI watchdog's counter. */
int probe_group(const struct event_code *codes, size_t n, const struct group_place *place,
                bool run);
/* Where to try the events of a family of boxes. */
int probe_box_place(const struct pmus *boxes, struct group_place *place);

/* Explains EACCES from the kernel. `what` completes "does not let this user ...". */
int probe_explain_denial(const char *what, struct error *error);
