/* A table whose cells are all known before it is drawn, with its columns fitted to a width.
 *
 * Where it is too wide, whole columns are left out until the rest fit at their narrowest, and those
 * then share the room. A number is never cut short. For a stream's samples see live_layout.h. */
#pragma once

#include "client/render/render.h"

struct table_column {
    const char *title;
    enum {
        TABLE_TEXT,    /* from `least` to `most` wide, and no wider than it needs */
        TABLE_NUMBER,  /* as wide as it needs and at least `least`; aligned to the right */
        TABLE_PICTURE, /* from `least` to `most` wide; its caller draws it */
    } kind;
    size_t least;
    size_t most;
    unsigned rank; /* the highest is left out or narrowed first; 0 is never left out */
    int id;        /* for the callback */
    bool optional; /* it is left out if all its cells are empty */
    size_t width;  /* set by table_fit(); 0 if it is left out */
    size_t narrowest;
};

struct table {
    struct table_column *columns;
    size_t n_columns;
    size_t n_rows;
    void (*cell)(const void *context, size_t row, int id, struct buffer *text);
    const void *context;
    bool fills; /* a narrow column may have the room that a wide one of lower rank did not fit */
    bool ascii; /* the text will be shown as text_add_ascii() has it */
};

/* Returns whether each column has all the room that it wants. A limit of 0 is none. */
bool table_fit(struct table *table, size_t limit);
/* Appends the titles and the rows of a table that has been fitted. */
void table_draw(const struct table *table, struct buffer *out);
