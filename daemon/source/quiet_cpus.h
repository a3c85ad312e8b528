/* Reading a counter that is counting interrupts its CPU. The readings that hpcd takes unasked leave
 * quiet CPUs alone: those that are idle, and those with no timer tick (nohz_full). Counters are
 * cumulative, so what such a reading leaves out comes with a later one.
 *
 * /proc/stat tells which CPUs have worked, and takes no interrupt. Hardware counters are read all
 * the same before a jump could pass for a count: see pmu/bound.h. */
#pragma once

#include "daemon/base/config.h"
#include "daemon/source/cursor.h"

struct quiet_cpus {
    bool reads_idle, reads_tickless; /* the site asks for that */

    bool has_tickless;
    struct cpuset tickless;
    uint64_t looked_ns; /* at /proc/stat */
    size_t n_cpus;
    struct cpu_work {
        uint64_t ticks; /* of work so far, or 0 if that is unknown */
        bool resting;   /* they were the same at the look before */
    } * cpus;           /* by number */
};

/* The zeroed struct is ready for this. */
void quiet_cpus_init(struct quiet_cpus *quiet);
void quiet_cpus_configure(struct quiet_cpus *quiet, const struct config *config);
void quiet_cpus_destroy(struct quiet_cpus *quiet);

/* Whether a reading of the source would interrupt work on a tickless CPU. */
bool quiet_cpus_hold_back(struct quiet_cpus *quiet, const struct source *source);
/* In place of this round's refresh of a CPU-wide source, unless it has other cursors. It leaves out
 * the CPUs that are idle and count next to nothing, and has observers read the rest if they can. */
void quiet_cpus_refresh(struct quiet_cpus *quiet, const struct cursor *cursor, size_t n_events);
/* Checks the rows of a source on CPUs for a disturbance, but for those on quiet ones. */
void quiet_cpus_check(struct quiet_cpus *quiet, struct source *source);
