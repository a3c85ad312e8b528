/* hpcctl report */
#include <sys/mman.h>
#include <sys/stat.h>

#include "client/cmd/session.h"
#include "client/cmd/verbs.h"
#include "client/render/output.h"
#include "client/report/figures.h"
#include "client/report/page.h"
#include "client/report/report.h"
#include "client/report/screen.h"
#include "client/report/stacks.h"
#include "record/inputs.h"
#include "util/file.h"

#define HISTORY_MAX 1000

struct work {
    const struct args *args;
    struct thresholds thresholds;
    struct log_inputs inputs;
    struct origin origin;
    struct runs runs;
};

static void work_free(struct work *work)
{
    log_inputs_free(&work->inputs);
    runs_free(&work->runs);
}

static int call(const struct args *args, const char *method, json_t *params, json_t **result,
                struct error *error)
{
    json_auto_t *taken = params;
    struct args request = *args;
    request.params = taken;
    return session_call(&request, FALLBACK_NONE, method, result, error);
}

/* The summaries of the job's runs are read as a log of them would be. */
static int read_socket(struct work *work, struct error *error)
{
    const char *job = work->runs.job;
    json_auto_t *latest = NULL, *history = NULL;
    int r = call(work->args, "job.show", json_pack("{s:s}", "job", job), &latest, error)
                ?: call(work->args, "job.history",
                        json_pack("{s:s, s:i}", "job", job, "limit", HISTORY_MAX), &history, error);
    if (r < 0) {
        say("%s", error->text);
        return error_set(error, ERROR_FAILED,
                         "to report on the job from logs, name them, or '-' for standard input");
    }
    AUTO_BUFFER struct buffer text = {0};
    json_t *summaries = json_object_get(history, "summaries");
    for (size_t i = 0; i <= json_array_size(summaries); i++) {
        json_add(&text, json_array_get(summaries, i) ?: latest);
        buffer_add_text(&text, "\n");
    }
    AUTO_CLOSE int fd = memfd_create("summaries", MFD_CLOEXEC);
    if (fd < 0 || fd_write(fd, text.data, text.size, NULL) < 0 || lseek(fd, 0, SEEK_SET) < 0)
        return error_errno(error, "cannot keep hpcd's reply");
    AUTO_LOG_READER struct log_reader *reader = NULL;
    r = log_reader_borrow(fd, "hpcd's reply", say, &reader, error);
    const struct log_record *record;
    while (r == 0 && (r = log_reader_next(reader, &record, error)) > 0)
        r = runs_take(&work->runs, record, 0, error);
    work->origin.asked = true;
    return r;
}

/* "report --html *.jsonl" would write the page over the first log. */
static int check_destination(const struct work *work, const char *path, struct error *error)
{
    struct stat out, in;
    if (!path || streq(path, "-") || stat(path, &out) < 0 || !S_ISREG(out.st_mode))
        return 0;
    bool is_log = json_get_string(work->args->params, "html") && strstr(basename(path), ".json") &&
                  !strstr(basename(path), ".htm");
    for (size_t i = 0; !is_log && i < work->inputs.n; i++) {
        const char *name = work->inputs.items[i].path;
        is_log = (streq(name, "-") ? fstat(STDIN_FILENO, &in) : stat(name, &in)) == 0 &&
                 in.st_dev == out.st_dev && in.st_ino == out.st_ino;
    }
    return is_log
               ? error_usage(error,
                             "the report would be written over the log %s; name another file", path)
               : 0;
}

static int show_stacks(const struct args *args, struct error *error)
{
    if (json_get_bool(args->params, "folded") && args->format != &format_table)
        return error_usage(error, "--folded is a format of its own; leave out -f");
    AUTO_LOG_INPUTS struct log_inputs inputs = {.warn = say};
    return log_inputs_find(&inputs, args->operands, args->n_operands, error)
               ?: report_stacks(args->params, &inputs, args->format, args->output, error);
}

static int gather(struct work *work, struct error *error)
{
    const struct args *args = work->args;
    const char *html = json_get_string(args->params, "html");
    struct runs *runs = &work->runs;
    runs->catalog.table.limit = CATALOG_EVENTS_MAX;
    runs->job = json_get_string(args->params, "job");
    runs->watch = json_get_string(args->params, "watch");
    runs->cluster = json_get_string(args->params, "cluster");
    bool from_socket = runs->job && args->n_operands == 0;
    if (!runs->job && args->n_operands == 0 && isatty(STDIN_FILENO))
        return error_usage(error, "name a job with --job, or some logs");
    work->inputs = (struct log_inputs){.warn = say, .twice = html, .lenient = true};
    int r =
        from_socket ? 0 : log_inputs_find(&work->inputs, args->operands, args->n_operands, error);
    r = r ?: check_destination(work, html ?: args->output, error)
            ?: from_socket ? read_socket(work, error) : log_inputs_read(&work->inputs, runs_take, runs, error);
    if (r < 0)
        return r;
    work->origin.failed_logs = work->inputs.n_failed;
    work->origin.bad_lines = work->inputs.bad_lines;
    runs_settle(runs);
    if (runs->n > 0)
        return 0;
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

static json_t *make(const struct work *work, const struct run *run, struct nodes *nodes)
{
    nodes_make(nodes, run, &work->runs.catalog, json_get_u64(work->args->params, "given"));
    return report_make(nodes, &work->thresholds, &work->origin);
}

static void started_cell(const json_t *row, bool human, struct buffer *out)
{
    render_time(json_get_u64(row, "start_us"), human, out);
}

static void use_cell(const json_t *row, bool human, struct buffer *out)
{
    double use = json_get_figure(row, "cpu_use");
    if (human)
        buffer_printf(out, "%s%s",
                      json_get_bool(row, "cpu_use_at_least") && !isnan(use) ? "at least " : "",
                      label_percent(use).text);
    else if (!isnan(use))
        buffer_printf(out, "%.6f", use);
}

static void nodes_cell(const json_t *row, bool human, struct buffer *out)
{
    uint64_t n = json_get_u64(row, "nodes"), expected = json_get_u64(row, "nodes_expected");
    buffer_printf(out, "%ju", (uintmax_t)n);
    if (human && n < expected)
        buffer_printf(out, " of %ju", (uintmax_t)expected);
}

/* An empty cell means that every check has passed. */
static void findings_cell(const json_t *row, bool human, struct buffer *out)
{
    const char *found = json_get_text(row, "findings");
    bool unsure = human && !*found && *json_get_text(row, "unchecked");
    buffer_add_text(out, unsure ? "(not all checked)" : found);
}

static json_t *join_checks(const json_t *report, const char *list)
{
    AUTO_BUFFER struct buffer names = {0};
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(report, list), i, item)
        buffer_printf(&names, "%s%s", i > 0 ? " " : "", json_get_text(item, "finding"));
    return json_string(buffer_text(&names));
}

/* A name with a dot cannot be that of another column. */
static void add_measured(json_t *row, const json_t *report)
{
    AUTO_BUFFER struct buffer inexact = {0};
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(report, "measured"), i, item) {
        const char *name = json_get_text(item, "name");
        bool low = json_get_bool(item, "at_least"), estimate = json_get_bool(item, "estimate");
        if (!strchr(name, '.'))
            continue;
        json_object_set(row, name, json_object_get(item, "value"));
        if (low || estimate)
            buffer_printf(&inexact, "%s%s%s%s", inexact.size > 0 ? " " : "", low ? ">=" : "",
                          estimate ? "~" : "", name);
    }
    json_object_set_new(row, "inexact", json_string(buffer_text(&inexact)));
}

static json_t *brief_of(const json_t *report)
{
    AUTO_BUFFER struct buffer target = {0};
    render_target(report, false, &target);
    const json_t *cpu = json_object_get(report, "cpu");
    /* A row has no place to say that a share is of CPUs that the job may not have been given. */
    json_t *use = json_get_bool(cpu, "assumed") ? json_null() : json_object_get(cpu, "use");
    json_t *row =
        json_pack("{s:o, s:o, s:O, s:O, s:o, s:o}", "target", json_text(buffer_text(&target)),
                  "nodes", json_u64(json_array_size(json_object_get(report, "nodes"))), "cpu_use",
                  use, "cpu_use_at_least", json_object_get(cpu, "use_at_least"), "findings",
                  join_checks(report, "findings"), "unchecked", join_checks(report, "unchecked"));
    static const char *const kept[] = {"job",      "watch",          "run",
                                       "owner",    "start_us",       "elapsed_ns",
                                       "complete", "nodes_expected", "cluster"};
    for (size_t i = 0; i < ARRAY_SIZE(kept); i++)
        json_object_set(row, kept[i], json_object_get(report, kept[i]));
    add_measured(row, report);
    return row;
}

/* In JSON each run gets its whole report, so that a program need not tell one job from many. */
static int show_all(struct work *work, struct error *error)
{
    bool jobs = json_get_string(work->runs.items->streams[0]->about, "job");
    bool clusters = false;
    const json_t *first = work->runs.items->streams[0]->identity[IDENTITY_CLUSTER];
    for (size_t i = 0; i < work->runs.n; i++) {
        const json_t *own = work->runs.items[i].streams[0]->identity[IDENTITY_CLUSTER];
        clusters |= own != first && !json_equal(own, first);
    }
    const struct column fixed[] = {
        {"target", jobs ? NULL : "TARGET", NULL},
        {"job", jobs ? "JOB" : NULL, NULL},
        {"watch", jobs ? NULL : "WATCH", NULL},
        {"run", jobs ? "RUN" : NULL, NULL},
        {"owner", NULL, NULL},
        {"start_us", "STARTED", started_cell},
        {"elapsed_ns", NULL, NULL},
        {NULL, "ELAPSED", render_elapsed},
        {"nodes", jobs ? "NODES" : NULL, nodes_cell},
        {"cpu_use", jobs ? "CPU USE" : NULL, use_cell},
        {"complete", NULL, NULL},
        {"findings", "FINDINGS", findings_cell},
        {"unchecked", NULL, NULL},
        {"cpu_use_at_least", NULL, NULL},
        {"nodes_expected", NULL, NULL},
        {"cluster", clusters ? "CLUSTER" : NULL, NULL},
        {"inexact", NULL, NULL},
    };
    struct column columns[ARRAY_SIZE(fixed) + MEASUREMENTS_MAX + 1] = {0};
    struct column *next = mempcpy(columns, fixed, sizeof(fixed));
    const char *name;
    json_t *descriptor;
    json_object_foreach(work->runs.catalog.descriptors, name, descriptor)
        if (strchr(name, '.'))
            next++->name = name;
    AUTO_OUTPUT struct output output;
    int r = output_open(&output, work->args->format, work->args->output, error);
    json_auto_t *rows = json_array();
    uint64_t number = json_get_u64(work->args->params, "run");
    for (size_t i = 0; r == 0 && i < work->runs.n; i++) {
        if (number > 0 && work->runs.items[i].number != number)
            continue;
        CLEANUP(nodes_free) struct nodes nodes = {0};
        json_auto_t *report = make(work, &work->runs.items[i], &nodes);
        if (output.format == &format_json) {
            format_json.item(&output.renderer, NULL, report);
            r = output_flush(&output, error);
        } else if (output.format == &format_regions) {
            format_regions.record(&output.renderer, report);
            r = output_flush(&output, error);
        } else {
            json_array_append_new(rows, brief_of(report));
        }
    }
    if (r < 0 || output.format == &format_regions)
        return r;
    output.format->list(&output.renderer, columns, rows);
    r = output_flush(&output, error);
    if (r == 0 && output.format == &format_table)
        say("choose one with %s for its report", clusters ? "--job and --cluster"
                                                 : jobs   ? "--job"
                                                          : "--id");
    return r;
}

static int draw_page(struct work *work, const struct nodes *nodes, const json_t *report,
                     struct buffer *out, struct error *error)
{
    CLEANUP(timeline_free_indirect)
    struct timeline *timeline =
        timeline_new(&work->runs, nodes, report, json_get_string(work->args->params, "event"));
    if (!work->origin.asked) {
        const struct appearance *all = (struct appearance *)work->runs.appearances.data;
        for (size_t i = 0; i < work->inputs.n; i++)
            work->inputs.items[i].skipped = true;
        for (size_t i = 0; i < work->runs.appearances.size / sizeof(*all); i++)
            work->inputs.items[all[i].input].skipped &= !timeline_wants(all[i].stream);
        int r = log_inputs_read(&work->inputs, timeline_take, timeline, error);
        if (r < 0)
            return r;
    }
    timeline_finish(timeline);
    if (!timeline->has_samples)
        say("%s, so the page has no time series; it says how to get them",
            work->origin.asked ? "the socket gives a job's summary and not its samples"
                                : "the logs hold at most one sample");
    page_draw(report, timeline, work->origin.asked, out);
    return 0;
}

static int check_run(const struct work *work, struct error *error)
{
    uint64_t number = json_get_u64(work->args->params, "run");
    size_t most = 0;
    for (size_t i = 0; i < work->runs.n; i++)
        most = MAX(most, work->runs.items[i].of);
    if (number <= most)
        return 0;
    return error_set(error, ERROR_FAILED,
                     "there is no run %ju: found %s%s, of which 1 is the first", (uintmax_t)number,
                     work->runs.n_targets > 1 ? "at most " : "", label_many(most, "run").text);
}

static int show_one(struct work *work, struct error *error)
{
    const struct runs *runs = &work->runs;
    const struct args *args = work->args;
    const char *html = json_get_string(args->params, "html");
    uint64_t number = json_get_u64(args->params, "run");
    if (number == 0 && runs->n > 1)
        say("this is the last of %zu runs; --run chooses another, from 1", runs->n);
    AUTO_OUTPUT struct output output;
    int r = output_open(&output, args->format, html ?: args->output, error);
    if (r < 0)
        return r;
    CLEANUP(nodes_free) struct nodes nodes = {0};
    json_auto_t *report = make(work, &runs->items[(number ?: runs->n) - 1], &nodes);
    if (html)
        r = draw_page(work, &nodes, report, &output.renderer.out, error);
    else if (args->format == &format_json)
        format_json.item(&output.renderer, NULL, report);
    else
        screen_draw(&output.renderer, report);
    return r ?: output_flush(&output, error);
}

static int check_options(const struct args *args, struct error *error)
{
    static const char *const modes[] = {"folded", "functions", "html", "show_thresholds"};
    static const char *const not_for_stacks[] = {"run", "given", "thresholds", "cluster"};
    size_t n = 0;
    for (size_t i = 0; i < ARRAY_SIZE(modes); i++)
        n += json_object_get(args->params, modes[i]) != NULL;
    bool html = json_object_get(args->params, "html");
    bool stacks = json_get_bool(args->params, "folded") || json_get_bool(args->params, "functions");
    if (n > 1)
        return error_usage(error,
                           "give only one of --folded, --functions, --html and --show-thresholds");
    if (html && (args->format_given || args->output))
        return error_usage(error, "--html names the format and the file; leave out -f and -o");
    if (!html && !stacks && json_object_get(args->params, "event"))
        return error_usage(error, "-e chooses stacks, for --folded, --functions or --html");
    for (size_t i = 0; stacks && i < ARRAY_SIZE(not_for_stacks); i++)
        if (json_object_get(args->params, not_for_stacks[i]))
            return error_usage(error,
                               "--%s is not for --folded or --functions; choose stacks with "
                               "--job, --id and -e",
                               not_for_stacks[i]);
    if (json_get_u64(args->params, "given") > CPUS_MAX)
        return error_usage(error, "--given is the CPUs on one node, so at most %d", CPUS_MAX);
    return 0;
}

static int show_thresholds(const struct work *work, struct error *error)
{
    AUTO_OUTPUT struct output output;
    int r = output_open(&output, work->args->format, work->args->output, error);
    thresholds_format(&work->thresholds, &output.renderer.out);
    return r ?: output_flush(&output, error);
}

static int run(const struct args *args, struct error *error)
{
    int r = check_options(args, error);
    if (r < 0)
        return r;
    if (json_get_bool(args->params, "folded") || json_get_bool(args->params, "functions"))
        return show_stacks(args, error);
    CLEANUP(work_free) struct work work = {.args = args};
    r = thresholds_load(json_get_string(args->params, "thresholds"), &work.thresholds, error);
    if (r == 0 && json_get_bool(args->params, "show_thresholds"))
        return show_thresholds(&work, error);
    r = r ?: gather(&work, error);
    if (r < 0)
        return r;
    const struct runs *runs = &work.runs;
    bool several = runs->n_targets > 1;
    if (several && json_get_string(args->params, "html"))
        return error_set(error, ERROR_FAILED,
                         "a page is for one job or watch, and the logs hold %zu; list them without "
                         "--html, and choose with --job, --cluster or --id",
                         runs->n_targets);
    if (runs->n_passed_over > 0)
        say("the logs also hold %s of processes or cgroups; --id chooses one",
            runs->n_passed_over > 1 ? "watches" : "a watch");
    bool listed = several || args->format == &format_csv || args->format == &format_regions;
    r = check_run(&work, error) ?: listed ? show_all(&work, error) : show_one(&work, error);
    return r ?: work.origin.failed_logs > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

const struct verb verb_report = {
    .name = "report",
    .synopsis = "[OPTION]... [LOG]...",
    .purpose =
        "say how well a job used what it was given, or sum up stacks, from logs or from hpcd",
    .takes = TAKES_REPORT | TAKES_OUTPUT,
    .max_operands = SIZE_MAX,
    .run = run,
};
