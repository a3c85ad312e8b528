#include "client/render/table.h"

#include "util/text.h"

static const char *cell_text(const struct table *table, size_t row,
                             const struct table_column *column, struct buffer *text)
{
    buffer_clear(text);
    table->cell(table->context, row, column->id, text);
    return buffer_text(text);
}

static size_t text_width(const struct table *table, const char *raw)
{
    AUTO_BUFFER struct buffer ascii = {0};
    if (!table->ascii || text_is_plain(raw))
        return table_text_width(raw);
    text_add_ascii(&ascii, raw);
    return table_text_width(buffer_text(&ascii));
}

/* Gives the column the width that it wants. */
static void measure(const struct table *table, struct table_column *c)
{
    AUTO_BUFFER struct buffer text = {0};
    size_t needed = 0;
    for (size_t row = 0; row < table->n_rows; row++) {
        size_t width = text_width(table, cell_text(table, row, c, &text));
        needed = MAX(needed, width);
    }
    bool empty = c->optional && needed == 0;
    needed = MAX(needed, text_width(table, c->title));
    c->narrowest = c->kind == TABLE_TEXT ? MIN(c->least, needed) : MAX(c->least, needed);
    size_t widest = c->kind == TABLE_TEXT ? MIN(c->most, needed) : c->most;
    c->width = empty ? 0 : MAX(c->narrowest, widest);
}

/* The highest gives way next: pictures, which look well at any width, then by rank and width. */
static uint64_t slack(const struct table_column *c)
{
    if (c->width <= c->narrowest)
        return 0;
    return (uint64_t)(c->kind == TABLE_PICTURE) << 63 | (uint64_t)c->rank << 48 | c->width;
}

bool table_fit(struct table *table, size_t limit)
{
    struct table_column *end = table->columns + table->n_columns;
    unsigned last_rank = 0;
    for (struct table_column *c = table->columns; c < end; c++) {
        measure(table, c);
        last_rank = MAX(last_rank, c->rank);
    }
    if (limit == 0)
        return true;
    limit += GUTTER; /* which is counted for the first column too */
    size_t least = 0, total = 0;
    bool all = true;
    for (unsigned rank = 0; rank <= last_rank; rank++) {
        for (struct table_column *c = table->columns; c < end; c++) {
            if (c->rank != rank || c->width == 0)
                continue;
            if (rank == 0 || ((all || table->fills) && least + GUTTER + c->narrowest <= limit)) {
                least += GUTTER + c->narrowest;
                total += GUTTER + c->width;
            } else {
                c->width = 0;
                all = false;
            }
        }
    }
    for (; total > MAX(limit, least); total--) {
        struct table_column *next = end - 1;
        for (struct table_column *c = table->columns; c < end; c++)
            next = slack(c) > slack(next) ? c : next;
        next->width--;
        all = false;
    }
    return all;
}

void table_draw(const struct table *table, struct buffer *out)
{
    struct table_column *end = table->columns + table->n_columns;
    AUTO_BUFFER struct buffer text = {0};
    for (size_t line = 0; line <= table->n_rows; line++) {
        for (struct table_column *c = table->columns; c < end; c++) {
            if (c->width == 0)
                continue;
            table_add_cell(out, line > 0 ? cell_text(table, line - 1, c, &text) : c->title,
                           c->width, c->kind == TABLE_NUMBER);
            buffer_printf(out, "%*s", GUTTER, "");
        }
        table_end_line(out);
    }
}
