/* hpcctl pause. hpcd holds a pause for as long as the process that asked for it lives, so this one
 * becomes the command: signals, the terminal and the exit status then need no go-between. */
#include "client/cmd/session.h"
#include "client/cmd/verbs.h"
#include "client/render/output.h"
#include "record/limits.h"
#include "util/units.h"

static void announce(const json_t *pause)
{
    AUTO_BUFFER struct buffer text = {0};
    render_cpus(json_get_text(pause, "cpus"), &text);
    if (json_get_string(pause, "job"))
        buffer_printf(&text, " (job %s)", json_get_text(pause, "job"));
    if (json_get_u64(pause, "limit_ns"))
        buffer_printf(&text, ", for up to %s",
                      label_duration(json_get_u64(pause, "limit_ns")).text);
    say("hardware counters are free on %s", buffer_text(&text));
}

static int start_pause(const struct args *args, struct error *error)
{
    AUTO_SESSION struct session session;
    int r = session_open(&session, args, FALLBACK_NONE, error);
    if (!args->socket && (r == -ENOENT || r == -ECONNREFUSED)) {
        say("no daemon at " DEFAULT_SOCKET ", so there is nothing to pause");
        return 0;
    }
    json_auto_t *pause = NULL;
    r = r ?: session_request(&session, "pause.start", args->params, &pause, error);
    if (r < 0) {
        error_prefix(error, "%s was not started", args->operands[0]);
        return r;
    }
    announce(pause);
    /* A counter that is off keeps its event's code, for which LIKWID would refuse it as in use. */
    setenv("LIKWID_FORCE", "1", false);
    return 0;
}

static int run(const struct args *args, struct error *error)
{
    int r = start_pause(args, error);
    if (r < 0)
        return r;
    execvp(args->operands[0], args->operands);
    int failure = errno;
    say("cannot run %s: %s", args->operands[0], strerror(failure));
    return failure == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
}

const struct verb verb_pause = {
    .name = "pause",
    .synopsis = "[--job ID] -- COMMAND [ARGUMENT]...",
    .purpose = "run a profiler of your own with the hardware counters free",
    .takes = TAKES_PAUSE | TAKES_COMMAND,
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .run = run,
};
