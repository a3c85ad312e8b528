/* hpcctl filter: a log cut down to some tasks, events, jobs, CPUs or times. */
#include <fnmatch.h>
#include <signal.h>
#include <sys/stat.h>

#include "client/cmd/verbs.h"
#include "client/filter/filter.h"

static volatile sig_atomic_t interrupted;

static void on_interrupt(UNUSED int number)
{
    interrupted = true;
}

static int flush(void *output, struct error *error)
{
    return filter_output_flush(output, error);
}

static int check_distinct(const struct stat *in, const char *path, struct error *error)
{
    struct stat out;
    int r = path && !streq(path, "-") ? stat(path, &out) : fstat(STDOUT_FILENO, &out);
    if (r < 0 || !S_ISREG(in->st_mode) || in->st_dev != out.st_dev || in->st_ino != out.st_ino)
        return 0;
    return error_set(error, ERROR_FAILED,
                     "the output is the log that is being read; write to another file");
}

/* "filter hpcd*" on a directory with two logs would write the one over the other. */
static bool is_next_log(const char *in, const char *out)
{
    const char *slash = strrchr(in, '/');
    size_t folder = slash ? (size_t)(slash + 1 - in) : 0;
    return strncmp(in, out, folder) == 0 && access(out, F_OK) == 0 &&
           (streq(out + folder, "hpcd.jsonl") ||
            fnmatch("hpcd-[0-9]*Z.jsonl*", out + folder, FNM_PATHNAME) == 0);
}

static int filter_log(struct selection *selection, struct log_reader *reader,
                      struct filter_output *output, struct error *error)
{
    CLEANUP(filter_free)
    struct filter filter = {.selection = selection, .reader = reader, .output = output};
    const struct log_record *record;
    int r;
    while ((r = log_reader_next(reader, &record, error)) > 0)
        if ((r = filter_take(&filter, record, error)) < 0)
            break;
    /* What came before a failure is still good. */
    struct error later;
    int finished = filter_output_finish(output, r == 0, r == 0 ? error : &later);
    if (r == 0 && finished == 0)
        filter_remark(&filter);
    return r ?: finished;
}

static int run(const struct args *args, struct error *error)
{
    if (args->n_operands > 2 ||
        (args->n_operands == 2 && is_next_log(args->operands[0], args->operands[1])))
        return error_usage(error,
                           "filter reads one log, and would write over %s; join logs with "
                           "'zstdcat -f FILE... | hpcctl filter', or name the output with -o",
                           args->operands[1]);
    if (args->output && args->n_operands == 2)
        return error_usage(error, "give OUT or -o, not both");
    const char *path = args->n_operands == 2 ? args->operands[1] : args->output;
    CLEANUP(selection_free) struct selection selection;
    AUTO_LOG_READER struct log_reader *reader = NULL;
    int r = selection_parse(args->params, &selection, error)
                ?: log_reader_open(args->operands[0], say, &reader, error);
    if (r < 0)
        return r;
    struct stat in;
    if (fstat(log_reader_fd(reader), &in) < 0)
        return error_errno(error, "cannot read %s", log_reader_name(reader));
    CLEANUP(filter_output_close) struct filter_output output = {0};
    r = check_distinct(&in, path, error)
            ?: filter_output_open(&output, args->format_given ? args->format : &format_json, path,
                                  error);
    if (r < 0)
        return r;

    struct sigaction before;
    if (!S_ISREG(in.st_mode)) {
        log_reader_before_read(reader, flush, &output);
        /* ^C reaches the whole pipeline, and a watch answers it with a summary. */
        struct sigaction once = {.sa_handler = on_interrupt, .sa_flags = SA_RESETHAND | SA_RESTART};
        if (sigaction(SIGINT, NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(SIGINT, &once, NULL);
    }
    return filter_log(&selection, reader, &output, error)
               ?: interrupted ? 128 + SIGINT
                              : EXIT_SUCCESS;
}

const struct verb verb_filter = {
    .name = "filter",
    .synopsis = "[OPTION]... [IN [OUT]]",
    .purpose = "keep some tasks, events, jobs, CPUs or times of a log",
    .takes = TAKES_FILTER,
    .max_operands = SIZE_MAX,
    .run = run,
};
