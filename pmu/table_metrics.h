/* The metrics of the vendors' tables, each turned into a set for this machine.
 *
 * What is constant here is worked out, so the events of a branch that is never taken are left out,
 * and each metric that one refers to becomes a `let`. A watch saves the set like any other, and
 * needs no formula of the tables after a restart. */
#pragma once

#include "pmu/list.h"
#include "pmu/tables.h"

#define METRIC_REFERENCES_MAX 32 /* deep */

/* Adds a metric, or those of a group: the tables' if they have that name, and otherwise a set that
 * has the name, or has a metric with it. */
int event_list_add_metrics(struct event_list *list, const char *name, enum event_mode mode,
                           const struct sets *sets, struct error *error);

struct metric_key {
    char text[SET_LABEL_MAX + 1];
};

/* Loads the tables, and gives an object with the first entry that they have for each metric. */
int table_metrics_read(struct tables *tables, json_t **entries, struct error *error);
/* The entry whose key that is in any letter case, or NULL. */
json_t *table_metric_find(const json_t *entries, const char *key);
/* What records call the metric. */
struct metric_key table_metric_key(const json_t *entry);
/* An object with the name of each group, and an array of its entries. */
json_t *table_metric_groups(json_t *entries);

/* Why the event cannot be counted, as a text that lasts; or NULL. */
typedef const char *event_obstacle(const struct event *event, void *context);
/* An object with such a text under the key of each metric that has an event with one, and null
 * for each that is a constant here. It looks up no event twice. */
json_t *table_metrics_obstacles(struct tables *tables, json_t *entries, enum event_mode mode,
                                const struct sets *sets, event_obstacle *obstacle_of,
                                void *context);
