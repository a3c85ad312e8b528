#include "client/report/layout.h"

#include <ctype.h>

#include "client/render/outcome.h"
#include "client/render/render.h"
#include "client/render/series.h"
#include "client/report/figures.h"

/* Less time held than this is not worth a line. */
#define WAIT_SHOWN 0.01
/* Nor is less of a difference between a node's CPUs. */
#define SPREAD_SHOWN 0.02
#define MEASURES_MAX 256

static size_t count_nodes(const json_t *report)
{
    return json_array_size(json_object_get(report, "nodes"));
}

static const char *bound(const json_t *object, const char *key)
{
    return at_least(json_get_bool(object, key));
}

/* A figure of an event, a step or a region. */
static struct label label_bounded(const json_t *about, struct label label)
{
    return *label.text ? label_printf("%s%.38s", bound(about, "at_least"), label.text) : label;
}

static void add_outcome(const json_t *report, struct buffer *detail)
{
    AUTO_BUFFER struct buffer text = {0};
    render_outcome(json_get_string(report, "outcome"), report, &text);
    if (text.size > 0)
        buffer_printf(detail, "; %s", buffer_text(&text));
    if (json_get_u64(report, "time_limit_ns") > 0)
        buffer_printf(detail, "; time limit %s",
                      label_duration(json_get_u64(report, "time_limit_ns")).text);
}

/* The report has its own place for the nodes. */
static void add_labels(const json_t *report, struct buffer *detail)
{
    static const char *const newer[] = {"name", "account", "partition"};
    json_auto_t *labels = json_object();
    json_object_update(labels, json_object_get(report, "labels"));
    json_object_del(labels, "nodelist");
    for (size_t i = 0; i < ARRAY_SIZE(newer); i++)
        if (json_get_string(report, newer[i]))
            json_object_set(labels, newer[i], json_object_get(report, newer[i]));
    const char *key;
    json_t *value;
    json_object_foreach(labels, key, value)
        buffer_printf(detail, "; %s=%s", key, json_string_value(value) ?: "");
}

void layout_heading(struct layout *layout, const json_t *report)
{
    AUTO_BUFFER struct buffer title = {0}, detail = {0};
    const json_t *nodes = json_object_get(report, "nodes");
    buffer_add_text(&title, json_get_string(report, "command") ? "command " : "");
    render_target(report, true, &title);
    if (title.size > 0)
        title.data[0] = (char)toupper(title.data[0]);
    const json_t *array = json_object_get(report, "array");
    if (json_get_string(array, "job"))
        buffer_printf(&title, " (%s_%ju)", json_get_text(array, "job"),
                      (uintmax_t)json_get_u64(array, "task"));
    if (json_get_u64(report, "runs") > 1)
        buffer_printf(&title, ", run %ju of %ju,", (uintmax_t)json_get_u64(report, "run"),
                      (uintmax_t)json_get_u64(report, "runs"));
    size_t n = count_nodes(report);
    uint64_t expected = json_get_u64(report, "nodes_expected");
    buffer_add_text(&title, " on ");
    if (n == 1)
        buffer_printf(&title, "%s%s", json_get_text(json_array_get(nodes, 0), "node"),
                      n < expected ? ", " : "");
    if (n < expected)
        buffer_printf(&title, "%s of %s", label_exact(n).text, label_many(expected, "node").text);
    else if (n > 1)
        buffer_add_text(&title, label_many(n, "node").text);

    const char *state = json_get_text(report, "state");
    bool whole = json_get_string(report, "job") || json_get_string(report, "command");
    buffer_printf(&detail, "%s %s, from ",
                  streq(state, "running")          ? "Running for"
                  : streq(state, "ended") && whole ? "Ran for"
                                                   : "Counted for",
                  json_get_figure(report, "elapsed_ns") > 0
                      ? label_time(json_get_figure(report, "elapsed_ns")).text
                      : "an unknown time");
    render_time(json_get_u64(report, "start_us"), true, &detail);
    buffer_add_text(&detail, json_get_bool(report, "complete") ? "" : " (incomplete data)");
    if (json_get_string(report, "signal"))
        buffer_printf(&detail, "; killed by %s", json_get_text(report, "signal"));
    if (json_get_u64(report, "exit_status") > 0)
        buffer_printf(&detail, "; exit status %ju", (uintmax_t)json_get_u64(report, "exit_status"));
    add_outcome(report, &detail);
    if (json_is_integer(json_object_get(report, "owner")))
        buffer_printf(&detail, "; uid %ju", (uintmax_t)json_get_u64(report, "owner"));
    add_labels(report, &detail);
    layout->type->title(layout, buffer_text(&title), buffer_text(&detail));
}

static void show_cpu(struct layout *layout, const json_t *report, struct buffer *text)
{
    const json_t *cpu = json_object_get(report, "cpu");
    double use = json_get_figure(cpu, "use"), time_ns = json_get_figure(cpu, "time_ns");
    uint64_t given = json_get_u64(cpu, "given"), n = json_get_u64(cpu, "nodes");
    if (!isnan(use) && json_get_bool(cpu, "assumed")) {
        buffer_printf(text, "%s%s CPUs on average (no allocation or cpuset)",
                      bound(cpu, "use_at_least"), label_busy(use * (double)given).text);
        layout->type->fact(layout, "CPU use", buffer_text(text));
    } else if (!isnan(use)) {
        buffer_printf(text, "%s%s of %s", bound(cpu, "use_at_least"),
                      label_busy(use * (double)given).text, label_many(given, "CPU").text);
        uint64_t cores = json_get_u64(cpu, "cores");
        if (cores > 0 && cores < given)
            buffer_printf(text, " in %s", label_many(cores, "core").text);
        if (n < count_nodes(report))
            buffer_printf(text, " on %s", label_many(n, "node").text);
        layout->type->bar(layout, "CPU use", use, buffer_text(text));
    }
    buffer_clear(text);
    if (isnan(time_ns)) {
        layout->type->fact(layout, "CPU time", "not known");
        return;
    }
    buffer_printf(text, "%s%s", bound(cpu, "at_least"), label_time(time_ns).text);
    if (isnan(use))
        buffer_printf(text, ", or %s CPUs on average",
                      label_busy(time_ns / json_get_figure(report, "elapsed_ns")).text);
    if (!isnan(json_get_figure(cpu, "kernel")))
        buffer_printf(text, "; %s of it in the kernel",
                      label_percent(json_get_figure(cpu, "kernel")).text);
    layout->type->fact(layout, "CPU time", buffer_text(text));
}

static void show_held(struct layout *layout, const json_t *report, struct buffer *text)
{
    static const char *const kinds[][2] = {{"suspended_ns", "suspended"},
                                           {"waiting_ns", "before or after its work"}};
    buffer_clear(text);
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
        double ns = json_get_figure(json_object_get(report, "cpu"), kinds[i][0]);
        if (ns > WAIT_SHOWN * json_get_figure(report, "elapsed_ns"))
            buffer_printf(text, "%s%s%s %s", text->size > 0 ? " and " : "",
                          count_nodes(report) > 1 ? "up to " : "", label_time(ns).text,
                          kinds[i][1]);
    }
    if (text->size == 0)
        return;
    buffer_add_text(text, ", which CPU use leaves out");
    layout->type->fact(layout, "Held", buffer_text(text));
}

/* `rank` is NULL where each has a bar. */
static void show_bar(struct layout *layout, const json_t *item, const char *rank,
                     struct buffer *text)
{
    AUTO_BUFFER struct buffer name = {0};
    if (json_get_string(item, "node"))
        buffer_add_text(&name, json_get_text(item, "node"));
    else
        buffer_printf(&name, "CPU %ju", (uintmax_t)json_get_u64(item, "cpu"));
    buffer_clear(text);
    buffer_add_text(text, rank ? buffer_text(&name) : "");
    const char *comma = rank ? ", " : "";
    double least = json_get_figure(item, "least_cpu_use"), cpu_ns = json_get_figure(item, "cpu_ns");
    if (isnan(json_get_figure(item, "use")) && !isnan(cpu_ns))
        buffer_printf(text, "%s%s%s of CPU time", comma, bound(item, "at_least"),
                      label_time(cpu_ns).text);
    else if (json_get_bool(item, "use_at_least"))
        buffer_printf(text, "%sat least", comma);
    else if (json_get_figure(item, "most_cpu_use") - least >= SPREAD_SHOWN)
        buffer_printf(text, "%sCPUs from %s to %s", comma, label_percent(least).text,
                      label_percent(json_get_figure(item, "most_cpu_use")).text);
    layout->type->bar(layout, rank ?: buffer_text(&name), json_get_figure(item, "use"),
                      buffer_text(text));
}

static int by_use(const void *left, const void *right, void *key)
{
    double a = json_get_figure(*(json_t *const *)left, key);
    double b = json_get_figure(*(json_t *const *)right, key);
    return (a > b) - (a < b);
}

static void show_balance(struct layout *layout, const json_t *items, const char *title,
                         struct buffer *text)
{
    AUTO_FREE json_t **known = array_new(json_array_size(items), sizeof(json_t *));
    const char *key = "cpu_ns";
    size_t i, n = 0;
    json_t *item;
    json_array_foreach(items, i, item)
        key = isnan(json_get_figure(item, "use")) ? key : "use";
    json_array_foreach(items, i, item)
        if (!isnan(json_get_figure(item, key)))
            known[n++] = item;
    if (json_array_size(items) < 2 || n == 0)
        return;
    layout->type->section(layout, title, false);
    if (json_array_size(items) <= layout->max_bars) {
        json_array_foreach(items, i, item)
            show_bar(layout, item, NULL, text);
        return;
    }
    if (json_array_size(items) <= STRIP_MAX && streq(key, "use"))
        layout->type->strip(layout, title, items);
    qsort_r(known, n, sizeof(json_t *), by_use, (void *)key);
    show_bar(layout, known[n - 1], "Busiest", text);
    show_bar(layout, known[n / 2], "Median", text);
    show_bar(layout, known[0], "Idlest", text);
}

void layout_usage(struct layout *layout, const json_t *report)
{
    AUTO_BUFFER struct buffer text = {0};
    if (json_get_bool(report, "system"))
        return;
    layout->type->section(layout, "Use", false);
    show_cpu(layout, report, &text);
    show_held(layout, report, &text);
    layout_resources(layout, report);
    show_balance(layout, json_object_get(report, "nodes"), "By node", &text);
    show_balance(layout, json_object_get(report, "cpus"), "By CPU", &text);
}

void layout_basis(struct layout *layout, const json_t *report, const json_t *figures)
{
    uint64_t n = json_get_u64(figures, "nodes");
    AUTO_BUFFER struct buffer text = {0};
    if (json_get_bool(figures, "estimate"))
        layout->type->note(layout, "These are estimates, from counters that took turns.");
    if (!json_get_string(figures, "unknown"))
        return;
    if (n > 0)
        buffer_printf(&text, "This is of %s of %s. Elsewhere, ", label_exact(n).text,
                      label_many(count_nodes(report), "node").text);
    buffer_printf(&text, "%s%s.", n > 0 ? "" : "Not known: ", json_get_text(figures, "unknown"));
    layout->type->note(layout, buffer_text(&text));
}

static json_t *measure_row(const struct series *series, const json_t *report)
{
    bool metric = series->kind == SERIES_METRIC;
    const json_t *about =
        json_find(json_object_get(report, metric ? "formulas" : "events"), "name", series->name);
    double value = json_number_value(series_value(series, report));
    struct label total = series->kind == SERIES_TIME    ? label_time(value * series->scale)
                         : series->kind == SERIES_COUNT ? label_figure(value)
                                                        : series_total(series, report);
    AUTO_BUFFER struct buffer shown = {0}, rate = {0}, basis = {0};
    if (!metric)
        buffer_printf(&rate, "%s %s", series_rate(series, report).text,
                      series_rate_unit(series).text);
    double coverage = 1;
    const char *name;
    json_t *share;
    json_object_foreach(json_object_get(report, "coverage"), name, share)
        if (metric ? series_has_input(series, name) : streq(name, series->name))
            coverage = MIN(coverage, json_number_value(share));
    buffer_printf(&shown, "%s%s%s", bound(about, "at_least"), coverage < 1 ? "~" : "", total.text);
    if (coverage < 1)
        buffer_printf(&basis, "%d%% of the time", (int)whole_part(100 * coverage, 100));
    if (json_get_u64(about, "nodes") < count_nodes(report))
        buffer_printf(&basis, "%s%s", basis.size > 0 ? ", " : "",
                      label_many(json_get_u64(about, "nodes"), "node").text);
    return json_pack("[s, o, o, s]",
                     metric && streq(series->name, "ipc") ? "instructions per cycle" : series->name,
                     json_text(buffer_text(&shown)), json_text(buffer_text(&rate)),
                     buffer_text(&basis));
}

void layout_table(struct layout *layout, const char *title, json_t *taken, size_t n_left_out)
{
    json_auto_t *rows = taken;
    if (json_array_size(rows) < 2)
        return;
    for (size_t column = json_array_size(json_array_get(rows, 0)); column-- > 1;) {
        size_t i, filled = 0;
        json_t *row;
        json_array_foreach(rows, i, row)
            filled += json_string_length(json_array_get(row, column)) > 0;
        json_array_foreach(rows, i, row)
            if (filled == 1)
                json_array_remove(row, column);
    }
    layout->type->section(layout, title, false);
    layout->type->table(layout, rows);
    json_auto_t *more =
        json_sprintf("and %s more, which -f json lists", label_exact(n_left_out).text);
    if (n_left_out > 0)
        layout->type->note(layout, json_string_value(more));
}

static void show_measures(struct layout *layout, const json_t *report)
{
    AUTO_SERIES struct series_list list;
    series_list_make(report, report, &list);
    json_t *rows = json_pack("[[s, s, s, s]]", "Measured", "Total", "Rate", "From");
    size_t n = 0;
    for (const struct series *s = list.items; s < list.items + list.n; s++)
        if (json_is_number(series_value(s, report)) && n++ < MEASURES_MAX)
            json_array_append_new(rows, measure_row(s, report));
    layout_table(layout, "Events and metrics", rows, n - MIN(n, MEASURES_MAX));
}

static struct label if_known(struct label (*label)(double), double value)
{
    return isfinite(value) ? label(value) : (struct label){""};
}

static struct label label_whole(double value)
{
    return value >= 0 && value < 1e7 ? label_exact((uint64_t)value) : label_figure(value);
}

static struct label label_ratio(double value)
{
    return label_printf("%.2f", MIN(value, 1e20));
}

static struct label ipc_of(const json_t *part)
{
    struct label label = if_known(label_ratio, json_get_figure(part, "ipc"));
    bool estimate = *label.text && json_object_size(json_object_get(part, "coverage")) > 0;
    return label_printf("%s%.40s", estimate ? "~" : "", label.text);
}

static json_t *step_row(const json_t *step, const json_t *report)
{
    double elapsed_ns = json_get_figure(step, "elapsed_ns"),
           cpu_ns = json_get_figure(step, "cpu_ns");
    return json_pack("[s, s, s, s, s, s]", json_get_text(step, "step"),
                     count_nodes(report) > 1 ? label_exact(json_get_u64(step, "nodes")).text : "",
                     label_time(elapsed_ns).text,
                     label_bounded(step, if_known(label_time, cpu_ns)).text,
                     if_known(label_ratio, cpu_ns / elapsed_ns).text, ipc_of(step).text);
}

static json_t *region_row(const json_t *region, UNUSED const json_t *report)
{
    double threads = json_get_figure(region, "threads");
    return json_pack(
        "[s, s, s, s, s, s, s]", json_get_text(region, "region"),
        label_bounded(region, if_known(label_whole, json_get_figure(region, "calls"))).text,
        if_known(label_whole, threads).text,
        if_known(label_time, json_get_figure(region, "wall_ns") / threads).text,
        label_time(json_get_figure(region, "max_wall_ns")).text,
        label_bounded(region, if_known(label_time, json_get_figure(region, "cpu_ns"))).text,
        ipc_of(region).text);
}

static void show_parts(struct layout *layout, const json_t *report, const char *key,
                       const char *title, json_t *rows,
                       json_t *(*row_of)(const json_t *, const json_t *))
{
    const json_t *parts = json_object_get(report, key);
    size_t n = MIN(json_array_size(parts), layout->max_rows);
    for (size_t i = 0; i < n; i++)
        json_array_append_new(rows, row_of(json_array_get(parts, i), report));
    layout_table(layout, title, rows, json_array_size(parts) - n);
}

void layout_measures(struct layout *layout, const json_t *report)
{
    layout_resource_tables(layout, report);
    show_measures(layout, report);
    show_parts(
        layout, report, "steps", "Steps",
        json_pack("[[s, s, s, s, s, s]]", "Step", "Nodes", "Elapsed", "CPU time", "CPUs", "IPC"),
        step_row);
    show_parts(layout, report, "regions", "Regions",
               json_pack("[[s, s, s, s, s, s, s]]", "Region", "Calls", "Threads", "Mean thread",
                         "Slowest", "CPU time", "IPC"),
               region_row);
}

static void add_title(struct buffer *text, const json_t *check, bool first)
{
    const char *title = json_get_text(check, "title");
    buffer_printf(text, "%s%c%s", first ? "" : ", ", tolower(*title), title + 1);
}

void layout_findings(struct layout *layout, const json_t *report)
{
    const json_t *found = json_object_get(report, "findings"), *item;
    const json_t *passed = json_object_get(report, "passed");
    const json_t *unchecked = json_object_get(report, "unchecked");
    AUTO_BUFFER struct buffer text = {0};
    size_t i;
    layout->type->section(layout, "Findings", true);
    json_array_foreach(found, i, item)
        layout->type->finding(layout, item);
    if (json_array_size(found) == 0) {
        buffer_add_text(&text, json_array_size(passed) == 0
                                   ? "Nothing was found, but no check could be made in full"
                               : json_array_size(unchecked) > 0
                                   ? "Nothing was found, but only these checks could be made: "
                                   : "None. Every check passed: ");
        json_array_foreach(passed, i, item)
            add_title(&text, item, i == 0);
        buffer_add_text(&text, ".");
        layout->type->note(layout, buffer_text(&text));
    }
    /* Those that have one reason share a line. */
    json_auto_t *said = json_object();
    json_array_foreach(unchecked, i, item) {
        const char *why = json_get_text(item, "why");
        if (json_object_get(said, why))
            continue;
        json_object_set(said, why, json_true());
        buffer_clear(&text);
        buffer_add_text(&text, "Not checked for ");
        for (size_t k = i; k < json_array_size(unchecked); k++)
            if (streq(why, json_get_text(json_array_get(unchecked, k), "why")))
                add_title(&text, json_array_get(unchecked, k), k == i);
        buffer_printf(&text, ": %s.", why);
        layout->type->note(layout, buffer_text(&text));
    }
    layout->type->suggestion(layout, json_object_get(report, "suggest"));
}

void layout_notes(struct layout *layout, const json_t *report)
{
    layout->type->section(layout, "Completeness", false);
    bool may_have_more =
        json_get_string(report, "job") && json_get_u64(report, "nodes_expected") == 0;
    layout->type->fact(layout, "Data",
                       !json_get_bool(report, "complete") ? "The totals are incomplete."
                       : may_have_more
                           ? "Nothing is missing from these nodes; the job may have had others."
                           : "The totals are complete.");
    size_t i;
    const json_t *note;
    json_array_foreach(json_object_get(report, "notes"), i, note)
        layout->type->fact(layout, "", json_string_value(note) ?: "");
    layout_unmeasured(layout, report);
}
