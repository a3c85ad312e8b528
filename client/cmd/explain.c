#include "client/cmd/explain.h"

#include "client/cmd/session.h"
#include "client/render/output.h"
#include "util/text.h"

#define FIELD_WIDTH 15
#define BOXES_NAMED 3

/* A line of its own, unless the text is empty. */
static void add_field(struct renderer *renderer, const char *title, const char *text)
{
    AUTO_BUFFER struct buffer line = {0};
    buffer_printf(&line, "  %-*s", FIELD_WIDTH - 2, title);
    text_add_printable(&line, text);
    if (*text)
        table_add_hanging(renderer, buffer_text(&line), FIELD_WIDTH);
}

static void add_title(struct renderer *renderer, const char *prefix, const char *raw)
{
    AUTO_BUFFER struct buffer line = {0};
    buffer_printf(&line, "%s%s", renderer->out.size > 0 ? "\n" : "", prefix);
    text_add_printable(&line, raw);
    table_add_wrapped(renderer, buffer_text(&line));
}

static bool differ_only_in_pmu(const json_t *a, const json_t *b)
{
    static const char *const keys[] = {"config", "config1", "config2", "mode", "cpus"};
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        if (!streq(json_get_text(a, keys[i]), json_get_text(b, keys[i])))
            return false;
    return true;
}

static void add_pmu(const json_t *encoding, struct buffer *text)
{
    const char *pmu = json_get_string(encoding, "pmu");
    buffer_add_text(text, pmu ?: "");
    if (json_is_integer(json_object_get(encoding, "type")))
        buffer_printf(text, pmu ? " (type %ju)" : "type %ju",
                      (uintmax_t)json_get_u64(encoding, "type"));
}

/* The encodings from `first` up to `end` are those of like boxes. */
static void add_encoding(struct renderer *renderer, const json_t *event, size_t first, size_t end)
{
    static const char *const words[] = {"config", "config1", "config2"};
    const json_t *encodings = json_object_get(event, "encodings");
    const json_t *encoding = json_array_get(encodings, first);
    AUTO_BUFFER struct buffer text = {0};
    bool many = end - first > BOXES_NAMED;
    if (many)
        buffer_printf(&text, "%zu boxes: ", end - first);
    for (size_t i = first; i < end; i += many && i == first ? end - first - 1 : 1) {
        buffer_add_text(&text, i == first ? "" : many ? " to " : ", ");
        add_pmu(json_array_get(encodings, i), &text);
    }
    add_field(renderer, "PMU", buffer_text(&text));
    buffer_clear(&text);
    for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
        const char *value = json_get_string(encoding, words[i]);
        if (value && (i == 0 || !streq(value, "0x0")))
            buffer_printf(&text, "%s%s=%s", i > 0 ? ", " : "", words[i], value);
    }
    const char *mode = json_get_string(encoding, "mode");
    if (mode && !streq(json_get_text(event, "kind"), "uncore"))
        buffer_printf(&text, ", in %s mode", streq(mode, "all") ? "user and kernel" : mode);
    add_field(renderer, "encoding", buffer_text(&text));
    add_field(renderer, "CPUs", json_get_text(encoding, "cpus"));
}

static void add_group(struct renderer *renderer, const json_t *events, const json_t *event)
{
    const json_t *group = json_object_get(event, "group"), *other;
    if (!json_is_integer(group))
        return;
    AUTO_BUFFER struct buffer text = {0};
    json_add(&text, group);
    size_t i, others = 0;
    json_array_foreach(events, i, other)
        if (other != event && json_equal(json_object_get(other, "group"), group))
            buffer_printf(&text, "%s%s", others++ ? ", " : ", with ", json_get_text(other, "name"));
    add_field(renderer, "group", buffer_text(&text));
}

static void add_event(struct renderer *renderer, const json_t *events, const json_t *event)
{
    add_title(renderer, "", json_get_text(event, "name"));
    add_field(renderer, "unavailable", json_get_text(event, "unavailable"));
    add_field(renderer, "denied", json_get_text(event, "denied"));
    add_field(renderer, "kind", json_get_text(event, "kind"));
    const json_t *encodings = json_object_get(event, "encodings");
    for (size_t first = 0, end = 0; first < json_array_size(encodings); first = end) {
        while (end < json_array_size(encodings) &&
               differ_only_in_pmu(json_array_get(encodings, first), json_array_get(encodings, end)))
            end++;
        add_encoding(renderer, event, first, end);
    }
    add_group(renderer, events, event);

    AUTO_BUFFER struct buffer text = {0};
    const char *unit = json_get_string(event, "unit") ?: "count";
    double scale = json_number_value(json_object_get(event, "scale")) ?: 1;
    if (scale != 1 || !streq(unit, "count"))
        buffer_printf(&text, "%.10g%s%s", scale, streq(unit, "count") ? "" : " ",
                      streq(unit, "count") ? "" : unit);
    add_field(renderer, "a count is", buffer_text(&text));
}

/* One from the tables gets a paragraph. */
static void add_table_metric(struct renderer *renderer, const json_t *formula)
{
    add_title(renderer, "metric ", json_get_text(formula, "name"));
    static const char *const fields[][2] = {
        {"unavailable", "unavailable"}, {"description", "description"},
        {"groups", "groups"},           {"unit", "unit"},
        {"in perf", "expression"},      {"notable if", "threshold"}};
    for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
        add_field(renderer, fields[i][0], json_get_text(formula, fields[i][1]));
    AUTO_FREE char *copy = strdup(json_get_text(formula, "formula"));
    for (char *rest = copy, *part; (part = strsep(&rest, ";"));)
        add_field(renderer, part == copy ? "formula" : "", text_trim(part));
    AUTO_BUFFER struct buffer events = {0};
    size_t i;
    const json_t *input;
    json_array_foreach(json_object_get(formula, "inputs"), i, input)
        buffer_printf(&events, "%s%s", i > 0 ? ", " : "", json_string_value(input) ?: "");
    add_field(renderer, "events", buffer_text(&events));
}

static void add_formulas(struct renderer *renderer, const json_t *formulas)
{
    size_t i, n = 0;
    const json_t *formula;
    json_array_foreach(formulas, i, formula) {
        if (json_object_get(formula, "expression"))
            continue;
        if (n++ == 0)
            add_title(renderer, "metrics", "");
        AUTO_BUFFER struct buffer raw = {0}, line = {0};
        buffer_printf(&raw, "  %s", json_get_text(formula, "name"));
        if (*json_get_text(formula, "unit"))
            buffer_printf(&raw, " [%s]", json_get_text(formula, "unit"));
        buffer_printf(&raw, " = %s", json_get_text(formula, "formula"));
        text_add_printable(&line, buffer_text(&raw));
        table_add_hanging(renderer, buffer_text(&line), 6);
    }
    json_array_foreach(formulas, i, formula)
        if (json_object_get(formula, "expression"))
            add_table_metric(renderer, formula);
}

static int show_table(const struct args *args, const json_t *answer, struct error *error)
{
    AUTO_OUTPUT struct output output;
    int r = output_open(&output, args->format, args->output, error);
    if (r < 0)
        return r;
    if (*json_get_text(answer, "cpu"))
        add_title(&output.renderer, "this CPU is ", json_get_text(answer, "cpu"));
    const json_t *events = json_object_get(answer, "events");
    for (size_t i = 0; i < json_array_size(events); i++)
        add_event(&output.renderer, events, json_array_get(events, i));
    add_formulas(&output.renderer, json_object_get(answer, "formulas"));
    return output_flush(&output, error);
}

/* A row for each encoding, and one for an event that has none. */
static int show_csv(const struct args *args, const json_t *answer, struct error *error)
{
    static const struct column columns[] = {
        {.name = "name"},        {.name = "kind"},   {.name = "pmu"},
        {.name = "type"},        {.name = "config"}, {.name = "config1"},
        {.name = "config2"},     {.name = "mode"},   {.name = "cpus"},
        {.name = "group"},       {.name = "scale"},  {.name = "unit"},
        {.name = "unavailable"}, {.name = "denied"}, {0},
    };
    json_auto_t *rows = json_array();
    size_t i;
    json_t *event;
    json_array_foreach(json_object_get(answer, "events"), i, event) {
        const json_t *encodings = json_object_get(event, "encodings");
        for (size_t e = 0; e < MAX(json_array_size(encodings), 1); e++) {
            json_t *row = json_copy(event);
            json_object_update(row, json_array_get(encodings, e));
            json_array_append_new(rows, row);
        }
    }
    return output_list(args->format, args->output, columns, rows, error);
}

int explain_run(const struct args *args, struct error *error)
{
    json_t *metrics = json_object_get(args->params, "events");
    if (args->n_operands == 0 && !metrics)
        return error_usage(error, "say what to explain, as in 'hpcctl events --explain cycles'");
    json_t *lists = json_array();
    for (size_t i = 0; i < args->n_operands; i++)
        json_array_append_new(lists, json_text(args->operands[i]));
    json_array_extend(lists, metrics);
    json_object_set_new(args->params, "events", lists);
    json_auto_t *answer = NULL;
    int r = session_call(args, FALLBACK_PRIVATE, "events.explain", &answer, error);
    if (r < 0)
        return r;
    if (args->format == &format_table)
        return show_table(args, answer, error);
    return args->format == &format_csv
               ? show_csv(args, answer, error)
               : output_item(args->format, args->output, NULL, answer, error);
}
