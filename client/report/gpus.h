/* The GPUs that a run had, from its summaries. NaN is unknown. */
#pragma once

#include "client/report/nodes.h"

#define NODE_GPUS_MAX 64

enum {
    SHARE_USE,
    SHARE_THROTTLED,
    SHARE_SM,
    SHARE_TENSOR,
    SHARE_DRAM,
    GPU_SHARES
};

struct gpu {
    const char *uuid, *name;
    const char *why; /* its use is unknown, or NULL */
    double index;
    bool mig, given, shared;
    bool used, unused; /* neither, if that is unknown */
    double watched_ns, use_ns;
    double shares[GPU_SHARES];
    double memory_bytes, memory_total_bytes, power_w, energy_j;
    bool use_estimate, energy_estimate, energy_at_least;
};

struct node_gpus {
    size_t n;
    struct gpu items[NODE_GPUS_MAX];
    bool allocated; /* the scheduler gave it some, whether or not they could be read */
};

/* Its texts last as long as the node. */
void node_gpus(const struct node *node, struct node_gpus *gpus);
/* How many worked for at least that share of its active time. */
size_t node_busy_gpus(const struct node *node, double share);
/* The report's `gpus`: null if the run had none. */
json_t *gpus_describe(const struct nodes *nodes);
