/* The bar that shows where a run's time went, from a report's `time` and `time_basis`. */
#pragma once

#include "client/render/render.h"

/* In the order of the bar. */
enum spent_kind {
    SPENT_COMPUTING,
    SPENT_KERNEL,
    SPENT_MPI,
    SPENT_OPENMP,
    SPENT_GPU,
    SPENT_IO,
    SPENT_OTHERS,
    SPENT_IDLE,
    SPENT_UNKNOWN,
    SPENT_KINDS
};

extern const struct spent_name {
    const char *key; /* in `time` */
    const char *title;
    const char *marks[2]; /* in ASCII and in UTF-8 */
    int color;            /* a terminal's code */
} spent_kinds[SPENT_KINDS];

/* Rounds the shares to whole parts that add up to `whole`. */
void time_bar_round(const json_t *time, unsigned whole, unsigned parts[SPENT_KINDS]);
/* Appends sentences on what the shares are of, and how sure they are. The text is raw. */
void time_bar_describe(const json_t *report, struct buffer *out);
/* Appends the bar, its legend and those sentences, if the report has `time`. */
void time_bar_draw(struct renderer *renderer, const json_t *report);
