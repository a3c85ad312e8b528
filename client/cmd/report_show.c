#include "client/cmd/report_show.h"

#include "client/render/output.h"
#include "client/report/array.h"
#include "client/report/brief.h"
#include "client/report/listing.h"
#include "client/report/page.h"
#include "client/report/screen.h"
#include "util/clock.h"
#include "util/units.h"

#define PROGRESS_EVERY_NS (500 * NS_PER_MS)

static const char *page_path(const struct showing *showing)
{
    return json_get_string(showing->args->params, "html");
}

static int open_output(const struct showing *showing, struct output *output, struct error *error)
{
    const struct args *args = showing->args;
    return output_open(output, args->format, page_path(showing) ?: args->output, error);
}

static json_t *make(const struct showing *showing, const struct gathered *gathered, size_t run,
                    struct nodes *nodes)
{
    nodes_make(nodes, &gathered->runs.items[run], &gathered->runs.catalog,
               json_get_u64(showing->args->params, "given"));
    return report_make(nodes, &showing->thresholds, &gathered->origin);
}

/* In JSON each run gets its whole report, so that a program need not tell one job from many. */
static int show_all(const struct showing *showing, const struct gathered *all, size_t n,
                    struct error *error)
{
    AUTO_OUTPUT struct output output;
    AUTO_LISTING struct listing listing = {.shows_owners = n > 1};
    int r = open_output(showing, &output, error);
    uint64_t number = json_get_u64(showing->args->params, "run");
    for (const struct gathered *gathered = all; gathered < all + n; gathered++)
        for (size_t i = 0; r == 0 && i < gathered->runs.n; i++) {
            if (number > 0 && gathered->runs.items[i].number != number)
                continue;
            CLEANUP(nodes_free) struct nodes nodes = {0};
            json_auto_t *report = make(showing, gathered, i, &nodes), *row = NULL;
            if (output.format == &format_json)
                format_json.item(&output.renderer, NULL, report);
            else if (output.format == &format_regions)
                format_regions.record(&output.renderer, report);
            else
                listing_add(&listing, row = listing_row(report), &gathered->runs.catalog);
            r = row ? 0 : output_flush(&output, error);
        }
    if (r < 0 || !listing.first)
        return r;
    listing_draw(&listing, output.format, &output.renderer);
    r = output_flush(&output, error);
    if (r == 0 && output.format == &format_table)
        say("choose one with %s for its report", n > 1              ? "--user"
                                                 : listing.clusters ? "--job and --cluster"
                                                 : json_get_string(listing.first, "job") ? "--job"
                                                                                         : "--id");
    return r;
}

static int draw_page(const struct showing *showing, struct gathered *gathered,
                     const struct nodes *nodes, const json_t *report, struct buffer *out,
                     struct error *error)
{
    CLEANUP(timeline_free_indirect)
    struct timeline *timeline = timeline_new(&gathered->runs, nodes, report,
                                             json_get_string(showing->args->params, "event"));
    int r = gathered_chart(gathered, timeline, error);
    if (r < 0)
        return r;
    timeline_finish(timeline);
    if (!timeline->has_samples)
        say("the data hold at most one sample, so the page has no time series");
    page_draw(report, timeline, out);
    return 0;
}

static int show_one(const struct showing *showing, struct gathered *gathered, struct error *error)
{
    size_t n = gathered->runs.n;
    uint64_t number = json_get_u64(showing->args->params, "run");
    bool brief = json_get_bool(showing->args->params, "brief");
    if (number == 0 && n > 1 && !brief)
        say("this is the last of %zu runs; --run chooses another, from 1", n);
    AUTO_OUTPUT struct output output;
    int r = open_output(showing, &output, error);
    if (r < 0)
        return r;
    CLEANUP(nodes_free) struct nodes nodes = {0};
    json_auto_t *report = make(showing, gathered, (number ?: n) - 1, &nodes);
    if (page_path(showing))
        r = draw_page(showing, gathered, &nodes, report, &output.renderer.out, error);
    else if (output.format == &format_json)
        format_json.item(&output.renderer, NULL, report);
    else if (brief)
        brief_draw(&output.renderer, report);
    else
        screen_draw(&output.renderer, report);
    return r ?: output_flush(&output, error);
}

int report_show_runs(const struct showing *showing, struct gathered *all, size_t n,
                     struct error *error)
{
    const struct args *args = showing->args;
    size_t n_targets = 0, most = 0;
    for (const struct gathered *gathered = all; gathered < all + n; gathered++) {
        n_targets += gathered->runs.n_targets;
        for (size_t i = 0; i < gathered->runs.n; i++)
            most = MAX(most, gathered->runs.items[i].of);
    }
    if (n_targets > 1 && page_path(showing))
        return error_set(error, ERROR_FAILED,
                         "a page is for one job or watch, and the %s %zu; list them without "
                         "--html, and choose with %s",
                         all->origin.asked ? "archive holds" : "logs hold", n_targets,
                         all->origin.asked ? "--cluster or --user" : "--job, --cluster or --id");
    if (all->runs.n_passed_over > 0)
        say("the logs also hold %s of processes or cgroups; --id chooses one",
            all->runs.n_passed_over > 1 ? "watches" : "a watch");
    uint64_t number = json_get_u64(args->params, "run");
    if (number > most)
        return error_set(
            error, ERROR_FAILED, "there is no run %ju: found %s%s, of which 1 is the first",
            (uintmax_t)number, n_targets > 1 ? "at most " : "", label_many(most, "run").text);
    bool listed = n_targets > 1 || args->format == &format_csv || args->format == &format_regions;
    return listed ? show_all(showing, all, n, error) : show_one(showing, all, error);
}

struct elements {
    const struct showing *showing;
    struct sources *sources;
    struct array *array;
    struct origin origin;
    struct listing listing;
    struct output output;
    size_t n_reported;
};

static void elements_free(struct elements *elements)
{
    array_free(elements->array);
    origin_free(&elements->origin);
    listing_free(&elements->listing);
    output_close(&elements->output);
}

static void list_element(struct elements *elements, const json_t *element, const json_t *report,
                         const struct catalog *catalog)
{
    json_auto_t *known =
        json_pack("{s:O, s:b, s:O}", "job", json_object_get(element, "job"), "complete", false,
                  "exit_code", json_object_get(element, "exit_code"));
    const char *state = json_get_text(element, "state");
    bool ended = !streq(state, "running") && !streq(state, "pending") && !streq(state, "unknown");
    json_object_set_new(known, "state", json_string(ended ? "ended" : state));
    json_object_set_new(known, "outcome", ended ? json_string(state) : NULL);
    json_auto_t *row = listing_row(report ?: known);
    json_object_set(row, "element", json_object_get(element, "element"));
    listing_add(&elements->listing, row, catalog);
}

static int add_element(struct elements *elements, size_t index, struct error *error)
{
    struct sources *sources = elements->sources;
    AUTO_GATHERED struct gathered gathered = {0};
    int r = sources_gather(sources, index, 0, &gathered, error);
    if (r < 0)
        return r;
    if (gathered.denied && elements->n_reported == 0)
        return sources_explain_absence(sources, &gathered, error);
    origin_merge(&elements->origin, &gathered.origin);
    json_auto_t *report = NULL;
    for (size_t run = 0; run < gathered.runs.n; run++) {
        CLEANUP(nodes_free) struct nodes nodes = {0};
        json_decref(report);
        report = make(elements->showing, &gathered, run, &nodes);
        array_add_hours(elements->array, &nodes);
    }
    elements->n_reported += report != NULL;
    const char *id = sources_id(sources, index);
    const json_t *element =
        array_add_element(elements->array, id, slurm_latest(sources->jobs.facts, id), report);
    if (elements->output.format == &format_csv)
        list_element(elements, element, report, &gathered.runs.catalog);
    else if (elements->output.format == &format_regions && report)
        format_regions.record(&elements->output.renderer, report);
    return 0;
}

static int add_elements(struct elements *elements, struct error *error)
{
    size_t n = json_array_size(elements->sources->jobs.ids);
    uint64_t due_ns = isatty(STDERR_FILENO) ? monotonic_ns() + PROGRESS_EVERY_NS : UINT64_MAX;
    int r = 0, width = 0;
    for (size_t i = 0; r == 0 && i < n; i++) {
        if (monotonic_ns() >= due_ns) {
            width = fprintf(stderr, "reading job %zu of %zu\r", i + 1, n);
            due_ns = monotonic_ns() + PROGRESS_EVERY_NS;
        }
        r = add_element(elements, i, error);
    }
    if (width > 0)
        fprintf(stderr, "%*s\r", width, "");
    return r;
}

int report_show_array(const struct showing *showing, struct sources *sources, struct error *error)
{
    if (json_object_get(showing->args->params, "run") || sources->wanted.watch)
        return error_usage(error,
                           "job %.100s is made of several, and --run and --id are for one; "
                           "name that as squeue shows it, as in %.100s%s",
                           sources->job, sources->job, sources->jobs.is_array ? "_1" : "+1");
    CLEANUP(elements_free)
    struct elements elements = {
        showing, sources,
        .array = array_begin(sources->job, !sources->jobs.is_array, sources->all_known)};
    struct renderer *renderer = &elements.output.renderer;
    int r = open_output(showing, &elements.output, error) ?: add_elements(&elements, error);
    if (r < 0)
        return r;
    if (!sources->archive.files)
        origin_note(&elements.origin, "This host knows of no archive; name one with --archive.");
    json_auto_t *report = array_report(elements.array, &elements.origin);
    const struct format *format = elements.output.format;
    if (page_path(showing)) {
        struct layout *layout = page_open(&renderer->out);
        layout_array(layout, report, true);
        page_close(layout);
    } else if (format == &format_table) {
        struct layout *layout = screen_open(renderer);
        layout_array(layout, report, false);
        screen_close(layout);
    } else if (format == &format_json) {
        format_json.item(renderer, NULL, report);
    } else if (format == &format_csv) {
        listing_draw(&elements.listing, format, renderer);
    }
    return output_flush(&elements.output, error);
}
