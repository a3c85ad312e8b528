/* A run's measurements: each node's, and all of them together as their descriptors say. */
#pragma once

#include "client/report/nodes.h"

struct measured_figure {
    double value; /* NaN if it is unknown */
    bool at_least;
    bool estimate;
    const char *why;         /* it is unknown; or NULL if the logs do not say */
    const struct node *node; /* of a run's: the highest */
};

struct measured_figure node_measured(const struct node *node, const struct catalog *catalog,
                                     const char *name);
struct measured_figure nodes_measured(const struct nodes *nodes, const char *name);
/* Adds `measured` to the report. */
void measured_add_to(json_t *report, const struct nodes *nodes);
