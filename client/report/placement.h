/* Which CPUs a launch's ranks could run on, and with whom they shared those. */
#pragma once

#include "client/report/ranks.h"

/* The ranks that could run on the CPUs of one, in its launch or one that ran beside it. */
struct sharing {
    const struct rank *rank; /* that one; NULL unless they had more working threads than CPUs */
    size_t n_ranks, n_launches;
    double n_threads;
    struct cpuset cpus;
    uint32_t numbers[NODE_RANKS_MAX]; /* in order, of those in its own launch */
    size_t n_numbers;
};

void sharing_find(const struct ranks *ranks, const struct launch *launch, const struct rank *rank,
                  struct sharing *sharing);
/* For the rank that waited longest for a CPU. `node` is NULL, or the only one to look at. */
void sharing_find_worst(const struct ranks *ranks, const struct launch *launch,
                        const struct node *node, struct sharing *sharing);
/* Appends a sentence on who they are, and returns the remedy. */
const char *sharing_explain(const struct sharing *sharing, struct buffer *evidence);
/* The same for the costliest launch in which some share CPUs on that node; or NULL, with no
 * sentence. */
const char *sharing_explain_node(const struct ranks *ranks, const struct node *node,
                                 struct buffer *evidence);

/* Adds `rank_map` to the report. */
void placement_add_map(json_t *report, const struct nodes *nodes);
