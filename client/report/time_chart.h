/* Where a run's time went, as HTML: one bar, and the same shares over time. */
#pragma once

#include "client/report/nodes.h"

/* Only if the report has `time`. */
void time_chart_draw(const json_t *report, const struct nodes *nodes, struct buffer *out);
