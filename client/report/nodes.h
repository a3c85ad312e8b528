/* A run's nodes, and what it did on each. NaN is unknown.
 *
 * Work is counted once. Where a job's own stream is there, any other watch of it on that host at
 * that time is an extra, which can lend its samples and stacks to the charts. Two of the job's own
 * that overlap on one host come from two daemons, and are two nodes. */
#pragma once

#include <math.h>

#include "client/report/runs.h"

struct node {
    const char *host;
    size_t twin;           /* how many before it have that host */
    struct track **tracks; /* those that count, and then the extras */
    size_t n_counted, n;
    uint64_t start_us, end_us;

    double elapsed_ns;
    double cpu_ns;
    bool cpu_is_low;      /* some is missing from that, and how much is unknown */
    double missed_cpu_ns; /* what is known to be missing from it */
    bool overran;
    bool no_cgroup;
    const char *cpus; /* that it was given, or NULL */
    double given;     /* how many; over time, the mean */
    double cores;     /* that those are threads of */
    bool assumed;     /* it had no cpuset, so those are all the node's */
    double user_ns, system_ns, memory_peak, major_faults;
    /* Shares of the time in which a task waited: behind the job's own, behind others, for memory.
     */
    double wait_own, wait_others, wait_memory;

    double *cpu_use; /* by number: of each that it was given or used. NULL if unknown */
    size_t n_cpus;
    size_t n_in_use; /* of those, how many are known */
    size_t least, most;
};

struct nodes {
    const struct run *run;
    const struct catalog *catalog;
    struct node *items; /* by host */
    size_t n;
    double elapsed_ns;
};

static inline struct node *nodes_end(const struct nodes *nodes)
{
    return nodes->items + nodes->n;
}

static inline struct track **counted_end(const struct node *node)
{
    return node->tracks + node->n_counted;
}

/* `given` is the user's word on the CPUs on each node, or 0. Free them even on failure. */
int nodes_make(struct nodes *nodes, const struct run *run, const struct catalog *catalog,
               uint64_t given);
void nodes_free(struct nodes *nodes);

/* Its CPU time as a share of what it was given. */
static inline double node_use(const struct node *node)
{
    return node->given * node->elapsed_ns > 0 ? node->cpu_ns / (node->given * node->elapsed_ns)
                                              : NAN;
}

/* The host, told apart from any twin. */
json_t *node_name(const struct node *node);
