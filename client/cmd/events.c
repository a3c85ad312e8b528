/* hpcctl events */
#include "client/cmd/verbs.h"
#include "client/output.h"
#include "client/session.h"

static void remark(const json_t *event, UNUSED bool human, struct buffer *out)
{
    if (json_get_string(event, "unavailable")) {
        buffer_printf(out, "unavailable: %s", json_get_text(event, "unavailable"));
        return;
    }
    buffer_add_text(out, json_get_text(event, "description"));
    if (json_get_string(event, "alias"))
        buffer_printf(out, " (or %s)", json_get_text(event, "alias"));
}

static const struct column columns[] = {
    {"name", "NAME", NULL},
    {"alias", NULL, NULL},
    {"kind", "KIND", NULL},
    {"description", NULL, NULL},
    {"unavailable", NULL, NULL},
    {NULL, "DESCRIPTION", remark},
    {0},
};

/* Unasked for, thousands of tracepoints and the events that cannot count would bury the rest. */
static json_t *overview(const json_t *events)
{
    json_t *shown = json_array(), *event;
    size_t i, tracepoints = 0, unavailable = 0;
    json_array_foreach(events, i, event) {
        if (streq(json_get_text(event, "kind"), "tracepoint"))
            tracepoints++;
        else if (json_get_string(event, "unavailable"))
            unavailable++;
        else
            json_array_append(shown, event);
    }
    if (tracepoints > 0)
        say("left out %zu tracepoints; see 'hpcctl events tracepoint'", tracepoints);
    if (unavailable > 0)
        say("left out %zu events that cannot be counted here; see \"hpcctl events '*'\"",
            unavailable);
    return shown;
}

static int run(const struct args *args, struct error *error)
{
    const char *pattern = args->operands[0];
    if (pattern)
        json_object_set_new(args->params, "pattern", json_text(pattern));
    json_auto_t *result = NULL;
    int r = session_call(args, FALLBACK_PRIVATE, "events.list", &result, error);
    if (r < 0)
        return r;
    json_t *events = json_object_get(result, "events");
    if (pattern && json_array_size(events) == 0)
        return error_set(error, ERROR_FAILED, "no event matches '%s'; try a part of the name",
                         pattern);
    json_auto_t *shown =
        !pattern && args->format == &format_table ? overview(events) : json_incref(events);
    return output_list(args, columns, shown, error);
}

const struct verb verb_events = {
    .name = "events",
    .synopsis = "[PATTERN] [OPTION]...",
    .purpose = "list or search the events that you can count",
    .takes = TAKES_OUTPUT,
    .max_operands = 1,
    .run = run,
};
