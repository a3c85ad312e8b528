/* The sockets' energy counters, divided among their CPUs. It is for one thread.
 *
 * What a socket uses between two readings goes to its CPUs by weight: 1 for the time that a CPU was
 * idle, and 3 for the time that it was busy. So the CPUs' figures add up to the counter.
 *
 * Energy is a side channel. Every figure comes from one series of readings for the whole node,
 * which are 0.9 s apart or more and are rounded down to 10 J before anything else is done with
 * them. No choice of watches can tell more than that series does. */
#pragma once

#include "util/cpuset.h"

enum energy_domain {
    ENERGY_CPU,
    ENERGY_MEMORY,
    ENERGY_DOMAINS
};

/* Of some CPUs, from the first reading to the latest. */
struct energy_sums {
    double joules[ENERGY_DOMAINS];
    double busy_joules[ENERGY_DOMAINS]; /* the part of that which is for their busy time */
    uint64_t flaws[ENERGY_DOMAINS];     /* it grows whenever those have missed something */
    double busy_ns;
};

struct energy_reading {
    uint64_t ns;
    bool works;                      /* some counter could be read */
    const char *why[ENERGY_DOMAINS]; /* some socket's could not; or NULL */
};

/* Whether the node has counters, readable or not; and a collector's limitation(). These two are
 * safe on any thread, and never block. */
bool energy_exists(void);
const char *energy_limitation(int cgroups, const char **remedy);
/* Takes a reading, unless it is too soon for one, and returns the latest. */
struct energy_reading energy_read(void);
/* With NULL, of all CPUs. */
struct energy_sums energy_sum(const struct cpuset *cpus);
/* Whether no other CPU shares a counter with those. */
bool energy_is_whole(const struct cpuset *cpus);
