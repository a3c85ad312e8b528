/* The CPUs that `hpcctl run` gives its command, which are those of its own affinity. */
#pragma once

#include "util/json.h"

struct run_cpus {
    struct cpuset set; /* empty if that is unknown */
    bool confined;
    int64_t idle_ticks; /* as the command began; below 0 if unknown */
};

void run_cpus_begin(struct run_cpus *cpus);
/* Adds `cpus`, `confined`, `cores` and `idle_cpu_ns`. */
void run_cpus_describe(const struct run_cpus *cpus, json_t *summary);
