/* hpcctl compare */
#include "client/cmd/report_find.h"
#include "client/cmd/report_show.h"
#include "client/cmd/verbs.h"
#include "client/report/comparison.h"
#include "client/report/screen.h"

/* A job's output is often in a directory that has its id for a name. */
static bool names_a_log(const char *name)
{
    if (*name && !name[strspn(name, "0123456789_+")])
        return false;
    return streq(name, "-") || strchr(name, '/') || strstr(name, ".json") ||
           access(name, F_OK) == 0;
}

static void add_run(const struct showing *showing, const struct gathered *gathered,
                    const struct run *run, struct side *side)
{
    CLEANUP(nodes_free) struct nodes nodes = {0};
    nodes_make(&nodes, run, &gathered->runs.catalog, json_get_u64(showing->args->params, "given"));
    side_add_run(side, report_make(&nodes, &showing->thresholds, &gathered->origin));
}

/* Those that count in the means of `hpcctl run -r`, or else the last. */
static int add_runs(const struct showing *showing, const struct gathered *gathered,
                    const char *name, struct side *side, struct error *error)
{
    size_t n = gathered->runs.n;
    if (gathered->runs.n_targets > 1)
        return error_set(error, ERROR_FAILED, "%.255s %s", name,
                         gathered->origin.asked
                             ? "is a job on several clusters; choose one with --cluster"
                             : "holds several jobs or watches; take one out with 'hpcctl filter "
                               "--job ID' or '--id WATCH'");
    for (const struct run *run = gathered->runs.items; run < gathered->runs.items + n; run++)
        if (json_get_bool(json_object_get(run->streams[0]->about, "repeat"), "counted"))
            add_run(showing, gathered, run, side);
    if (side->n_runs > 0)
        return 0;
    if (n > 1)
        say("%s has %zu runs, and this is the last", name, n);
    add_run(showing, gathered, &gathered->runs.items[n - 1], side);
    return 0;
}

static int report_log(const struct showing *showing, char *name, struct side *side,
                      struct error *error)
{
    AUTO_GATHERED struct gathered gathered = {.inputs.warn = say};
    int r = log_inputs_find(&gathered.inputs, &name, 1, error)
                ?: report_check_destination(showing->args, &gathered.inputs, error)
                ?: gathered_read_inputs(&gathered, error);
    if (r < 0)
        return r;
    runs_settle(&gathered.runs);
    if (gathered.runs.n == 0)
        return error_set(error, ERROR_FAILED,
                         "%.255s holds no counts; make a log with 'hpcctl run -f json -o FILE -- "
                         "COMMAND'",
                         name);
    return add_runs(showing, &gathered, name, side, error);
}

static int report_job(const struct showing *showing, char *id, struct side *side,
                      struct error *error)
{
    args_respell_flux_ids(id);
    AUTO_SOURCES struct sources sources = {0};
    CLEANUP(found_job_free) struct found_job found = {0};
    int r = report_open_sources(showing->args, id, false, &sources, error)
                ?: report_find_job(&sources, true, &found, error);
    if (r != 0)
        return r;
    if (sources.several)
        return error_usage(error,
                           "job %.100s is made of several; name one as squeue shows it, as in "
                           "%.100s%s",
                           id, id, sources.jobs.is_array ? "_1" : "+1");
    if (found.n > 1)
        return error_usage(error, "several users have a job %.100s; choose one with --user", id);
    return add_runs(showing, found.owners, id, side, error);
}

static int run(const struct args *args, struct error *error)
{
    char **names = args->operands;
    if (args->format == &format_regions)
        return error_usage(error, "compare has no -f regions; its CSV has the regions too");
    if (streq(names[0], "-") && streq(names[1], "-"))
        return error_usage(error, "only one of the two can be standard input");
    if (!*names[0] || !*names[1])
        return error_usage(error, "an argument is empty; give two jobs or logs");
    struct showing showing = {.args = args};
    CLEANUP(side_free) struct side a = {0}, b = {0};
    int r = report_check_shared_options(args, error)
                ?: thresholds_load(json_get_string(args->params, "thresholds"), &showing.thresholds,
                                   error);
    for (size_t i = 0; r == 0 && i < SIDES; i++)
        r = (names_a_log(names[i]) ? report_log : report_job)(&showing, names[i], i ? &b : &a,
                                                              error);
    if (r < 0)
        return r;
    json_t *reports[] = {a.report, b.report};
    json_auto_t *comparison = comparison_make((struct side[]){a, b}, (const char *const *)names);
    AUTO_OUTPUT struct output output;
    r = showing_open(&showing, &output, error);
    if (args->format == &format_json) {
        format_json.item(&output.renderer, NULL, comparison);
    } else if (args->format == &format_csv) {
        comparison_draw_csv(comparison, &output.renderer.out);
    } else {
        struct layout *layout = screen_open(&output.renderer);
        layout_comparison(layout, comparison, reports);
        screen_close(layout);
    }
    return r ?: output_flush(&output, error);
}

const struct verb verb_compare = {
    .name = "compare",
    .synopsis = "[OPTION]... A B",
    .purpose = "say what changed between two runs, each a job or a log",
    .takes = TAKES_COMPARE | TAKES_OUTPUT,
    .min_operands = 2,
    .max_operands = 2,
    .run = run,
};
