/* A comparison, laid out for people. */
#include "client/report/comparison.h"
#include "client/report/figures.h"

#define ROWS_MAX 40
#define PART_ROWS_MAX 12
#define FACTOR_FROM 2

static bool has_change(const json_t *figure, const char *change)
{
    return streq(json_get_text(figure, "change"), change);
}

static bool has_changed(const json_t *figure)
{
    return has_change(figure, "more") || has_change(figure, "less");
}

static struct label label_value(const json_t *figure, const char *side)
{
    const char *unit = json_get_text(figure, "unit");
    double value = json_get_figure(figure, side);
    if (isnan(value))
        return (struct label){"-"};
    bool counts = streq(unit, "count") || streq(unit, "calls");
    struct label label =
        streq(unit, "ns")      ? label_time(value)
        : streq(unit, "bytes") ? label_size(whole_part(value, INT64_MAX))
        : streq(unit, "share") ? label_percent(value)
        : streq(unit, "uJ")    ? label_printf("%.20s J", label_significant(value / 1e6, false).text)
        : counts               ? label_figure(value)
                               : label_printf("%.20s%s%.20s", label_significant(value, false).text,
                                *unit ? " " : "", unit);
    double error = json_get_figure(figure, label_printf("%s_stderr", side).text) / fabs(value);
    if (error > 0 && error < 1e3 && !streq(unit, "share"))
        label = label_printf("%.28s +-%.1f%%", label.text, 100 * error);
    return label_printf(
        "%s%s%.40s", json_get_bool(figure, label_printf("%s_at_least", side).text) ? ">=" : "",
        json_get_bool(figure, label_printf("%s_estimate", side).text) ? "~" : "", label.text);
}

static struct label label_change(const json_t *figure)
{
    static const char *const words[][2] = {
        {"none", "same"},        {"unknown", "not known"}, {"unlike", "counted unlike"},
        {"only-a", "only in A"}, {"only-b", "only in B"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        if (has_change(figure, words[i][0]))
            return label_printf("%s", words[i][1]);
    double ratio = json_get_figure(figure, "ratio");
    double difference = json_get_figure(figure, "difference");
    bool estimate = json_get_bool(figure, "a_estimate") || json_get_bool(figure, "b_estimate");
    struct label amount = streq(json_get_text(figure, "unit"), "share")
                              ? label_printf("%+.0f points", MIN(MAX(100 * difference, -1e9), 1e9))
                          : !(ratio >= 0) ? label_printf("%s", json_get_text(figure, "change"))
                          : ratio >= FACTOR_FROM ? label_printf("x%.20s", label_figure(ratio).text)
                                                 : label_printf("%+.0f%%", 100 * (ratio - 1));
    return label_printf("%s%.30s%s", estimate && !isnan(ratio) ? "~" : "", amount.text,
                        json_get_bool(figure, "difference_at_least") ? " or beyond" : "");
}

static json_t *title_of(const json_t *figure, bool with_section)
{
    const char *title = json_get_text(figure, "title"), *part = json_get_string(figure, "part");
    const char *section = json_get_text(figure, "section");
    if (part)
        return json_sprintf("%s%s: %s",
                            !with_section             ? ""
                            : streq(section, "steps") ? "Step "
                                                      : "Region ",
                            part, title);
    return json_sprintf("%s%s", with_section && streq(section, "shares") ? "Share: " : "", title);
}

static void add_row(json_t *rows, const json_t *figure, bool with_section)
{
    json_array_append_new(rows, json_pack("[o, o, o, s]", title_of(figure, with_section),
                                          json_text(label_value(figure, "a").text),
                                          json_text(label_value(figure, "b").text),
                                          label_change(figure).text));
}

static json_t *begin_rows(const char *title)
{
    return json_pack("[[s, s, s, s]]", title, "A", "B", "Change");
}

static void show_lead(struct layout *layout, const json_t *comparison)
{
    json_t *rows = begin_rows("Biggest changes"), *figure;
    size_t i;
    json_array_foreach(json_object_get(comparison, "figures"), i, figure)
        if (streq(json_get_text(figure, "section"), "size")
                ? !has_change(figure, "none")
                : !json_get_string(figure, "part") &&
                      streq(json_get_text(figure, "name"), "elapsed_ns"))
            add_row(rows, figure, true);
    json_array_foreach(json_object_get(comparison, "biggest"), i, figure)
        add_row(rows, figure, true);
    layout_table(layout, "Biggest changes", rows, 0);
    if (i == 0)
        layout->type->note(layout, "Nothing else is known to have changed by much.");
}

static void show_findings(struct layout *layout, const json_t *comparison)
{
    const json_t *findings = json_object_get(comparison, "findings"), *finding;
    size_t i;
    layout->type->section(layout, "Findings", true);
    json_array_foreach(findings, i, finding) {
        bool in_b = json_is_true(json_object_get(finding, "b")),
             unknown = has_change(finding, "unknown");
        json_auto_t *text = json_sprintf("%s. %s%s", json_get_text(finding, "title"),
                                         json_get_text(finding, "evidence"),
                                         unknown ? " The other run was not checked for it." : "");
        layout->type->fact(layout,
                           has_change(finding, "stayed") ? "In both"
                           : unknown                     ? in_b ? "In B" : "In A"
                           : in_b                        ? "New in B"
                                                         : "Gone in B",
                           json_string_value(text));
    }
    size_t unchecked =
        json_array_size(json_object_get(json_object_get(comparison, "a"), "unchecked")) +
        json_array_size(json_object_get(json_object_get(comparison, "b"), "unchecked"));
    if (i == 0)
        layout->type->note(layout, unchecked == 0 ? "Nothing was found in either."
                                                  : "Nothing was found, but not every check could "
                                                    "be made. 'hpcctl report' says why.");
}

/* A part has many figures, so only the times and what has changed get a row. */
static bool is_worth_a_row(const json_t *figure)
{
    const char *name = json_get_text(figure, "name");
    if (!json_get_string(figure, "part"))
        return json_get_figure(figure, "a") != 0 || json_get_figure(figure, "b") != 0;
    return has_changed(figure) || streq(name, "elapsed_ns") || streq(name, "max_wall_ns") ||
           (streq(json_get_text(figure, "section"), "programs") &&
            fmax(json_get_figure(figure, "a"), json_get_figure(figure, "b")) > 1e8);
}

/* Where not all fit, those that have changed go first. */
static void show_section(struct layout *layout, const json_t *figures, const char *section,
                         const char *title)
{
    json_auto_t *chosen = json_array();
    json_t *rows = begin_rows(title), *figure;
    size_t i, n_changed = 0, most = ROWS_MAX;
    json_array_foreach(figures, i, figure)
        if (streq(json_get_text(figure, "section"), section) && is_worth_a_row(figure)) {
            json_array_append(chosen, figure);
            n_changed += has_changed(figure);
            most = json_get_string(figure, "part") ? PART_ROWS_MAX : most;
        }
    size_t spare = most - MIN(n_changed, most), n = 0;
    json_array_foreach(chosen, i, figure) {
        if (n == most || (!has_changed(figure) && spare == 0))
            continue;
        spare -= !has_changed(figure);
        n++;
        add_row(rows, figure, false);
    }
    layout_table(layout, title, rows, json_array_size(chosen) - n);
}

void layout_comparison(struct layout *layout, const json_t *comparison,
                       json_t *const reports[SIDES])
{
    static const char *const sections[][2] = {
        {"time", "Time"},
        {"shares", "Where the time went"},
        {"memory", "Memory"},
        {"io", "I/O"},
        {"counters", "Events and metrics"},
        {"other", "Other measurements"},
        {"programs", "Programs"},
        {"steps", "Steps"},
        {"regions", "Regions"},
    };
    for (size_t i = 0; i < SIDES; i++) {
        const json_t *side = json_object_get(comparison, side_keys[i]);
        uint64_t n = json_get_u64(side, "runs");
        json_auto_t *name = json_sprintf(
            "%c: %s%s", "AB"[i], json_get_text(side, "source"),
            n > 1 ? label_printf(", the mean of %ju runs. The last:", (uintmax_t)n).text : "");
        layout->type->section(layout, json_string_value(name), true);
        layout_heading(layout, reports[i]);
    }
    show_lead(layout, comparison);
    show_findings(layout, comparison);
    for (size_t i = 0; i < ARRAY_SIZE(sections); i++)
        show_section(layout, json_object_get(comparison, "figures"), sections[i][0],
                     sections[i][1]);
    layout->type->section(layout, "Notes", false);
    layout->type->note(layout, "~ is an estimate, and >= a lower bound. \"same\" means within what "
                               "sampling, or another run of the same work, can explain.");
}
