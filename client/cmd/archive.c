/* hpcctl archive */
#include "client/archive/writer.h"
#include "client/cmd/verbs.h"
#include "record/limits.h"
#include "util/units.h"

#define FIRST_PASSED_FD 3

/* The socket by which systemd has started the shipped unit, or -1. */
static int passed_socket(void)
{
    bool is_ours = streq(getenv("LISTEN_PID") ?: "", label_printf("%d", getpid()).text);
    return is_ours && streq(getenv("LISTEN_FDS") ?: "", "1") ? FIRST_PASSED_FD : -1;
}

static int run(const struct args *args, struct error *error)
{
    const char *dir = args->n_operands > 0 ? args->operands[0] : NULL;
    if (dir && !*dir)
        return error_usage(error, "the directory's name is empty");
    struct writer_options options = {
        .socket = args->socket ?: DEFAULT_SOCKET,
        .dir = dir,
        .timeout_ns = args->timeout_ns,
        .wake_fd = dir ? -1 : passed_socket(),
    };
    return writer_run(&options, error);
}

const struct verb verb_archive = {
    .name = "archive",
    .synopsis = "[OPTION]... [DIR]",
    .purpose = "copy this node's finished jobs to the archive",
    .max_operands = 1,
    .run = run,
};
