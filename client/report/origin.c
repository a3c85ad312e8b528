#include "client/report/origin.h"

#include <stdarg.h>
#include <stdio.h>

#include "util/units.h"

#define PASSED_OVER_NOTED 5
#define NOTES_MAX 16

void origin_free(struct origin *origin)
{
    json_decref(origin->passed_over);
    json_decref(origin->notes);
}

bool origin_pass_over(struct origin *origin, const char *path, const char *why)
{
    if (origin->n_passed_over++ >= PASSED_OVER_NAMED)
        return false;
    origin->passed_over = origin->passed_over ?: json_array();
    json_array_append_new(origin->passed_over,
                          json_pack("{s:o, s:o}", "path", json_text(path), "why", json_text(why)));
    return true;
}

void origin_note(struct origin *origin, const char *format, ...)
{
    AUTO_FREE char *text = NULL;
    va_list args;
    va_start(args, format);
    origin->notes = origin->notes ?: json_array();
    if (vasprintf(&text, format, args) >= 0)
        json_append_once(origin->notes, text, NOTES_MAX);
    va_end(args);
}

void origin_merge(struct origin *origin, const struct origin *other)
{
    size_t i, n = origin->n_passed_over + other->n_passed_over;
    const json_t *item;
    json_array_foreach(other->passed_over, i, item)
        origin_pass_over(origin, json_get_text(item, "path"), json_get_text(item, "why"));
    origin->n_passed_over = n;
    json_array_foreach(other->notes, i, item)
        origin_note(origin, "%s", json_string_value(item));
}

void origin_describe(const struct origin *origin, json_t *report, json_t *notes)
{
    json_object_set_new(report, "passed_over", json_incref(origin->passed_over) ?: json_array());
    json_array_extend(notes, origin->notes);
    size_t n = MIN(json_array_size(origin->passed_over), PASSED_OVER_NOTED);
    for (size_t i = 0; i < n; i++) {
        const json_t *part = json_array_get(origin->passed_over, i);
        json_array_append_new(notes,
                              json_sprintf("Passed over %s: %s.", json_get_text(part, "path"),
                                           json_get_text(part, "why")));
    }
    if (origin->n_passed_over > n)
        json_array_append_new(
            notes, json_sprintf("Passed over %s.",
                                label_many(origin->n_passed_over - n, "more part").text));
    if (origin->failed_logs > 0)
        json_array_append_new(notes, json_sprintf("%s could not be read to the end.",
                                                  label_many(origin->failed_logs, "log").text));
    if (origin->bad_lines > 0)
        json_array_append_new(notes,
                              json_sprintf("Skipped %s in the logs.",
                                           label_many(origin->bad_lines, "damaged line").text));
}
