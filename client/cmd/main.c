/* hpcctl: the command line to hpcd. */
#include <fcntl.h>
#include <locale.h>
#include <stdio.h>

#include "client/cmd/complete.h"
#include "client/cmd/verbs.h"
#include "client/render/output.h"
#include "util/clock.h"
#include "util/text.h"

#define EXIT_USAGE 2
#define DEFAULT_TIMEOUT_NS (30 * NS_PER_S)

static const struct verb *const verbs[] = {
    &verb_watch,    &verb_run,      &verb_list,     &verb_stop,        &verb_job_start,
    &verb_job_stop, &verb_job_show, &verb_job_list, &verb_job_history, &verb_job_records,
    &verb_top,      &verb_threads,  &verb_events,   &verb_pause,       &verb_status,
    &verb_doctor,   &verb_selftest, &verb_filter,   &verb_report,      &verb_compare,
    &verb_usage,    &verb_archive,
};

static int show_help(const struct verb *verb)
{
    AUTO_BUFFER struct buffer text = {0};
    if (verb) {
        buffer_printf(&text, "Usage: hpcctl %s %s\n%c%s.\n\n", verb->name, verb->synopsis,
                      verb->purpose[0] - 'a' + 'A', verb->purpose + 1);
        args_help(verb->takes, &text);
    } else {
        buffer_add_text(&text, "Usage: hpcctl [--socket PATH] VERB [OPTION]...\n"
                               "Count what programs do, with hpcd's performance counters.\n\n");
        for (size_t i = 0; i < ARRAY_SIZE(verbs); i++)
            buffer_printf(&text, "  %-12s %s\n", verbs[i]->name, verbs[i]->purpose);
        buffer_add_text(&text, "\n'hpcctl VERB --help' shows a verb's options, and "
                               "'hpcctl --version' the version.\n");
    }
    fputs(buffer_text(&text), stdout);
    return EXIT_SUCCESS;
}

static bool is_family(const char *word)
{
    for (size_t i = 0; i < ARRAY_SIZE(verbs); i++)
        if (*(skip_prefix(verbs[i]->name, word) ?: "") == ' ')
            return true;
    return false;
}

static int find_verb(const char *name, const struct verb **verb, struct error *error)
{
    struct suggestions nearest = {.typed = name};
    for (size_t i = 0; i < ARRAY_SIZE(verbs); i++) {
        if (streq(verbs[i]->name, name)) {
            *verb = verbs[i];
            return 0;
        }
        suggestions_offer(&nearest, verbs[i]->name);
    }
    return error_usage(error, "unknown verb '%s'%s", name, suggestions_advice(&nearest, ""));
}

/* Leaves `verb` NULL only if help was asked for. */
static int parse(int argc, char **argv, struct args *args, const struct verb **verb,
                 struct error *error)
{
    int r = args_parse(argc, argv, TAKES_COMMAND, args, error);
    if (r < 0) {
        error_prefix(error, "before the verb");
        return r;
    }
    if (args->n_operands == 1 && streq(args->operands[0], "help"))
        return 0;
    if (args->n_operands == 0)
        return args->help ? 0 : error_usage(error, "say what to do, as in 'hpcctl run -- make'");
    char name[128];
    snprintf(name, sizeof(name), "%s", args->operands[0]);
    if (is_family(name)) {
        r = args_parse((int)args->n_operands, args->operands, TAKES_COMMAND, args, error);
        if (r < 0 || args->n_operands == 0)
            return r < 0 || args->help
                       ? r
                       : error_usage(error, "say what to do, as in 'hpcctl %s list'", name);
        snprintf(name + strlen(name), sizeof(name) - strlen(name), " %s", args->operands[0]);
    }
    r = find_verb(name, verb, error)
            ?: args_parse((int)args->n_operands, args->operands, (*verb)->takes, args, error);
    if (r < 0 || args->help)
        return r;
    if (args->n_operands > (*verb)->max_operands)
        return error_usage(error, "unexpected argument '%s'",
                           args->operands[(*verb)->max_operands]);
    if (args->n_operands < (*verb)->min_operands)
        return error_usage(error, "usage: hpcctl %s %s", (*verb)->name, (*verb)->synopsis);
    return args_finish((*verb)->takes, args, error);
}

/* Or else a socket could become stdout. They stay closed for a command that is run. */
static void fill_standard_descriptors(void)
{
    int fd;
    while ((fd = open("/dev/null", O_RDWR | O_CLOEXEC)) >= 0 && fd <= STDERR_FILENO)
        continue;
    fd_close(&fd);
}

int main(int argc, char **argv)
{
    if (argc == 2 && streq(argv[1], "--version"))
        return puts("hpcctl " PACKAGE_VERSION) < 0;
    fill_standard_descriptors();
    setlocale(LC_CTYPE, ""); /* for the widths of characters; numbers stay plain */
    if (argc == 4 && streq(argv[1], "--complete"))
        return complete(verbs, ARRAY_SIZE(verbs), argv[2], argv[3]);

    const char *socket = getenv("HPCD_SOCKET");
    CLEANUP(args_free)
    struct args args = {
        .socket = socket && *socket ? socket : NULL,
        .timeout_ns = DEFAULT_TIMEOUT_NS,
        .format = &format_table,
    };
    const struct verb *verb = NULL;
    struct error error;
    int r = parse(argc, argv, &args, &verb, &error);
    if (r == 0)
        r = args.help || !verb ? show_help(verb) : verb->run(&args, &error);
    if (r >= 0)
        return r;
    say("%s", error.text);
    if (error.kind == ERROR_PARAMS)
        say("see 'hpcctl %s%s--help'", verb ? verb->name : "", verb ? " " : "");
    return error.kind == ERROR_PARAMS ? EXIT_USAGE : EXIT_FAILURE;
}
