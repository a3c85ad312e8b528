/* What changed from one run to another, from their two reports. docs/reference/compare.md has the
 * fields, and the rules by which a difference counts as a change. */
#pragma once

#include "client/render/render.h"
#include "client/report/layout.h"

/* The two runs, and the members that hold what is known of each. */
#define SIDES 2
static const char *const side_keys[SIDES] = {"a", "b"};

/* One run, or the runs of `hpcctl run -r`. All zeros to begin with. */
struct side {
    json_t *report; /* of the last */
    size_t n_runs;
    json_t *figures, *sums;
};

/* Takes the report. */
void side_add_run(struct side *side, json_t *report);
void side_free(struct side *side);

/* `names` are what the user calls them. */
json_t *comparison_make(const struct side sides[SIDES], const char *const names[SIDES]);
void comparison_draw_csv(const json_t *comparison, struct buffer *out);
void layout_comparison(struct layout *layout, const json_t *comparison,
                       json_t *const reports[SIDES]);

/* An object with a member for each figure of a side, under a key that is the same in any other.
 * Each has `section`, `part`, `name`, `title`, `unit`, `value`, `at_least` and `estimate`. It may
 * have an `uncertainty` from sampling, and a `basis` that must be the same to compare it. It is
 * `sampled` if that alone makes it a lower bound. Its value is the mean of `runs` runs, with the
 * standard error `stderr`. */
json_t *comparable_figures(const struct side *side);
