#include "client/top/grid.h"

#include <math.h>

static void cell_text(const void *context, size_t row, int id, struct buffer *text)
{
    const struct grid *grid = context;
    grid->cell(grid->context, row, id, &(struct grid_cell){.text = text});
}

static void draw_titles(const struct grid *grid, struct page *page)
{
    enum style style = grid->banner ? STYLE_TITLE : STYLE_BOLD;
    for (const struct table_column *c = grid->columns; c < grid->columns + grid->n_columns; c++) {
        if (c->width == 0)
            continue;
        page_cell(page, style, "", page->column > 0 ? GUTTER : 0, false);
        page_cell(page, c == grid->sorted ? STYLE_SORTED : style, c->title, c->width,
                  c->kind != TABLE_TEXT);
    }
    page_cell(page, style, "", grid->banner ? page->width : 0, false);
    page_end_line(page);
}

/* A selection's highlight ends before the pictures, which it would turn upside down. */
static void draw_row(const struct grid *grid, size_t row, struct page *page)
{
    bool selected = row == grid->selected;
    AUTO_BUFFER struct buffer text = {0};
    for (const struct table_column *c = grid->columns; c < grid->columns + grid->n_columns; c++) {
        if (c->width == 0)
            continue;
        buffer_clear(&text);
        struct grid_cell cell = {.text = &text, .style = STYLE_PLAIN, .value = NAN};
        grid->cell(grid->context, row, c->id, &cell);
        selected &= c->kind != TABLE_PICTURE;
        page_cell(page, selected ? STYLE_SELECTED : STYLE_PLAIN, "", page->column > 0 ? GUTTER : 0,
                  false);
        if (cell.history)
            page_sparkline(page, cell.history, cell.value, c->width);
        else if (c->kind == TABLE_PICTURE)
            page_bar(page, cell.value, c->width);
        else
            page_cell(page, selected ? STYLE_SELECTED : cell.style, buffer_text(&text), c->width,
                      c->kind == TABLE_NUMBER);
    }
    page_end_line(page);
}

void grid_draw(const struct grid *grid, struct page *page)
{
    table_fit(&(struct table){grid->columns, grid->n_columns, grid->n_rows, cell_text, grid,
                              .ascii = !page->unicode},
              page->width);
    draw_titles(grid, page);
    for (size_t row = 0; row < grid->n_rows; row++)
        draw_row(grid, row, page);
}
