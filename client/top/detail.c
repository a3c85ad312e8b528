/* One job: its summary so far, beside the rates of the latest stretch. */
#include <math.h>
#include <stdio.h>

#include "client/render/render.h"
#include "client/render/resources.h"
#include "client/render/series.h"
#include "client/render/usage.h"
#include "client/top/grid.h"
#include "client/top/view.h"
#include "record/metrics.h"

#define CPU_CELL_WIDTH 22
#define PARTS_COLUMNS_MAX 16

struct detail {
    const json_t *summary;
    const json_t *before;      /* or NULL */
    const struct top_row *row; /* NULL once the job has ended */
    json_t *stretch;           /* the row's, with metrics; or NULL */
    struct series_list series; /* those that can be counted */
    const char *clock;         /* the event that is CPU time, or NULL */
    const char *parts;         /* "steps" or "regions", while those are drawn */
    json_t **processes;        /* likewise */
};

static void add_metrics(struct detail *detail)
{
    const char *names[EVENTS_MAX];
    double values[EVENTS_MAX];
    size_t n = 0;
    for (; n < MIN(detail->series.n, EVENTS_MAX); n++) {
        const struct series *event = &detail->series.items[n];
        if (event->kind == SERIES_METRIC)
            break;
        const json_t *count = series_value(event, detail->stretch);
        names[n] = event->name;
        values[n] = json_is_number(count) ? json_number_value(count) * event->scale : NAN;
    }
    CLEANUP(metrics_free) struct metrics metrics = {0};
    metrics_compile(detail->summary, names, n, &metrics);
    json_t *results = json_object();
    double seconds = (double)json_get_u64(detail->stretch, "dt_ns") / 1e9;
    for (size_t i = 0; i < metrics.n; i++)
        json_object_set_new(results, metrics.names[i],
                            json_real(formula_evaluate(&metrics.formulas[i], values, seconds)));
    json_object_set_new(detail->stretch, "metrics", results);
}

static void draw_identity(const struct detail *detail, struct page *page)
{
    const json_t *summary = detail->summary;
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "job %s", json_get_text(summary, "job"));
    page_paragraph(page, STYLE_BOLD, buffer_text(&text));
    buffer_clear(&text);
    buffer_printf(&text, "run %ju", (uintmax_t)json_get_u64(summary, "run"));
    if (detail->row && *detail->row->user)
        buffer_printf(&text, ", user %s", detail->row->user);
    buffer_add_text(&text, ", started ");
    render_time(json_get_u64(summary, "start_us"), true, &text);
    const char *end = json_get_string(summary, "end"), *key;
    buffer_printf(&text, ", %s%s%s %s", end ? "ended (" : "running for", end ?: "",
                  end ? ") after" : "", label_duration(json_get_u64(summary, "elapsed_ns")).text);
    json_t *value;
    json_object_foreach(json_object_get(summary, "labels"), key, value)
        buffer_printf(&text, ", %s=%s", key, json_string_value(value) ?: "");
    page_paragraph(page, STYLE_PLAIN, buffer_text(&text));
}

static void draw_lines(struct page *page, enum style style, struct buffer *text)
{
    char *rest = text->size > 0 ? (char *)buffer_text(text) : NULL;
    for (const char *line; (line = strsep(&rest, "\n")) && *line;)
        page_paragraph(page, style, line);
    buffer_clear(text);
}

static void draw_completeness(const json_t *summary, struct page *page)
{
    AUTO_BUFFER struct buffer text = {0};
    if (json_get_bool(summary, "complete"))
        page_paragraph(page, STYLE_GOOD,
                       json_object_size(json_object_get(summary, "coverage")) > 0
                           ? "complete, with estimates (~)"
                           : "complete: all of its run has been counted");
    render_flaws(summary, &text);
    draw_lines(page, STYLE_WARNING, &text);
    render_unavailable(summary, &text);
    draw_lines(page, STYLE_FAINT, &text);
}

static void draw_use(const struct detail *detail, struct page *page)
{
    AUTO_BUFFER struct buffer text = {0};
    render_usage(detail->summary, &text);
    json_auto_t *lines = resources_describe(detail->summary, false);
    if (text.size == 0)
        return;
    page_end_line(page);
    const struct top_row *row = detail->row;
    if (row) {
        size_t given = usage_cpus_given(detail->summary);
        page_printf(page, STYLE_BOLD, "%s", figure_label(row->figures[BY_CPUS], BY_CPUS).text);
        if (given > 0)
            page_printf(page, STYLE_BOLD, " of %zu", given);
        page_printf(page, STYLE_BOLD, " CPU%s now  ", given == 1 ? "" : "s");
        page_sparkline(page, &row->history, row->figures[BY_GIVEN].value,
                       MIN(page->width - page->column, row->history.n));
        page_end_line(page);
    }
    draw_lines(page, STYLE_PLAIN, &text);
    size_t i;
    const json_t *line;
    json_array_foreach(lines, i, line) {
        buffer_printf(&text, "%-*s %s", RESOURCE_LABEL_WIDTH, json_get_text(line, "label"),
                      json_get_text(line, "text"));
        page_paragraph(page, STYLE_PLAIN, buffer_text(&text));
        buffer_clear(&text);
    }
}

enum {
    EVENT_NAME,
    EVENT_NOW,
    EVENT_AVERAGE,
    EVENT_UNIT,
    EVENT_TOTAL,
    EVENT_COVERAGE
};

static void event_cell(const void *context, size_t row, int id, struct grid_cell *cell)
{
    const struct detail *detail = context;
    const struct series *series = &detail->series.items[row];
    const json_t *summary = detail->summary;
    const json_t *coverage = json_object_get(json_object_get(summary, "coverage"), series->name);
    bool metric = series->kind == SERIES_METRIC;
    if (id == EVENT_NAME) {
        buffer_add_text(cell->text, series->name);
        cell->style = metric ? STYLE_ACCENT : STYLE_PLAIN;
    } else if (id == EVENT_NOW && !json_object_get(summary, "end")) {
        series_add_marked(series, detail->stretch, series_rate, cell->text);
    } else if (id == EVENT_AVERAGE) {
        series_add_marked(series, summary, series_rate, cell->text);
    } else if (id == EVENT_UNIT) {
        buffer_add_text(cell->text, series_rate_unit(series).text);
        cell->style = STYLE_FAINT;
    } else if (id == EVENT_TOTAL && !metric) {
        series_add_marked(series, summary, series_total, cell->text);
    } else if (id == EVENT_COVERAGE && coverage && !metric) {
        buffer_printf(cell->text, "%d%%", (int)(json_number_value(coverage) * 100));
    }
}

static void draw_grid(const struct detail *detail, struct page *page, struct grid grid)
{
    grid.selected = SIZE_MAX;
    grid.context = detail;
    if (grid.n_rows == 0)
        return;
    page_end_line(page);
    grid_draw(&grid, page);
}

static void draw_events(const struct detail *detail, struct page *page)
{
    struct table_column columns[] = {
        {"EVENT", TABLE_TEXT, .least = 16, .most = 255, .id = EVENT_NAME},
        {"NOW", TABLE_NUMBER, .least = 8, .rank = 1, .id = EVENT_NOW, .optional = true},
        {"AVERAGE", TABLE_NUMBER, .least = 8, .rank = 3, .id = EVENT_AVERAGE},
        {"", TABLE_TEXT, .least = 24, .rank = 2, .id = EVENT_UNIT},
        {"TOTAL", TABLE_NUMBER, .least = 11, .rank = 4, .id = EVENT_TOTAL},
        {"COUNTED", TABLE_NUMBER, .rank = 5, .id = EVENT_COVERAGE, .optional = true},
    };
    draw_grid(detail, page,
              (struct grid){columns, ARRAY_SIZE(columns), detail->series.n, .cell = event_cell});
}

/* The member of that list which has the same `key`, looked for at `guess` first. */
static const json_t *counterpart(const json_t *list, const json_t *item, const char *key,
                                 size_t guess)
{
    for (size_t i = 0, n = json_array_size(list); i < n; i++) {
        const json_t *other = json_array_get(list, (guess + i) % n);
        if (json_equal(json_object_get(other, key), json_object_get(item, key)))
            return other;
    }
    return NULL;
}

/* The CPUs that a time in nanoseconds has kept busy: since the summary before, or if the job has
 * ended, on average. */
static struct figure busy(const struct detail *detail, const json_t *now, const json_t *before)
{
    bool ended = json_object_get(detail->summary, "end");
    double span = (double)json_get_u64(detail->summary, "elapsed_ns") -
                  (ended ? 0 : (double)json_get_u64(detail->before, "elapsed_ns"));
    double used = json_number_value(now) - (ended ? 0 : json_number_value(before));
    bool known = json_is_integer(now) && (ended || (detail->stretch && json_is_integer(before)));
    return (struct figure){known && span > 0 && used >= 0 ? used / span : NAN, .applies = true};
}

static const json_t *clock_of(const struct detail *detail, const json_t *item, const char *member)
{
    return json_object_get(json_object_get(item, member), detail->clock ?: "");
}

static void draw_cpus(const struct detail *detail, struct page *page)
{
    const json_t *rows = json_object_get(detail->summary, "cpu_totals"), *row;
    if (!detail->clock || json_array_size(rows) == 0)
        return;
    page_end_line(page);
    page_printf(page, STYLE_BOLD, "USE OF EACH CPU, %s",
                json_object_get(detail->summary, "end") ? "ON AVERAGE" : "NOW");
    size_t i, across = MAX(MIN(page->width / CPU_CELL_WIDTH, 8), 1);
    json_array_foreach(rows, i, row) {
        const json_t *earlier =
            counterpart(json_object_get(detail->before, "cpu_totals"), row, "cpu", i);
        struct figure share =
            busy(detail, clock_of(detail, row, "counts"), clock_of(detail, earlier, "counts"));
        if (i % across == 0)
            page_end_line(page);
        page_printf(page, STYLE_PLAIN, "%3ju ", (uintmax_t)json_get_u64(row, "cpu"));
        page_bar(page, share.value, 10);
        page_printf(page, STYLE_PLAIN, "%5s", figure_label(share, BY_USE).text);
        page_cell(page, STYLE_PLAIN, "", 3, false);
    }
    page_end_line(page);
}

/* A column with an id from 0 up is for that series. */
enum {
    PART_NAME = -8,
    PART_BUSY,
    PART_ELAPSED,
    PART_CALLS,
    PART_OPEN,
    PART_THREADS,
    PART_WALL,
    PART_CPU,
};

static void add_member(struct grid_cell *cell, const json_t *part, const char *key,
                       struct label (*label)(uint64_t))
{
    bool known = json_is_integer(json_object_get(part, key));
    buffer_add_text(cell->text, known ? label(json_get_u64(part, key)).text : "?");
}

static void part_cell(const void *context, size_t row, int id, struct grid_cell *cell)
{
    const struct detail *detail = context;
    const json_t *part = json_array_get(json_object_get(detail->summary, detail->parts), row);
    if (id == PART_NAME) {
        buffer_add_text(cell->text, json_get_string(part, "step") ?: json_get_text(part, "region"));
    } else if (id == PART_BUSY && detail->clock && !json_object_get(detail->summary, "end")) {
        const json_t *earlier =
            counterpart(json_object_get(detail->before, "steps"), part, "step", row);
        struct figure cpus =
            busy(detail, clock_of(detail, part, "totals"), clock_of(detail, earlier, "totals"));
        buffer_add_text(cell->text, figure_label(cpus, BY_CPUS).text);
    } else if (id == PART_ELAPSED) {
        add_member(cell, part, "elapsed_ns", label_duration);
    } else if (id == PART_WALL || id == PART_CPU) {
        add_member(cell, part, id == PART_WALL ? "max_wall_ns" : "cpu_ns", label_duration);
    } else if (id == PART_CALLS || id == PART_OPEN || id == PART_THREADS) {
        add_member(cell, part,
                   id == PART_CALLS  ? "calls"
                   : id == PART_OPEN ? "open"
                                     : "threads",
                   label_exact);
    } else if (id >= 0 && series_value(&detail->series.items[id], part)) {
        series_add_marked(&detail->series.items[id], part, series_total, cell->text);
    }
}

/* `columns` has room for PARTS_COLUMNS_MAX. Metrics say more than counts, and so are kept longer.
 */
static void draw_parts(struct detail *detail, struct page *page, const char *parts,
                       struct table_column *columns)
{
    size_t n = 0;
    while (columns[n].title)
        n++;
    for (int counts = 0; counts <= 1; counts++) {
        for (size_t i = 0; i < detail->series.n && n < PARTS_COLUMNS_MAX; i++) {
            const struct series *series = &detail->series.items[i];
            if (counts != (series->kind == SERIES_TIME || series->kind == SERIES_METRIC))
                columns[n++] = (struct table_column){series->name, TABLE_NUMBER, .rank = 9,
                                                     .id = (int)i, .optional = true};
        }
    }
    detail->parts = parts;
    size_t n_rows = json_array_size(json_object_get(detail->summary, parts));
    draw_grid(detail, page, (struct grid){columns, n, n_rows, .cell = part_cell});
}

static void draw_steps_and_regions(struct detail *detail, struct page *page)
{
    struct table_column steps[PARTS_COLUMNS_MAX] = {
        {"STEP", TABLE_TEXT, .least = 20, .most = 255, .id = PART_NAME},
        {"CPUS NOW", TABLE_NUMBER, .rank = 1, .id = PART_BUSY, .optional = true},
        {"ELAPSED", TABLE_NUMBER, .rank = 2, .id = PART_ELAPSED},
    };
    struct table_column regions[PARTS_COLUMNS_MAX] = {
        {"REGION", TABLE_TEXT, .least = 20, .most = 255, .id = PART_NAME},
        {"CALLS", TABLE_NUMBER, .rank = 2, .id = PART_CALLS},
        {"THREADS", TABLE_NUMBER, .rank = 4, .id = PART_THREADS},
        {"IN IT NOW", TABLE_NUMBER, .rank = 5, .id = PART_OPEN},
        {"LONGEST THREAD", TABLE_NUMBER, .rank = 1, .id = PART_WALL},
        {"CPU TIME", TABLE_NUMBER, .rank = 3, .id = PART_CPU},
    };
    draw_parts(detail, page, "steps", steps);
    draw_parts(detail, page, "regions", regions);
    AUTO_BUFFER struct buffer notes = {0};
    render_region_notes(detail->summary, &notes);
    draw_lines(page, STYLE_WARNING, &notes);
}

enum {
    PROCESS_PID,
    PROCESS_NAME,
    PROCESS_STATE,
    PROCESS_CPU,
    PROCESS_CPUS,
    PROCESS_THREADS,
    PROCESS_TIME,
    PROCESS_MEMORY,
};

static const char *state_name(const char *letter)
{
    static const char *const names[][2] = {{"R", "running"}, {"S", "sleeping"}, {"D", "blocked"},
                                           {"T", "stopped"}, {"t", "traced"},   {"Z", "zombie"}};
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (streq(letter, names[i][0]))
            return names[i][1];
    return letter;
}

static struct label label_plain(uint64_t number)
{
    return label_printf("%ju", (uintmax_t)number);
}

static void process_cell(const void *context, size_t row, int id, struct grid_cell *cell)
{
    const json_t *process = ((const struct detail *)context)->processes[row];
    const char *state = json_get_text(process, "state");
    if (id == PROCESS_NAME || id == PROCESS_CPUS) {
        buffer_add_text(cell->text, json_get_text(process, id == PROCESS_NAME ? "name" : "cpus"));
    } else if (id == PROCESS_STATE) {
        buffer_add_text(cell->text, state_name(state));
        cell->style = streq(state, "R")   ? STYLE_GOOD
                      : streq(state, "S") ? STYLE_FAINT
                                          : STYLE_WARNING;
    } else if (id == PROCESS_TIME) {
        add_member(cell, process, "cpu_ns", label_duration);
    } else if (id == PROCESS_MEMORY) {
        add_member(cell, process, "memory_bytes", label_size);
    } else {
        add_member(cell, process,
                   id == PROCESS_PID   ? "pid"
                   : id == PROCESS_CPU ? "cpu"
                                       : "threads",
                   label_plain);
    }
}

static int by_pid(const void *left, const void *right)
{
    uint64_t a = json_get_u64(*(json_t *const *)left, "pid");
    uint64_t b = json_get_u64(*(json_t *const *)right, "pid");
    return (a > b) - (a < b);
}

/* By pid, so that rows stay in their places and ranks in their order. */
static void draw_processes(struct detail *detail, struct page *page, const json_t *answer)
{
    struct table_column columns[] = {
        {"PID", TABLE_NUMBER, .id = PROCESS_PID},
        {"PROCESS", TABLE_TEXT, .least = 10, .most = 64, .id = PROCESS_NAME},
        {"STATE", TABLE_TEXT, .least = 8, .most = 8, .rank = 1, .id = PROCESS_STATE},
        {"ON CPU", TABLE_NUMBER, .rank = 2, .id = PROCESS_CPU},
        {"MAY USE", TABLE_TEXT, .least = 10, .most = 64, .rank = 3, .id = PROCESS_CPUS},
        {"THREADS", TABLE_NUMBER, .rank = 6, .id = PROCESS_THREADS},
        {"CPU TIME", TABLE_NUMBER, .rank = 4, .id = PROCESS_TIME},
        {"RESIDENT", TABLE_NUMBER, .rank = 5, .id = PROCESS_MEMORY},
    };
    const json_t *processes = json_object_get(answer, "processes");
    size_t n = json_array_size(processes);
    AUTO_FREE json_t **order = detail->processes = array_new(n, sizeof(json_t *));
    for (size_t i = 0; i < n; i++)
        order[i] = json_array_get(processes, i);
    qsort(order, n, sizeof(json_t *), by_pid);
    draw_grid(detail, page, (struct grid){columns, ARRAY_SIZE(columns), n, .cell = process_cell});
    if (json_get_bool(answer, "more"))
        page_paragraph(page, STYLE_FAINT, "the job has more processes than these");
}

static void drop_unavailable(struct series_list *list)
{
    size_t n = 0;
    for (size_t i = 0; i < list->n; i++)
        if (!list->items[i].unavailable)
            list->items[n++] = list->items[i];
    list->n = n;
}

void view_draw_detail(const struct view *view, struct page *page)
{
    const struct poller *poller = view->poller;
    if (!poller->summary) {
        page_paragraph(page, STYLE_PLAIN,
                       *poller->no_summary.text ? poller->no_summary.text : "asking hpcd...");
        return;
    }
    const json_t *totals = json_object_get(poller->summary, "totals");
    struct detail detail = {
        .summary = poller->summary,
        .before = poller->last_summary,
        .clock = top_find_event(totals, "task-clock") ?: top_find_event(totals, "cpu-clock"),
    };
    for (size_t i = 0; i < poller->jobs.n && !json_object_get(detail.summary, "end"); i++)
        if (streq(poller->jobs.items[i].job.watch, json_get_text(detail.summary, "watch")))
            detail.row = &poller->jobs.items[i];
    series_list_make(detail.summary, detail.summary, &detail.series);
    detail.stretch = detail.row ? top_row_stretch(detail.row) : NULL;
    add_metrics(&detail);
    drop_unavailable(&detail.series);

    draw_identity(&detail, page);
    draw_completeness(detail.summary, page);
    draw_use(&detail, page);
    draw_events(&detail, page);
    draw_cpus(&detail, page);
    draw_steps_and_regions(&detail, page);
    draw_processes(&detail, page, poller->processes);
    json_decref(detail.stretch);
    series_list_free(&detail.series);
}
