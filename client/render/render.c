#include "client/render/render.h"

#include <strings.h>
#include <time.h>

#include "client/render/usage.h"
#include "util/text.h"
#include "util/units.h"

const struct format *format_at(size_t index)
{
    static const struct format *const formats[] = {&format_table, &format_json,   &format_csv,
                                                   &format_pcm,   &format_influx, &format_regions};
    return index < ARRAY_SIZE(formats) ? formats[index] : NULL;
}

const struct format *format_find(const char *name)
{
    for (size_t i = 0; format_at(i); i++)
        if (strcasecmp(format_at(i)->name, name) == 0)
            return format_at(i);
    return NULL;
}

void render_cell(const struct column *column, const json_t *item, bool human, struct buffer *out)
{
    const json_t *value = column->cell ? NULL : json_object_get(item, column->name);
    if (column->cell)
        column->cell(item, human, out);
    else if (json_is_string(value))
        buffer_add_text(out, json_string_value(value));
    else if (json_is_boolean(value) && human)
        buffer_add_text(out, json_is_true(value) ? "yes" : "no");
    else if (value && !json_is_null(value))
        json_add(out, value);
}

void render_words(const json_t *words, struct buffer *out)
{
    size_t i;
    const json_t *word;
    json_array_foreach(words, i, word)
        buffer_printf(out, "%s%s", i > 0 ? " " : "", json_string_value(word) ?: "");
}

void render_target(const json_t *record, bool human, struct buffer *out)
{
    char separator = human ? ' ' : ':';
    if (json_get_string(record, "job"))
        buffer_printf(out, "job%c%s", separator, json_get_text(record, "job"));
    else if (json_get_string(record, "cgroup"))
        buffer_printf(out, "cgroup%c%s", separator, json_get_text(record, "cgroup"));
    else if (json_get_string(record, "command") && !json_object_get(record, "pid"))
        buffer_printf(out, "%s%s", human ? "" : "command:", json_get_text(record, "command"));
    else if (human && json_get_string(record, "command"))
        buffer_printf(out, "%s (pid %ju)", json_get_text(record, "command"),
                      (uintmax_t)json_get_u64(record, "pid"));
    else if (json_get_u64(record, "pid"))
        buffer_printf(
            out, "pid%c%ju", separator,
            (uintmax_t)(json_get_u64(record, "target_pid") ?: json_get_u64(record, "pid")));
    else
        buffer_add_text(out, "system");
}

void render_interval(const json_t *header, UNUSED bool human, struct buffer *out)
{
    uint64_t ns = json_get_u64(header, "lengthened_ns") ?: json_get_u64(header, "interval_ns");
    buffer_add_text(out, label_interval(ns).text);
}

void render_elapsed(const json_t *header, bool human, struct buffer *out)
{
    uint64_t ns = json_get_u64(header, "elapsed_ns");
    if (human)
        buffer_add_text(out, usage_has_length(header) ? label_duration(ns).text : "?");
    else if (usage_has_length(header))
        buffer_add_u64(out, ns);
}

void render_events(const json_t *header, UNUSED bool human, struct buffer *out)
{
    size_t i;
    const json_t *event;
    json_array_foreach(json_object_get(header, "events"), i, event)
        buffer_printf(out, "%s%s", i > 0 ? "," : "", json_get_text(event, "name"));
}

static const char *reason_at(const json_t *events, size_t index)
{
    return json_get_text(json_array_get(events, index), "unavailable");
}

void render_unavailable(const json_t *header, struct buffer *out)
{
    const json_t *events = json_object_get(header, "events");
    for (size_t first = 0; first < json_array_size(events); first++) {
        const char *reason = reason_at(events, first);
        bool told = !*reason;
        for (size_t i = 0; i < first; i++)
            told |= streq(reason_at(events, i), reason);
        if (told)
            continue;
        for (size_t i = first; i < json_array_size(events); i++) {
            if (!streq(reason_at(events, i), reason))
                continue;
            buffer_add_text(out, i == first ? "unavailable: " : ", ");
            text_add_printable(out, json_get_text(json_array_get(events, i), "name"));
        }
        buffer_add_text(out, " (");
        text_add_printable(out, reason);
        buffer_add_text(out, ")\n");
    }
    bool split = false;
    for (size_t i = 0; i < json_array_size(events); i++)
        split |= json_get_bool(json_array_get(events, i), "split");
    if (split)
        buffer_add_text(out, "a {group} needs more counters than it may have, and is split; see "
                             "'hpcctl events --explain'\n");
}

bool render_is_user_mode(const json_t *header)
{
    size_t i;
    const json_t *event;
    json_array_foreach(json_object_get(header, "events"), i, event)
        if (streq(json_get_text(event, "mode"), "user") &&
            !strchr(json_get_text(event, "name"), ':'))
            return true;
    return false;
}

void render_scales(const json_t *header, struct buffer *out)
{
    size_t i;
    const json_t *event;
    json_array_foreach(json_object_get(header, "events"), i, event) {
        double scale = json_number_value(json_object_get(event, "scale"));
        if (scale == 0 || scale == 1)
            continue;
        text_add_printable(out, json_get_text(event, "name"));
        buffer_printf(out, " is in units of %.10g ", scale);
        text_add_printable(out, json_get_text(event, "unit"));
        buffer_add_text(out, "\n");
    }
    if (render_is_user_mode(header))
        buffer_add_text(out, "counting in user mode only\n");
}

void render_cpus(const char *list, struct buffer *out)
{
    buffer_printf(out, "CPU%s %s", strpbrk(list, ",-") ? "s" : "", list);
}

void render_time(uint64_t time_us, bool human, struct buffer *out)
{
    char text[32];
    struct tm local;
    if (human && localtime_r(&(time_t){(time_t)(time_us / 1000000)}, &local) &&
        strftime(text, sizeof(text), "%F %T", &local) > 0)
        buffer_add_text(out, text);
    else
        buffer_add_u64(out, time_us);
}
