#include "client/report/screen.h"

#include <langinfo.h>
#include <math.h>

#include "client/render/table.h"
#include "client/render/time_bar.h"
#include "client/report/figures.h"
#include "client/report/roofline.h"
#include "client/report/topdown.h"
#include "util/text.h"

#define WIDTH 80
#define WIDTH_MAX 100
#define LABEL_WIDTH 10
#define LABEL_WIDTH_MAX 24
#define BAR_WIDTH 24
#define STRIP_LINES_MAX 4
#define TABLE_COLUMNS_MAX 8
#define NAME_WIDTH_MIN 12

struct screen {
    struct layout layout;
    struct renderer *renderer;
    size_t label_width;
    size_t bar_width;
    bool unicode;
    struct buffer line;
};

static struct screen *screen_of(struct layout *layout)
{
    return CONTAINER_OF(layout, struct screen, layout);
}

/* Ends the line with the text, and wraps it. */
static void finish(struct screen *screen, const char *raw, size_t hang)
{
    text_add_printable(&screen->line, raw);
    table_end_line(&screen->line);
    table_add_hanging(screen->renderer, buffer_text(&screen->line), hang);
    buffer_clear(&screen->line);
}

static void draw_title(struct layout *layout, const char *title, const char *detail)
{
    finish(screen_of(layout), title, 2);
    finish(screen_of(layout), detail, 2);
}

static void draw_section(struct layout *layout, const char *title, bool needed)
{
    buffer_add_text(&screen_of(layout)->renderer->out, "\n");
    if (needed)
        finish(screen_of(layout), title, 0);
}

static void add_label(struct screen *screen, const char *label)
{
    table_add_cell(&screen->line, label, screen->label_width, false);
    buffer_add_text(&screen->line, " ");
}

static void draw_fact(struct layout *layout, const char *label, const char *text)
{
    add_label(screen_of(layout), label);
    finish(screen_of(layout), text, screen_of(layout)->label_width + 1);
}

static void draw_bar(struct layout *layout, const char *label, double share, const char *text)
{
    struct screen *screen = screen_of(layout);
    add_label(screen, label);
    for (size_t i = 0; i < screen->bar_width && !isnan(share); i++) {
        bool full = (double)i + 0.5 <= share * (double)screen->bar_width;
        buffer_add_text(&screen->line, screen->unicode ? (full ? "█" : "░") : (full ? "#" : "."));
    }
    if (!isnan(share))
        buffer_printf(&screen->line, " %4s  ", label_percent(share).text);
    finish(screen, isnan(share) && !*text ? "not known" : text, screen->label_width + 1);
}

static void draw_strip(struct layout *layout, const char *label, const json_t *items)
{
    static const char *const levels[2][8] = {{"_", ".", ":", "-", "=", "+", "*", "#"},
                                             {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"}};
    struct screen *screen = screen_of(layout);
    size_t n = json_array_size(items), each = screen->renderer->width >= WIDTH - 4 ? 64 : 16;
    for (size_t i = 0; n <= STRIP_LINES_MAX * each && i < n; i++) {
        double use = json_get_figure(json_array_get(items, i), "use");
        if (i % each == 0)
            add_label(screen, i == 0 ? label : "");
        buffer_add_text(&screen->line,
                        isnan(use) ? "?" : levels[screen->unicode][whole_part(use * 8, 7)]);
        if (i % each == each - 1 || i == n - 1)
            finish(screen, "", screen->label_width + 1);
    }
}

static const char *text_at(const json_t *rows, size_t row, size_t column)
{
    return json_string_value(json_array_get(json_array_get(rows, row), column)) ?: "";
}

static void cell(const void *rows, size_t row, int column, struct buffer *text)
{
    buffer_add_text(text, text_at(rows, row + 1, (size_t)column));
}

/* The names give way where it is too wide. */
static void draw_table(struct layout *layout, const json_t *rows)
{
    struct table_column columns[TABLE_COLUMNS_MAX] = {
        {text_at(rows, 0, 0), TABLE_TEXT, NAME_WIDTH_MIN, .most = SIZE_MAX}};
    size_t n = MIN(json_array_size(json_array_get(rows, 0)), TABLE_COLUMNS_MAX);
    for (size_t i = 1; i < n; i++)
        columns[i] = (struct table_column){text_at(rows, 0, i), TABLE_NUMBER, .id = (int)i};
    struct table table = {columns, n, json_array_size(rows) - 1, cell, .context = rows};
    table_fit(&table, screen_of(layout)->renderer->width);
    table_draw(&table, &screen_of(layout)->renderer->out);
}

static void draw_finding(struct layout *layout, const json_t *finding)
{
    table_finding(screen_of(layout)->renderer, finding);
}

static void draw_suggestion(struct layout *layout, const json_t *suggest)
{
    table_suggestion(screen_of(layout)->renderer, suggest);
}

static void draw_note(struct layout *layout, const char *text)
{
    buffer_add_text(&screen_of(layout)->line, "  ");
    finish(screen_of(layout), text, 4);
}

static void draw_cells(struct screen *screen, const char *label, const char *cells, size_t each)
{
    for (size_t at = 0, n = MIN(strlen(cells), STRIP_MAX); at < n; at += each) {
        add_label(screen, at == 0 ? label : "");
        buffer_add(&screen->line, cells + at, MIN(n - at, each));
        finish(screen, "", screen->label_width + 1);
    }
}

static void draw_grid(struct layout *layout, const json_t *rows, const char *all)
{
    struct screen *screen = screen_of(layout);
    size_t n = json_array_size(rows), each = screen->renderer->width >= WIDTH - 4 ? 64 : 16;
    bool fits = n > 0 && n <= layout->max_bars && strlen(all) <= each;
    for (size_t i = 0; fits && i < n; i++)
        draw_cells(screen, text_at(rows, i, 0), text_at(rows, i, 1), each);
    if (!fits)
        draw_cells(screen, "all ranks", all, each);
    if (strpbrk(all, "+!"))
        draw_fact(layout, "", "(! shares a CPU, + shares a core, # does not)");
}

struct layout *screen_open(struct renderer *renderer)
{
    static const struct layout_type type = {draw_title, draw_section, draw_fact,    draw_bar,
                                            draw_strip, draw_table,   draw_finding, draw_suggestion,
                                            draw_note,  draw_grid};
    renderer->width = renderer->width ? MIN(renderer->width, WIDTH_MAX) : WIDTH;
    struct screen *screen = malloc(sizeof(*screen));
    *screen = (struct screen){
        .layout = {.type = &type, .max_bars = 8, .max_rows = 5},
        .renderer = renderer,
        .label_width = LABEL_WIDTH,
        .bar_width = renderer->width >= WIDTH - 4 ? BAR_WIDTH : BAR_WIDTH / 2,
        .unicode = streq(nl_langinfo(CODESET), "UTF-8"),
    };
    return &screen->layout;
}

void screen_close(struct layout *layout)
{
    buffer_free(&screen_of(layout)->line);
    free(screen_of(layout));
}

void screen_draw(struct renderer *renderer, const json_t *report)
{
    struct layout *layout = screen_open(renderer);
    struct screen *screen = screen_of(layout);
    const json_t *nodes = json_object_get(report, "nodes");
    size_t n = json_array_size(nodes);
    for (size_t i = 0; n > 1 && n <= layout->max_bars && i < n; i++) {
        size_t width = table_text_width(json_get_text(json_array_get(nodes, i), "node"));
        screen->label_width = MAX(screen->label_width, MIN(width, LABEL_WIDTH_MAX));
    }
    layout_heading(layout, report);
    if (json_is_object(json_object_get(report, "time")))
        draw_section(layout, "Where the time went", true);
    time_bar_draw(renderer, report);
    layout_usage(layout, report);
    layout_ranks(layout, report);
    layout_topdown(layout, report);
    layout_roofline(layout, report);
    layout_measures(layout, report);
    layout_findings(layout, report);
    layout_notes(layout, report);
    screen_close(layout);
}
