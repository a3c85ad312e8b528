/* A summary's regions: a line for each, the longest first, with the events that fit the terminal.
 */
#include <stdio.h>

#include "client/render/render.h"
#include "util/units.h"

#define NAME_WIDTH_MAX 40
#define FIXED_COLUMNS 5
#define COLUMNS_MAX (FIXED_COLUMNS + 8)

struct layout {
    size_t n;
    const char *titles[COLUMNS_MAX];
    size_t widths[COLUMNS_MAX]; /* 0 for one that is left out */
};

static struct label count_cell(const json_t *region, const char *event)
{
    const json_t *count = json_object_get(json_object_get(region, "totals"), event);
    struct label label = {""};
    if (json_is_integer(count))
        snprintf(label.text, sizeof(label.text), "%s%.46s",
                 json_object_get(json_object_get(region, "coverage"), event) ? "~" : "",
                 label_exact((uint64_t)json_integer_value(count)).text);
    return count && !*label.text ? (struct label){"?"} : label;
}

static struct label cell_of(const struct layout *layout, size_t column, const json_t *region)
{
    static const char *const keys[FIXED_COLUMNS] = {"calls", "threads", "wall_ns", "max_wall_ns",
                                                    "cpu_ns"};
    if (column >= FIXED_COLUMNS)
        return count_cell(region, layout->titles[column]);
    if (!json_is_integer(json_object_get(region, keys[column])))
        return (struct label){""};
    return (column < 2 ? label_exact : label_duration)(json_get_u64(region, keys[column]));
}

/* Returns whether all have room. */
static bool plan(struct layout *layout, const json_t *summary, size_t room)
{
    const json_t *regions = json_object_get(summary, "regions"), *item;
    *layout =
        (struct layout){FIXED_COLUMNS, {"calls", "threads", "wall", "max thread", "CPU"}, {0}};
    size_t i;
    json_array_foreach(json_object_get(summary, "region_events"), i, item)
        if (layout->n < COLUMNS_MAX)
            layout->titles[layout->n++] = json_get_text(item, "name");
    bool threaded = false, all = true;
    json_array_foreach(regions, i, item)
        threaded |= json_get_u64(item, "threads") > 1;

    for (size_t column = 0; column < layout->n; column++) {
        size_t width = 0;
        json_array_foreach(regions, i, item)
            width = MAX(width, table_text_width(cell_of(layout, column, item).text));
        if (width == 0 || (!threaded && (column == 1 || column == 3)))
            continue;
        width = GUTTER + MAX(width, table_text_width(layout->titles[column]));
        layout->widths[column] = width <= room ? width : 0;
        room -= layout->widths[column];
        all &= layout->widths[column] > 0;
    }
    return all;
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
    struct buffer *out = &renderer->out;
    size_t name_width = strlen("region"), limit = renderer->width ?: SIZE_MAX;
    bool any_open = false;
    for (size_t i = 0; i < n; i++) {
        name_width = MAX(name_width, table_text_width(json_get_text(regions[i], "region")));
        any_open |= json_get_u64(regions[i], "open") > 0;
    }
    name_width = renderer->width ? MIN(name_width, MIN(NAME_WIDTH_MAX, limit / 2)) : name_width;
    struct layout layout;
    bool all = plan(&layout, summary, limit - MIN(GUTTER + name_width, limit));

    buffer_add_text(out, json_array_size(json_object_get(summary, "steps")) > 0 ? "" : "\n");
    for (size_t row = 0; row <= n; row++) {
        const json_t *region = row > 0 ? regions[row - 1] : NULL;
        buffer_printf(out, "%-*s", GUTTER, json_get_u64(region, "open") > 0 ? "*" : "");
        table_add_cell(out, region ? json_get_text(region, "region") : "region", name_width, false);
        for (size_t column = 0; column < layout.n; column++) {
            struct label cell = cell_of(&layout, column, region);
            if (layout.widths[column] > 0)
                table_add_cell(out, region ? cell.text : layout.titles[column],
                               layout.widths[column], true);
        }
        table_end_line(out);
    }
    if (any_open && layout.n > FIXED_COLUMNS)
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
    renderer->out.failed |= !regions;
    if (regions && n > 0) {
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
