/* hpcctl events */
#include "client/cmd/explain.h"
#include "client/cmd/session.h"
#include "client/cmd/verbs.h"
#include "client/render/output.h"
#include "record/limits.h"
#include "util/text.h"

#define KIND_WIDTH 10 /* "tracepoint" */
#define REMARK_WIDTH_MIN 36
/* Some descriptions take a dozen lines, so a listing of more than this has only their starts. */
#define DESCRIBED_IN_FULL 8
#define UNCORE_SHOWN_MAX 100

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

/* Unasked for, thousands of tracepoints, uncore events and those that cannot count would hide the
 * rest. */
static json_t *overview(const json_t *events)
{
    json_t *shown = json_array(), *event;
    size_t i, tracepoints = 0, unavailable = 0, sets = 0, metrics = 0, uncore = 0;
    json_array_foreach(events, i, event)
        uncore += streq(json_get_text(event, "kind"), "uncore");
    json_array_foreach(events, i, event) {
        if (streq(json_get_text(event, "kind"), "tracepoint"))
            tracepoints++;
        else if (json_get_string(event, "unavailable"))
            unavailable++;
        else if (skip_prefix(json_get_text(event, "name"), METRIC_PREFIX))
            metrics++;
        else if (uncore > UNCORE_SHOWN_MAX && streq(json_get_text(event, "kind"), "uncore"))
            continue;
        else if (streq(json_get_text(event, "kind"), "set"))
            json_array_insert(shown, sets++, event);
        else
            json_array_append(shown, event);
    }
    if (tracepoints > 0)
        say("left out %zu tracepoints; see 'hpcctl events tracepoint'", tracepoints);
    if (uncore > UNCORE_SHOWN_MAX)
        say("left out %zu uncore events; see 'hpcctl events uncore'", uncore);
    if (metrics > 0)
        say("left out %zu metrics and their groups; see 'hpcctl events metric' and 'hpcctl events "
            "group'",
            metrics);
    if (unavailable > 0)
        say("left out %zu events that cannot be counted here; see \"hpcctl events '*'\"",
            unavailable);
    return shown;
}

/* "set" and "other" are words in many descriptions too, which is not what was asked for. */
static void keep_kind(json_t *events, const char *kind)
{
    bool is_kind = json_find(events, "kind", kind);
    for (size_t i = json_array_size(events); is_kind && i-- > 0;)
        if (!streq(json_get_text(json_array_get(events, i), "kind"), kind))
            json_array_remove(events, i);
}

/* A name that was cut short could not be typed, so a long one gets a line to itself. */
static void add_entry(struct renderer *renderer, const char *name, const char *kind,
                      const char *text, size_t name_width, bool brief)
{
    AUTO_BUFFER struct buffer line = {0};
    size_t indent = name_width + KIND_WIDTH + 2 * (size_t)GUTTER;
    bool roomy = renderer->width >= indent + REMARK_WIDTH_MIN;
    if (table_text_width(name) > name_width) {
        text_add_printable(&line, name);
        table_add_wrapped(renderer, buffer_text(&line));
        buffer_clear(&line);
        name = "";
    }
    table_add_cell(&line, name, name_width + GUTTER, false);
    table_add_cell(&line, kind, KIND_WIDTH + GUTTER, false);
    if (brief && roomy)
        table_add_cell(&line, text, renderer->width - indent, false);
    else
        text_add_printable(&line, text);
    table_end_line(&line);
    table_add_hanging(renderer, buffer_text(&line), roomy ? indent : GUTTER);
}

static int show_table(const struct args *args, const json_t *events, struct error *error)
{
    AUTO_OUTPUT struct output output;
    int r = output_open(&output, args->format, args->output, error);
    if (r < 0)
        return r;
    struct renderer *renderer = &output.renderer;
    size_t i, name_width = strlen("NAME");
    const json_t *event;
    json_array_foreach(events, i, event) {
        size_t width = table_text_width(json_get_text(event, "name"));
        name_width = width * 3 <= renderer->width ? MAX(name_width, width) : name_width;
    }
    if (renderer->width == 0) {
        format_table.list(renderer, columns, events);
        return output_flush(&output, error);
    }
    add_entry(renderer, "NAME", "KIND", "DESCRIPTION", name_width, false);
    json_array_foreach(events, i, event) {
        AUTO_BUFFER struct buffer text = {0};
        remark(event, true, &text);
        const char *kind = json_get_text(event, "kind");
        add_entry(renderer, json_get_text(event, "name"), kind, buffer_text(&text), name_width,
                  json_array_size(events) > DESCRIBED_IN_FULL && !streq(kind, "set"));
    }
    return output_flush(&output, error);
}

static int run(const struct args *args, struct error *error)
{
    if (args->explain || json_object_get(args->params, "events"))
        return explain_run(args, error);
    if (json_object_size(args->params) > 0)
        return error_usage(error, "--mode and --target go with --explain");
    if (args->n_operands > 1)
        return error_usage(error, "unexpected argument '%s'; give one pattern, and quote it",
                           args->operands[1]);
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
    if (json_get_u64(result, "unchecked") > 0)
        say("some events have failed this node's self-test, and %ju names here were not compared "
            "with those; give a narrower pattern",
            (uintmax_t)json_get_u64(result, "unchecked"));
    if (pattern)
        keep_kind(events, pattern);
    if (args->format != &format_table)
        return output_list(args->format, args->output, columns, events, error);
    json_auto_t *shown = pattern ? json_incref(events) : overview(events);
    return show_table(args, shown, error);
}

const struct verb verb_events = {
    .name = "events",
    .synopsis = "[PATTERN | --explain EVENT...] [OPTION]...",
    .purpose = "list, search or explain the events, sets and metrics that you can count",
    .takes = TAKES_EXPLAIN | TAKES_OUTPUT,
    .max_operands = SIZE_MAX,
    .run = run,
};
