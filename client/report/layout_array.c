/* An array's report, laid out for people. */
#include "client/render/render.h"
#include "client/report/array.h"
#include "client/report/figures.h"

static struct label label_bytes(double bytes)
{
    return label_size(whole_part(bytes, INT64_MAX));
}

static struct label label_amount(double value)
{
    return value >= 100                ? label_exact(whole_part(value + 0.5, INT64_MAX))
           : value > 0 && value < 0.01 ? (struct label){"<0.01"}
                                       : label_figure(value);
}

/* What goes before a figure, by the members `at_least` and `estimate` that follow the prefix. */
static struct label label_doubt(const json_t *object, const char *prefix)
{
    return label_printf("%s%s",
                        at_least(json_get_bool(object, label_printf("%sat_least", prefix).text)),
                        json_get_bool(object, label_printf("%sestimate", prefix).text) ? "~" : "");
}

static const struct figure {
    const char *key, *title;
    struct label (*label)(double value);
} figures[] = {
    {"elapsed_ns", "Elapsed", label_time},
    {"cpu_use", "CPU use", label_percent},
    {"memory_bytes", "Memory", label_bytes},
};

static bool is_array(const json_t *report)
{
    return streq(json_get_text(report, "type"), "array");
}

static void show_heading(struct layout *layout, const json_t *report)
{
    AUTO_BUFFER struct buffer title = {0}, detail = {0};
    uint64_t expected = json_get_u64(report, "expected"), n = json_get_u64(report, "reported");
    buffer_printf(&title, "%s %s", is_array(report) ? "Array" : "Heterogeneous job",
                  json_get_text(report, "job"));
    if (json_get_string(report, "name"))
        buffer_printf(&title, " (%s)", json_get_text(report, "name"));
    if (expected > 0)
        buffer_printf(&detail, "%s of ", label_exact(n).text);
    buffer_printf(&detail, "%s %s reported%s", label_many(expected ?: n, array_noun(report)).text,
                  n == 1 ? "has" : "have",
                  json_get_bool(report, "complete") ? "" : " (incomplete data)");
    if (json_is_integer(json_object_get(report, "owner")))
        buffer_printf(&detail, "; uid %ju", (uintmax_t)json_get_u64(report, "owner"));
    static const char *const keys[] = {"account", "partition", "cluster"};
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        if (json_get_string(report, keys[i]))
            buffer_printf(&detail, "; %s=%s", keys[i], json_get_text(report, keys[i]));
    layout->type->title(layout, buffer_text(&title), buffer_text(&detail));
}

static void show_hours(struct layout *layout, const json_t *report)
{
    static const char *const kinds[][3] = {
        {"cpu", "CPU use", "CPU"}, {"memory_gib", "Memory", "GiB"}, {"gpu", "GPU use", "GPU"}};
    AUTO_BUFFER struct buffer text = {0};
    const char *state;
    json_t *n;
    json_object_foreach(json_object_get(report, "states"), state, n)
        buffer_printf(&text, "%s%s %s", text.size > 0 ? ", " : "",
                      label_exact((uint64_t)json_integer_value(n)).text, state);
    layout->type->section(layout, "Use", false);
    layout->type->fact(layout, "States", buffer_text(&text));
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
        const json_t *hours = json_object_get(json_object_get(report, "hours"), kinds[i][0]);
        double given = json_get_figure(hours, "given"), used = json_get_figure(hours, "used");
        if (isnan(given))
            continue;
        buffer_clear(&text);
        double scale = given < 1 ? 60 : 1;
        buffer_printf(&text, "%s%s of %s %s %s%s", label_doubt(hours, "").text,
                      label_amount(used * scale).text, label_amount(given * scale).text,
                      kinds[i][2], scale > 1 ? "minutes" : "hours",
                      json_get_u64(hours, "left_out") > 0 ? ", where known" : "");
        layout->type->bar(layout, kinds[i][1], used / given, buffer_text(&text));
    }
}

static json_t *cell_of(const struct figure *figure, double value, struct label doubt)
{
    return isnan(value) ? json_string("")
                        : json_sprintf("%s%s", doubt.text, figure->label(value).text);
}

static void show_spread(struct layout *layout, const json_t *report)
{
    static const char *const ranks[] = {"least", "median", "most"};
    json_t *rows = json_pack("[[s, s, s, s]]", "Of an element", "Least", "Median", "Most");
    for (const struct figure *figure = figures; figure < figures + ARRAY_SIZE(figures); figure++) {
        const json_t *spread = json_object_get(json_object_get(report, "spread"), figure->key);
        if (!json_is_object(spread))
            continue;
        json_t *row = json_pack("[s]", figure->title);
        for (size_t i = 0; i < ARRAY_SIZE(ranks); i++)
            json_array_append_new(
                row, cell_of(figure, json_get_figure(spread, ranks[i]), label_doubt(spread, "")));
        json_array_append_new(rows, row);
    }
    layout_table(layout, "Spread", rows, 0);
}

/* Where neighbours share a mark, it is the one that a reader is looking for: the least CPU use, and
 * the most of the rest. */
static void show_chart(struct layout *layout, const json_t *report, const struct figure *figure)
{
    const json_t *elements = json_object_get(report, "elements");
    const json_t *spread = json_object_get(json_object_get(report, "spread"), figure->key);
    bool is_share = figure->label == label_percent;
    double top = is_share ? 1 : json_get_figure(spread, "most");
    size_t n = json_array_size(elements), each = (n + STRIP_MAX - 1) / STRIP_MAX;
    if (!json_is_object(spread) || !(top > 0))
        return;
    json_auto_t *marks = json_array();
    for (size_t first = 0; first < n; first += each) {
        double value = NAN;
        for (size_t i = first; i < first + each; i++) {
            double own = json_get_figure(json_array_get(elements, i), figure->key);
            value = isnan(value) || (is_share ? own < value : own > value) ? own : value;
        }
        json_array_append_new(marks, json_pack("{s:o}", "use", json_figure(value / top)));
    }
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "%s, from 0 to %s", figure->title, figure->label(top).text);
    if (each > 1)
        buffer_printf(&text, "; each mark is the %s of %zu", is_share ? "least" : "most", each);
    layout->type->note(layout, buffer_text(&text));
    layout->type->strip(layout, figure->title, marks);
}

static void show_charts(struct layout *layout, const json_t *report)
{
    const json_t *elements = json_object_get(report, "elements");
    size_t n = json_array_size(elements);
    if (json_get_u64(report, "reported") < 2)
        return;
    json_auto_t *title =
        json_sprintf("From %s to %s", json_get_text(json_array_get(elements, 0), "element"),
                     json_get_text(json_array_get(elements, n - 1), "element"));
    layout->type->section(layout, json_string_value(title), true);
    for (size_t i = 0; i < ARRAY_SIZE(figures); i++)
        show_chart(layout, report, &figures[i]);
}

static json_t *element_row(const json_t *element)
{
    AUTO_BUFFER struct buffer state = {0}, findings = {0};
    buffer_add_text(&state, json_get_text(element, "state"));
    if (json_get_u64(element, "exit_code") > 0)
        buffer_printf(&state, " (%ju)", (uintmax_t)json_get_u64(element, "exit_code"));
    json_t *row = json_pack("[s, s]", json_get_text(element, "element"), buffer_text(&state));
    for (const struct figure *figure = figures; figure < figures + ARRAY_SIZE(figures); figure++)
        json_array_append_new(row,
                              cell_of(figure, json_get_figure(element, figure->key),
                                      label_doubt(element, label_printf("%s_", figure->key).text)));
    const json_t *names = json_object_get(element, "findings");
    buffer_add_text(&findings, json_string_value(json_array_get(names, 0)) ?: "");
    if (json_array_size(names) > 1)
        buffer_printf(&findings, " +%zu", json_array_size(names) - 1);
    json_array_append_new(row, json_string(buffer_text(&findings)));
    return row;
}

/* A heterogeneous job has few components, so it shows them all. */
static void show_elements(struct layout *layout, const json_t *report)
{
    const json_t *items = json_object_get(report, is_array(report) ? "worst" : "elements");
    size_t n =
        is_array(report) ? MIN(json_array_size(items), layout->max_rows) : json_array_size(items);
    json_t *rows =
        json_pack("[[s, s, s, s, s, s]]", is_array(report) ? "Worst" : "Component", "State",
                  figures[0].title, figures[1].title, figures[2].title, "Findings");
    for (size_t i = 0; i < n; i++)
        json_array_append_new(rows, element_row(json_array_get(items, i)));
    layout_table(layout, is_array(report) ? "Worst elements" : "Components", rows, 0);
    json_auto_t *hint = json_sprintf("'hpcctl report --job %s' shows one, and -f csv lists all.",
                                     json_get_text(json_array_get(items, 0), "element"));
    if (n > 0)
        layout->type->note(layout, json_string_value(hint));
}

static void show_findings(struct layout *layout, const json_t *report)
{
    const json_t *findings = json_object_get(report, "findings"), *finding;
    uint64_t n = json_get_u64(report, "reported");
    size_t i;
    if (n == 0)
        return;
    layout->type->section(layout, "Findings", true);
    json_array_foreach(findings, i, finding) {
        json_auto_t *title = json_sprintf("%s in %s of %s", json_get_text(finding, "title"),
                                          label_exact(json_get_u64(finding, "elements")).text,
                                          label_many(n, array_noun(report)).text);
        json_auto_t *evidence = json_sprintf("%s: %s", json_get_text(finding, "example"),
                                             json_get_text(finding, "evidence"));
        json_auto_t *shown = json_deep_copy(finding);
        json_object_set(shown, "title", title);
        json_object_set(shown, "evidence", evidence);
        layout->type->finding(layout, shown);
    }
    if (json_array_size(findings) == 0)
        layout->type->note(layout, "Nothing was found. Each one's own report says which checks "
                                   "could be made.");
}

void layout_array(struct layout *layout, const json_t *report, bool charts)
{
    show_heading(layout, report);
    show_hours(layout, report);
    if (is_array(report))
        show_spread(layout, report);
    show_elements(layout, report);
    if (is_array(report) && charts)
        show_charts(layout, report);
    show_findings(layout, report);
    layout->type->suggestion(layout, json_object_get(report, "suggest"));
    layout->type->section(layout, "Completeness", false);
    layout->type->fact(layout, "Data",
                       json_get_bool(report, "complete") ? "The totals are complete."
                                                         : "The totals are incomplete.");
    size_t i;
    const json_t *note;
    json_array_foreach(json_object_get(report, "notes"), i, note)
        layout->type->fact(layout, "", json_string_value(note));
}
