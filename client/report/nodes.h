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
    size_t twin;                    /* how many before it have that host */
    struct stream_totals **streams; /* those that count, and then the extras */
    size_t n_counted, n;
    uint64_t start_us, end_us;

    double elapsed_ns;
    double waiting_ns, suspended_ns; /* as far as is known */
    bool time_is_told;               /* its summaries have those two */
    double active_ns;                /* the rest, which all its shares are of */
    double unsure_ns;                /* the part of that which may have been either */
    bool overran;
    bool no_cgroup;

    double cpu_ns;
    double early_ns;   /* more CPU time, which may have come before its start */
    bool cpu_is_low;   /* some is missing from those two, and how much is unknown */
    bool time_is_low;  /* that, or the work may have gone on after the data end */
    const char *cpus;  /* that it was given, or NULL */
    double given;      /* how many; over time, the mean */
    double cores;      /* that those are threads of */
    double core_share; /* of a CPU: a half if each core has two threads. It may be a guess */
    bool assumed;      /* it had no allocation or cpuset, so those are all the node's */
    bool declared;     /* by the scheduler or the user, so nothing held it to them */
    bool outgrew;      /* it used more than its last cpuset had, so what it was given is unknown */
    const char *affinity;
    double idle_ns; /* that those CPUs were idle while a command ran; unknown with --given */

    double user_ns, system_ns, memory_peak, major_faults;
    /* Shares of the time in which a task waited: behind the job's own, behind others, for memory.
     */
    double wait_own, wait_others, wait_memory;
    bool usage_is_low, faults_are_low;     /* those are lower bounds */
    bool usage_is_stale, faults_are_stale; /* and may lack enough to hide a finding */

    double *cpu_use; /* by number: of each that it was given or used. NULL if unknown */
    size_t n_cpus;
    size_t n_in_use; /* of those, how many are known */
    size_t least, most;

    struct spent *spent;   /* see spent.h */
    struct phases *phases; /* or NULL */
    bool sampled;          /* so that tells computing from waiting */
    bool queue_is_told;    /* whom its threads queued behind */
    double meant;          /* how many CPUs its ranks or its pool of threads were for; or else 1 */
};

struct nodes {
    const struct run *run;
    const struct catalog *catalog;
    struct node *items; /* by host */
    size_t n;
    uint64_t expected; /* that the job was allocated, or 0 */
    double elapsed_ns;
    struct ranks *ranks;     /* see ranks.h */
    const json_t *scheduler; /* its answer about this run, or NULL */
};

static inline struct node *nodes_end(const struct nodes *nodes)
{
    return nodes->items + nodes->n;
}

static inline bool nodes_are_missing(const struct nodes *nodes)
{
    return nodes->n < nodes->expected;
}

static inline struct stream_totals **counted_end(const struct node *node)
{
    return node->streams + node->n_counted;
}

/* `given` is the user's word on the CPUs on each node, or 0. Free them even on failure. */
void nodes_make(struct nodes *nodes, const struct run *run, const struct catalog *catalog,
                uint64_t given);
void nodes_free(struct nodes *nodes);

/* Its CPU time as a share of what it was given. */
static inline double node_use(const struct node *node)
{
    return node->given * node->active_ns > 0 ? node->cpu_ns / (node->given * node->active_ns) : NAN;
}

static inline bool node_use_is_low(const struct node *node)
{
    return node->cpu_is_low || node->early_ns > 0 || node->unsure_ns > 0 || node->overran;
}

/* The host, told apart from any twin. */
json_t *node_name(const struct node *node);
