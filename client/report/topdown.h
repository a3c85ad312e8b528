/* What became of the slots in a run's pipelines, by the metrics of @topdown. */
#pragma once

#include "client/report/layout.h"
#include "client/report/node_metric.h"

enum topdown_share {
    TOPDOWN_RETIRING,
    TOPDOWN_FRONTEND,
    TOPDOWN_SPECULATION,
    TOPDOWN_BACKEND,
    TOPDOWN_SMT,
    /* Those are the first level, and add up to 1. Each pair here divides one of them. */
    TOPDOWN_LIGHT,
    TOPDOWN_HEAVY,
    TOPDOWN_FETCH_LATENCY,
    TOPDOWN_FETCH_BANDWIDTH,
    TOPDOWN_MISPREDICTS,
    TOPDOWN_CLEARS,
    TOPDOWN_MEMORY,
    TOPDOWN_CORE,
    /* Shares of the cycles, on a CPU that counts no slots. */
    TOPDOWN_FRONTEND_STALLS,
    TOPDOWN_BACKEND_STALLS,
    TOPDOWN_SHARES
};

struct topdown {
    double shares[TOPDOWN_SHARES]; /* NaN for those that it lacks */
    bool estimate;
    const char *why; /* it lacks all; or NULL */
};

bool topdown_was_asked_for(const struct nodes *nodes);
struct topdown node_topdown(const struct node *node, const struct thresholds *thresholds);
/* Adds `topdown` to the report, if it was asked for. */
void topdown_add(json_t *report, const struct nodes *nodes, const struct thresholds *thresholds);
void layout_topdown(struct layout *layout, const json_t *report);
