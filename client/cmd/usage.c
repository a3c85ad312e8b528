/* hpcctl usage */
#include "client/usage/usage.h"

#include "client/archive/layout.h"
#include "client/cmd/verbs.h"
#include "client/filter/time_arg.h"
#include "util/clock.h"
#include "util/units.h"

#define DEFAULT_PERIOD_US ((int64_t)(30 * NS_PER_DAY / NS_PER_US))
#define DEFAULT_JOBS 20
#define DEFAULT_ROWS 20000

/* Returns its place among the names, which is 0 if the option was not given. */
static int read_choice(const json_t *params, const char *option, const char *const *names,
                       struct error *error)
{
    const char *text = json_get_string(params, option) ?: names[0];
    AUTO_BUFFER struct buffer list = {0};
    for (int i = 0; names[i]; i++) {
        if (streq(text, names[i]))
            return i;
        buffer_printf(&list, "%s%s", i == 0 ? "" : names[i + 1] ? ", " : " or ", names[i]);
    }
    return error_usage(error, "--%s takes %s, not '%.80s'", option, buffer_text(&list), text);
}

static int read_time(const json_t *params, const char *option, int64_t now_us, int64_t *us,
                     struct error *error)
{
    const char *text = json_get_string(params, option);
    uint64_t ago_ns;
    if (!text)
        return 0;
    if (parse_duration(text, &ago_ns) == 0) {
        *us = MAX(now_us - (int64_t)(ago_ns / NS_PER_US), 0);
        return 0;
    }
    struct time_arg time;
    bool is_month = strlen(text) == strlen("2026-12") && text[4] == '-';
    if (time_arg_parse(is_month ? label_printf("%s-01", text).text : text, &time, error) < 0 ||
        time.kind == TIME_ARG_OFFSET || time.us > TIME_US_MAX)
        return error_usage(error,
                           "--%s takes a time ago as in 30d or 12h, or a date as in 2026-12, "
                           "2026-12-25 or '2026-12-25 12:00'; not '%.80s'",
                           option, text);
    *us = (int64_t)time_arg_resolve(&time, (uint64_t)now_us);
    return 0;
}

static int read_period(const json_t *params, struct usage_request *request, struct error *error)
{
    request->until_us = request->now_us = (int64_t)(wall_ns() / NS_PER_US);
    int r = read_time(params, "until", request->now_us, &request->until_us, error);
    request->since_us = MAX(request->until_us - DEFAULT_PERIOD_US, 0);
    r = r ?: read_time(params, "since", request->now_us, &request->since_us, error);
    if (r == 0 && request->since_us >= request->until_us)
        return error_usage(error, "the period is empty; --since must be before --until, or now");
    return r;
}

static int read_rows(const json_t *params, struct usage_request *request, struct error *error)
{
    int by = read_choice(params, "by", grouping_names, error);
    int sort = by < 0 ? by : read_choice(params, "sort", resource_names, error);
    if (sort < 0)
        return sort;
    request->by = (enum grouping)by;
    request->sort = (enum resource)sort;
    request->limit = json_get_u64(params, "limit") ?: by == PER_JOB ? DEFAULT_JOBS : DEFAULT_ROWS;
    request->cluster = json_get_string(params, "cluster");
    for (enum grouping what = 0; what < PER_JOB; what++)
        request->only[what] = json_get_string(params, grouping_names[what]);
    if ((by == PER_NODE || request->only[PER_NODE]) &&
        (by == PER_PROGRAM || request->only[PER_PROGRAM]))
        return error_usage(error, "a job is divided by node or by program, and not by both");
    return 0;
}

/* It names the index. realpath() would wait for ever on a file system that hangs. */
static const char *make_absolute(const char *path, struct buffer *out)
{
    AUTO_FREE char *here = *path == '/' ? NULL : getcwd(NULL, 0);
    buffer_printf(out, "%s%s%s", here ?: "", here ? "/" : "", path);
    while (out->size > 1 && out->data[out->size - 1] == '/')
        out->size--;
    return buffer_text(out);
}

static int run(const struct args *args, struct error *error)
{
    const json_t *params = args->params;
    const char *html = json_get_string(params, "html");
    if (args->format == &format_regions)
        return error_usage(error, "usage has no regions; use -f table, json or csv");
    if (html && (args->format_given || args->output))
        return error_usage(error, "--html names the file and its format; leave out -f and -o");
    struct usage_request request = {
        .index = json_get_string(params, "index"),
        .rebuild = json_get_bool(params, "rebuild"),
        .timeout_ns = args->timeout_ns,
        .format = args->format,
        .output = html ?: args->output,
        .as_page = html,
    };
    AUTO_FREE char *named = NULL;
    int r = read_rows(params, &request, error) ?: read_period(params, &request, error);
    r = r ?: thresholds_load(json_get_string(params, "thresholds"), &request.thresholds, error);
    r = r ?: archive_find(json_get_string(params, "archive"), &named, error);
    if (r < 0)
        return r;
    if (!named)
        return error_set(error, ERROR_FAILED,
                         "there is no archive to sum up; name one with --archive, $HPCD_ARCHIVE or "
                         "archive_dir in hpcd.conf");
    AUTO_BUFFER struct buffer archive = {0};
    request.archive = make_absolute(named, &archive);
    return usage_run(&request, error);
}

const struct verb verb_usage = {
    .name = "usage",
    .synopsis = "[OPTION]...",
    .purpose = "sum up what the archive's jobs were given, used and wasted",
    .takes = TAKES_USAGE | TAKES_OUTPUT,
    .run = run,
};
