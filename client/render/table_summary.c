/* A summary for people: each total with every digit, its rate, and all that qualifies it. */
#include <stdio.h>

#include "client/render/render.h"
#include "client/render/series.h"
#include "client/render/usage.h"
#include "util/text.h"
#include "util/units.h"

struct phrase {
    const char *name;
    const char *text;
};

static const struct phrase endings[] = {
    {"exited", "exited after"},
    {"removed", "was removed after"},
    {"", "has been running for"},
    {"job-ended", "ended; it was watched for"},
    {"expired", "was given up, having no cgroup, after"},
    {"superseded", "gave way to its next run after"},
    {"reboot", "was counted until the node went down, for"},
    {"shutdown", "was counted until hpcd stopped, for"},
    {"log-quota", "was counted until your share of the log ran out, for"},
    {"withdrawn", "was counted until the right to count it was withdrawn, for"},
    {NULL, "was counted for"},
};

static const char *phrase_for(const struct phrase *phrases, const char *name)
{
    while (phrases->name && !streq(phrases->name, name))
        phrases++;
    return phrases->text;
}

struct line {
    struct label total;
    const char *name;
    char remark[112];
};

struct widths {
    size_t total;
    size_t name;
    size_t remark;
    size_t unit; /* within a remark */
    bool terse;  /* an estimate gets its percentage alone */
};

/* The heading has already named the events that are unavailable. */
static bool is_shown(const struct series *series, const json_t *summary)
{
    return series_value(series, summary) && (!series->unavailable || series->kind == SERIES_METRIC);
}

static void describe(const struct series *series, const json_t *summary,
                     const struct widths *widths, struct line *line)
{
    bool metric = series->kind == SERIES_METRIC, estimate = series_is_estimate(series, summary);
    *line = (struct line){
        .total = {"?"},
        .name = metric && streq(series->name, "ipc") ? "instructions per cycle" : series->name,
    };
    if (!json_is_number(series_value(series, summary))) {
        snprintf(line->remark, sizeof(line->remark), "%s",
                 !metric               ? "not counted"
                 : series->unavailable ? "an input is unavailable"
                                       : "");
        return;
    }
    snprintf(line->total.text, sizeof(line->total.text), "%s%.38s",
             metric             ? series_mark(series, summary)
             : series->is_short ? "at least "
                                : "",
             series_total(series, summary).text);
    if (metric)
        return;
    char share[32] = "";
    const json_t *coverage = json_object_get(json_object_get(summary, "coverage"), series->name);
    if (estimate)
        snprintf(share, sizeof(share),
                 widths->terse      ? "  ~ %d%%"
                 : series->is_short ? "  counted %d%% of the time"
                                    : "  ~ from %d%% of the time",
                 (int)whole_part(json_number_value(coverage) * 100, 100));
    snprintf(line->remark, sizeof(line->remark), "%7.20s %-*.24s%s",
             series_rate(series, summary).text, estimate ? (int)MIN(widths->unit, 24) : 0,
             series_rate_unit(series).text, share);
}

/* Returns the width of the longest line. */
static size_t measure(const struct series_list *list, const json_t *summary, struct widths *widths)
{
    const struct series *end = list->items + list->n;
    *widths = (struct widths){.total = 8, .name = 4, .terse = widths->terse};
    for (const struct series *s = list->items; s < end; s++)
        if (s->kind != SERIES_METRIC && series_is_estimate(s, summary))
            widths->unit = MAX(widths->unit, strlen(series_rate_unit(s).text));
    for (const struct series *s = list->items; s < end; s++) {
        if (!is_shown(s, summary))
            continue;
        struct line line;
        describe(s, summary, widths, &line);
        widths->total = MAX(widths->total, table_text_width(line.total.text));
        widths->remark = MAX(widths->remark, table_text_width(line.remark));
        if (*line.remark)
            widths->name = MAX(widths->name, table_text_width(line.name));
    }
    return widths->total + widths->name + widths->remark + 3 * (size_t)GUTTER;
}

/* A name is never cut short, since its end may be what tells it from the next. */
static void add_line(struct renderer *renderer, const struct line *line,
                     const struct widths *widths)
{
    AUTO_BUFFER struct buffer text = {0};
    size_t indent = widths->total + 2 * (size_t)GUTTER, width = table_text_width(line->name);
    table_add_cell(&text, line->total.text, GUTTER + widths->total, true);
    buffer_printf(&text, "%*s", GUTTER, "");
    table_add_cell(&text, line->name, MAX(width, widths->name), false);
    if (width > widths->name && *line->remark)
        buffer_printf(&text, "\n%*s", (int)(indent + widths->name), "");
    buffer_printf(&text, "%*s", GUTTER, "");
    text_add_printable(&text, line->remark);
    table_end_line(&text);
    table_add_hanging(renderer, buffer_text(&text), indent);
}

static void add_totals(struct renderer *renderer, const json_t *summary)
{
    AUTO_SERIES struct series_list list;
    if (series_list_make(renderer->header ?: summary, summary, &list) < 0) {
        renderer->out.failed = true;
        return;
    }
    struct widths widths = {0};
    size_t limit = renderer->width ?: SIZE_MAX, needed = measure(&list, summary, &widths);
    if (needed > limit) {
        widths.terse = true;
        needed = measure(&list, summary, &widths);
    }
    if (needed > limit)
        widths.name -= MIN(needed - limit, widths.name);

    size_t n_metrics = 0;
    for (const struct series *s = list.items; s < list.items + list.n; s++)
        n_metrics += s->kind == SERIES_METRIC && is_shown(s, summary);
    for (const struct series *s = list.items; s < list.items + list.n; s++) {
        if (!is_shown(s, summary))
            continue;
        if (s->kind == SERIES_METRIC && n_metrics > 1) {
            buffer_add_text(&renderer->out, "\n");
            n_metrics = 0;
        }
        struct line line;
        describe(s, summary, &widths, &line);
        add_line(renderer, &line, &widths);
    }
    if (widths.terse && json_object_size(json_object_get(summary, "coverage")) > 0)
        table_add_wrapped(renderer, "~ marks an estimate, from that share of the time");
}

static void add_sentence(struct renderer *renderer, struct buffer *raw)
{
    AUTO_BUFFER struct buffer printable = {0};
    text_add_printable(&printable, buffer_text(raw));
    table_add_wrapped(renderer, buffer_text(&printable));
    buffer_clear(raw);
}

static void add_job_identity(struct renderer *renderer, const json_t *summary)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "run %ju on %s, started ", (uintmax_t)json_get_u64(summary, "run"),
                  json_get_text(summary, "host"));
    render_time(json_get_u64(summary, "start_us"), true, &text);
    if (json_is_integer(json_object_get(summary, "owner")))
        buffer_printf(&text, ", uid %ju", (uintmax_t)json_get_u64(summary, "owner"));
    const char *key;
    json_t *value;
    json_object_foreach(json_object_get(summary, "labels"), key, value)
        buffer_printf(&text, ", %s=%s", key, json_string_value(value) ?: "");
    add_sentence(renderer, &text);
}

static double row_count(const json_t *row, const char *name)
{
    return (double)json_get_u64(json_object_get(row, "counts"), name);
}

/* By the first event that measures time or cycles. */
static void add_balance(struct renderer *renderer, const json_t *summary)
{
    static const char *const measures[] = {"task-clock", "cpu-clock", "cycles"};
    const json_t *rows = json_object_get(summary, "cpu_totals"), *row;
    const char *name = NULL;
    for (size_t i = ARRAY_SIZE(measures); i-- > 0;)
        name = json_get_u64(json_object_get(summary, "totals"), measures[i]) ? measures[i] : name;
    struct cpuset given;
    if (!name || cpuset_parse(json_get_text(summary, "cpus"), &given) < 0)
        return;
    /* Which of those CPUs were its own is not known. */
    if (usage_cpus_given(summary) > 0 && usage_cpus_given(summary) < cpuset_count(&given))
        return;
    const json_t *most = NULL, *least = NULL;
    size_t i, compared = 0;
    double total = 0;
    json_array_foreach(rows, i, row) {
        if (json_is_null(json_object_get(json_object_get(row, "counts"), name)))
            return;
        total += row_count(row, name);
        /* A scheduler's own helper runs anywhere until the cpuset is set. That is no imbalance. */
        if (!cpuset_has(&given, (int)json_get_u64(row, "cpu")))
            continue;
        most = !most || row_count(row, name) > row_count(most, name) ? row : most;
        least = !least || row_count(row, name) < row_count(least, name) ? row : least;
        compared++;
    }
    if (compared < 2)
        return;
    /* After a crash the rows can lag behind the totals. */
    if (total < 0.99 * (double)json_get_u64(json_object_get(summary, "totals"), name))
        return;
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "share of %s: most on CPU %ju (%.1f%%), least on CPU %ju (%.1f%%)", name,
                  (uintmax_t)json_get_u64(most, "cpu"), 100 * row_count(most, name) / total,
                  (uintmax_t)json_get_u64(least, "cpu"), 100 * row_count(least, name) / total);
    add_sentence(renderer, &text);
}

static void add_usage(struct renderer *renderer, const json_t *summary)
{
    AUTO_BUFFER struct buffer text = {0};
    render_usage(summary, &text);
    table_add_wrapped(renderer, buffer_text(&text));
    add_balance(renderer, summary);
}

static void add_ending(struct renderer *renderer, const json_t *summary)
{
    AUTO_BUFFER struct buffer text = {0};
    render_target(summary, true, &text);
    if (json_get_string(summary, "signal"))
        buffer_printf(&text, " was killed by %s%s after", json_get_text(summary, "signal"),
                      json_get_bool(summary, "core_dumped") ? " (core dumped)" : "");
    else
        buffer_printf(&text, " %s", phrase_for(endings, json_get_text(summary, "end")));
    buffer_printf(&text, " %s",
                  usage_has_length(summary)
                      ? label_duration(json_get_u64(summary, "elapsed_ns")).text
                      : "an unknown time");
    if (json_get_u64(summary, "exit_status") > 0)
        buffer_printf(&text, ", with status %ju", (uintmax_t)json_get_u64(summary, "exit_status"));
    if (json_get_string(summary, "counted_cpus")) {
        buffer_add_text(&text, ", counting only ");
        render_cpus(json_get_text(summary, "counted_cpus"), &text);
    }
    add_sentence(renderer, &text);
}

void table_summary(struct renderer *renderer, const json_t *summary)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_add_text(&renderer->out, renderer->header ? "\n" : "");
    add_ending(renderer, summary);
    if (json_object_get(summary, "labels"))
        add_job_identity(renderer, summary);
    add_totals(renderer, summary);
    table_steps(renderer, summary);
    table_regions(renderer, summary);
    add_usage(renderer, summary);
    if (!renderer->header)
        render_unavailable(summary, &text);
    render_flaws(summary, &text);
    table_add_wrapped(renderer, buffer_text(&text));
    buffer_clear(&text);

    const json_t *cost = json_object_get(summary, "cost");
    if (cost) {
        buffer_printf(&text, "hpcd spent %s of CPU time on this",
                      label_duration(json_get_u64(cost, "cpu_ns")).text);
        render_cost(cost, &text);
        add_sentence(renderer, &text);
    }
}
