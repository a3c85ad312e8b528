/* A run's events, metrics, steps and regions, added up over its nodes. */
#pragma once

#include "client/report/nodes.h"

/* Adds `events`, `formulas`, `totals`, `coverage` and `metrics` to the report, as in a summary. */
void measures_add(json_t *report, const struct nodes *nodes);
/* Adds `steps` and `regions`, the costliest first. */
void parts_add(json_t *report, const struct nodes *nodes);
/* A new array of those regions. */
json_t *parts_regions(const struct nodes *nodes);
