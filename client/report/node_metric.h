/* A set's metric on one node, if the counts behind it are sound. */
#pragma once

#include "client/report/nodes.h"
#include "client/report/thresholds.h"

struct node_metric {
    double value;    /* a rate is of the active time. NaN if it is unknown, or divides by 0 */
    bool estimate;   /* its counters took turns */
    const char *why; /* it is unknown; or NULL */
};

/* `unlisted` is the reason to give if the node's events have no such metric. */
struct node_metric node_metric(const struct node *node, const struct thresholds *thresholds,
                               const char *name, const char *unlisted);
/* Whether any node was to count an event or a metric of that name, be it available or not. */
bool nodes_list(const struct nodes *nodes, const char *name);

/* Whether its counts of the cores' events lack no stretch in the middle. */
bool stream_is_unbroken(const struct stream_totals *stream);
/* Whether the event was counted for most of the time, or in turns that add up to enough. */
bool sum_is_enough(const struct sum *sum, const struct stream_totals *stream,
                   const struct thresholds *thresholds);
