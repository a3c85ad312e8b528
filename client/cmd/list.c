/* hpcctl list */
#include "client/cmd/session.h"
#include "client/cmd/verbs.h"
#include "client/render/output.h"

static const struct column columns[] = {
    {"watch", "WATCH", NULL},
    {"target", "TARGET", render_target},
    {"uid", "UID", NULL},
    {"interval_ns", NULL, NULL},
    {NULL, "EVERY", render_interval},
    {"elapsed_ns", NULL, NULL},
    {NULL, "AGE", render_elapsed},
    {"detached", "LOG", NULL},
    {"subscribers", NULL, NULL},
    {"events", "EVENTS", render_events},
    {0},
};

static int run(const struct args *args, struct error *error)
{
    json_auto_t *result = NULL;
    int r = session_call(args, FALLBACK_NONE, "watch.list", &result, error);
    const json_t *watches = json_object_get(result, "watches");
    if (r == 0 && json_array_size(watches) == 0 && args->format == &format_table)
        say("no watch is running");
    return r ?: output_list(args->format, args->output, columns, watches, error);
}

const struct verb verb_list = {
    .name = "list",
    .synopsis = "[OPTION]...",
    .purpose = "show the watches that are running",
    .takes = TAKES_OUTPUT,
    .run = run,
};
