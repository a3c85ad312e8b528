/* hpcctl job start, stop, show, list and history */
#include "client/cmd/session.h"
#include "client/cmd/verbs.h"
#include "client/render/outcome.h"
#include "client/render/output.h"
#include "client/render/usage.h"
#include "util/units.h"

static void name_job(const struct args *args)
{
    if (args->n_operands == 0)
        return;
    args_respell_flux_ids(args->operands[0]);
    json_object_set_new(args->params, "job", json_text(args->operands[0]));
}

/* Silent, as a hook wants it, unless a format for programs is asked for. */
static int start(const struct args *args, struct error *error)
{
    static const struct column columns[] = {
        {.name = "job"}, {.name = "run"}, {.name = "watch"}, {0}};
    name_job(args);
    json_auto_t *result = NULL;
    int r = session_call(args, FALLBACK_NONE, "job.start", &result, error);
    return r < 0 || args->format == &format_table
               ? r
               : output_item(args->format, args->output, columns, result, error);
}

const struct verb verb_job_start = {
    .name = "job start",
    .synopsis = "ID [OPTION]...",
    .purpose = "count a job for its whole life, even before its cgroup exists",
    .takes = TAKES_JOB | TAKES_COUNTING | TAKES_OUTPUT,
    .min_operands = 1,
    .max_operands = 1,
    .run = start,
};

static int stop(const struct args *args, struct error *error)
{
    name_job(args);
    return session_show_summary(args, "job.stop", error);
}

const struct verb verb_job_stop = {
    .name = "job stop",
    .synopsis = "ID [OPTION]...",
    .purpose = "end a job and show its summary",
    .takes = TAKES_EXIT | TAKES_OUTPUT,
    .min_operands = 1,
    .max_operands = 1,
    .run = stop,
};

static int show(const struct args *args, struct error *error)
{
    name_job(args);
    return session_show_summary(args, "job.show", error);
}

const struct verb verb_job_show = {
    .name = "job show",
    .synopsis = "ID [OPTION]...",
    .purpose = "show a job's summary: of its last run, or so far",
    .takes = TAKES_OUTPUT,
    .min_operands = 1,
    .max_operands = 1,
    .run = show,
};

static void started(const json_t *job, bool human, struct buffer *out)
{
    render_time(json_get_u64(job, "start_us"), human, out);
}

static void labels(const json_t *job, UNUSED bool human, struct buffer *out)
{
    const char *key;
    json_t *value;
    json_object_foreach(json_object_get(job, "labels"), key, value)
        buffer_printf(out, "%s%s=%s", out->size > 0 ? " " : "", key,
                      json_string_value(value) ?: "");
}

static void cpu_time(const json_t *summary, bool human, struct buffer *out)
{
    struct cpu_time time = usage_cpu_time(summary);
    if (!time.known)
        buffer_add_text(out, human ? "?" : "");
    else if (human)
        buffer_printf(out, "%s%s", time.at_least ? ">=" : "", label_duration(time.ns).text);
    else
        buffer_add_u64(out, time.ns);
}

static void cpu_exact(const json_t *summary, UNUSED bool human, struct buffer *out)
{
    struct cpu_time time = usage_cpu_time(summary);
    buffer_add_text(out, !time.known ? "" : time.at_least ? "false" : "true");
}

static void allocated_cpus(const json_t *job, bool human, struct buffer *out)
{
    render_cell(&(struct column){.name = "cpus"}, json_object_get(job, "allocated"), human, out);
}

static void allocated_nodes(const json_t *job, bool human, struct buffer *out)
{
    render_cell(&(struct column){.name = "nodes"}, json_object_get(job, "allocated"), human, out);
}

static void ending(const json_t *summary, bool human, struct buffer *out)
{
    buffer_add_text(out, (human ? outcome_of(summary) : NULL) ?: json_get_text(summary, "end"));
}

static void outcome(const json_t *summary, UNUSED bool human, struct buffer *out)
{
    buffer_add_text(out, outcome_of(summary) ?: "");
}

static void incomplete(const json_t *summary, UNUSED bool human, struct buffer *out)
{
    render_words(json_object_get(summary, "incomplete"), out);
}

static int list(const struct args *args, struct error *error)
{
    static const struct column columns[] = {
        {"job", "JOB", NULL},
        {"run", "RUN", NULL},
        {"owner", "OWNER", NULL},
        {"state", "STATE", NULL},
        {"discovered", NULL, NULL},
        {"start_us", "STARTED", started},
        {"elapsed_ns", "AGE", render_elapsed},
        {NULL, "CPUS", allocated_cpus},
        {"watch", NULL, NULL},
        {"labels", "LABELS", labels},
        {"allocated_cpus", NULL, allocated_cpus},
        {"allocated_nodes", NULL, allocated_nodes},
        {0},
    };
    json_auto_t *result = NULL;
    int r = session_call(args, FALLBACK_NONE, "job.list", &result, error);
    const json_t *jobs = json_object_get(result, "jobs");
    if (r == 0 && json_array_size(jobs) == 0 && args->format == &format_table)
        say("no job is running; 'hpcctl job history' shows those that have finished");
    return r ?: output_list(args->format, args->output, columns, jobs, error);
}

const struct verb verb_job_list = {
    .name = "job list",
    .synopsis = "[OPTION]...",
    .purpose = "show the jobs that are running",
    .takes = TAKES_OUTPUT,
    .run = list,
};

/* A reply has a limit of its own, so a long history comes in several. */
static int fetch_history(const struct args *args, json_t *all, bool *more, struct error *error)
{
    uint64_t limit = json_get_u64(args->params, "limit") ?: 100;
    for (*more = true; *more && json_array_size(all) < limit;) {
        json_object_set_new(args->params, "skip", json_u64(json_array_size(all)));
        json_object_set_new(args->params, "limit", json_u64(limit - json_array_size(all)));
        json_auto_t *result = NULL;
        int r = session_call(args, FALLBACK_NONE, "job.history", &result, error);
        if (r < 0)
            return r;
        if (json_array_extend(all, json_object_get(result, "summaries")) < 0)
            return error_set(error, ERROR_FAILED, "hpcd's answer has no list of summaries");
        *more = json_get_bool(result, "more");
    }
    return 0;
}

static int history(const struct args *args, struct error *error)
{
    static const struct column columns[] = {
        {"job", "JOB", NULL},
        {"run", "RUN", NULL},
        {"owner", "OWNER", NULL},
        {"start_us", "STARTED", started},
        {"elapsed_ns", "ELAPSED", render_elapsed},
        {"cpu_ns", "CPU TIME", cpu_time},
        {"end", "END", ending},
        {"complete", "COMPLETE", NULL},
        {"watch", NULL, NULL},
        {"labels", "LABELS", labels},
        {"cpu_exact", NULL, cpu_exact},
        {"incomplete", NULL, incomplete},
        {"allocated_cpus", NULL, allocated_cpus},
        {"allocated_nodes", NULL, allocated_nodes},
        {"waiting_ns", NULL, NULL},
        {"suspended_ns", NULL, NULL},
        {"outcome", NULL, outcome},
        {"exit_code", NULL, NULL},
        {"exit_signal", NULL, NULL},
        {0},
    };
    name_job(args);
    json_auto_t *summaries = json_array();
    bool more;
    int r = fetch_history(args, summaries, &more, error)
                ?: output_list(args->format, args->output, columns, summaries, error);
    if (r == 0 && more)
        say("there are older runs; ask for more with -n");
    if (r == 0 && json_array_size(summaries) == 0 && args->format == &format_table)
        say("no finished run is on record");
    return r;
}

const struct verb verb_job_history = {
    .name = "job history",
    .synopsis = "[ID] [OPTION]...",
    .purpose = "show finished runs, newest first",
    .takes = TAKES_LIMIT | TAKES_OUTPUT,
    .max_operands = 1,
    .run = history,
};
