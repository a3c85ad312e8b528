/* Which of a stream's events and metrics get a column in the live table, and how wide.
 *
 * Each step is taken only if the terminal is too narrow without it: titles break into lines; a row
 * that has only some of the events, as a box has, gets columns and titles of its own; the events
 * behind a set's metrics are left to the summary. If even that is too wide, `fits` is false. */
#pragma once

#include "client/render/render.h"
#include "client/render/series.h"

#define TIME_WIDTH 9
#define THREAD_WIDTH 23 /* a name and an id */
#define VALUE_WIDTH 7   /* "~12.3 k" */

struct live_layout {
    struct series_list all;
    struct live_column {
        const struct series *series;
        size_t width;
    } * columns;
    size_t n;
    const char *place_title; /* "cpu", "socket" and so on, or NULL if a tick is one row */
    size_t place_width;
    bool hides_inputs;
    bool fits; /* if not, the columns are all that the record has, and have no width */
};

/* Free it even on failure. */
void live_layout_plan(const struct renderer *renderer, const json_t *record,
                      struct live_layout *layout);
void live_layout_free(struct live_layout *layout);
/* Equal for layouts with the same titles, and never 0. */
uint64_t live_layout_shape(const struct live_layout *layout);
void live_layout_add_titles(const struct live_layout *layout, struct buffer *out);
/* Where a row was counted: "3" for a CPU or a socket, and "S0 imc_1" for a box. */
struct label live_layout_place(const json_t *row);
