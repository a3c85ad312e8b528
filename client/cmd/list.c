/* hpcctl list */
#include "client/cmd/verbs.h"
#include "client/output.h"
#include "client/session.h"
#include "util/units.h"

static void interval(const json_t *watch, UNUSED bool human, struct buffer *out)
{
    buffer_add_text(out, label_interval(json_get_u64(watch, "interval_ns")).text);
}

static void age(const json_t *watch, UNUSED bool human, struct buffer *out)
{
    buffer_add_text(out, label_duration(json_get_u64(watch, "elapsed_ns")).text);
}

static void events(const json_t *watch, UNUSED bool human, struct buffer *out)
{
    size_t i;
    const json_t *event;
    json_array_foreach(json_object_get(watch, "events"), i, event)
        buffer_printf(out, "%s%s", i > 0 ? "," : "", json_get_text(event, "name"));
}

static const struct column columns[] = {
    {"watch", "WATCH", NULL},
    {"target", "TARGET", render_target},
    {"uid", "UID", NULL},
    {"interval_ns", NULL, NULL},
    {NULL, "EVERY", interval},
    {"elapsed_ns", NULL, NULL},
    {NULL, "AGE", age},
    {"detached", "LOG", NULL},
    {"subscribers", NULL, NULL},
    {"events", "EVENTS", events},
    {0},
};

static int run(const struct args *args, struct error *error)
{
    json_auto_t *result = NULL;
    int r = session_call(args, FALLBACK_NONE, "watch.list", &result, error);
    const json_t *watches = json_object_get(result, "watches");
    if (r == 0 && json_array_size(watches) == 0 && args->format == &format_table)
        say("no watch is running");
    return r ?: output_list(args, columns, watches, error);
}

const struct verb verb_list = {
    .name = "list",
    .synopsis = "[OPTION]...",
    .purpose = "show the watches that are running",
    .takes = TAKES_OUTPUT,
    .run = run,
};
