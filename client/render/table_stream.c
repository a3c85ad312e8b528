/* The live table: a line a sample, with a column for each event's rate and for each metric.
 *
 * Where the columns cannot fit the terminal, each sample becomes a list. "~" marks an estimate and
 * "?" an unknown, and what does not apply to a row is blank. */
#include "client/render/live_layout.h"
#include "util/clock.h"
#include "util/text.h"

static struct label value_of(const struct series *series, const json_t *record)
{
    const json_t *value = series_value(series, record);
    if (!json_is_number(value))
        return label_printf("%s", value ? "?" : "");
    return label_printf("%s%.20s", series_is_estimate(series, record) ? "~" : "",
                        series_rate(series, record).text);
}

static struct label time_of(const struct renderer *renderer)
{
    uint64_t interval = json_get_u64(renderer->header, "interval_ns");
    int decimals = interval >= 10 * NS_PER_S ? 1 : interval > 0 && interval < NS_PER_MS ? 4 : 3;
    decimals += interval > 0 && interval < 100 * NS_PER_US;
    return label_printf("%.*f", decimals, (double)renderer->elapsed_ns / (double)NS_PER_S);
}

/* A step's name takes the place of the time, which is that of the line above. */
static void add_place(struct renderer *renderer, const struct live_layout *layout,
                      const json_t *record)
{
    struct buffer *out = &renderer->out;
    const char *step = json_get_string(record, "step");
    size_t width = TIME_WIDTH + layout->place_width;
    if (step && table_text_width(step) > width) {
        text_add_printable(out, step);
        table_end_line(out);
        step = "";
    }
    if (step) {
        table_add_cell(out, step, width, true);
        return;
    }
    buffer_printf(out, "%*s", TIME_WIDTH, time_of(renderer).text);
    if (layout->place_title)
        table_add_cell(out, live_layout_place(record).text, layout->place_width, true);
}

static void add_columns(struct renderer *renderer, const struct live_layout *layout,
                        const json_t *record)
{
    struct buffer *out = &renderer->out;
    if (layout->hides_inputs && !renderer->hid_inputs)
        table_add_wrapped(renderer,
                          "the events behind the metrics do not fit; the summary has them");
    renderer->hid_inputs |= layout->hides_inputs;
    if (renderer->shape != live_layout_shape(layout) ||
        (renderer->height > 8 && renderer->lines >= renderer->height - 4))
        renderer->lines = 0;
    renderer->shape = live_layout_shape(layout);
    if (renderer->lines++ == 0) {
        buffer_add_text(out, "\n");
        live_layout_add_titles(layout, out);
    }
    add_place(renderer, layout, record);
    for (const struct live_column *c = layout->columns; c < layout->columns + layout->n; c++)
        table_add_cell(out, value_of(c->series, record).text, GUTTER + c->width, true);
    table_end_line(out);
}

/* Side by side, as many as fit, and read downwards. No name is cut short. */
static void add_list(struct renderer *renderer, const struct live_layout *layout,
                     const json_t *record)
{
    struct buffer *out = &renderer->out;
    buffer_printf(out, "\nat %s s", time_of(renderer).text);
    if (json_object_get(record, "cpu") || json_object_get(record, "socket")) {
        buffer_add_text(out, json_object_get(record, "cpu")   ? ", CPU "
                             : json_object_get(record, "box") ? ", "
                                                              : ", socket ");
        text_add_printable(out, live_layout_place(record).text);
    }
    if (json_get_string(record, "step")) {
        buffer_add_text(out, ", step ");
        text_add_printable(out, json_get_text(record, "step"));
    }
    if (json_object_get(record, "tid")) {
        buffer_printf(out, ", thread %ju ", (uintmax_t)json_get_u64(record, "tid"));
        text_add_printable(out, json_get_text(record, "comm"));
    }
    table_end_line(out);
    renderer->lines = 0;

    size_t unit_width = 0, name_width = 0;
    for (const struct live_column *c = layout->columns; c < layout->columns + layout->n; c++) {
        unit_width = MAX(unit_width, table_text_width(series_rate_unit(c->series).text));
        name_width = MAX(name_width, table_text_width(series_title(c->series)));
    }
    size_t indent = GUTTER + VALUE_WIDTH + 1 + unit_width + 1;
    size_t across = MAX(renderer->width / (indent + name_width), 1);
    size_t down = (layout->n + across - 1) / across;
    AUTO_BUFFER struct buffer line = {0};
    for (size_t row = 0; row < down; row++) {
        buffer_clear(&line);
        for (size_t i = row; i < layout->n; i += down) {
            const struct series *series = layout->columns[i].series;
            table_add_cell(&line, value_of(series, record).text, GUTTER + VALUE_WIDTH, true);
            buffer_add_text(&line, " ");
            table_add_cell(&line, series_rate_unit(series).text, unit_width + 1, false);
            table_add_cell(&line, series_title(series), name_width, false);
        }
        table_end_line(&line);
        table_add_hanging(renderer, buffer_text(&line), indent);
    }
}

static void add_row(struct renderer *renderer, const json_t *record)
{
    CLEANUP(live_layout_free) struct live_layout layout;
    live_layout_plan(renderer, record, &layout);
    (layout.fits ? add_columns : add_list)(renderer, &layout, record);
}

static void add_heading(struct renderer *renderer, const json_t *header)
{
    AUTO_BUFFER struct buffer raw = {0}, lines = {0};
    buffer_add_text(&raw, "counting ");
    render_target(header, true, &raw);
    buffer_printf(&raw, " on %s", json_get_text(header, "host"));
    if (json_get_string(header, "cpus"))
        buffer_printf(&raw, ", CPUs %s", json_get_text(header, "cpus"));
    if (json_get_u64(header, "interval_ns") > 0)
        buffer_printf(&raw, ", every %s", label_interval(json_get_u64(header, "interval_ns")).text);
    if (json_get_string(header, "job") && json_is_false(json_object_get(header, "attached")))
        buffer_add_text(&raw, ", once it has a cgroup");
    if (render_is_user_mode(header))
        buffer_add_text(&raw, ", in user mode");
    text_add_printable(&lines, buffer_text(&raw));
    buffer_add_text(&lines, "\n");
    render_unavailable(header, &lines);
    table_add_wrapped(renderer, buffer_text(&lines));
    renderer->elapsed_ns = json_get_u64(header, "elapsed_ns");
    renderer->lines = 0;
}

bool table_shows_summary(const struct renderer *renderer, const json_t *summary)
{
    return !renderer->only_summary || !json_get_bool(json_object_get(summary, "repeat"), "counted");
}

void table_record(struct renderer *renderer, const json_t *record)
{
    const char *type = json_get_text(record, "type");
    if (streq(type, "header") && !renderer->only_summary)
        add_heading(renderer, record);
    if (streq(type, "summary") && table_shows_summary(renderer, record))
        table_summary(renderer, record);
    if (streq(type, "step") && json_get_u64(renderer->header, "interval_ns") > 0 &&
        json_get_u64(record, "dt_ns") > 0)
        add_row(renderer, record);
    AUTO_BUFFER struct buffer remarks = {0};
    render_interval_change(renderer, record, &remarks);
    render_suspension(record, &remarks);
    if (!streq(type, "sample") && !streq(type, "gap")) {
        table_add_wrapped(renderer, buffer_text(&remarks));
        return;
    }

    render_advance(renderer, record, &remarks);
    table_add_wrapped(renderer, buffer_text(&remarks));
    /* A lone reading at the end would only repeat the summary. */
    bool lone = json_get_u64(renderer->header, "interval_ns") == 0 &&
                !json_object_get(record, "cpu") && !json_object_get(record, "socket") &&
                !json_object_get(record, "tid");
    if (!lone && !json_object_get(record, "cpus") && json_get_u64(record, "dt_ns") > 0)
        add_row(renderer, record);
}
