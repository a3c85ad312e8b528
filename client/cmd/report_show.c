#include "client/cmd/report_show.h"

#include "client/render/output.h"
#include "client/report/brief.h"
#include "client/report/listing.h"
#include "client/report/page.h"
#include "client/report/screen.h"
#include "util/units.h"

const char *showing_page(const struct showing *showing)
{
    return json_get_string(showing->args->params, "html");
}

int showing_open(const struct showing *showing, struct output *output, struct error *error)
{
    const struct args *args = showing->args;
    return output_open(output, args->format, showing_page(showing) ?: args->output, error);
}

static json_t *showing_make(const struct showing *showing, const struct gathered *gathered,
                            size_t run, struct nodes *nodes)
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
    int r = showing_open(showing, &output, error);
    uint64_t number = json_get_u64(showing->args->params, "run");
    for (const struct gathered *gathered = all; gathered < all + n; gathered++)
        for (size_t i = 0; r == 0 && i < gathered->runs.n; i++) {
            if (number > 0 && gathered->runs.items[i].number != number)
                continue;
            CLEANUP(nodes_free) struct nodes nodes = {0};
            json_auto_t *report = showing_make(showing, gathered, i, &nodes), *row = NULL;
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
    timeline->flame.stacks.offsets = timeline->flame.functions.offsets =
        json_get_bool(showing->args->params, "offsets");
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
    int r = showing_open(showing, &output, error);
    if (r < 0)
        return r;
    CLEANUP(nodes_free) struct nodes nodes = {0};
    json_auto_t *report = showing_make(showing, gathered, (number ?: n) - 1, &nodes);
    if (showing_page(showing))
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
    if (n_targets > 1 && showing_page(showing))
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
