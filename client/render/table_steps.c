/* A summary's steps: a line for each, with as many of its figures as fit the terminal. */
#include "client/render/series.h"
#include "client/render/table.h"

#define NAME_WIDTH_MAX 40

/* A column with an id from 0 up is for that series. */
enum {
    STEP_NAME = -2,
    STEP_ELAPSED
};

struct steps {
    const json_t *items;
    const struct series *series;
};

static void cell(const void *context, size_t row, int id, struct buffer *text)
{
    const struct steps *steps = context;
    const json_t *step = json_array_get(steps->items, row);
    if (id == STEP_NAME)
        buffer_printf(text, "  %s", json_get_text(step, "step"));
    else if (id == STEP_ELAPSED)
        buffer_add_text(text, label_duration(json_get_u64(step, "elapsed_ns")).text);
    else
        series_add_marked(&steps->series[id], step, series_total, text);
}

void table_steps(struct renderer *renderer, const json_t *summary)
{
    const json_t *steps = json_object_get(summary, "steps");
    if (json_array_size(steps) == 0)
        return;
    AUTO_SERIES struct series_list list;
    series_list_make(renderer->header ?: summary, summary, &list);
    AUTO_FREE struct table_column *columns = calloc(list.n + 2, sizeof(*columns));
    size_t n = 0;
    columns[n++] = (struct table_column){"  step", TABLE_TEXT, 2 + NAME_WIDTH_MAX, .id = STEP_NAME};
    columns[n++] = (struct table_column){"elapsed", TABLE_NUMBER, 9, .id = STEP_ELAPSED};
    /* CPU time and the metrics say most, so they get room first. */
    for (const struct series *s = list.items; s < list.items + list.n; s++)
        if (!s->unavailable && series_value(s, json_array_get(steps, 0)))
            columns[n++] = (struct table_column){
                series_title(s), TABLE_NUMBER, .id = (int)(s - list.items),
                .rank = s->kind == SERIES_TIME || s->kind == SERIES_METRIC ? 1 : 2};
    struct table table = {
        columns,      n, json_array_size(steps), cell, &(struct steps){steps, list.items},
        .fills = true};
    bool all = table_fit(&table, renderer->width);
    buffer_add_text(&renderer->out, "\n");
    table_draw(&table, &renderer->out);
    table_add_wrapped(renderer, all ? "" : "the steps' other figures do not fit; -f json has them");
    buffer_add_text(&renderer->out, "\n");
}
