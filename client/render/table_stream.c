/* The live table: a line a sample, with a column of rates for each event that is available.
 *
 * Columns narrow until they fit the terminal, their titles taking two lines. With too many events
 * even for that, each sample becomes a list. "~" marks an estimate and "?" an unknown. */
#include <stdio.h>

#include "client/render/render.h"
#include "pmu/event.h"
#include "proto/record.h"
#include "util/clock.h"
#include "util/text.h"
#include "util/units.h"

#define TIME_WIDTH 9
#define CPU_WIDTH 5
#define VALUE_WIDTH 7 /* "~12.3 k" */
#define GUTTER 2

struct layout {
    struct series {
        const char *name;
        const char *unit; /* "CPUs", "/s", or "" for a metric */
        size_t width;
    } series[EVENTS_MAX + 1];
    size_t n;
    bool per_cpu;
    bool fits;
};

/* Where a title that is too wide breaks: after the last separator that fits. */
static size_t title_break(const char *name, size_t width)
{
    size_t length = strlen(name), at = 0;
    for (size_t i = 0; length > width && i < width; i++)
        if (strchr("-_:./", name[i]))
            at = i + 1;
    return at;
}

static size_t narrowest(const char *name)
{
    size_t width = VALUE_WIDTH;
    while (strlen(name) - title_break(name, width) > width)
        width++;
    return width;
}

static void plan_layout(const struct renderer *renderer, const json_t *record,
                        struct layout *layout)
{
    layout->n = 0;
    layout->per_cpu = json_get_bool(renderer->header, "per_cpu");
    size_t i;
    const json_t *event;
    json_array_foreach(json_object_get(renderer->header, "events"), i, event)
        if (!json_get_string(event, "unavailable") && layout->n < EVENTS_MAX)
            layout->series[layout->n++] =
                (struct series){json_get_text(event, "name"),
                                streq(json_get_text(event, "unit"), "ns") ? "CPUs" : "/s", 0};
    if (json_object_get(json_object_get(record, "metrics"), "ipc"))
        layout->series[layout->n++] = (struct series){"IPC", "", 0};

    for (int narrow = 0; narrow <= 1; narrow++) {
        size_t total = TIME_WIDTH + (layout->per_cpu ? CPU_WIDTH : 0);
        for (struct series *s = layout->series; s < layout->series + layout->n; s++) {
            s->width = narrow ? narrowest(s->name) : MAX(strlen(s->name), VALUE_WIDTH);
            total += GUTTER + s->width;
        }
        layout->fits = renderer->width == 0 || total <= renderer->width;
        if (layout->fits)
            break;
    }
}

static void add_titles(struct buffer *out, const struct layout *layout)
{
    enum {
        HEADS,
        NAMES,
        UNITS
    };
    bool broken = false;
    for (size_t i = 0; i < layout->n; i++)
        broken |= title_break(layout->series[i].name, layout->series[i].width) > 0;
    for (int line = broken ? HEADS : NAMES; line <= UNITS; line++) {
        table_add_cell(out, (const char *[]){"", "time", "s"}[line], TIME_WIDTH, true);
        if (layout->per_cpu)
            table_add_cell(out, line == NAMES ? "cpu" : "", CPU_WIDTH, true);
        for (const struct series *s = layout->series; s < layout->series + layout->n; s++) {
            size_t at = title_break(s->name, s->width);
            AUTO_FREE char *head = strndup(s->name, at);
            const char *texts[] = {head ?: "", s->name + at, s->unit};
            table_add_cell(out, texts[line], GUTTER + s->width, true);
        }
        table_end_line(out);
    }
}

static struct label value_of(const struct series *series, const json_t *record)
{
    const json_t *value = *series->unit
                              ? json_object_get(json_object_get(record, "counts"), series->name)
                              : json_object_get(json_object_get(record, "metrics"), "ipc");
    double number = json_number_value(value), dt = (double)json_get_u64(record, "dt_ns");
    const char *mark =
        json_object_get(json_object_get(record, "coverage"), series->name) ? "~" : "";
    struct label label = {"?"};
    if (!json_is_number(value) || dt == 0)
        return label;
    if (streq(series->unit, "/s"))
        snprintf(label.text, sizeof(label.text), "%s%.20s", mark,
                 label_rounded(number * (double)NS_PER_S / dt).text);
    else if (*series->unit)
        snprintf(label.text, sizeof(label.text), "%.*f", number / dt < 100 ? 3 : 1, number / dt);
    else
        snprintf(label.text, sizeof(label.text), "%s%.2f",
                 render_ipc_is_estimate(record) ? "~" : "", number);
    return label;
}

static void add_time(struct renderer *renderer, const struct layout *layout, const json_t *record)
{
    uint64_t interval = json_get_u64(renderer->header, "interval_ns");
    int decimals = interval >= 10 * NS_PER_S ? 1 : interval > 0 && interval < NS_PER_MS ? 4 : 3;
    buffer_printf(&renderer->out, "%*.*f", TIME_WIDTH, decimals,
                  (double)renderer->elapsed_ns / (double)NS_PER_S);
    if (json_object_get(record, "cpu"))
        buffer_printf(&renderer->out, "%*ju", CPU_WIDTH, (uintmax_t)json_get_u64(record, "cpu"));
    else if (layout->per_cpu)
        table_add_cell(&renderer->out, "all", CPU_WIDTH, true);
}

static void add_row(struct renderer *renderer, const json_t *record)
{
    struct buffer *out = &renderer->out;
    struct layout layout;
    plan_layout(renderer, record, &layout);
    if (renderer->height > 8 && renderer->lines >= renderer->height - 4)
        renderer->lines = 0;
    if (renderer->lines++ == 0 || !layout.fits)
        buffer_add_text(out, "\n");
    if (renderer->lines == 1 && layout.fits)
        add_titles(out, &layout);

    add_time(renderer, &layout, record);
    size_t prefix = TIME_WIDTH + (layout.per_cpu ? CPU_WIDTH : 0);
    for (const struct series *s = layout.series; s < layout.series + layout.n; s++) {
        size_t width = GUTTER + (layout.fits ? s->width : VALUE_WIDTH);
        table_add_cell(out, value_of(s, record).text,
                       width + (layout.fits || s == layout.series ? 0 : prefix), true);
        if (layout.fits)
            continue;
        buffer_printf(out, " %-4s  ", s->unit);
        size_t used = prefix + width + 7;
        table_add_cell(out, s->name, MAX(renderer->width, used + 8) - used, false);
        table_end_line(out);
    }
    if (layout.fits)
        table_end_line(out);
}

static void add_gap_note(struct renderer *renderer, const json_t *gap)
{
    AUTO_BUFFER struct buffer raw = {0}, line = {0};
    buffer_add_text(&raw, "gap");
    if (json_get_u64(gap, "dt_ns") > 0)
        buffer_printf(&raw, " of %s", label_duration(json_get_u64(gap, "dt_ns")).text);
    if (json_get_string(gap, "cpus"))
        buffer_printf(&raw, " on CPU %s", json_get_text(gap, "cpus"));
    buffer_printf(&raw, " (%s)", json_get_text(gap, "reason"));
    text_add_printable(&line, buffer_text(&raw));
    table_add_wrapped(renderer, buffer_text(&line));
}

static bool user_mode_only(const json_t *header)
{
    size_t i;
    const json_t *event;
    json_array_foreach(json_object_get(header, "events"), i, event)
        if (streq(json_get_text(event, "mode"), "user") &&
            !strchr(json_get_text(event, "name"), ':'))
            return true;
    return false;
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
    if (user_mode_only(header))
        buffer_add_text(&raw, ", in user mode");
    text_add_printable(&lines, buffer_text(&raw));
    buffer_add_text(&lines, "\n");
    render_unavailable(header, &lines);
    table_add_wrapped(renderer, buffer_text(&lines));
    renderer->elapsed_ns = json_get_u64(header, "elapsed_ns");
    renderer->lines = 0;
}

void table_record(struct renderer *renderer, const json_t *record)
{
    const char *type = json_get_text(record, "type");
    if (streq(type, "header"))
        add_heading(renderer, record);
    if (streq(type, "summary"))
        table_summary(renderer, record);
    if (!streq(type, "sample") && !streq(type, "gap"))
        return;

    if (record_advances(record, renderer->time_us))
        renderer->elapsed_ns += json_get_u64(record, "dt_ns");
    renderer->time_us = json_get_u64(record, "time_us");
    /* A lone reading at the end would only repeat the summary. */
    if (json_get_u64(renderer->header, "interval_ns") == 0 && !json_object_get(record, "cpu"))
        return;
    if (!json_object_get(record, "cpus") && json_get_u64(record, "dt_ns") > 0)
        add_row(renderer, record);
    if (streq(type, "gap"))
        add_gap_note(renderer, record);
}
