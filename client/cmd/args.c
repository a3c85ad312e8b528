#include "client/cmd/args.h"

#include <getopt.h>
#include <limits.h>

#include "record/limits.h"
#include "util/text.h"
#include "util/units.h"

#define TAKES_ALWAYS 0

static int set_param(const struct flag *flag, json_t *value, struct args *args, struct error *error)
{
    if (json_object_get(args->params, flag->param)) {
        json_decref(value);
        return error_usage(error, "--%s is given twice", flag->name);
    }
    json_object_set_new(args->params, flag->param, value);
    return 0;
}

static int read_true(const struct flag *flag, UNUSED const char *text, struct args *args,
                     struct error *error)
{
    return set_param(flag, json_true(), args, error);
}

static int read_text(const struct flag *flag, const char *text, struct args *args,
                     struct error *error)
{
    json_t *value = json_string(text);
    return value ? set_param(flag, value, args, error)
                 : error_usage(error, "the value of --%s is not valid UTF-8", flag->name);
}

static int read_positive(const struct flag *flag, const char *text, struct args *args,
                         struct error *error)
{
    uint64_t value;
    if (parse_count(text, &value) < 0 || value == 0)
        return error_usage(error, "--%s takes a whole number above 0, not '%s'", flag->name, text);
    return set_param(flag, json_u64(value), args, error);
}

static int read_interval(const struct flag *flag, const char *text, struct args *args,
                         struct error *error)
{
    uint64_t ns;
    if (parse_duration(text, &ns) < 0)
        return error_usage(error, "'%s' is not an interval; give a unit, as in 100ms, 1s or 1m",
                           text);
    return set_param(flag, json_u64(ns), args, error);
}

static int read_count(const struct flag *flag, const char *text, struct args *args,
                      struct error *error)
{
    uint64_t value;
    if (parse_count(text, &value) < 0)
        return error_usage(error, "--%s takes a whole number, not '%s'", flag->name, text);
    return set_param(flag, json_u64(value), args, error);
}

static int read_duration(const struct flag *flag, const char *text, struct args *args,
                         struct error *error)
{
    uint64_t ns;
    if (parse_duration(text, &ns) < 0 || ns == 0)
        return error_usage(error,
                           "--%s takes a time above 0 with a unit, as in 90m or 2d, not '%s'",
                           flag->name, text);
    return set_param(flag, json_u64(ns), args, error);
}

static int read_size(const struct flag *flag, const char *text, struct args *args,
                     struct error *error)
{
    uint64_t bytes;
    if (parse_size(text, &bytes) < 0 || bytes < 1 << 20)
        return error_usage(error, "--%s takes a size from 1M up, as in 500M or 16G, not '%s'",
                           flag->name, text);
    return set_param(flag, json_u64(bytes), args, error);
}

static int read_events(const struct flag *flag, const char *text, struct args *args,
                       UNUSED struct error *error)
{
    if (!json_object_get(args->params, flag->param))
        json_object_set_new(args->params, flag->param, json_array());
    json_array_append_new(json_object_get(args->params, flag->param), json_text(text));
    return 0;
}

/* A metric is an item of the list of events, where it has a prefix. A set has its own. */
static int read_metrics(const struct flag *flag, const char *text, struct args *args,
                        struct error *error)
{
    AUTO_FREE char *copy = strdup(text);
    AUTO_BUFFER struct buffer list = {0};
    for (char *rest = copy, *name; (name = strsep(&rest, ","));) {
        name = text_trim(name);
        if (!*name)
            return error_usage(error, "-M takes names with commas between them, not '%s'", text);
        bool marked = *name == '@' || skip_prefix(name, METRIC_PREFIX);
        buffer_printf(&list, "%s%s%s", marked ? "" : METRIC_PREFIX, name, rest ? "," : "");
    }
    return read_events(flag, buffer_text(&list), args, error);
}

/* The daemon has its own working directory, so "." and "../x" are resolved here. */
static int read_cgroup(const struct flag *flag, const char *text, struct args *args,
                       struct error *error)
{
    AUTO_FREE char *resolved = *text == '.' ? realpath(text, NULL) : NULL;
    return read_text(flag, resolved ?: text, args, error);
}

static int read_uid(const struct flag *flag, const char *text, struct args *args,
                    struct error *error)
{
    uint64_t uid;
    if (parse_count(text, &uid) < 0)
        return error_usage(error, "--uid takes a number, not '%s'; see 'id -u'", text);
    return set_param(flag, json_u64(uid), args, error);
}

/* With job start, a number is how many CPUs the job has. Anything else is a list, as for -C. */
static int read_job_cpus(const struct flag *flag, const char *text, struct args *args,
                         struct error *error)
{
    uint64_t n;
    return parse_count(text, &n) == 0 && n > 0
               ? set_param(flag, json_u64(n), args, error)
               : read_text(&(struct flag){.name = flag->name, .param = "cpus"}, text, args, error);
}

static int read_label(const struct flag *flag, const char *text, struct args *args,
                      struct error *error)
{
    AUTO_BUFFER struct buffer clean = {0};
    text_add_utf8(&clean, text);
    char *key = (char *)buffer_text(&clean), *value = strchr(key, '=');
    if (!value || value == key)
        return error_usage(error, "--label takes KEY=VALUE, not '%s'", text);
    *value++ = '\0';
    if (!json_object_get(args->params, flag->param))
        json_object_set_new(args->params, flag->param, json_object());
    json_t *labels = json_object_get(args->params, flag->param);
    if (json_object_get(labels, key))
        return error_usage(error, "the label '%s' is given twice", key);
    json_object_set_new(labels, key, json_string(value));
    return 0;
}

static int read_format(UNUSED const struct flag *flag, const char *text, struct args *args,
                       struct error *error)
{
    args->format = format_find(text);
    args->format_given = true;
    return args->format
               ? 0
               : error_usage(error,
                             "no format '%s'; use table, json, csv or regions, or pcm or influx "
                             "with watch, run and filter",
                             text);
}

static int read_output(UNUSED const struct flag *flag, const char *text, struct args *args,
                       UNUSED struct error *error)
{
    args->output = text;
    return 0;
}

static int read_socket(UNUSED const struct flag *flag, const char *text, struct args *args,
                       struct error *error)
{
    args->socket = text;
    return *text ? 0 : error_usage(error, "--socket needs a path");
}

static int read_timeout(UNUSED const struct flag *flag, const char *text, struct args *args,
                        struct error *error)
{
    if (parse_duration(text, &args->timeout_ns) < 0 || args->timeout_ns < 1000)
        return error_usage(error, "'%s' is not a time-out; give a unit, as in 500ms or 1m", text);
    args->timeout_given = true;
    return 0;
}

static int read_help(UNUSED const struct flag *flag, UNUSED const char *text, struct args *args,
                     UNUSED struct error *error)
{
    args->help = true;
    return 0;
}

static int read_explain(UNUSED const struct flag *flag, UNUSED const char *text, struct args *args,
                        UNUSED struct error *error)
{
    args->explain = true;
    return 0;
}

static const struct flag flags[] = {
    {"pid", 'p', "N", TAKES_WATCH, read_positive, "pid", "a process, its threads and descendants"},
    {"cgroup", 0, "PATH", TAKES_WATCH, read_cgroup, "cgroup", "a cgroup and those below it"},
    {"job", 'j', "ID", TAKES_WATCH, read_text, "job", "a job that is running"},
    {"system", 'a', NULL, TAKES_SYSTEM, read_true, "system", "everything on this machine"},
    {"id", 0, "WATCH", TAKES_WATCH, read_text, "watch", "a watch that is already running"},
    {"samples", 'n', "N", TAKES_WATCH, read_positive, "samples", "stop after N intervals"},
    {"detach", 0, NULL, TAKES_WATCH, read_true, "detach", "leave it writing to the daemon's log"},
    {"cgroup", 0, "PATTERN", TAKES_JOB, read_cgroup, "cgroup",
     "its cgroup, which need not exist yet"},
    {"alias", 0, "NAME", TAKES_JOB, read_text, "alias",
     "another id that its cgroup may be named by"},
    {"uid", 0, "N", TAKES_JOB | TAKES_EXIT, read_uid, "uid", "its owner, who may then see it"},
    {"label", 0, "KEY=VALUE", TAKES_JOB, read_label, "labels",
     "a note for its records; repeatable"},
    {"cpus", 0, "N", TAKES_JOB, read_job_cpus, "allocated_cpus",
     "the CPUs that it was given on this node"},
    {"nodes", 0, "N", TAKES_JOB, read_positive, "allocated_nodes", "the nodes that it was given"},
    {"memory", 0, "SIZE", TAKES_JOB, read_size, "allocated_memory_bytes",
     "its memory on this node, as in 16G"},
    {"gpus", 0, "LIST", TAKES_JOB, read_text, "allocated_gpus",
     "its GPUs on this node, by index or UUID"},
    {"time-limit", 0, "TIME", TAKES_JOB, read_duration, "allocated_time_limit_ns",
     "how long it may run, as in 90m or 2d"},
    {"exit-code", 0, "N", TAKES_EXIT, read_count, "exit_code", "what it exited with"},
    {"exit-signal", 0, "N", TAKES_EXIT, read_positive, "exit_signal", "the signal that killed it"},
    {"run", 0, "N", TAKES_RUN, read_positive, "run",
     "the run of that number; the default is the last"},
    {"limit", 'n', "N", TAKES_LIMIT, read_positive, "limit", "at most N runs; the default is 100"},
    {"job", 'j', "ID", TAKES_PAUSE, read_text, "job", "only the CPUs that this job has to itself"},
    {"explain", 0, NULL, TAKES_EXPLAIN, read_explain, NULL,
     "show how events would be counted, or why not"},
    {"target", 0, "KIND", TAKES_EXPLAIN, read_text, "target", "for a pid, cgroup, job or system"},
    {"events", 'e', "LIST", TAKES_COUNTING, read_events, "events", "what to count; repeatable"},
    {"metrics", 'M', "LIST", TAKES_COUNTING | TAKES_EXPLAIN, read_metrics, "events",
     "perf's metrics, or groups of them; repeatable"},
    {"interval", 'I', "TIME", TAKES_COUNTING, read_interval, "interval_ns",
     "as in 10ms, 1s or 1m; 0 reads once, at the end"},
    {"mode", 0, "MODE", TAKES_COUNTING | TAKES_EXPLAIN, read_text, "mode", "user, kernel or all"},
    {"per-cpu", 0, NULL, TAKES_COUNTING, read_true, "per_cpu", "a row for each CPU"},
    {"per-socket", 0, NULL, TAKES_COUNTING, read_true, "per_socket", "a row for each socket"},
    {"per-step", 0, NULL, TAKES_COUNTING, read_true, "per_step",
     "also a row for each child cgroup"},
    {"repeat", 'r', "N", TAKES_REPEAT, read_count, "repeat",
     "run it N times, and give means and their spread"},
    {"per-thread", 0, NULL, TAKES_STREAM, read_true, "per_thread", "a row for each thread"},
    {"cpus", 'C', "LIST", TAKES_STREAM, read_text, "cpus", "only these CPUs, as in 0-3,8"},
    {"cpu-list", 'C', "LIST", TAKES_JOB, read_text, "cpus", "count only these CPUs, as in 0-3,8"},
    {"pid", 'p', "LIST", TAKES_FILTER, read_events, "pid", "these processes, by id"},
    {"tid", 't', "LIST", TAKES_FILTER, read_events, "tid", "these threads, by id"},
    {"process", 'P', "LIST", TAKES_FILTER, read_events, "process",
     "processes whose name then contained one of these"},
    {"thread", 'T', "LIST", TAKES_FILTER, read_events, "thread", "threads, likewise"},
    {"events", 'e', "LIST", TAKES_FILTER, read_events, "events", "these events"},
    {"job", 'j', "LIST", TAKES_FILTER, read_events, "job", "these jobs"},
    {"id", 0, "LIST", TAKES_FILTER, read_events, "id", "these watches"},
    {"cpus", 'C', "LIST", TAKES_FILTER, read_events, "cpus", "these CPUs, as in 0-3,8"},
    {"since", 0, "TIME", TAKES_FILTER, read_text, "since",
     "as in '2026-12-25 12:00', 12:00:05, or +90s"},
    {"until", 0, "TIME", TAKES_FILTER, read_text, "until", "up to this time, and not at it"},
    {"invert", 'x', NULL, TAKES_FILTER, read_true, "invert",
     "drop what matches all of those, and keep the rest"},
    {"format", 'f', "FORMAT", TAKES_FILTER, read_format, NULL,
     "json (the default), table, csv, regions, pcm or influx"},
    {"output", 'o', "FILE", TAKES_FILTER, read_output, NULL, "the same as OUT"},
    {"batch", 'b', NULL, TAKES_TOP, read_true, "batch", "print each screen as plain text"},
    {"frames", 'n', "N", TAKES_TOP, read_positive, "frames", "stop after N screens"},
    {"interval", 'I', "TIME", TAKES_TOP, read_interval, "interval_ns",
     "between screens; the default is 1s"},
    {"sort", 's', "KEY", TAKES_TOP, read_text, "sort",
     "as in cpus, use, ipc, age or id; -KEY reverses it"},
    {"job", 'j', "ID", TAKES_TOP, read_text, "job", "start with this job's detail"},
    {"per-cpu", 0, NULL, TAKES_TOP, read_true, "per_cpu", "start with the CPUs"},
    {"events", 'e', "LIST", TAKES_TOP, read_events, "events",
     "on the CPUs; cycles,instructions gives their IPC"},
    {"job", 'j', "ID", TAKES_THREADS, read_text, "job", "a job that is running, on all its nodes"},
    {"local", 0, NULL, TAKES_THREADS, read_true, "local", "only on this node"},
    {"pid", 'p', "N", TAKES_THREADS, read_positive, "pid", "a process and its descendants"},
    {"stacks", 0, "LIST", TAKES_STACKS, read_text, "stacks",
     "sample call stacks on these events, as in cpu-clock"},
    {"stack-rate", 0, "N", TAKES_STACKS, read_positive, "stack_rate",
     "N times a second; the default is 997"},
    {"stack-period", 0, "N", TAKES_STACKS, read_positive, "stack_period", "or once in N events"},
    {"no-unwind", 0, NULL, TAKES_STACKS, read_true, "no_unwind",
     "find callers by frame pointers, which costs less"},
    {"job", 'j', "ID", TAKES_REPORT, read_text, "job",
     "this job, as squeue shows it; the default is your latest"},
    {"archive", 0, "DIR", TAKES_DOCTOR, read_text, "archive", "check this, and not the site's"},
    {"archive", 0, "DIR", TAKES_REPORT | TAKES_COMPARE, read_text, "archive",
     "look for it there, and not in the site's archive"},
    {"user", 0, "NAME", TAKES_REPORT | TAKES_COMPARE, read_text, "user",
     "it is that user's, for an admin"},
    {"local", 0, NULL, TAKES_REPORT | TAKES_COMPARE, read_true, "local",
     "ask only this node's hpcd"},
    {"brief", 0, NULL, TAKES_REPORT, read_true, "brief", "likewise, and print only a few lines"},
    {"cluster", 0, "NAME", TAKES_REPORT | TAKES_COMPARE, read_text, "cluster",
     "the job of that cluster"},
    {"run", 0, "N", TAKES_REPORT, read_positive, "run", "its Nth run; the default is the last"},
    {"given", 0, "N", TAKES_REPORT | TAKES_COMPARE, read_positive, "given",
     "it was given N CPUs on each node"},
    {"html", 0, "FILE", TAKES_REPORT, read_text, "html", "write a page with charts"},
    {"thresholds", 0, "FILE", TAKES_REPORT | TAKES_COMPARE, read_text, "thresholds",
     "for findings, in place of the site's"},
    {"show-thresholds", 0, NULL, TAKES_REPORT, read_true, "show_thresholds",
     "check and print those"},
    {"folded", 0, NULL, TAKES_REPORT, read_true, "folded",
     "a line for each stack, for flame graphs"},
    {"functions", 0, NULL, TAKES_REPORT, read_true, "functions", "each function's share"},
    {"libraries", 0, NULL, TAKES_REPORT, read_true, "libraries", "each library's share"},
    {"per-rank", 0, NULL, TAKES_REPORT, read_true, "per_rank", "any of those three, for each rank"},
    {"rank", 0, "N", TAKES_REPORT, read_count, "rank", "only the stacks of this rank"},
    {"offsets", 0, NULL, TAKES_REPORT, read_true, "offsets",
     "show where nameless code is in its file"},
    {"event", 'e', "EVENT", TAKES_REPORT, read_text, "event", "only the stacks of this event"},
    {"id", 0, "WATCH", TAKES_REPORT, read_text, "watch", "only this watch"},
    {"by", 0, "WHAT", TAKES_USAGE, read_text, "by",
     "user (the default), account, partition, program, node or job"},
    {"since", 0, "TIME", TAKES_USAGE, read_text, "since",
     "as in 7d, 2026-12 or 2026-12-25; by default, 30 days"},
    {"until", 0, "TIME", TAKES_USAGE, read_text, "until", "jobs that ended before this, or now"},
    {"user", 'u', "NAME", TAKES_USAGE, read_text, "user", "only this user's jobs"},
    {"account", 0, "NAME", TAKES_USAGE, read_text, "account", "only this account's"},
    {"partition", 0, "NAME", TAKES_USAGE, read_text, "partition", "only this partition's"},
    {"cluster", 0, "NAME", TAKES_USAGE, read_text, "cluster", "only this cluster's"},
    {"program", 0, "NAME", TAKES_USAGE, read_text, "program", "only this program's part of them"},
    {"node", 0, "NAME", TAKES_USAGE, read_text, "node", "only this node's part of them"},
    {"sort", 's', "KEY", TAKES_USAGE, read_text, "sort",
     "by waste of cpu (the default), memory or gpu, or by energy"},
    {"limit", 'n', "N", TAKES_USAGE, read_positive, "limit", "at most N rows; of jobs, 20"},
    {"html", 0, "FILE", TAKES_USAGE, read_text, "html", "write a page with charts"},
    {"archive", 0, "DIR", TAKES_USAGE, read_text, "archive", "or $HPCD_ARCHIVE, or the site's"},
    {"index", 0, "FILE", TAKES_USAGE, read_text, "index", "keep the SQLite index here"},
    {"rebuild", 0, NULL, TAKES_USAGE, read_true, "rebuild", "read the whole archive again"},
    {"thresholds", 0, "FILE", TAKES_USAGE, read_text, "thresholds",
     "for findings, in place of the site's"},
    {"format", 'f', "FORMAT", TAKES_OUTPUT, read_format, NULL,
     "table, json, csv, or regions for their CSV"},
    {"format", 'f', "FORMAT", TAKES_STREAM, read_format, NULL,
     "table, json, csv, regions, influx, or pcm for pcm-raw's CSV"},
    {"output", 'o', "FILE", TAKES_OUTPUT, read_output, NULL, "write to this file"},
    {"output", 'o', "FILE", TAKES_STREAM, read_output, NULL,
     "write to this file; %r, %h and %p are rank, host and pid"},
    {"socket", 0, "PATH", TAKES_ALWAYS, read_socket, NULL, "the daemon's socket, or $HPCD_SOCKET"},
    {"timeout", 0, "TIME", TAKES_ALWAYS, read_timeout, NULL, "how long to wait for an answer"},
    {"help", 'h', NULL, TAKES_ALWAYS, read_help, NULL, "show this"},
};

void args_respell_flux_ids(char *list)
{
    static const char f58[] = "123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz";
    for (char *id = list; *id; id += strcspn(id, ","), id += strspn(id, ", ")) {
        const char *digits = skip_prefix(id, "ƒ") ?: "";
        size_t n = strspn(digits, f58);
        if (n > 0 && n == strcspn(digits, ", ")) {
            *id = 'f';
            memmove(id + 1, digits, strlen(digits) + 1);
        }
    }
}

const struct flag *args_next_flag(unsigned takes, const struct flag *after)
{
    for (const struct flag *flag = after ? after + 1 : flags; flag < flags + ARRAY_SIZE(flags);
         flag++)
        if (flag->group == TAKES_ALWAYS || flag->group & takes)
            return flag;
    return NULL;
}

static int code_of(const struct flag *flag)
{
    return flag->letter ?: UCHAR_MAX + 1 + (int)(flag - flags);
}

static int bad_option(const char *typed, unsigned takes, struct error *error)
{
    if (!skip_prefix(typed, "--"))
        return error_usage(error, "unknown option '-%c'", optopt);
    struct suggestions nearest = {.typed = typed};
    for (const struct flag *flag = NULL; (flag = args_next_flag(takes, flag));)
        suggestions_offer(&nearest, label_printf("--%s", flag->name).text);
    return error_usage(error, "unknown option '%s'%s", typed, suggestions_advice(&nearest, ""));
}

int args_parse(int argc, char **argv, unsigned takes, struct args *args, struct error *error)
{
    struct option options[ARRAY_SIZE(flags) + 1] = {0};
    AUTO_BUFFER struct buffer letters = {0};
    buffer_add_text(&letters, takes & TAKES_COMMAND ? "+:" : ":");
    size_t n = 0;
    for (const struct flag *flag = NULL; (flag = args_next_flag(takes, flag));) {
        options[n++] = (struct option){flag->name, flag->operand != NULL, NULL, code_of(flag)};
        if (flag->letter)
            buffer_printf(&letters, "%c%s", flag->letter, flag->operand ? ":" : "");
    }
    args->params = args->params ?: json_object();

    optind = 0;
    for (int code; (code = getopt_long(argc, argv, buffer_text(&letters), options, NULL)) != -1;) {
        if (code == ':')
            return error_usage(error, "%s needs a value", argv[optind - 1]);
        const struct flag *flag = args_next_flag(takes, NULL);
        while (flag && code_of(flag) != code)
            flag = args_next_flag(takes, flag);
        if (!flag)
            return bad_option(argv[optind - 1], takes, error);
        if (streq(flag->name, "job"))
            args_respell_flux_ids(optarg);
        int r = flag->read(flag, optarg, args, error);
        if (r < 0)
            return r;
    }
    args->operands = argv + optind;
    args->n_operands = (size_t)(argc - optind);
    return 0;
}

int args_finish(unsigned takes, struct args *args, struct error *error)
{
    if (takes & TAKES_FILTER)
        return 0;
    const struct format *format = args->format;
    bool per_socket = json_get_bool(args->params, "per_socket");
    if (!format->item && (!(takes & TAKES_STREAM) || json_get_bool(args->params, "detach")))
        return error_usage(error,
                           "-f %s is for the samples that watch and run show; here, use table, "
                           "json or csv",
                           format->name);
    if (per_socket && json_get_bool(args->params, "per_cpu"))
        return error_usage(error, "give --per-cpu or --per-socket, not both");
    if (format->per_cpu && json_get_bool(args->params, "per_thread"))
        return error_usage(error, "-f %s has columns for each CPU; use -f csv with --per-thread",
                           format->name);
    if (per_socket && format->per_cpu)
        return error_usage(error, "-f %s has columns for each CPU; use -f csv with --per-socket",
                           format->name);
    if (json_object_get(args->params, "stacks") && format != &format_json &&
        !json_get_bool(args->params, "detach"))
        return error_usage(error,
                           "-f %s has no place for stacks; add '-f json -o FILE', and then run "
                           "'hpcctl report --functions FILE'",
                           format->name);
    /* A watch that is joined stays as it is. */
    if (format->per_cpu && !json_object_get(args->params, "watch"))
        json_object_set_new(args->params, "per_cpu", json_true());
    return 0;
}

void args_free(struct args *args)
{
    json_decref(TAKE(args->params));
}

void args_help(unsigned takes, struct buffer *out)
{
    for (const struct flag *flag = NULL; (flag = args_next_flag(takes, flag));) {
        struct label letter =
            flag->letter ? label_printf("-%c,", flag->letter) : (struct label){""};
        buffer_printf(out, "  %-3s %-18s %s\n", letter.text,
                      label_printf("--%s %s", flag->name, flag->operand ?: "").text, flag->help);
    }
}
