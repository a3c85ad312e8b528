/* hpcctl report */
#include "client/cmd/report_find.h"
#include "client/cmd/report_input.h"
#include "client/cmd/report_show.h"
#include "client/cmd/verbs.h"
#include "client/render/output.h"
#include "client/report/stacks.h"

static bool wants_stacks(const struct args *args)
{
    return json_get_bool(args->params, "folded") || json_get_bool(args->params, "functions") ||
           json_get_bool(args->params, "libraries");
}

static int explain_no_runs(const struct runs *runs, struct error *error)
{
    if (runs->cluster)
        return error_set(error, ERROR_FAILED,
                         "found no such job of cluster '%.255s'; without --cluster, report lists "
                         "what the logs hold",
                         runs->cluster);
    if (runs->job || runs->watch)
        return error_set(
            error, ERROR_FAILED,
            "found nothing of %s '%.255s'; without --job and --id, report lists what the "
            "logs hold",
            runs->watch ? "watch" : "job", runs->watch ?: runs->job);
    return error_set(
        error, ERROR_FAILED,
        "the logs hold no counts; make one with 'hpcctl run -f json -o FILE -- COMMAND'");
}

static int report_logs(const struct showing *showing, struct error *error)
{
    const struct args *args = showing->args;
    AUTO_GATHERED struct gathered gathered = {
        .runs = {json_get_string(args->params, "job"), json_get_string(args->params, "watch"),
                 .cluster = json_get_string(args->params, "cluster")},
        .inputs = {.warn = say, .twice = json_object_get(args->params, "html"), .lenient = true},
    };
    int r = log_inputs_find(&gathered.inputs, args->operands, args->n_operands, error)
                ?: report_check_destination(args, &gathered.inputs, error)
                ?: gathered_read_inputs(&gathered, error);
    if (r < 0)
        return r;
    runs_settle(&gathered.runs);
    if (gathered.runs.n == 0)
        return explain_no_runs(&gathered.runs, error);
    r = report_show_runs(showing, &gathered, 1, error);
    return r ?: gathered.origin.failed_logs > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int report_job(const struct showing *showing, struct error *error)
{
    const struct args *args = showing->args;
    AUTO_SOURCES struct sources sources = {0};
    CLEANUP(found_job_free) struct found_job found = {0};
    int r = report_check_destination(args, &(struct log_inputs){0}, error)
                ?: report_open_sources(args, json_get_string(args->params, "job"), false, &sources, error)
                ?: report_find_job(&sources, !json_object_get(args->params, "run"), &found, error);
    return r
               ?: sources.several ? report_show_array(showing, &sources, error)
                                  : report_show_runs(showing, found.owners, found.n, error);
}

/* The archive keeps no stacks, so a job's are those that this node has logged. */
static int report_on_stacks(const struct args *args, bool of_logs, struct error *error)
{
    if (json_get_bool(args->params, "folded") && args->format != &format_table)
        return error_usage(error, "--folded is a format of its own; leave out -f");
    AUTO_SOURCES struct sources sources = {0};
    AUTO_GATHERED struct gathered gathered = {.inputs.warn = say};
    int r = of_logs ? log_inputs_find(&gathered.inputs, args->operands, args->n_operands, error)
                    : report_open_sources(args, json_get_string(args->params, "job"), true, &sources, error)
                          ?: sources_gather(&sources, 0, &gathered, error);
    if (r == 0 && !of_logs && gathered.runs.n == 0)
        return error_set(error, ERROR_FAILED, "stacks are only in the nodes' own logs: %s",
                         sources.local.refusal.text);
    return r ?: report_stacks(args->params, &gathered.inputs, args->format, args->output, error);
}

static int check_options(const struct args *args, struct error *error)
{
    static const char *const modes[] = {"folded", "functions", "libraries",
                                        "html",   "brief",     "show_thresholds"};
    static const char *const not_for_stacks[] = {"run", "given", "thresholds", "cluster"};
    size_t n = 0;
    for (size_t i = 0; i < ARRAY_SIZE(modes); i++)
        n += json_object_get(args->params, modes[i]) != NULL;
    bool html = json_object_get(args->params, "html");
    bool stacks = wants_stacks(args);
    if (n > 1)
        return error_usage(error, "give only one of --folded, --functions, --libraries, --html, "
                                  "--brief and --show-thresholds");
    if (html && (args->format_given || args->output))
        return error_usage(error, "--html names the format and the file; leave out -f and -o");
    if (!html && !stacks && json_object_get(args->params, "event"))
        return error_usage(error, "-e chooses stacks, for --folded, --functions or --html");
    if (!stacks &&
        (json_object_get(args->params, "rank") || json_object_get(args->params, "per_rank") ||
         (!html && json_object_get(args->params, "offsets"))))
        return error_usage(error, "--rank, --per-rank and --offsets are for stacks; add "
                                  "--functions, --libraries or --folded");
    for (size_t i = 0; stacks && i < ARRAY_SIZE(not_for_stacks); i++)
        if (json_object_get(args->params, not_for_stacks[i]))
            return error_usage(error,
                               "--%s is not for --folded or --functions; choose stacks with "
                               "--job, --id and -e",
                               not_for_stacks[i]);
    static const char *const not_for_logs[] = {"archive", "user", "local", "brief"};
    for (size_t i = 0; args->n_operands > 0 && i < ARRAY_SIZE(not_for_logs); i++)
        if (json_object_get(args->params, not_for_logs[i]))
            return error_usage(error,
                               "--%s is for finding a job with no LOG named; leave out one "
                               "or the other",
                               not_for_logs[i]);
    bool brief = json_get_bool(args->params, "brief");
    if (brief && args->format != &format_table)
        return error_usage(error, "--brief is a format of its own; leave out -f");
    return report_check_shared_options(args, error);
}

static int show_thresholds(const struct showing *showing, struct error *error)
{
    AUTO_OUTPUT struct output output;
    int r = output_open(&output, showing->args->format, showing->args->output, error);
    thresholds_format(&showing->thresholds, &output.renderer.out);
    return r ?: output_flush(&output, error);
}

static int run(const struct args *args, struct error *error)
{
    int r = check_options(args, error);
    if (r < 0)
        return r;
    const json_t *params = args->params;
    bool job = json_object_get(params, "job"), logs = args->n_operands > 0;
    if (wants_stacks(args))
        return report_on_stacks(args, logs || !job || report_input_is_log(), error);
    struct showing showing = {.args = args};
    r = thresholds_load(json_get_string(params, "thresholds"), &showing.thresholds, error);
    if (r < 0 || json_get_bool(params, "show_thresholds"))
        return r ?: show_thresholds(&showing, error);
    bool seeks = job || json_object_get(params, "archive") || json_object_get(params, "user") ||
                 json_object_get(params, "local") || json_object_get(params, "brief");
    return logs || (!seeks && report_input_is_log()) ? report_logs(&showing, error)
                                                     : report_job(&showing, error);
}

const struct verb verb_report = {
    .name = "report",
    .synopsis = "[OPTION]... [LOG]...",
    .purpose = "say how well a job used what it was given, or sum up stacks",
    .takes = TAKES_REPORT | TAKES_OUTPUT,
    .max_operands = SIZE_MAX,
    .run = run,
};
