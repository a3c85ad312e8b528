/* The checks themselves, by the file that has them, and what they share. */
#pragma once

#include "client/doctor/checks.h"

#define UNIFY "boot with systemd.unified_cgroup_hierarchy=1"
#define USE_SUDO "run 'hpcctl doctor' with sudo"

enum verdict {
    VERDICT_OK,
    VERDICT_UNKNOWN,
    VERDICT_WARNING, /* something will be missing or less exact */
    VERDICT_FAILURE, /* counting, counting jobs, or the archive will not work */
};

struct finding {
    const char *check; /* given: its name */
    struct buffer text;
    const char *remedy; /* NULL if none is needed */
};

typedef enum verdict check_function(const struct node_facts *node, struct finding *finding);

/* service.c */
check_function check_daemon, check_settings, check_engine, check_measurements, check_descriptors,
    check_log_space;
/* kernel.c */
check_function check_paranoid, check_capabilities, check_pmu, check_nmi_watchdog, check_counters,
    check_selftest, check_cgroups, check_pressure;
/* scheduler.c */
check_function check_scheduler, check_allocations, check_slurm, check_prolog_flags,
    check_slurm_cgroups, without_slurm_settings;
bool runs_jobs(const struct node_facts *node);
/* hooks.c */
check_function check_hooks;
/* archive.c */
check_function check_archive, check_backlog;
/* endpoint.c */
check_function check_endpoint;

static inline enum verdict conclude(struct finding *finding, enum verdict verdict,
                                    const char *remedy)
{
    finding->remedy = remedy;
    return verdict;
}

static inline bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

size_t count_matches(const char *directory, const char *pattern);
