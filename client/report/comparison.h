/* What changed from one run to another, from their two reports. docs/reference/compare.md has the
 * fields, and the rules by which a difference counts as a change. */
#pragma once

#include "client/render/render.h"
#include "client/report/layout.h"

/* The two runs, and the members that hold what is known of each. */
#define SIDES 2
static const char *const side_keys[SIDES] = {"a", "b"};

/* `names` are what the user calls them. */
json_t *comparison_make(json_t *const reports[SIDES], const char *const names[SIDES]);
void comparison_draw_csv(const json_t *comparison, struct buffer *out);
void layout_comparison(struct layout *layout, const json_t *comparison,
                       json_t *const reports[SIDES]);

/* An object with a member for each figure of a report, under a key that is the same in any other.
 * Each has `section`, `part`, `name`, `title`, `unit`, `value`, `at_least` and `estimate`. It may
 * have an `uncertainty` from sampling, and a `basis` that must be the same to compare it. It is
 * `sampled` if that alone makes it a lower bound. */
json_t *comparable_figures(const json_t *report);
