/* An answer for people: as text, and as a page. */
#include "client/render/table.h"
#include "client/report/findings.h"
#include "client/report/page.h"
#include "client/report/screen.h"
#include "client/usage/plots.h"
#include "client/usage/wording.h"

#define NAME_WIDTH_MIN 10
#define NAME_WIDTH_MAX 32
#define FINDINGS_WIDTH_MIN 20
#define FINDINGS_IN_TOTAL 5
#define FINDINGS_IN_ROW 2

static void show_heading(struct layout *layout, const struct answer *answer)
{
    const struct usage_request *request = answer->request;
    AUTO_BUFFER struct buffer detail = {0};
    buffer_printf(&detail, "%s that ended from ", label_jobs(answer->total.jobs).text);
    render_time((uint64_t)request->since_us, true, &detail);
    buffer_add_text(&detail, " to ");
    render_time((uint64_t)request->until_us, true, &detail);
    for (enum grouping what = 0; what < GROUPINGS; what++)
        if (request->only[what])
            buffer_printf(&detail, "; %s=%s", grouping_names[what], request->only[what]);
    if (request->cluster)
        buffer_printf(&detail, "; cluster=%s", request->cluster);
    layout->type->title(layout, label_printf("Usage by %s", grouping_names[request->by]).text,
                        buffer_text(&detail));
}

static void add_in_words(struct buffer *out, struct figure figure, const char *after)
{
    buffer_printf(out, "%s%s%s%s",
                  figure.at_least  ? "at least "
                  : figure.at_most ? "at most "
                                   : "",
                  figure.estimate ? "~" : "", label_amount(figure.value).text, after);
}

static void add_findings(const struct subtotal *subtotal, size_t most, bool counted,
                         struct buffer *out)
{
    size_t order[FINDINGS_MAX], n = subtotal_rank_findings(subtotal, order);
    for (size_t i = 0; i < MIN(n, most); i++) {
        buffer_printf(out, "%s%s", i > 0 ? ", " : "", findings_name(order[i]));
        if (counted)
            buffer_printf(out, " (%s)",
                          label_exact(whole_part(subtotal->findings[order[i]], UINT64_MAX)).text);
    }
}

static void show_total(struct layout *layout, const struct answer *answer)
{
    const struct subtotal *total = &answer->total;
    layout->type->section(layout, "In all", false);
    for (enum resource resource = 0; resource < RESOURCES; resource++) {
        AUTO_BUFFER struct buffer text = {0};
        const char *title = resource_titles[resource];
        if (!answer_has(answer, resource)) {
            if (resource != RESOURCE_GPU)
                layout->type->fact(layout, title, "not measured");
            continue;
        }
        if (resource == RESOURCE_ENERGY) {
            add_in_words(&text, subtotal_figure(total, resource, AMOUNT_USED), " kWh");
            layout->type->fact(layout, title, buffer_text(&text));
            continue;
        }
        add_in_words(&text, subtotal_figure(total, resource, AMOUNT_GIVEN),
                     label_printf(" %s given, ", resource_units[resource]).text);
        add_in_words(&text, subtotal_figure(total, resource, AMOUNT_USED), " used, ");
        add_in_words(&text, subtotal_figure(total, resource, AMOUNT_WASTED), " wasted");
        layout->type->bar(layout, title, subtotal_use(total, resource).value, buffer_text(&text));
    }
}

static void show_stragglers(struct layout *layout, const struct answer *answer)
{
    bool any = false;
    for (size_t i = 0; answer->request->by == PER_NODE && i < answer->n; i++) {
        struct straggling found;
        if (!evidence_judge(&answer->rows[i].subtotal.evidence, answer->n_all, &found))
            continue;
        if (!any)
            layout->type->section(layout, "Stragglers", true);
        any = true;
        const char *node = json_get_text(answer->rows[i].about, "node");
        json_auto_t *title = json_sprintf("%s is often a straggler", node);
        json_auto_t *evidence = json_sprintf(
            "In %s of %s on several nodes, it %s. Chance would give %s.",
            label_exact(whole_part(found.seen, UINT64_MAX)).text, label_jobs(found.runs).text,
            found.side == SIDE_LEAST ? "used far less of its CPUs than the other nodes"
                                     : "was far busier than the other nodes, which may have "
                                       "waited for it",
            label_figure(found.expected).text);
        json_auto_t *next = json_sprintf(
            "Check its clock speed, memory, network and stray processes. For its jobs, add "
            "'--by job --node %s'.",
            node);
        json_auto_t *finding =
            json_pack("{s:O*, s:O*, s:O*}", "title", title, "evidence", evidence, "next", next);
        layout->type->finding(layout, finding);
    }
}

static void show_notes(struct layout *layout, const struct answer *answer)
{
    json_auto_t *notes = answer_notes(answer);
    if (json_array_size(notes) > 0)
        layout->type->section(layout, "Data", true);
    for (size_t i = 0; i < json_array_size(notes); i++)
        layout->type->note(layout, json_string_value(json_array_get(notes, i)));
}

/* A column's id is a figure, or one of these. A resource's use has the place of what was judged. */
enum {
    COLUMN_NAME = FIGURES,
    COLUMN_USER,
    COLUMN_JOBS,
    COLUMN_FINDINGS,
    COLUMNS
};

static void cell(const void *context, size_t at, int id, struct buffer *text)
{
    const struct answer *answer = context;
    const struct row *row = &answer->rows[at];
    bool of_job = answer->request->by == PER_JOB;
    if (id == COLUMN_NAME) {
        row_name(answer, row, text);
    } else if (id == COLUMN_USER) {
        buffer_add_text(text, json_get_text(row->about, "user"));
    } else if (id == COLUMN_JOBS) {
        buffer_add_text(text, label_exact(whole_part(row->subtotal.jobs, UINT64_MAX)).text);
    } else if (id == COLUMN_FINDINGS) {
        add_findings(&row->subtotal, of_job ? FINDINGS_MAX : FINDINGS_IN_ROW, !of_job, text);
    } else if (id % AMOUNTS == AMOUNT_JUDGED) {
        struct figure use = subtotal_use(&row->subtotal, (enum resource)(id / AMOUNTS));
        buffer_printf(text, "%s%s", figure_mark(use), label_percent(use.value).text);
    } else {
        struct figure figure = subtotal_figure(&row->subtotal, (enum resource)(id / AMOUNTS),
                                               (enum amount)(id % AMOUNTS));
        buffer_add_text(text, label_marked(figure).text);
    }
}

/* On a narrow screen the waste stays longest, and first of all that which the rows are sorted by.
 */
static size_t choose_columns(const struct answer *answer, struct table_column columns[COLUMNS])
{
    static const char *const names[GROUPINGS] = {"USER",    "ACCOUNT", "PARTITION",
                                                 "PROGRAM", "NODE",    "JOB"};
    static const struct {
        const char *title;
        size_t figure;
        unsigned rank;
    } figures[] = {
        {"CPU GIVEN", FIGURE(RESOURCE_CPU, AMOUNT_GIVEN), 4},
        {"CPU USED", FIGURE(RESOURCE_CPU, AMOUNT_USED), 4},
        {"CPU WASTED", FIGURE(RESOURCE_CPU, AMOUNT_WASTED), 2},
        {"CPU USE", FIGURE(RESOURCE_CPU, AMOUNT_JUDGED), 5},
        {"MEM GIVEN", FIGURE(RESOURCE_MEMORY, AMOUNT_GIVEN), 6},
        {"MEM USED", FIGURE(RESOURCE_MEMORY, AMOUNT_USED), 6},
        {"MEM WASTED", FIGURE(RESOURCE_MEMORY, AMOUNT_WASTED), 2},
        {"GPU GIVEN", FIGURE(RESOURCE_GPU, AMOUNT_GIVEN), 6},
        {"GPU USED", FIGURE(RESOURCE_GPU, AMOUNT_USED), 6},
        {"GPU WASTED", FIGURE(RESOURCE_GPU, AMOUNT_WASTED), 2},
        {"KWH", FIGURE(RESOURCE_ENERGY, AMOUNT_USED), 4},
    };
    const struct usage_request *request = answer->request;
    size_t n = 0;
    columns[n++] = (struct table_column){names[request->by], TABLE_TEXT, NAME_WIDTH_MIN,
                                         NAME_WIDTH_MAX, .id = COLUMN_NAME};
    columns[n++] = request->by == PER_JOB
                       ? (struct table_column){"USER", TABLE_TEXT, NAME_WIDTH_MIN, NAME_WIDTH_MAX,
                                               .id = COLUMN_USER}
                       : (struct table_column){"JOBS", TABLE_NUMBER, .id = COLUMN_JOBS};
    for (size_t i = 0; i < ARRAY_SIZE(figures); i++) {
        enum resource resource = figures[i].figure / AMOUNTS;
        bool leads = resource == request->sort && figures[i].figure % AMOUNTS != AMOUNT_JUDGED;
        if (answer_has(answer, resource))
            columns[n++] =
                (struct table_column){figures[i].title, TABLE_NUMBER,
                                      .rank = leads ? 1 : figures[i].rank, (int)figures[i].figure};
    }
    columns[n++] = (struct table_column){
        "FINDINGS", TABLE_TEXT, FINDINGS_WIDTH_MIN, SIZE_MAX, .rank = 3, COLUMN_FINDINGS, true};
    return n;
}

void answer_as_text(const struct answer *answer, struct renderer *renderer)
{
    unsigned width = renderer->width;
    struct layout *layout = screen_open(renderer);
    show_heading(layout, answer);
    if (answer->n > 0) {
        AUTO_BUFFER struct buffer findings = {0};
        show_total(layout, answer);
        add_findings(&answer->total, FINDINGS_IN_TOTAL, true, &findings);
        layout->type->fact(layout, "Findings",
                           findings.size > 0 ? buffer_text(&findings) : "none were made");

        struct table_column columns[COLUMNS];
        struct table table = {columns, choose_columns(answer, columns), answer->n, cell,
                              .context = answer};
        bool all = table_fit(&table, width);
        layout->type->section(layout, "", false);
        table_draw(&table, &renderer->out);
        if (!all)
            layout->type->note(layout, "A wider terminal, a pipe or -f csv gets every column.");
    }
    show_stragglers(layout, answer);
    show_notes(layout, answer);
    screen_close(layout);
}

static void show_page_table(struct layout *layout, const struct answer *answer, struct buffer *out)
{
    struct table_column columns[COLUMNS];
    size_t n = choose_columns(answer, columns);
    json_auto_t *rows = json_array();
    for (size_t line = 0; line <= answer->n; line++) {
        json_t *row = json_array();
        for (size_t i = 0; i < n; i++) {
            AUTO_BUFFER struct buffer text = {0};
            if (line > 0)
                cell(answer, line - 1, columns[i].id, &text);
            json_array_append_new(row, json_text(line > 0 ? buffer_text(&text) : columns[i].title));
        }
        json_array_append_new(rows, row);
    }
    layout->type->section(layout, label_printf("Each %s", grouping_names[answer->request->by]).text,
                          true);
    buffer_add_text(out, "<div class=\"dense\">");
    layout->type->table(layout, rows);
    buffer_add_text(out, "</div>");
}

void answer_as_page(const struct answer *answer, struct buffer *out)
{
    struct layout *layout = page_open(out);
    show_heading(layout, answer);
    if (answer->n > 0) {
        show_stragglers(layout, answer);
        show_total(layout, answer);
        layout->type->section(layout, "Commonest findings", false);
        plots_draw_findings(answer, out);
        layout->type->section(layout, "Over time", true);
        plots_draw_days(answer, out);
        layout->type->section(
            layout, answer->request->sort == RESOURCE_ENERGY ? "Most used" : "Most wasted", true);
        plots_draw_rows(answer, out);
        show_page_table(layout, answer, out);
    } else {
        layout->type->section(layout, "No jobs", true);
    }
    show_notes(layout, answer);
    page_close(layout);
}
