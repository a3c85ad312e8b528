/* Draws a table on a page, with styles and pictures. */
#pragma once

#include "client/render/table.h"
#include "client/top/page.h"

struct grid_cell {
    struct buffer *text;
    enum style style;
    double value;                  /* a bar's share, or the top of a sparkline */
    const struct history *history; /* makes the picture a sparkline */
};

struct grid {
    struct table_column *columns;
    size_t n_columns;
    size_t n_rows;
    size_t selected;                   /* or SIZE_MAX */
    const struct table_column *sorted; /* or NULL */
    bool banner;                       /* the titles stand out across the page */
    void (*cell)(const void *context, size_t row, int id, struct grid_cell *cell);
    const void *context;
};

void grid_draw(const struct grid *grid, struct page *page);
