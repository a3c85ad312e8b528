/* A region totals across a restart. A program's own totals are in its memory, so only its key is
 * saved. */
#include <stdio.h>

#include "daemon/base/numbers.h"
#include "daemon/regions/totals.h"

/* The format is these structs' fields, in order. */
_Static_assert(sizeof(struct region_times) == 7 * sizeof(uint64_t) &&
                   sizeof(struct region_count) == 4 * sizeof(uint64_t),
               "a change here needs a new STATE_FORMAT");

static size_t used_size(const struct region_totals *region_totals)
{
    return offsetof(struct region_sum, counts) +
           region_totals->n_events * sizeof(struct region_count);
}

void region_totals_save(const struct region_totals *region_totals, struct buffer *out)
{
    if (!region_totals)
        return;
    json_t *keys = json_array(), *events = json_array();
    const struct share *share;
    TAILQ_FOREACH(share, &region_totals->shares, region_totals_link)
        json_array_append_new(keys, json_u64(share->program->key));
    for (const struct region_event *e = region_totals->events;
         e < region_totals->events + region_totals->n_events; e++)
        json_array_append_new(events, json_pack("[s, s]", e->name, e->unavailable));
    json_auto_t *fields =
        json_pack("{s:o, s:o, s:o, s:o, s:o, s:b}", "programs", keys, "events", events, "flaws",
                  region_flaws_describe(region_totals->flaws), "calls",
                  json_u64(region_totals->retired_calls), "cost_ns",
                  json_u64(region_totals->retired_cost_ns), "lost", region_totals->lost);
    buffer_add_text(out, ",\"regions\":{\"lines\":[");
    for (const struct region_totals_line *line = region_totals->lines;
         line < region_totals->lines + region_totals->n; line++) {
        buffer_add_text(out, line > region_totals->lines ? ",[" : "[");
        json_add_text(out, line->name);
        buffer_printf(out, ",%u", line->events);
        numbers_add(out, &line->retired, used_size(region_totals));
        numbers_add(out, &line->shown, used_size(region_totals));
        buffer_add_text(out, "]");
    }
    buffer_add_text(out, "]");
    json_add_members(out, fields);
    buffer_add_text(out, "}");
}

static int event_named(struct region_totals *region_totals, const char *name,
                       const char *unavailable)
{
    struct region_event event = {0};
    if (strlen(name) >= sizeof(event.name) || strlen(unavailable) >= sizeof(event.unavailable))
        return -1;
    snprintf(event.name, sizeof(event.name), "%s", name);
    snprintf(event.unavailable, sizeof(event.unavailable), "%s", unavailable);
    return region_totals_event(region_totals, &event);
}

static const char *text_at(const json_t *array, size_t index)
{
    return json_string_value(json_array_get(array, index)) ?: "";
}

static void restore_line(struct region_totals *region_totals, const json_t *saved)
{
    struct region_sum sums[2] = {0};
    size_t index = 2;
    int at = region_totals_line(region_totals, text_at(saved, 0));
    if (at < 0 || !numbers_read(saved, &index, &sums[0], used_size(region_totals)) ||
        !numbers_read(saved, &index, &sums[1], used_size(region_totals))) {
        region_totals->flaws |= REGIONS_RESTART;
        return;
    }
    struct region_totals_line *line = &region_totals->lines[at];
    line->events = (unsigned)json_at(saved, 1);
    region_sum_add(&line->retired, &sums[0], region_totals->n_events);
    region_sum_add(&line->shown, &sums[1], region_totals->n_events);
}

void region_totals_restore(struct watch *watch, const json_t *saved)
{
    struct region_totals *region_totals = saved ? region_totals_of(watch) : NULL;
    if (!region_totals)
        return;
    region_totals->flaws = region_flaws_restore(json_object_get(saved, "flaws"));
    region_totals->retired_calls = json_get_u64(saved, "calls");
    region_totals->retired_cost_ns = json_get_u64(saved, "cost_ns");
    region_totals->lost = json_get_bool(saved, "lost");
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(saved, "events"), i, item)
        event_named(region_totals, text_at(item, 0), text_at(item, 1));
    json_array_foreach(json_object_get(saved, "lines"), i, item)
        restore_line(region_totals, item);
    json_array_foreach(json_object_get(saved, "programs"), i, item) {
        struct program *program =
            programs_find(watch->watches->programs, (uint64_t)json_integer_value(item));
        if (program)
            region_totals_add(watch, program);
        region_totals->lost |= !program;
        region_totals->flaws |= program ? 0 : REGIONS_RESTART;
    }
}

void region_totals_replay(struct watch *watch, const json_t *record)
{
    struct region_totals *region_totals = region_totals_of(watch);
    int at =
        region_totals ? region_totals_line(region_totals, json_get_text(record, "region")) : -1;
    if (at < 0)
        return;
    struct region_totals_line *line = &region_totals->lines[at];
    struct region_sum told = {
        .times = {json_get_u64(record, "calls"), json_get_u64(record, "open"),
                  json_get_u64(record, "threads"), json_get_u64(record, "wall_ns"),
                  json_get_u64(record, "max_wall_ns"), json_get_u64(record, "cpu_ns"),
                  json_is_null(json_object_get(record, "cpu_ns")) ? REGION_WALL_ONLY : 0}};
    region_times_raise(&line->shown.times, &told.times);
    const char *name;
    const json_t *count;
    json_object_foreach(json_object_get(record, "totals"), name, count) {
        int e = event_named(region_totals, name, "");
        if (e < 0)
            continue;
        line->events |= 1U << e;
        line->shown.times.lacks |= json_is_integer(count) ? 0 : 1U << e;
        told.counts[e].scaled = (uint64_t)MAX(json_integer_value(count), 0);
        region_count_raise(&line->shown.counts[e], &told.counts[e]);
    }
    /* Its program may have come and gone since the state was saved. */
    region_totals->lost = true;
}
