/* A timeline as HTML. The plots are SVG that stretches to the page; their labels are outside it,
 * so that they keep their size. */
#pragma once

#include "client/report/timeline.h"

/* For the top of a scale: the least round number that is no less. */
double charts_round_up(double value);
/* The times under a plot of that length. */
void charts_draw_axis(double span_us, struct buffer *out);
/* The curves, and a row for each kind of gap. */
void charts_draw_curves(const struct timeline *timeline, struct buffer *out);
/* Only if it has a map. */
void charts_draw_heat(const struct timeline *timeline, struct buffer *out);
