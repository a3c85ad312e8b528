/* A summary's regions: a line for each, the longest first, with the events that fit the terminal.
 */
#include "client/render/table.h"
#include "util/units.h"

#define NAME_WIDTH_MAX 40
#define COLUMNS_MAX (REGION_EVENTS + 8)

enum {
    REGION_NAME,
    REGION_CALLS,
    REGION_THREADS,
    REGION_WALL,
    REGION_MAX_WALL,
    REGION_CPU,
    REGION_EVENTS /* the first of them */
};

struct region_table {
    const json_t **regions;
    bool threaded;
    struct table_column columns[COLUMNS_MAX];
};

static void cell(const void *context, size_t row, int id, struct buffer *text)
{
    static const char *const keys[] = {"region",  "calls",       "threads",
                                       "wall_ns", "max_wall_ns", "cpu_ns"};
    const struct region_table *shown = context;
    const json_t *region = shown->regions[row];
    if (id == REGION_NAME) {
        buffer_printf(text, "%s %s", json_get_u64(region, "open") > 0 ? "*" : " ",
                      json_get_text(region, keys[id]));
    } else if (id >= REGION_EVENTS) {
        const char *event = shown->columns[id].title;
        const json_t *count = json_object_get(json_object_get(region, "totals"), event);
        if (json_is_integer(count))
            buffer_printf(text, "%s%s",
                          json_object_get(json_object_get(region, "coverage"), event) ? "~" : "",
                          label_exact((uint64_t)json_integer_value(count)).text);
        else if (count)
            buffer_add_text(text, "?");
    } else if (json_is_integer(json_object_get(region, keys[id])) &&
               (shown->threaded || (id != REGION_THREADS && id != REGION_MAX_WALL))) {
        uint64_t value = json_get_u64(region, keys[id]);
        buffer_add_text(text, (id < REGION_WALL ? label_exact : label_duration)(value).text);
    }
}

static int longest_first(const void *left, const void *right)
{
    const json_t *a = *(const json_t *const *)left, *b = *(const json_t *const *)right;
    uint64_t of_a = json_get_u64(a, "wall_ns"), of_b = json_get_u64(b, "wall_ns");
    return (of_a < of_b) - (of_a > of_b)
               ?: strcmp(json_get_text(a, "region"), json_get_text(b, "region"));
}

static void add_table(struct renderer *renderer, const json_t *summary, const json_t **regions,
                      size_t n)
{
    static const char *const titles[] = {"  region", "calls",      "threads",
                                         "wall",     "max thread", "CPU"};
    const json_t *events = json_object_get(summary, "region_events");
    struct region_table shown = {.regions = regions};
    struct table table = {
        shown.columns, MIN(REGION_EVENTS + json_array_size(events), COLUMNS_MAX), n, cell, &shown,
        .fills = true};
    size_t name_width = renderer->width ? 2 + MIN(NAME_WIDTH_MAX, renderer->width / 2) : SIZE_MAX;
    shown.columns[0] = (struct table_column){titles[0], TABLE_TEXT, .least = name_width};
    for (size_t i = 1; i < table.n_columns; i++) {
        const char *title = i < REGION_EVENTS
                                ? titles[i]
                                : json_get_text(json_array_get(events, i - REGION_EVENTS), "name");
        shown.columns[i] =
            (struct table_column){title, TABLE_NUMBER, .rank = 1, .id = (int)i, .optional = true};
    }
    bool any_open = false;
    for (size_t i = 0; i < n; i++) {
        shown.threaded |= json_get_u64(regions[i], "threads") > 1;
        any_open |= json_get_u64(regions[i], "open") > 0;
    }
    bool all = table_fit(&table, renderer->width);
    buffer_add_text(&renderer->out,
                    json_array_size(json_object_get(summary, "steps")) > 0 ? "" : "\n");
    table_draw(&table, &renderer->out);
    if (any_open && json_array_size(events) > 0)
        table_add_wrapped(renderer, "* had not ended; these are its times so far, and its counts "
                                    "up to the last begin or end of any region");
    else if (any_open)
        table_add_wrapped(renderer, "* had not ended; these are its figures so far");
    if (any_open && json_get_string(summary, "end"))
        table_add_wrapped(renderer, "if its program was killed, its CPU time is a lower bound");
    table_add_wrapped(renderer,
                      all ? "" : "the regions' other figures do not fit; -f regions has them");
}

void table_regions(struct renderer *renderer, const json_t *summary)
{
    const json_t *listed = json_object_get(summary, "regions");
    size_t n = json_array_size(listed);
    AUTO_FREE const json_t **regions = array_new(n, sizeof(const json_t *));
    if (n > 0) {
        for (size_t i = 0; i < n; i++)
            regions[i] = json_array_get(listed, i);
        qsort(regions, n, sizeof(const json_t *), longest_first);
        add_table(renderer, summary, regions, n);
    }
    AUTO_BUFFER struct buffer notes = {0};
    render_region_notes(summary, &notes);
    table_add_wrapped(renderer, buffer_text(&notes));
    buffer_add_text(&renderer->out, n > 0 ? "\n" : "");
}
