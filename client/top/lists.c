/* The list of jobs, and that of CPUs. */
#include <math.h>

#include "client/top/grid.h"
#include "client/top/view.h"

enum {
    CELL_BAR = QUANTITIES,
    CELL_HISTORY,
    CELL_NOTE,
    CELL_LABELS
};

static const struct table_column job_columns[] = {
    {"JOB", TABLE_TEXT, .least = 10, .most = 1024, .rank = 0, .id = BY_NAME},
    {"USER", TABLE_TEXT, .least = 8, .most = 16, .rank = 5, .id = BY_USER, .optional = true},
    {"AGE", TABLE_NUMBER, .least = 7, .rank = 7, .id = BY_AGE},
    {"CPUS", TABLE_NUMBER, .least = 5, .rank = 1, .id = BY_CPUS},
    {"OF", TABLE_NUMBER, .least = 3, .rank = 3, .id = BY_GIVEN},
    {"USE", TABLE_NUMBER, .least = 4, .rank = 2, .id = BY_USE},
    {"", TABLE_PICTURE, .least = 8, .most = 12, .rank = 11, .id = CELL_BAR},
    {"HISTORY", TABLE_PICTURE, .least = 10, .most = 40, .rank = 4, .id = CELL_HISTORY},
    {"MEMORY", TABLE_NUMBER, .least = 8, .rank = 4, .id = BY_MEMORY},
    {"READ/s", TABLE_NUMBER, .least = 8, .rank = 8, .id = BY_READ},
    {"WRITE/s", TABLE_NUMBER, .least = 8, .rank = 8, .id = BY_WRITE},
    {"GPU", TABLE_NUMBER, .least = 4, .rank = 4, .id = BY_GPU},
    {"IPC", TABLE_NUMBER, .least = 5, .rank = 4, .id = BY_IPC},
    {"CSW/s", TABLE_NUMBER, .least = 6, .rank = 9, .id = BY_SWITCHES},
    {"MIGR/s", TABLE_NUMBER, .least = 6, .rank = 12, .id = BY_MIGRATIONS},
    {"FAULT/s", TABLE_NUMBER, .least = 7, .rank = 10, .id = BY_FAULTS},
    {"NOTE", TABLE_TEXT, .least = 10, .most = 26, .rank = 6, .id = CELL_NOTE, .optional = true},
    {"LABELS", TABLE_TEXT, .least = 12, .most = 40, .rank = 13, .id = CELL_LABELS,
     .optional = true},
};

static const struct table_column cpu_columns[] = {
    {"CPU", TABLE_NUMBER, .least = 4, .rank = 0, .id = BY_NAME},
    {"BUSY", TABLE_NUMBER, .least = 5, .rank = 1, .id = BY_USE},
    {"", TABLE_PICTURE, .least = 10, .most = 20, .rank = 3, .id = CELL_BAR},
    {"HISTORY", TABLE_PICTURE, .least = 10, .most = 60, .rank = 2, .id = CELL_HISTORY},
    {"IPC", TABLE_NUMBER, .least = 5, .rank = 2, .id = BY_IPC},
    {"CSW/s", TABLE_NUMBER, .least = 6, .rank = 4, .id = BY_SWITCHES},
    {"MIGR/s", TABLE_NUMBER, .least = 6, .rank = 6, .id = BY_MIGRATIONS},
    {"FAULT/s", TABLE_NUMBER, .least = 7, .rank = 5, .id = BY_FAULTS},
};

/* The hooks' label for the user is left out if it says what that column does. */
static void add_labels(const struct top_row *row, struct buffer *out)
{
    const struct buffer *labels = &row->job.labels;
    for (size_t at = 0; at < labels->size;) {
        const char *key = labels->data + at, *text = key + strlen(key) + 1;
        at += strlen(key) + strlen(text) + 2;
        if (!streq(key, "user") || !streq(text, row->user))
            buffer_printf(out, "%s%s=%s", out->size > 0 ? " " : "", key, text);
    }
}

static const char *note_of(const struct top_job *job)
{
    return !streq(job->state, "counting") ? job->state
           : job->incomplete              ? "incomplete"
           : job->whole_node              ? "whole node"
                                          : "";
}

static void cell(const void *context, size_t index, int id, struct grid_cell *cell)
{
    const struct top_row *row = ((const struct top_row *const *)context)[index];
    if (id == BY_NAME || id == BY_USER) {
        buffer_add_text(cell->text, id == BY_NAME ? row->job.name : row->user);
        cell->style = id == BY_NAME ? STYLE_BOLD : STYLE_PLAIN;
    } else if (id < QUANTITIES) {
        buffer_add_text(cell->text, figure_label(row->figures[id], id).text);
        cell->style = row->figures[id].value > 0 ? STYLE_PLAIN : STYLE_FAINT;
    } else if (id == CELL_BAR) {
        cell->value = row->figures[BY_USE].value;
    } else if (id == CELL_HISTORY) {
        cell->value = row->figures[BY_GIVEN].value;
        cell->history = &row->history;
    } else if (id == CELL_NOTE) {
        struct label stall = top_row_stall(row);
        bool counting = streq(row->job.state, "counting");
        buffer_add_text(cell->text, counting && *stall.text ? stall.text : note_of(&row->job));
        cell->style = STYLE_WARNING;
    } else {
        add_labels(row, cell->text);
        cell->style = STYLE_FAINT;
    }
}

static bool matches(const struct top_row *row, const char *search)
{
    if (!*search || strcasestr(row->job.name, search) || strcasestr(row->user, search))
        return true;
    AUTO_BUFFER struct buffer labels = {0};
    add_labels(row, &labels);
    return strcasestr(buffer_text(&labels), search);
}

static void place_cursor(struct top_list *listing, const struct top_row **rows, size_t n,
                         size_t room)
{
    const char *followed = json_get_text(listing->current, "watch");
    for (size_t i = 0; i < n && listing->steered && !listing->moved; i++)
        if (streq(rows[i]->job.watch, followed))
            listing->cursor = i;
    listing->moved = false;
    listing->cursor = MIN(listing->cursor, n - MIN(n, 1));
    listing->first = MIN(MIN(listing->first, listing->cursor), n - MIN(n, room));
    if (listing->cursor - listing->first >= room)
        listing->first = listing->cursor + 1 - MAX(room, 1);
    json_decref(listing->current);
    const struct top_job *job = n > 0 ? &rows[listing->cursor]->job : NULL;
    listing->current = job ? json_pack("{s:s, s:s}", "job", job->name, "watch", job->watch) : NULL;
}

/* A rate that is counted for no row gets no column. */
static size_t choose_columns(const struct table_column *all, size_t n_all,
                             const struct top_rows *rows, struct top_list *listing,
                             struct table_column *chosen)
{
    size_t n = 0;
    listing->sortable = 0;
    for (const struct table_column *column = all; column < all + n_all; column++) {
        int id = column->id;
        bool wanted = id < BY_MEMORY || id >= QUANTITIES;
        for (size_t i = 0; i < rows->n && !wanted; i++)
            wanted = rows->items[i].figures[id].applies;
        if (!wanted)
            continue;
        listing->sortable |= id < QUANTITIES ? 1U << id : 0;
        chosen[n] = *column;
        if (id == (int)listing->by) {
            chosen[n].rank = MIN(column->rank, 1);
            chosen[n].optional = false;
        }
        n++;
    }
    return n;
}

static const char *why_empty(const struct view *view)
{
    const struct poller *poller = view->poller;
    if (view->screen == SCREEN_CPUS)
        return *poller->no_cpus.text ? poller->no_cpus.text : "counting...";
    return *poller->no_jobs.text                    ? poller->no_jobs.text
           : poller->rounds == 0                    ? "asking hpcd..."
           : poller->jobs.n > 0                     ? "no job matches; Esc shows them all"
           : json_get_bool(poller->status, "admin") ? "no job is running"
                                                    : "no job of yours is running on this node";
}

void view_draw_list(struct view *view, struct page *page, size_t height)
{
    bool jobs = view->screen == SCREEN_JOBS;
    const struct top_rows *all = jobs ? &view->poller->jobs : &view->poller->cpus.rows;
    struct top_list *listing = jobs ? &view->jobs : &view->cpus;
    AUTO_FREE const struct top_row **rows = array_new(all->n, sizeof(const struct top_row *));
    size_t n = 0;
    for (size_t i = 0; i < all->n; i++)
        if (jobs ? matches(&all->items[i], view->search) : !*view->poller->no_cpus.text)
            rows[n++] = &all->items[i];
    top_rows_sort(rows, n, listing->by, listing->reversed);
    size_t room = height - MIN(height, 1);
    bool tell = n > room && room > 2;
    view->room = room -= tell;
    place_cursor(listing, rows, n, room);
    if (n == 0) {
        page_paragraph(page, STYLE_PLAIN, why_empty(view));
        return;
    }
    static const char *const marks[][2] = {{" ^", " v"}, {"↑", "↓"}};
    struct table_column columns[ARRAY_SIZE(job_columns)];
    struct grid grid = {
        .columns = columns,
        .n_columns = choose_columns(jobs ? job_columns : cpu_columns,
                                    jobs ? ARRAY_SIZE(job_columns) : ARRAY_SIZE(cpu_columns), all,
                                    listing, columns),
        .n_rows = MIN(n - listing->first, room),
        .selected = view->batch ? SIZE_MAX : listing->cursor - listing->first,
        .banner = !view->batch,
        .cell = cell,
        .context = rows + listing->first,
    };
    struct label title;
    for (struct table_column *c = columns; c < columns + grid.n_columns; c++) {
        /* Batch output does not wait for a history to fill its column. */
        if (c->id == CELL_HISTORY && view->batch)
            c->most = c->least;
        if (c->id == (int)listing->by && !view->batch) {
            title = label_printf("%s%s", c->title,
                                 marks[page->unicode][(c->id > BY_USER) != listing->reversed]);
            c->title = title.text;
            grid.sorted = c;
        }
    }
    grid_draw(&grid, page);
    if (tell) {
        page_printf(page, STYLE_FAINT, "(%zu-%zu of %zu)", listing->first + 1,
                    listing->first + grid.n_rows, n);
        page_end_line(page);
    }
}
