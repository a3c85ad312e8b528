#include "client/render/live_layout.h"

#define TITLE_LINES 3
#define SHORTEST_TAIL 5 /* of a word that is broken: "migra", "tions" */
#define SEPARATORS "-_:./,= "

struct label live_layout_place(const json_t *row)
{
    const char *box = json_get_string(row, "box");
    const json_t *number = json_object_get(row, "cpu") ?: json_object_get(row, "socket");
    if (json_object_get(row, "tid"))
        return label_printf("%.36s %7d", json_get_text(row, "comm"), (int)json_get_u64(row, "tid"));
    if (box)
        return label_printf("S%d %.32s", (int)json_get_u64(row, "socket"),
                            skip_prefix(box, "uncore_") ?: box);
    return number ? label_printf("%d", (int)json_integer_value(number)) : (struct label){"all"};
}

/* The bytes of the title's next line: up to the last separator that fits, or else, if `force`, up
 * to somewhere in the word. 0 if it cannot be broken. */
static size_t line_length(const char *title, size_t width, bool force)
{
    size_t length = strlen(title), at = 0;
    if (length <= width)
        return length;
    for (size_t i = 0; i < width; i++)
        if (strchr(SEPARATORS, title[i]))
            at = i + 1;
    if (at > 0 || !force)
        return at;
    size_t word = MAX(strcspn(title, SEPARATORS), width + 1);
    for (at = MIN(width, word - SHORTEST_TAIL); at > 1 && (title[at] & 0xc0) == 0x80;)
        at--;
    return at;
}

static size_t count_lines(const char *title, size_t width, bool force)
{
    size_t lines = 0;
    for (size_t n; *title; title += n, lines++)
        if ((n = line_length(title, width, force)) == 0)
            return SIZE_MAX;
    return lines;
}

static size_t narrowest(const struct series *series, size_t lines, bool force)
{
    const char *title = series_title(series);
    size_t unit = table_text_width(series_rate_unit(series).text);
    size_t width = MAX(MAX(VALUE_WIDTH, unit), strlen(title) / lines);
    while (count_lines(title, width, force) > lines)
        width++;
    return width;
}

static size_t total_width(const struct live_layout *layout)
{
    size_t total = TIME_WIDTH + layout->place_width;
    for (size_t i = 0; i < layout->n; i++)
        total += GUTTER + layout->columns[i].width;
    return total;
}

/* Breaks a word in the title where that saves most. */
static bool break_word(struct live_layout *layout)
{
    struct live_column *best = NULL;
    size_t most = 0;
    for (struct live_column *c = layout->columns; c < layout->columns + layout->n; c++) {
        size_t width = narrowest(c->series, TITLE_LINES, true);
        if (c->width > width + most) {
            most = c->width - width;
            best = c;
        }
    }
    if (best)
        best->width -= most;
    return best;
}

static bool squeeze(struct live_layout *layout, size_t limit)
{
    if (TIME_WIDTH + layout->n * (GUTTER + VALUE_WIDTH) > limit)
        return false;
    for (size_t lines = 1; lines <= TITLE_LINES; lines++) {
        for (struct live_column *c = layout->columns; c < layout->columns + layout->n; c++)
            c->width = narrowest(c->series, lines, false);
        if (total_width(layout) <= limit)
            return true;
    }
    while (total_width(layout) > limit)
        if (!break_word(layout))
            return false;
    return true;
}

/* IPC comes unasked, so it is no reason to think that the events matter less. */
static bool has_set_metric(const struct live_layout *layout)
{
    for (size_t i = 0; i < layout->n; i++)
        if (layout->columns[i].series->inputs && !streq(layout->columns[i].series->name, "ipc"))
            return true;
    return false;
}

static void hide_inputs(struct live_layout *layout)
{
    size_t kept = 0;
    for (size_t i = 0; i < layout->n; i++) {
        const struct series *series = layout->columns[i].series;
        bool input = false;
        /* The metrics come last, so none has been moved yet. */
        for (size_t m = i + 1; series->kind != SERIES_METRIC && m < layout->n; m++)
            input |= series_has_input(layout->columns[m].series, series->name);
        if (!input)
            layout->columns[kept++] = layout->columns[i];
    }
    layout->n = kept;
}

/* With a record, only what applies to it. */
static void choose(struct live_layout *layout, const json_t *record)
{
    layout->n = 0;
    for (const struct series *s = layout->all.items; s < layout->all.items + layout->all.n; s++)
        if (!s->unavailable && (!record || series_value(s, record)))
            layout->columns[layout->n++] = (struct live_column){.series = s};
}

static void plan_place(const json_t *header, struct live_layout *layout)
{
    if (json_get_bool(header, "per_thread")) {
        layout->place_title = "thread";
        layout->place_width = GUTTER + THREAD_WIDTH;
        return;
    }
    layout->place_title = json_get_bool(header, "per_cpu")      ? "cpu"
                          : json_get_bool(header, "per_socket") ? "socket"
                                                                : NULL;
    if (!layout->place_title)
        return;
    /* The boxes come last. */
    const json_t *rows = json_object_get(header, "rows");
    size_t widest = 0;
    for (size_t i = json_array_size(rows); i-- > 0;) {
        if (!json_get_string(json_array_get(rows, i), "box"))
            break;
        size_t width = strlen(live_layout_place(json_array_get(rows, i)).text);
        widest = MAX(widest, width);
        layout->place_title = "cpu/box";
    }
    layout->place_width = GUTTER + MAX(widest, strlen(layout->place_title));
}

void live_layout_plan(const struct renderer *renderer, const json_t *record,
                      struct live_layout *layout)
{
    *layout = (struct live_layout){0};
    series_list_make(renderer->header, record, &layout->all);
    layout->columns = array_new(layout->all.n, sizeof(*layout->columns));
    plan_place(renderer->header, layout);

    size_t limit = renderer->width ?: SIZE_MAX;
    choose(layout, NULL);
    layout->fits = squeeze(layout, limit);
    if (layout->fits)
        return;
    choose(layout, record);
    layout->fits = squeeze(layout, limit);
    if (layout->fits || !has_set_metric(layout))
        return;
    hide_inputs(layout);
    layout->fits = layout->hides_inputs = squeeze(layout, limit);
    if (!layout->fits)
        choose(layout, record);
}

void live_layout_free(struct live_layout *layout)
{
    series_list_free(&layout->all);
    free(TAKE(layout->columns));
}

uint64_t live_layout_shape(const struct live_layout *layout)
{
    uint64_t shape = layout->n;
    for (size_t i = 0; i < layout->n; i++)
        shape = shape * 1000003 + (uint64_t)(layout->columns[i].series - layout->all.items);
    return shape ?: UINT64_MAX;
}

/* Titles stand on the same last line, which is number 1. */
static void add_title_line(const struct live_column *column, size_t line, struct buffer *out)
{
    const char *title = series_title(column->series);
    size_t lines = count_lines(title, column->width, true);
    for (size_t above = lines; above > line; above--)
        title += line_length(title, column->width, true);
    AUTO_FREE char *part =
        strndup(title, line <= lines ? line_length(title, column->width, true) : 0);
    table_add_cell(out, part, GUTTER + column->width, true);
}

void live_layout_add_titles(const struct live_layout *layout, struct buffer *out)
{
    const struct live_column *end = layout->columns + layout->n;
    size_t lines = 1;
    for (const struct live_column *c = layout->columns; c < end; c++)
        lines = MAX(lines, count_lines(series_title(c->series), c->width, true));
    for (size_t line = lines; line > 0; line--) {
        table_add_cell(out, line == 1 ? "time" : "", TIME_WIDTH, true);
        table_add_cell(out, line == 1 ? layout->place_title ?: "" : "", layout->place_width, true);
        for (const struct live_column *c = layout->columns; c < end; c++)
            add_title_line(c, line, out);
        table_end_line(out);
    }
    buffer_printf(out, "%*s%*s", TIME_WIDTH, "s", (int)layout->place_width, "");
    for (const struct live_column *c = layout->columns; c < end; c++)
        table_add_cell(out, series_rate_unit(c->series).text, GUTTER + c->width, true);
    table_end_line(out);
}
