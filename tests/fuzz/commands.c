#include "tests/fuzz/commands.h"

#include "client/cmd/verbs.h"

#define ARGUMENTS_MAX 32
#define OUTPUT "output"

const struct target *const targets[] = {&target_jobs, &target_logs, &target_programs, NULL};

const char *next_command(char **rest, const char *end)
{
    const char *command = skip_prefix(*rest, "hpcctl ");
    if (command)
        next_line(rest, end, &(size_t){0});
    return command;
}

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

static const struct verb *find_verb(const char *name, bool of_log)
{
    if (streq(name, "compare"))
        return &verb_compare;
    const struct verb *own = of_log ? &verb_filter : &verb_usage;
    return streq(name, own->name) ? own : &verb_report;
}

static void set_path(json_t *params, const char *key, const char *name)
{
    json_object_set_new(params, key, json_string(scratch_path(name).text));
}

bool run_command(const char *command, const char *source, struct buffer *out)
{
    AUTO_FREE char *words = strdup(command);
    char *argv[ARGUMENTS_MAX + 1] = {0}, *rest = words;
    int argc = 0;
    while (argc < ARGUMENTS_MAX && rest)
        argv[argc++] = strsep(&rest, " ");
    expect(argc > 0);
    bool of_log = streq(source, LOG);
    const struct verb *verb = find_verb(argv[0], of_log);
    CLEANUP(args_free) struct args args = {.format = &format_table};
    struct error error = {0};
    if (!accepted(args_parse(argc, argv, verb->takes, &args, &error)
                      ?: args_finish(verb->takes, &args, &error),
                  &error))
        return false;

    json_t *params = args.params;
    bool html = json_object_get(params, "html");
    bool stacks = json_get_bool(params, "folded") || json_get_bool(params, "functions") ||
                  json_get_bool(params, "libraries");
    /* The first would write to standard output, and the second read standard input. */
    if ((html && json_get_bool(params, "show_thresholds")) || (stacks && !of_log))
        return false;
    struct scratch_path log = scratch_path(LOG), output = scratch_path(OUTPUT);
    struct scratch_path socket = scratch_path("missing");
    char jobs[][2] = {"7", "8"};
    args.operands = (char *[]){of_log ? log.text : jobs[0], of_log ? log.text : jobs[1], NULL};
    args.n_operands = verb == &verb_compare ? 2 : of_log;
    args.operands[args.n_operands] = NULL;
    args.output = html ? NULL : output.text;
    args.socket = socket.text;
    args.timeout_ns = 0; /* no limit */
    if (html)
        set_path(params, "html", OUTPUT);
    if (!of_log)
        set_path(params, "archive", ARCHIVE);
    if (verb == &verb_usage)
        set_path(params, "index", INDEX);
    if (verb != &verb_filter && !stacks)
        json_object_set_new(params, "thresholds", json_string("/dev/null"));
    unlink(output.text);
    int r = verb->run(&args, &error);
    scratch_read(OUTPUT, out);
    check_output(&args, verb, out);
    if (!accepted(r, &error)) {
        buffer_printf(out, "%s\n", error.text);
        fuzz_trace(error.text, strlen(error.text));
    }
    return r == 0;
}
