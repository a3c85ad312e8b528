#include "client/report/page.h"

#include "client/report/charts.h"
#include "client/report/figures.h"
#include "client/report/html.h"
#include "client/report/roofline.h"
#include "client/report/time_chart.h"
#include "client/report/topdown.h"

#define FUNCTIONS_SHOWN 10
#define GRID_LABELS_MAX 16
#define GRID_SIZE_MAX 200000 /* bytes. A grid that takes more has only its last row */

struct page {
    struct layout layout;
    struct buffer *out;
    bool in_section;
};

static struct buffer *out_of(struct layout *layout)
{
    return CONTAINER_OF(layout, struct page, layout)->out;
}

static void draw_title(struct layout *layout, const char *title, const char *detail)
{
    struct buffer *out = out_of(layout);
    buffer_add_text(out,
                    "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
                    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
                    "style-src 'unsafe-inline'; img-src data:\">\n"
                    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                    "<link rel=\"icon\" href=\"data:,\">\n");
    html_add_between(out, "<title>", title, HTML_TEXT_MAX, "</title>\n<style>\n");
    for (const char *const *line = page_style; *line; line++)
        buffer_add_text(out, *line);
    html_add_between(out, "</style></head>\n<body><header><h1>", title, HTML_TEXT_MAX, "</h1>");
    html_add_between(out, "<p>", detail, HTML_TEXT_MAX, "</p></header>\n<main>");
}

static void open_section(struct page *page, const char *title, bool wide)
{
    buffer_printf(page->out, "%s<section%s>", page->in_section ? "</section>\n" : "",
                  wide ? " class=\"wide\"" : "");
    html_add_between(page->out, "<h2>", title, HTML_NAME_MAX, "</h2>");
    page->in_section = true;
}

static void draw_section(struct layout *layout, const char *title, bool needed)
{
    open_section(CONTAINER_OF(layout, struct page, layout), title, needed);
}

static void open_row(struct buffer *out, const char *label)
{
    html_add_between(out, "<div class=\"row\"><span>", label, HTML_NAME_MAX, "</span>");
}

static void draw_fact(struct layout *layout, const char *label, const char *text)
{
    open_row(out_of(layout), label);
    html_add_between(out_of(layout), "<p>", text, HTML_TEXT_MAX, "</p></div>\n");
}

static void draw_bar(struct layout *layout, const char *label, double share, const char *text)
{
    struct buffer *out = out_of(layout);
    if (isnan(share)) {
        draw_fact(layout, label, *text ? text : "not known");
        return;
    }
    open_row(out, label);
    buffer_printf(out, "<div class=\"bar\"><i style=\"width:%.1f%%\"></i></div>",
                  100 * MIN(share, 1));
    html_add_between(out, "<b>", label_percent(share).text, HTML_NAME_MAX, "</b>");
    html_add_between(out, *text ? "<small>" : "", text, HTML_TEXT_MAX,
                     *text ? "</small></div>\n" : "</div>\n");
}

static void draw_strip(struct layout *layout, const char *label, const json_t *items)
{
    struct buffer *out = out_of(layout);
    buffer_printf(
        out,
        "<svg class=\"strip\" viewBox=\"0 0 %zu 100\" preserveAspectRatio=\"none\" role=\"img\"",
        json_array_size(items));
    html_add_between(out, " aria-label=\"", label, HTML_NAME_MAX, "\"><path d=\"");
    for (size_t i = 0; i < json_array_size(items); i++) {
        double use = json_get_figure(json_array_get(items, i), "use");
        if (!isnan(use))
            buffer_printf(out, "M%zu.5 100v-%.0f", i, MAX(100 * MIN(use, 1), 2));
    }
    buffer_add_text(out, "\"/></svg>\n");
}

static void draw_table(struct layout *layout, const json_t *rows)
{
    struct buffer *out = out_of(layout);
    size_t i, column;
    const json_t *row, *cell;
    buffer_add_text(out, "<div class=\"table\"><table>");
    json_array_foreach(rows, i, row) {
        buffer_add_text(out, "<tr>");
        json_array_foreach(row, column, cell)
            html_add_between(out, i == 0 ? "<th>" : "<td>", json_string_value(cell) ?: "",
                             HTML_NAME_MAX, i == 0 ? "</th>" : "</td>");
        buffer_add_text(out, "</tr>\n");
    }
    buffer_add_text(out, "</table></div>");
}

static void draw_finding(struct layout *layout, const json_t *finding)
{
    struct buffer *out = out_of(layout);
    html_add_between(out, "<div class=\"finding\"><h3>", json_get_text(finding, "title"),
                     HTML_NAME_MAX, "</h3>");
    html_add_between(out, "<p>", json_get_text(finding, "evidence"), HTML_TEXT_MAX, "</p>");
    html_add_between(out, "<p><b>Next:</b> ", json_get_text(finding, "next"), HTML_TEXT_MAX,
                     "</p>");
    const char *command = json_get_string(finding, "command");
    const char *link = json_get_string(finding, "link");
    if (command)
        html_add_between(out, "<p><b>Try:</b> <code>", command, HTML_TEXT_MAX, "</code></p>");
    if (link) {
        html_add_between(out, "<p><b>See:</b> <a href=\"", link, HTML_TEXT_MAX, "\">");
        html_add_between(out, "", link, HTML_TEXT_MAX, "</a></p>");
    }
    buffer_add_text(out, "</div>\n");
}

static void draw_note(struct layout *layout, const char *text)
{
    html_add_between(out_of(layout), "<p class=\"note\">", text, HTML_TEXT_MAX, "</p>\n");
}

static void draw_cells(struct buffer *out, const char *label, const char *cells, bool labelled)
{
    html_add_between(out, "<span>", labelled ? label : "", HTML_NAME_MAX, "</span>");
    html_add_between(out, "<div title=\"", label, HTML_NAME_MAX, "\">");
    for (size_t n; *cells; cells += n) {
        n = strspn(cells, (char[]){*cells, 0});
        buffer_printf(out, "<i class=\"%s\" style=\"flex:%zu\"></i>",
                      *cells == '!'   ? "wasted"
                      : *cells == '+' ? "h3"
                      : *cells == '#' ? "used"
                                      : "h0",
                      n);
    }
    buffer_add_text(out, "</div>\n");
}

static void draw_grid(struct layout *layout, const json_t *rows, const char *all)
{
    struct buffer *out = out_of(layout);
    size_t n = json_array_size(rows), step = 1 + (n - MIN(n, 1)) / GRID_LABELS_MAX,
           before = out->size;
    for (size_t i = 0; i < n && out->size - before < GRID_SIZE_MAX; i++) {
        const json_t *row = json_array_get(rows, i);
        if (i == 0)
            buffer_printf(out, "<div class=\"cores\" style=\"--n:%zu;--row:%.2fpx\">", strlen(all),
                          18.0 / (double)step);
        draw_cells(out, json_string_value(json_array_get(row, 0)) ?: "",
                   json_string_value(json_array_get(row, 1)) ?: "", i % step == 0);
    }
    buffer_add_text(out, n > 0 ? "</div>" : "");
    if (n == 0 || out->size - before >= GRID_SIZE_MAX) {
        out->size = before;
        n = 0;
    }
    if (n != 1) {
        buffer_printf(out, "<div class=\"cores\" style=\"--n:%zu;--row:18px\">", strlen(all));
        draw_cells(out, "all ranks", all, true);
        buffer_add_text(out, "</div>");
    }
    buffer_add_text(out, "<p class=\"legend\"><span><i class=\"used\"></i>&nbsp;not shared</span>"
                         "<span><i class=\"h3\"></i>&nbsp;shares a core</span>"
                         "<span><i class=\"wasted\"></i>&nbsp;shares a CPU</span></p>\n");
}

static void draw_suggestion(struct layout *layout, const json_t *suggest)
{
    const json_t *lines = json_object_get(suggest, "lines"), *item;
    const json_t *notes = json_object_get(suggest, "notes");
    size_t i, n = json_array_size(lines);
    if (n + json_array_size(notes) > 0)
        draw_section(layout, "Next time", true);
    json_array_foreach(lines, i, item)
        html_add_between(out_of(layout), i == 0 ? "<pre>" : "", json_string_value(item),
                         HTML_TEXT_MAX, i == n - 1 ? "\n</pre>" : "\n");
    json_array_foreach(notes, i, item)
        draw_note(layout, json_string_value(item));
}

static void explain(struct page *page, const char *markup)
{
    buffer_printf(page->out, "<p>%s</p>\n", markup);
}

static void explain_no_samples(struct page *page, bool is_job)
{
    explain(page, "There are no time series or heat map here: the data hold at most one sample.");
    explain(page, is_job ? "The job may have been too brief, or its samples may have left the log. "
                           "The other nodes of a running job give theirs once it has ended."
                         : "Record with an interval: "
                           "<code>hpcctl run -I 1s --per-cpu -f json -o FILE -- COMMAND</code>");
}

static void draw_timeline(struct page *page, const struct timeline *timeline, bool is_job)
{
    open_section(page, "Over time", true);
    if (!timeline->has_samples) {
        explain_no_samples(page, is_job);
        return;
    }
    charts_draw_curves(timeline, page->out);
    const struct heat *heat = &timeline->heat;
    open_section(page, heat->curve && !heat->by_cpu ? "Nodes over time" : "CPUs over time", true);
    if (heat->curve)
        charts_draw_heat(timeline, page->out);
    else
        explain(page, "There is no heat map here: the samples are not by CPU. Count with "
                      "<code>--per-cpu</code> to get one.");
}

/* `key` is "function" or "library". */
static void draw_profile(struct page *page, struct profile *profile, const char *title,
                         const char *key)
{
    json_auto_t *items = profile_functions(profile);
    json_auto_t *rows = json_pack("[[s, s, s]]", title, "Itself", "With its calls");
    for (size_t i = 0; i < MIN(json_array_size(items), FUNCTIONS_SHOWN); i++) {
        const json_t *item = json_array_get(items, i);
        if (json_get_u64(item, "samples") > 0)
            json_array_append_new(rows,
                                  json_pack("[s, s, s]", json_get_text(item, key),
                                            label_percent(json_get_figure(item, "self")).text,
                                            label_percent(json_get_figure(item, "total")).text));
    }
    if (json_array_size(rows) > 1)
        draw_table(&page->layout, rows);
}

/* A row for each rank, with the two libraries that come first in it. */
static void draw_ranks_libraries(struct page *page, struct profile *profile)
{
    json_auto_t *items = profile_functions(profile);
    json_auto_t *rows = json_pack("[[s, s, s]]", "Rank", "Mostly in", "Then in");
    json_t *row = NULL, *item;
    size_t i;
    json_array_foreach(items, i, item) {
        uint64_t rank = json_get_u64(item, "rank");
        if (i == 0 || rank != json_get_u64(json_array_get(items, i - 1), "rank")) {
            if (json_array_size(rows) > page->layout.max_rows)
                break;
            json_array_append_new(
                rows, row = json_pack("[o, s, s]", json_sprintf("%ju", (uintmax_t)rank), "", ""));
        }
        size_t cell = *json_string_value(json_array_get(row, 1)) ? 2 : 1;
        if (!*json_string_value(json_array_get(row, cell)) && json_get_u64(item, "samples") > 0)
            json_array_set_new(row, cell,
                               json_sprintf("%s %s", json_get_text(item, "library"),
                                            label_percent(json_get_figure(item, "self")).text));
    }
    if (json_array_size(rows) > 2)
        draw_table(&page->layout, rows);
}

static void draw_stacks(struct page *page, struct flame *flame)
{
    if (flame->n_stacks + flame->n_others == 0)
        return;
    open_section(page, "Where in the code", true);
    AUTO_BUFFER struct buffer note = {0};
    buffer_printf(&note, "From %s of %s. ", label_many(flame->n_stacks, "stack").text,
                  json_string_value(flame->event) ?: "");
    address_space_describe_chains(&flame->space, &note);
    buffer_add_text(
        &note, flame->n_others > 0 ? ". There are stacks of other events, which -e chooses." : ".");
    draw_note(&page->layout, buffer_text(&note));
    flame_draw(flame, page->out);
    draw_profile(page, &flame->functions, "Function", "function");
    draw_profile(page, &flame->libraries, "Library", "library");
    draw_ranks_libraries(page, &flame->ranks);
}

struct layout *page_open(struct buffer *out)
{
    static const struct layout_type type = {draw_title, draw_section, draw_fact,    draw_bar,
                                            draw_strip, draw_table,   draw_finding, draw_suggestion,
                                            draw_note,  draw_grid};
    struct page *page = malloc(sizeof(*page));
    *page = (struct page){.layout = {.type = &type, .max_bars = 8, .max_rows = 50}, .out = out};
    return &page->layout;
}

void page_close(struct layout *layout)
{
    buffer_add_text(out_of(layout), "</section></main>\n<footer>Made by hpcctl " PACKAGE_VERSION
                                    "</footer></body></html>\n");
    free(CONTAINER_OF(layout, struct page, layout));
}

void page_draw(const json_t *report, struct timeline *timeline, struct buffer *out)
{
    struct layout *layout = page_open(out);
    struct page *page = CONTAINER_OF(layout, struct page, layout);
    layout_heading(layout, report);
    if (json_is_object(json_object_get(report, "time"))) {
        open_section(page, "Where the time went", true);
        time_chart_draw(report, timeline->nodes, out);
    }
    layout_findings(layout, report);
    layout_usage(layout, report);
    layout_ranks(layout, report);
    layout_topdown(layout, report);
    layout_roofline(layout, report);
    roofline_draw(report, out);
    draw_timeline(page, timeline, json_get_string(report, "job"));
    draw_stacks(page, &timeline->flame);
    layout_measures(layout, report);
    layout_notes(layout, report);
    page_close(layout);
}
