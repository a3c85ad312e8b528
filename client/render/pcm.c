/* -f pcm: the CSV of Intel's pcm-raw, a line for each tick and a column for each event in each CPU
 * or box. It has no place for what qualifies a count, so that goes to the notes. */
#include <time.h>

#include "client/render/pcm_columns.h"
#include "client/render/render.h"
#include "client/render/usage.h"
#include "util/clock.h"
#include "util/text.h"
#include "util/units.h"

struct pcm_state {
    json_t *header; /* the first: a renewed watch goes on under the same titles */
    struct pcm_columns columns;
    /* The line in the making. */
    json_t *counts; /* an array with those of each of the header's rows, or null */
    size_t n_filled;
    size_t next_row;
    uint64_t time_us;
    uint64_t dt_ns;
    bool said_estimates;
    bool said_stray;
};

static const char *refuses(const json_t *header)
{
    if (!json_get_bool(header, "per_cpu"))
        return "-f pcm has columns for each CPU, and this watch was started without --per-cpu";
    return json_object_get(header, "rows")
               ? NULL
               : "-f pcm needs the rows that a header lists, and this one has none; use -f csv";
}

static void release(struct renderer *renderer)
{
    struct pcm_state *pcm = TAKE(renderer->state);
    if (!pcm)
        return;
    pcm_columns_free(&pcm->columns);
    json_decref(pcm->header);
    json_decref(pcm->counts);
    free(pcm);
}

static void add_titles(const struct pcm_columns *columns, struct buffer *out)
{
    buffer_add_text(out, ",,,");
    for (size_t i = 0; i < columns->n; i++)
        csv_add_text(out, columns->items[i].location.text);
    buffer_add_text(out, "\nDate,Time,ms,");
    for (size_t i = 0; i < columns->n; i++)
        csv_add_text(out, columns->items[i].title ?: columns->items[i].number.text);
    buffer_add_text(out, "\n");
}

static void start(struct renderer *renderer)
{
    struct pcm_state *pcm = renderer->state = calloc(1, sizeof(*pcm));
    pcm_columns_make(renderer->header, &pcm->columns);
    pcm->header = json_incref(renderer->header);
    pcm->counts = json_array();
    for (size_t i = json_array_size(json_object_get(pcm->header, "rows")); i > 0; i--)
        json_array_append_new(pcm->counts, json_null());
    renderer->elapsed_ns = json_get_u64(pcm->header, "elapsed_ns");
    add_titles(&pcm->columns, &renderer->out);
    render_unavailable(pcm->header, &renderer->notes);
    render_scales(pcm->header, &renderer->notes);
}

static void add_line(struct renderer *renderer)
{
    struct pcm_state *pcm = renderer->state;
    struct buffer *out = &renderer->out;
    char when[32] = ",";
    struct tm local;
    if (localtime_r(&(time_t){(time_t)(pcm->time_us / 1000000)}, &local))
        strftime(when, sizeof(when), "%F,%T", &local);
    buffer_printf(out, "%s.%03u,%ju,", when, (unsigned)(pcm->time_us / 1000 % 1000),
                  (uintmax_t)(pcm->dt_ns / NS_PER_MS));
    for (size_t i = 0; i < pcm->columns.n; i++) {
        const struct pcm_column *column = &pcm->columns.items[i];
        const json_t *count =
            json_object_get(json_array_get(pcm->counts, column->row), column->key);
        if (json_is_integer(count))
            buffer_add_u64(out, (uint64_t)json_integer_value(count));
        buffer_add_text(out, ",");
    }
    buffer_add_text(out, "\n");
    for (size_t i = 0; i < json_array_size(pcm->counts); i++)
        json_array_set_new(pcm->counts, i, json_null());
    pcm->n_filled = pcm->next_row = 0;
    renderer->unsettled = false;
}

static void settle(struct renderer *renderer)
{
    if (renderer->unsettled)
        add_line(renderer);
}

static bool is_same_row(const json_t *row, const json_t *record)
{
    if (json_object_get(record, "cpu"))
        return json_equal(json_object_get(row, "cpu"), json_object_get(record, "cpu"));
    return json_equal(json_object_get(row, "socket"), json_object_get(record, "socket")) &&
           json_equal(json_object_get(row, "box"), json_object_get(record, "box"));
}

/* Rows come in the header's order, so the search starts after the last one. */
static bool fill_row(struct pcm_state *pcm, const json_t *record)
{
    const json_t *rows = json_object_get(pcm->header, "rows");
    for (size_t n = json_array_size(rows), tried = 0; tried < n; tried++) {
        size_t i = (pcm->next_row + tried) % n;
        if (!is_same_row(json_array_get(rows, i), record))
            continue;
        json_array_set(pcm->counts, i, json_object_get(record, "counts"));
        pcm->next_row = i + 1;
        pcm->n_filled++;
        return true;
    }
    return false;
}

static void add_row(struct renderer *renderer, const json_t *record)
{
    struct pcm_state *pcm = renderer->state;
    if (render_advance(renderer, record, &renderer->notes) || json_object_get(record, "cpus"))
        settle(renderer);
    if (json_object_get(record, "cpus") || json_get_u64(record, "dt_ns") == 0)
        return;
    pcm->time_us = json_get_u64(record, "time_us");
    pcm->dt_ns = json_get_u64(record, "dt_ns");
    /* A gap that stands for all rows has sums, which belong in no column. */
    if (!json_object_get(record, "cpu") && !json_object_get(record, "socket")) {
        add_line(renderer);
        return;
    }
    if (!fill_row(pcm, record)) {
        if (!pcm->said_stray)
            buffer_add_text(&renderer->notes, "a CPU or box that came after the start has no "
                                              "columns, and is left out; -f csv has every row\n");
        pcm->said_stray = true;
        return;
    }
    if (json_object_size(json_object_get(record, "coverage")) > 0 && !pcm->said_estimates) {
        buffer_add_text(&renderer->notes, "some counts are estimates, scaled up from a part of "
                                          "the time; -f csv says which\n");
        pcm->said_estimates = true;
    }
    renderer->unsettled = true;
    if (pcm->n_filled == json_array_size(pcm->counts))
        add_line(renderer);
}

static void add_conclusion(struct renderer *renderer, const json_t *summary)
{
    size_t i;
    const json_t *event;
    json_array_foreach(json_object_get(renderer->header, "events"), i, event) {
        const char *name = json_get_text(event, "name");
        const json_t *part = json_object_get(json_object_get(summary, "coverage"), name);
        if (!part)
            continue;
        text_add_printable(&renderer->notes, name);
        buffer_printf(&renderer->notes, " is %s, from %d%% of the time\n",
                      usage_is_short(summary, event) ? "a lower bound" : "an estimate",
                      (int)whole_part(json_number_value(part) * 100, 100));
    }
    render_flaws(summary, &renderer->notes);
}

static void record(struct renderer *renderer, const json_t *record)
{
    const char *type = json_get_text(record, "type");
    if (!renderer->state && streq(type, "header"))
        start(renderer);
    if (!renderer->state)
        return;
    render_interval_change(renderer, record, &renderer->notes);
    render_suspension(record, &renderer->notes);
    if (streq(type, "sample") || streq(type, "gap"))
        add_row(renderer, record);
    if (streq(type, "header") || streq(type, "summary"))
        settle(renderer);
    if (streq(type, "summary"))
        add_conclusion(renderer, record);
}

const struct format format_pcm = {
    .name = "pcm",
    .record = record,
    .per_cpu = true,
    .refuses = refuses,
    .settle = settle,
    .release = release,
};
