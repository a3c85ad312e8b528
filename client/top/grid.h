/* A table on a page. Where it is too wide, whole columns go: a number is never cut short. */
#pragma once

#include "client/top/page.h"

struct grid_column {
    const char *title;
    enum {
        GRID_TEXT,
        GRID_NUMBER,
        GRID_BAR,
        GRID_SPARKLINE
    } kind;
    size_t least;     /* its width. A number's column grows as it must */
    size_t most;      /* where there is room. A text takes no more than it needs */
    unsigned rank;    /* the highest goes first; the lowest also gets spare room first */
    int id;           /* for the callback */
    const char *mark; /* after the title, if the rows are sorted by it; or NULL */
    bool optional;    /* it is left out if all its cells are empty */
    size_t width;     /* as it is drawn; 0 if it is left out */
};

struct grid_cell {
    struct buffer text;
    enum style style;
    double value; /* a bar's share, or the top of a sparkline */
    const struct history *history;
};

struct grid {
    struct grid_column *columns;
    size_t n_columns;
    size_t n_rows;
    size_t selected; /* or SIZE_MAX */
    bool banner;     /* the titles stand out across the page */
    void (*cell)(const void *context, size_t row, int id, struct grid_cell *cell);
    const void *context;
};

void grid_draw(struct grid *grid, struct page *page);
