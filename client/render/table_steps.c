/* A summary's steps: a line for each, with as many of its figures as fit the terminal. */
#include <stdio.h>

#include "client/render/table_layout.h"
#include "util/text.h"

#define NAME_WIDTH_MAX 40
#define ELAPSED_WIDTH 9

static struct label cell_of(const struct series *series, const json_t *step)
{
    struct label label = {"?"};
    if (json_is_number(series_value(series, step)))
        snprintf(label.text, sizeof(label.text), "%s%.45s", series_mark(series, step),
                 series_total(series, step).text);
    return label;
}

static size_t width_of(const struct series *series, const json_t *steps)
{
    size_t width = table_text_width(layout_title(series)), i;
    const json_t *step;
    json_array_foreach(steps, i, step)
        width = MAX(width, table_text_width(cell_of(series, step).text));
    return GUTTER + width;
}

/* CPU time and the metrics say most, so they get room first. Returns whether all have room. */
static bool choose(const struct series_list *list, const json_t *steps, size_t room, size_t *widths)
{
    bool all = true;
    for (int counts = 0; counts <= 1; counts++) {
        for (size_t i = 0; i < list->n; i++) {
            const struct series *series = &list->items[i];
            if (series->unavailable || !series_value(series, json_array_get(steps, 0)) ||
                counts == (series->kind == SERIES_TIME || series->kind == SERIES_METRIC))
                continue;
            size_t width = width_of(series, steps);
            widths[i] = width <= room ? width : 0;
            room -= widths[i];
            all &= widths[i] > 0;
        }
    }
    return all;
}

void table_steps(struct renderer *renderer, const json_t *summary)
{
    const json_t *steps = json_object_get(summary, "steps"), *step;
    if (json_array_size(steps) == 0)
        return;
    AUTO_SERIES struct series_list list;
    int r = series_list_make(renderer->header ?: summary, summary, &list);
    AUTO_FREE size_t *widths = r < 0 ? NULL : array_new(list.n, sizeof(*widths));
    struct buffer *out = &renderer->out;
    if (!widths) {
        out->failed = true;
        return;
    }
    size_t name_width = strlen("step"), i;
    json_array_foreach(steps, i, step)
        name_width = MAX(name_width, table_text_width(json_get_text(step, "step")));
    name_width = MIN(name_width, NAME_WIDTH_MAX);
    size_t used = 2 * (size_t)GUTTER + name_width + ELAPSED_WIDTH,
           limit = renderer->width ?: SIZE_MAX;
    bool all = choose(&list, steps, limit - MIN(used, limit), widths);

    buffer_add_text(out, "\n");
    for (size_t row = 0; row <= json_array_size(steps); row++) {
        step = row > 0 ? json_array_get(steps, row - 1) : NULL;
        buffer_printf(out, "%*s", GUTTER, "");
        table_add_cell(out, step ? json_get_text(step, "step") : "step", name_width, false);
        struct label elapsed = label_duration(json_get_u64(step, "elapsed_ns"));
        table_add_cell(out, step ? elapsed.text : "elapsed", GUTTER + ELAPSED_WIDTH, true);
        for (i = 0; i < list.n; i++) {
            struct label cell = cell_of(&list.items[i], step);
            if (widths[i] > 0)
                table_add_cell(out, step ? cell.text : layout_title(&list.items[i]), widths[i],
                               true);
        }
        table_end_line(out);
    }
    table_add_wrapped(renderer, all ? "" : "the steps' other figures do not fit; -f json has them");
    buffer_add_text(out, "\n");
}
