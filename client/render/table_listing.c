/* -f table: text for people. This file draws listings. */
#include "client/render/table.h"
#include "util/text.h"

#define COLUMNS_MAX 16
#define NARROWEST 12
#define TITLE_WIDTH 14

struct listed {
    const struct column *columns;
    const json_t *items;
};

static void cell(const void *context, size_t row, int id, struct buffer *text)
{
    const struct listed *listed = context;
    render_cell(&listed->columns[id], json_array_get(listed->items, row), true, text);
}

static void list(struct renderer *renderer, const struct column *all, const json_t *items)
{
    struct table_column columns[COLUMNS_MAX];
    size_t n = 0;
    for (int i = 0; all[i].name || all[i].title; i++)
        if (all[i].title && n < COLUMNS_MAX)
            columns[n++] =
                (struct table_column){all[i].title, TABLE_TEXT, SIZE_MAX, SIZE_MAX, .id = i};
    if (n == 0 || json_array_size(items) == 0)
        return;
    struct table table = {columns, n, json_array_size(items), cell,
                          .context = &(struct listed){all, items}};
    /* The last column gives way first, and then whichever is widest, but never the first. */
    columns[n - 1].least = 2 * (size_t)NARROWEST;
    table_fit(&table, renderer->width);
    columns[n - 1].most = columns[n - 1].width;
    for (size_t i = 1; i < n; i++)
        columns[i].least = NARROWEST;
    if (renderer->width)
        table_fit(&table, renderer->width);
    table_draw(&table, &renderer->out);
}

/* A line for each field that has a value. */
static void item(struct renderer *renderer, const struct column *columns, const json_t *object)
{
    for (const struct column *column = columns; column->name || column->title; column++) {
        AUTO_BUFFER struct buffer text = {0}, line = {0};
        if (column->title)
            render_cell(column, object, true, &text);
        if (!*buffer_text(&text))
            continue;
        buffer_printf(&line, "%-*s", TITLE_WIDTH, column->title);
        text_add_printable(&line, buffer_text(&text));
        table_add_hanging(renderer, buffer_text(&line), TITLE_WIDTH);
    }
}

const struct format format_table = {
    .name = "table", .record = table_record, .list = list, .item = item};
