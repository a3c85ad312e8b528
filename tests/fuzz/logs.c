/* A log, through hpcctl's filter and report in every format. A first line of "hpcctl ARGUMENTS"
 * gives one command in their place, and so tests the options too. */
#include "client/cmd/verbs.h"
#include "client/report/images.h"
#include "tests/fuzz/fuzz.h"
#include "util/file.h"

#define ARGUMENTS_MAX 32
#define LOG "log.jsonl"
#define OUTPUT "output"

/* A log names files, and none of them is to be opened. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
WRAPPED(images_find);
struct symbols *__wrap_images_find(struct images *images, const struct provenance *provenance)
{
    struct provenance harmless = *provenance;
    struct scratch_path path = scratch_path(strlen(provenance->path) % 2 ? LOG : "missing");
    harmless.path = path.text;
    return __real_images_find(images, &harmless);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void check_output(const struct args *args, const struct verb *verb, struct buffer *out)
{
    const char *text = buffer_text(out);
    const struct format *format =
        verb == &verb_filter && !args->format_given ? &format_json : args->format;
    fuzz_trace(text, out->size);
    if (format == &format_json && !json_get_bool(args->params, "folded") &&
        !json_get_bool(args->params, "show_thresholds"))
        expect_json_lines(text, out->size);
    else
        expect_printable(text, out->size);
    /* The mutator puts this into strings. */
    if (json_object_get(args->params, "html"))
        expect(!strstr(text, "<x-raw"));
}

/* Returns whether it succeeded. */
static bool run_command(const char *command, struct buffer *out)
{
    AUTO_FREE char *words = strdup(command);
    char *argv[ARGUMENTS_MAX + 1] = {0}, *rest = words;
    int argc = 0;
    while (argc < ARGUMENTS_MAX && rest)
        argv[argc++] = strsep(&rest, " ");
    expect(argc > 0);
    const struct verb *verb = streq(argv[0], "filter") ? &verb_filter : &verb_report;
    CLEANUP(args_free) struct args args = {.format = &format_table};
    struct error error = {0};
    if (!accepted(args_parse(argc, argv, verb->takes, &args, &error)
                      ?: args_finish(verb->takes, &args, &error),
                  &error))
        return false;

    /* Whatever files the options name, these are the only ones. */
    struct scratch_path log = scratch_path(LOG), output = scratch_path(OUTPUT);
    bool html = json_object_get(args.params, "html");
    args.operands = (char *[]){log.text, NULL};
    args.n_operands = 1;
    args.output = html ? NULL : output.text;
    if (html)
        json_object_set_new(args.params, "html", json_string(output.text));
    if (verb == &verb_report && !json_get_bool(args.params, "folded") &&
        !json_get_bool(args.params, "functions") && !json_get_bool(args.params, "libraries"))
        json_object_set_new(args.params, "thresholds", json_string("/dev/null"));
    if (html && json_get_bool(args.params, "show_thresholds"))
        return false;
    unlink(output.text);
    int r = verb->run(&args, &error);
    accepted(r, &error);
    scratch_read(OUTPUT, out);
    check_output(&args, verb, out);
    return r == 0;
}

/* What the filter writes is a log, and one that it leaves as it is. */
static void check_filter_settles(const char *command)
{
    AUTO_BUFFER struct buffer once = {0}, twice = {0};
    if (!run_command(command, &once) || once.size == 0)
        return;
    scratch_write(LOG, once.data, once.size);
    expect(run_command("filter", &twice));
    expect(streq(buffer_text(&once), buffer_text(&twice)));
}

static void run(char *text, size_t size)
{
    static const char *const commands[] = {
        "filter -f table", "filter -f csv",      "filter -f regions",
        "filter -f pcm",   "filter -f influx",   "report",
        "report -f json",  "report -f csv",      "report --html -",
        "report --folded", "report --functions", "report --libraries --per-rank",
        "filter"};
    char *rest = text;
    const char *end = text + size;
    const char *command = skip_prefix(text, "hpcctl ");
    if (command)
        next_line(&rest, end, &(size_t){0});
    scratch_write(LOG, rest, rest < end ? (size_t)(end - rest) : 0);
    AUTO_BUFFER struct buffer out = {0};
    for (size_t i = 0; i < (command ? 1 : ARRAY_SIZE(commands)); i++) {
        const char *one = command ?: commands[i];
        if (skip_prefix(one, "filter") && !strstr(one, " -f") && !strstr(one, " --f"))
            check_filter_settles(one);
        else
            run_command(one, &out);
    }
}

static const struct target target_logs = {"logs", run, true};
const struct target *const targets[] = {&target_logs, NULL};
