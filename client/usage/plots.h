/* The charts of the page, in the report's style. */
#pragma once

#include "client/usage/answer.h"

/* For each resource, a bar for each stretch of days. */
void plots_draw_days(const struct answer *answer, struct buffer *out);
/* A bar for each of the first rows, of the resource that they are sorted by. */
void plots_draw_rows(const struct answer *answer, struct buffer *out);
void plots_draw_findings(const struct answer *answer, struct buffer *out);
