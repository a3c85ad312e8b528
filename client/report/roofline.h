/* A run's arithmetic and DRAM traffic, against what its part of each node can do. */
#pragma once

#include "client/report/layout.h"
#include "client/report/node_metric.h"

/* NaN is unknown. */
struct roofline {
    double flops, bandwidth;
    double max_flops_dp, max_flops_sp, max_bandwidth; /* of the cores and sockets that it had */
    bool ceilings_are_low;                            /* they are lower bounds */
    bool estimate;
    const char *why_no_flops, *why_no_bandwidth;
};

struct roofline node_roofline(const struct node *node, const struct thresholds *thresholds);
/* Adds `roofline` to the report, if FLOP/s were asked for. */
void roofline_add(json_t *report, const struct nodes *nodes, const struct thresholds *thresholds);
void layout_roofline(struct layout *layout, const json_t *report);

/* "12.3 GFLOP/s". */
struct label label_per_second(double value, const char *unit);

/* roofline_chart.c. It draws nothing if the report has no FLOP/s. */
void roofline_draw(const json_t *report, struct buffer *out);
