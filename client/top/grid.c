#include "client/top/grid.h"

#include <math.h>
#include <stdio.h>

#include "client/render/render.h"

#define FOREACH_COLUMN(column, grid)                      \
    for (struct grid_column * (column) = (grid)->columns; \
         (column) < (grid)->columns + (grid)->n_columns; (column)++)

static void fetch(const struct grid *grid, size_t row, const struct grid_column *column,
                  struct grid_cell *cell)
{
    buffer_clear(&cell->text);
    *cell = (struct grid_cell){.text = cell->text, .style = STYLE_PLAIN, .value = NAN};
    grid->cell(grid->context, row, column->id, cell);
}

static void measure(struct grid *grid, const struct page *page, struct grid_cell *cell)
{
    FOREACH_COLUMN(column, grid)
    {
        size_t needed = 0;
        for (size_t row = 0; row < grid->n_rows; row++) {
            fetch(grid, row, column, cell);
            size_t width = page_measure(page, buffer_text(&cell->text));
            needed = MAX(needed, width);
        }
        if (column->optional && needed == 0)
            continue;
        size_t title = page_measure(page, column->title) + page_measure(page, column->mark ?: "");
        needed = MAX(needed, title);
        column->width = MAX(column->least, column->kind == GRID_NUMBER ? needed : title);
        if (column->kind == GRID_TEXT) {
            column->width = MIN(column->width, needed);
            column->most = MIN(column->most, needed);
        }
    }
}

static size_t total_width(const struct grid *grid)
{
    size_t total = 0;
    FOREACH_COLUMN(column, grid)
    total += column->width > 0 ? column->width + (total > 0 ? GUTTER : 0) : 0;
    return total;
}

static void fit(struct grid *grid, size_t limit)
{
    unsigned last_rank = 0;
    FOREACH_COLUMN(column, grid)
    last_rank = MAX(last_rank, column->rank);
    while (total_width(grid) > limit) {
        struct grid_column *victim = NULL;
        FOREACH_COLUMN(column, grid)
        if (column > grid->columns && column->width > 0 &&
            (!victim || column->rank >= victim->rank))
            victim = column;
        if (!victim)
            return;
        victim->width = 0;
    }
    /* Names come before pictures, which look well at any width. */
    for (int pictures = 0; pictures <= 1; pictures++) {
        for (unsigned rank = 0; rank <= last_rank; rank++) {
            FOREACH_COLUMN(column, grid)
            {
                size_t spare = limit - total_width(grid);
                if (column->rank == rank && column->width > 0 && column->most > column->width &&
                    pictures == (column->kind != GRID_TEXT))
                    column->width += MIN(column->most - column->width, spare);
            }
        }
    }
}

static void draw_titles(const struct grid *grid, struct page *page)
{
    enum style style = grid->banner ? STYLE_TITLE : STYLE_BOLD;
    FOREACH_COLUMN(column, grid)
    {
        if (column->width == 0)
            continue;
        AUTO_BUFFER struct buffer title = {0};
        buffer_printf(&title, "%s%s", column->title, column->mark ?: "");
        page_cell(page, style, "", page->column > 0 ? GUTTER : 0, false);
        page_cell(page, column->mark ? STYLE_SORTED : style, buffer_text(&title), column->width,
                  column->kind != GRID_TEXT);
    }
    page_cell(page, style, "", grid->banner ? page->width : 0, false);
    page_end_line(page);
}

/* A selection's highlight ends before the pictures, which it would turn upside down. */
static void draw_row(const struct grid *grid, size_t row, struct page *page, struct grid_cell *cell)
{
    bool selected = row == grid->selected;
    FOREACH_COLUMN(column, grid)
    {
        if (column->width == 0)
            continue;
        fetch(grid, row, column, cell);
        selected &= column->kind == GRID_TEXT || column->kind == GRID_NUMBER;
        page_cell(page, selected ? STYLE_SELECTED : STYLE_PLAIN, "", page->column > 0 ? GUTTER : 0,
                  false);
        if (column->kind == GRID_BAR)
            page_bar(page, cell->value, column->width);
        else if (column->kind == GRID_SPARKLINE)
            page_sparkline(page, cell->history, cell->value, column->width);
        else
            page_cell(page, selected ? STYLE_SELECTED : cell->style, buffer_text(&cell->text),
                      column->width, column->kind == GRID_NUMBER);
    }
    page_end_line(page);
}

void grid_draw(struct grid *grid, struct page *page)
{
    struct grid_cell cell = {0};
    measure(grid, page, &cell);
    fit(grid, page->width);
    draw_titles(grid, page);
    for (size_t row = 0; row < grid->n_rows; row++)
        draw_row(grid, row, page, &cell);
    buffer_free(&cell.text);
}
