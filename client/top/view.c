/* The frame of every screen: a headline, a warning if the daemon is away, and a line of keys. */
#include "client/top/view.h"

#include <math.h>

#include "client/render/render.h"
#include "util/clock.h"

/* Below this, every line is needed for rows. */
#define FRAMED_HEIGHT_MIN 6

void view_free(struct view *view)
{
    json_decref(view->jobs.current);
    json_decref(view->cpus.current);
}

static void add_load(const struct view *view, struct page *page)
{
    const struct poller *poller = view->poller;
    const struct top_rows *rows = view->screen == SCREEN_CPUS ? &poller->cpus.rows : &poller->jobs;
    double used = 0;
    size_t known = 0, unknown = 0;
    for (const struct top_row *row = rows->items; row < rows->items + rows->n; row++) {
        bool is_known = !isnan(row->figures[BY_CPUS].value);
        used += is_known ? row->figures[BY_CPUS].value : 0;
        known += is_known;
        unknown += !is_known && !streq(row->job.state, "waiting");
    }
    if (view->screen != SCREEN_CPUS && poller->rounds > 0 && !*poller->no_jobs.text)
        page_printf(page, STYLE_PLAIN, "  %zu job%s%s", rows->n, rows->n == 1 ? "" : "s",
                    json_get_bool(poller->status, "admin") ? "" : " of yours");
    struct cpuset online;
    if (known > 0 && cpuset_parse(json_get_text(poller->status, "cpus"), &online) == 0)
        page_printf(page, STYLE_PLAIN, "%s %s%.1f of %zu CPUs",
                    view->screen == SCREEN_CPUS ? "  busy:" : ", using",
                    unknown > 0 ? "at least " : "", used, cpuset_count(&online));
}

static void draw_headline(const struct view *view, struct page *page)
{
    const struct poller *poller = view->poller;
    page_printf(page, STYLE_BOLD, "%s", json_get_string(poller->status, "host") ?: "hpcd");
    add_load(view, page);
    AUTO_BUFFER struct buffer right = {0};
    buffer_printf(&right, "  every %s%s  ", label_interval(poller->period_ns).text,
                  poller->period_ns > poller->interval_ns ? ", to spare hpcd" : "");
    render_time(wall_ns() / NS_PER_US, true, &right);
    if (page->column + right.size <= page->width)
        page_cell(page, STYLE_FAINT, buffer_text(&right),
                  view->batch ? right.size : page->width - page->column, true);
    page_end_line(page);
}

static void draw_help(struct page *page)
{
    static const char *const lines[][2] = {
        {"up, down", "move; also j, k, Page Up, Page Down, Home and End"},
        {"Enter, Esc", "open a job's detail, and go back"},
        {"Tab", "switch between the jobs and the CPUs"},
        {"<, >, r", "sort by another column, or in reverse"},
        {"/", "show only jobs with this in their id, user or labels"},
        {"q", "quit"},
        {"", ""},
        {"CPUS, OF", "CPUs kept busy in the last interval; its allocation or cpuset"},
        {"HISTORY", "that, for each interval, up to the row's peak in whole CPUs"},
        {"IPC", "instructions per cycle"},
        {"CSW, MIGR", "context switches, and moves to another CPU"},
        {"?  ~  -", "unknown; an estimate; not counted for this job"},
        {">=", "a lower bound"},
        {"waiting", "no cgroup of the job has been seen yet"},
        {"idle", "it has had a cgroup, and has none now"},
        {"suspended", "its cgroup is frozen, so it has no USE"},
        {"stalled", "it has neither computed, read nor written here for that long"},
        {"incomplete", "something of its run was not counted; its detail says what"},
        {"whole node", "it has no allocation or cpuset, so OF is all of the CPUs"},
    };
    for (size_t i = 0; i < ARRAY_SIZE(lines); i++) {
        page_cell(page, STYLE_BOLD, lines[i][0], 12, false);
        page_printf(page, STYLE_PLAIN, "%s", lines[i][1]);
        page_end_line(page);
    }
}

static void draw_keys(const struct view *view, struct page *page)
{
    bool list = !view->helping && view->screen != SCREEN_DETAIL;
    bool jobs = list && view->screen == SCREEN_JOBS;
    const char *const keys[][2] = {
        {"q", "quit"},
        {view->helping ? NULL : "?", "help"},
        {list ? NULL : "Esc", "back"},
        {list ? NULL : "up down", "scroll"},
        {jobs ? "Enter" : NULL, "detail"},
        {list ? "Tab" : NULL, jobs ? "CPUs" : "jobs"},
        {list ? "< >" : NULL, "sort"},
        {list ? "r" : NULL, "reverse"},
        {jobs ? "/" : NULL, "search"},
    };
    if (jobs && (view->typing || *view->search))
        page_printf(page, STYLE_WARNING, "/%s%s  ", view->search, view->typing ? "_" : "");
    for (size_t i = 0; i < ARRAY_SIZE(keys) && !view->typing; i++) {
        if (!keys[i][0] || page->column + strlen(keys[i][0]) + strlen(keys[i][1]) >= page->width)
            continue;
        page_printf(page, STYLE_BOLD, "%s ", keys[i][0]);
        page_printf(page, STYLE_FAINT, "%s", keys[i][1]);
        page_cell(page, STYLE_PLAIN, "", 3, false);
    }
    page_end_line(page);
}

static void draw_scrolled(struct view *view, struct page *page, size_t height)
{
    struct page whole = {.width = page->width, .unicode = page->unicode};
    if (view->helping)
        draw_help(&whole);
    else
        view_draw_detail(view, &whole);
    view->room = height;
    view->scroll = MIN(view->scroll, whole.lines - MIN(whole.lines, height));
    size_t below = whole.lines - view->scroll - MIN(whole.lines, height);
    bool tell = below > 0 && height > 2;
    page_add_lines(page, &whole, view->scroll, height - tell);
    if (tell) {
        page_printf(page, STYLE_FAINT, "(%zu more lines)", below + 1);
        page_end_line(page);
    }
    buffer_free(&whole.text);
}

void view_draw(struct view *view, struct page *page, size_t height)
{
    bool framed = height >= FRAMED_HEIGHT_MIN, has_keys = framed && !view->batch;
    const char *outage = view->poller->outage.text;
    if (framed)
        draw_headline(view, page);
    if (*outage)
        page_printf(page, STYLE_WARNING, "waiting: %s", outage);
    if (*outage || has_keys)
        page_end_line(page);
    size_t room = height - MIN(page->lines + has_keys, height);
    if (view->helping || view->screen == SCREEN_DETAIL)
        draw_scrolled(view, page, room);
    else
        view_draw_list(view, page, room);
    while (has_keys && page->lines < height - 1)
        page_end_line(page);
    if (has_keys)
        draw_keys(view, page);
}
