/* A sheet across a restart. A program's own totals are in its memory, so only its key is saved. */
#include <stdio.h>

#include "daemon/regions/sheet.h"
#include "daemon/watch/numbers.h"

/* The format is these structs' fields, in order. */
_Static_assert(sizeof(struct region_times) == 7 * sizeof(uint64_t) &&
                   sizeof(struct region_count) == 4 * sizeof(uint64_t),
               "a change here needs a new STATE_FORMAT");

static size_t used_size(const struct sheet *sheet)
{
    return offsetof(struct region_sum, counts) + sheet->n_events * sizeof(struct region_count);
}

void sheet_save(const struct sheet *sheet, struct buffer *out)
{
    if (!sheet)
        return;
    json_t *keys = json_array(), *events = json_array();
    const struct share *share;
    TAILQ_FOREACH(share, &sheet->shares, sheet_link)
        json_array_append_new(keys, json_u64(share->program->key));
    for (const struct region_event *e = sheet->events; e < sheet->events + sheet->n_events; e++)
        json_array_append_new(events, json_pack("[s, s]", e->name, e->unavailable));
    json_auto_t *fields =
        json_pack("{s:o, s:o, s:o, s:o, s:o, s:b}", "programs", keys, "events", events, "flaws",
                  region_flaws_describe(sheet->flaws), "calls", json_u64(sheet->retired_calls),
                  "cost_ns", json_u64(sheet->retired_cost_ns), "lost", sheet->lost);
    buffer_add_text(out, ",\"regions\":{\"lines\":[");
    for (const struct sheet_line *line = sheet->lines; line < sheet->lines + sheet->n; line++) {
        buffer_add_text(out, line > sheet->lines ? ",[" : "[");
        json_add_text(out, line->name);
        buffer_printf(out, ",%u", line->events);
        numbers_add(out, &line->retired, used_size(sheet));
        numbers_add(out, &line->shown, used_size(sheet));
        buffer_add_text(out, "]");
    }
    buffer_add_text(out, "]");
    json_add_members(out, fields);
    buffer_add_text(out, "}");
}

static int event_named(struct sheet *sheet, const char *name, const char *unavailable)
{
    struct region_event event = {0};
    if (strlen(name) >= sizeof(event.name) || strlen(unavailable) >= sizeof(event.unavailable))
        return -1;
    snprintf(event.name, sizeof(event.name), "%s", name);
    snprintf(event.unavailable, sizeof(event.unavailable), "%s", unavailable);
    return sheet_event(sheet, &event);
}

static const char *text_at(const json_t *array, size_t index)
{
    return json_string_value(json_array_get(array, index)) ?: "";
}

static void restore_line(struct sheet *sheet, const json_t *saved)
{
    struct region_sum sums[2] = {0};
    size_t index = 2;
    int at = sheet_line(sheet, text_at(saved, 0));
    if (at < 0 || !numbers_read(saved, &index, &sums[0], used_size(sheet)) ||
        !numbers_read(saved, &index, &sums[1], used_size(sheet))) {
        sheet->flaws |= REGIONS_RESTART;
        return;
    }
    struct sheet_line *line = &sheet->lines[at];
    line->events = (unsigned)json_at(saved, 1);
    region_sum_add(&line->retired, &sums[0], sheet->n_events);
    region_sum_add(&line->shown, &sums[1], sheet->n_events);
}

void sheet_restore(struct watch *watch, const json_t *saved)
{
    struct sheet *sheet = saved ? sheet_of(watch) : NULL;
    if (!sheet)
        return;
    sheet->flaws = region_flaws_restore(json_object_get(saved, "flaws"));
    sheet->retired_calls = json_get_u64(saved, "calls");
    sheet->retired_cost_ns = json_get_u64(saved, "cost_ns");
    sheet->lost = json_get_bool(saved, "lost");
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(saved, "events"), i, item)
        event_named(sheet, text_at(item, 0), text_at(item, 1));
    json_array_foreach(json_object_get(saved, "lines"), i, item)
        restore_line(sheet, item);
    json_array_foreach(json_object_get(saved, "programs"), i, item) {
        struct program *program =
            programs_find(watch->watches->programs, (uint64_t)json_integer_value(item));
        if (program)
            sheet_add(watch, program);
        sheet->lost |= !program;
        sheet->flaws |= program ? 0 : REGIONS_RESTART;
    }
}

void sheet_replay(struct watch *watch, const json_t *record)
{
    struct sheet *sheet = sheet_of(watch);
    int at = sheet ? sheet_line(sheet, json_get_text(record, "region")) : -1;
    if (at < 0)
        return;
    struct sheet_line *line = &sheet->lines[at];
    struct region_sum told = {
        .times = {json_get_u64(record, "calls"), json_get_u64(record, "open"),
                  json_get_u64(record, "threads"), json_get_u64(record, "wall_ns"),
                  json_get_u64(record, "max_wall_ns"), json_get_u64(record, "cpu_ns"),
                  json_is_null(json_object_get(record, "cpu_ns")) ? REGION_WALL_ONLY : 0}};
    region_times_raise(&line->shown.times, &told.times);
    const char *name;
    const json_t *count;
    json_object_foreach(json_object_get(record, "totals"), name, count) {
        int e = event_named(sheet, name, "");
        if (e < 0)
            continue;
        line->events |= 1U << e;
        line->shown.times.lacks |= json_is_integer(count) ? 0 : 1U << e;
        told.counts[e].scaled = (uint64_t)MAX(json_integer_value(count), 0);
        region_count_raise(&line->shown.counts[e], &told.counts[e]);
    }
    /* Its program may have come and gone since the state was saved. */
    sheet->lost = true;
}
