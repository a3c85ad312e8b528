/* A summary for people: each total with every digit, its rate, and all that qualifies it. */
#include "client/render/outcome.h"
#include "client/render/resources.h"
#include "client/render/series.h"
#include "client/render/table.h"
#include "client/render/time_bar.h"
#include "client/render/usage.h"
#include "util/clock.h"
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

enum {
    TOTAL,
    NAME,
    REMARK,
    COLUMNS
};

struct shown_totals {
    const json_t *summary;
    const struct series *series; /* a row each */
    size_t unit_width;           /* within a remark */
    bool terse;                  /* an estimate gets its percentage alone */
};

static const char *name_of(const struct series *series)
{
    return series->kind == SERIES_METRIC && streq(series->name, "ipc") ? "instructions per cycle"
                                                                       : series->name;
}

static void add_remark(const struct shown_totals *shown, const struct series *series,
                       struct buffer *text)
{
    const json_t *summary = shown->summary;
    bool known = json_is_number(series_value(series, summary));
    if (series->kind == SERIES_METRIC || !known) {
        buffer_add_text(text, series->kind != SERIES_METRIC   ? "not counted"
                              : !known && series->unavailable ? "an input is unavailable"
                              : !known && series->whole_node  ? "it holds only for a whole node"
                                                              : "");
        return;
    }
    /* It is no CPU's time, and its rate is always 1. */
    if (skip_prefix(series->name, "duration_time"))
        return;
    const json_t *coverage = json_object_get(json_object_get(summary, "coverage"), series->name);
    buffer_printf(text, "%7s %-*s", series_rate(series, summary).text,
                  coverage ? (int)shown->unit_width : 0, series_rate_unit(series).text);
    if (coverage)
        buffer_printf(text,
                      shown->terse       ? "  ~ %d%%"
                      : series->is_short ? "  counted %d%% of the time"
                                         : "  ~ from %d%% of the time",
                      (int)whole_part(json_number_value(coverage) * 100, 100));
}

/* A name that no remark follows need not keep to its column. */
static void cell(const void *context, size_t row, int id, struct buffer *text)
{
    const struct shown_totals *shown = context;
    const struct series *series = &shown->series[row];
    if (id != TOTAL)
        add_remark(shown, series, text);
    else if (series->kind == SERIES_METRIC || !json_is_number(series_value(series, shown->summary)))
        series_add_marked(series, shown->summary, series_total, text);
    else
        buffer_printf(text, "%s%s", series->is_short ? "at least " : "",
                      series_total(series, shown->summary).text);
    if (id == NAME && text->size > 0) {
        buffer_clear(text);
        buffer_add_text(text, name_of(series));
    }
}

/* A name is never cut short, since its end may be what tells it from the next. */
static void add_line(struct renderer *renderer, const struct shown_totals *shown, size_t row,
                     const struct table_column *columns)
{
    AUTO_BUFFER struct buffer total = {0}, remark = {0}, text = {0};
    cell(shown, row, TOTAL, &total);
    cell(shown, row, REMARK, &remark);
    const char *name = name_of(&shown->series[row]);
    size_t indent = columns[TOTAL].width + 2 * (size_t)GUTTER, width = table_text_width(name);
    table_add_cell(&text, buffer_text(&total), GUTTER + columns[TOTAL].width, true);
    buffer_printf(&text, "%*s", GUTTER, "");
    table_add_cell(&text, name, MAX(width, columns[NAME].width), false);
    if (width > columns[NAME].width && remark.size > 0)
        buffer_printf(&text, "\n%*s", (int)(indent + columns[NAME].width), "");
    buffer_printf(&text, "%*s", GUTTER, "");
    text_add_printable(&text, buffer_text(&remark));
    table_end_line(&text);
    table_add_hanging(renderer, buffer_text(&text), indent);
}

static void add_totals(struct renderer *renderer, const json_t *summary)
{
    AUTO_SERIES struct series_list list;
    series_list_make(renderer->header ?: summary, summary, &list);
    struct shown_totals shown = {.summary = summary, .series = list.items};
    size_t n = 0, n_metrics = 0;
    for (const struct series *s = list.items; s < list.items + list.n; s++) {
        bool metric = s->kind == SERIES_METRIC;
        if (!metric && series_is_estimate(s, summary))
            shown.unit_width = MAX(shown.unit_width, strlen(series_rate_unit(s).text));
        /* The heading has already named the events that are unavailable. */
        if (series_value(s, summary) && (!s->unavailable || metric)) {
            list.items[n++] = *s;
            n_metrics += metric;
        }
    }
    /* The titles are not drawn. */
    struct table_column columns[COLUMNS] = {{"", TABLE_NUMBER, .least = 8, .id = TOTAL},
                                            {"name", TABLE_TEXT, .most = SIZE_MAX, .id = NAME},
                                            {"", TABLE_NUMBER, .id = REMARK}};
    struct table table = {columns, COLUMNS, n, cell, .context = &shown};
    size_t limit = renderer->width > GUTTER ? renderer->width - GUTTER : renderer->width;
    shown.terse = !table_fit(&table, limit);
    if (shown.terse)
        table_fit(&table, limit);
    for (size_t row = 0; row < n; row++) {
        if (n_metrics > 1 && row == n - n_metrics)
            buffer_add_text(&renderer->out, "\n");
        add_line(renderer, &shown, row, columns);
    }
    if (shown.terse && json_object_size(json_object_get(summary, "coverage")) > 0)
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
    uint64_t limit_ns = json_get_u64(json_object_get(summary, "allocated"), "time_limit_ns");
    if (limit_ns > 0)
        buffer_printf(&text, ", time limit %s", label_duration(limit_ns).text);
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
    json_auto_t *lines = resources_describe(summary, false);
    size_t i;
    const json_t *line;
    json_array_foreach(lines, i, line) {
        buffer_clear(&text);
        buffer_printf(&text, "%-*s ", RESOURCE_LABEL_WIDTH, json_get_text(line, "label"));
        text_add_printable(&text, json_get_text(line, "text"));
        table_add_hanging(renderer, buffer_text(&text), RESOURCE_LABEL_WIDTH + 1);
    }
}

void table_finding(struct renderer *renderer, const json_t *finding)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "! %s. ", json_get_text(finding, "title"));
    text_add_printable(&text, json_get_text(finding, "evidence"));
    table_add_hanging(renderer, buffer_text(&text), 2);
    buffer_clear(&text);
    buffer_printf(&text, "  Next: %s", json_get_text(finding, "next"));
    table_add_hanging(renderer, buffer_text(&text), 8);
    /* These are for copying, so they are never broken. */
    static const char *const lines[][2] = {{"command", "Try:"}, {"link", "See:"}};
    for (size_t i = 0; i < ARRAY_SIZE(lines); i++) {
        if (!json_get_string(finding, lines[i][0]))
            continue;
        buffer_printf(&renderer->out, "  %-5s ", lines[i][1]);
        text_add_printable(&renderer->out, json_get_text(finding, lines[i][0]));
        buffer_add_text(&renderer->out, "\n");
    }
}

/* The lines are for pasting, and sbatch takes only those that are not indented. */
void table_suggestion(struct renderer *renderer, const json_t *suggest)
{
    const json_t *lines = json_object_get(suggest, "lines"), *item;
    const json_t *notes = json_object_get(suggest, "notes");
    size_t i;
    if (json_array_size(lines) + json_array_size(notes) > 0)
        buffer_add_text(&renderer->out, "\nNext time\n");
    json_array_foreach(lines, i, item)
        buffer_printf(&renderer->out, "%s\n", json_string_value(item));
    json_array_foreach(notes, i, item) {
        json_auto_t *note = json_sprintf("  %s", json_string_value(item));
        table_add_hanging(renderer, json_string_value(note), 4);
    }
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
    AUTO_BUFFER struct buffer outcome = {0};
    render_outcome(outcome_of(summary), summary, &outcome);
    if (outcome.size > 0)
        buffer_printf(&text, ": %s", buffer_text(&outcome));
    if (json_get_string(summary, "counted_cpus")) {
        buffer_add_text(&text, ", counting only ");
        render_cpus(json_get_text(summary, "counted_cpus"), &text);
    }
    add_sentence(renderer, &text);
}

void table_summary(struct renderer *renderer, const json_t *summary)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_add_text(&renderer->out, renderer->header && !renderer->only_summary ? "\n" : "");
    add_ending(renderer, summary);
    if (json_object_get(summary, "labels"))
        add_job_identity(renderer, summary);
    add_usage(renderer, summary);
    add_totals(renderer, summary);
    table_steps(renderer, summary);
    table_regions(renderer, summary);
    add_balance(renderer, summary);
    if (renderer->only_summary && render_is_user_mode(summary))
        buffer_add_text(&text, "events were counted in user mode\n");
    if (!renderer->header || renderer->only_summary)
        render_unavailable(renderer->header ?: summary, &text);
    render_flaws(summary, &text);
    table_add_wrapped(renderer, buffer_text(&text));
    buffer_clear(&text);

    /* A bar of a few samples would only mislead. */
    if (json_get_u64(summary, "elapsed_ns") >= 2 * NS_PER_S &&
        json_get_bool(json_object_get(renderer->report, "time_basis"), "sampled"))
        time_bar_draw(renderer, renderer->report);
    size_t i;
    const json_t *finding;
    json_array_foreach(json_object_get(renderer->report, "findings"), i, finding)
        table_finding(renderer, finding);
    table_suggestion(renderer, json_object_get(renderer->report, "suggest"));

    const json_t *cost = json_object_get(summary, "cost");
    if (cost) {
        buffer_printf(&text, "hpcd spent %s of CPU time on this",
                      label_duration(json_get_u64(cost, "cpu_ns")).text);
        render_cost(cost, &text);
        add_sentence(renderer, &text);
    }
}
