/* hpcctl watch */
#include <limits.h>

#include "client/cmd/follow.h"
#include "client/cmd/verbs.h"
#include "record/record.h"

static int detach(const struct args *args, struct error *error)
{
    json_object_del(args->params, "no_unwind"); /* nobody will be there to do it */
    json_auto_t *result = NULL;
    AUTO_OUTPUT struct output output;
    int r = output_open(&output, args->format, args->output, error)
                ?: session_call(args, FALLBACK_NONE, "watch.start", &result, error);
    if (r < 0)
        return r;
    /* The id alone, for id=$(hpcctl watch --detach ...). */
    if (args->format == &format_table)
        buffer_printf(&output.renderer.out, "%s\n", json_get_text(result, "watch"));
    else
        args->format->item(&output.renderer, (struct column[]){{.name = "watch"}, {0}}, result);
    return output_flush(&output, error);
}

static int divert_signals(struct error *error)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGTERM);
    sigprocmask(SIG_BLOCK, &set, NULL);
    int fd = signalfd(-1, &set, SFD_CLOEXEC);
    return fd < 0 ? error_errno(error, "cannot wait for signals") : fd;
}

static int run(const struct args *args, struct error *error)
{
    static const char *const targets[] = {TARGET_KEYS, "watch"};
    size_t n_targets = 0;
    for (size_t i = 0; i < ARRAY_SIZE(targets); i++)
        n_targets += json_object_get(args->params, targets[i]) != NULL;
    if (n_targets != 1)
        return error_usage(error, "give one of --pid, --cgroup, --job, --system and --id");
    bool joins = json_object_get(args->params, "watch");
    if (joins && json_object_size(args->params) > 1)
        return error_usage(error, "--id joins a watch as it is, and goes only with -f and -o");
    if (json_get_bool(args->params, "detach"))
        return detach(args, error);

    AUTO_OUTPUT struct output output;
    AUTO_SESSION struct session session = {0};
    pid_t pid = (pid_t)MIN(json_get_u64(args->params, "pid"), INT_MAX);
    int r = output_open_stream(&output, args->format, args->output, STDOUT_FILENO, pid ?: getpid(),
                               error)
                ?: session_open(&session, args,
                                joins || json_object_get(args->params, "job") ? FALLBACK_NONE
                                                                              : FALLBACK_PRIVATE,
                                error);
    AUTO_FOLLOW struct follow follow = {.session = &session, .output = &output};
    r = r ?: follow_start(&follow, args->params, error);
    /* Until there is a header to give a summary for, a signal just ends the program. */
    AUTO_CLOSE int signals = r ?: divert_signals(error);
    follow.signal_fd = signals;
    return signals < 0 ? signals : follow_to_end(&follow, error);
}

const struct verb verb_watch = {
    .name = "watch",
    .synopsis = "(--pid N | --cgroup PATH | --job ID | --system | --id WATCH) [OPTION]...",
    .purpose = "count something that is running, until it ends or you interrupt",
    .takes = TAKES_WATCH | TAKES_SYSTEM | TAKES_COUNTING | TAKES_STACKS | TAKES_STREAM,
    .run = run,
};
