/* A watch's regions across a restart. A program's own totals are in its memory, so only its key is
 * saved. */
#include <stdio.h>

#include "daemon/base/numbers.h"
#include "daemon/regions/totals.h"
#include "util/json_write.h"

/* The format is these structs' fields, in order. */
_Static_assert(sizeof(struct region_times) == 7 * sizeof(uint64_t) &&
                   sizeof(struct region_count) == 4 * sizeof(uint64_t),
               "a change here needs a new STATE_FORMAT");

static size_t used_size(const struct region_totals *totals)
{
    return offsetof(struct region_sum, counts) + totals->n_events * sizeof(struct region_count);
}

void region_totals_save(const struct watch *watch, struct buffer *out)
{
    const struct region_totals *totals = attachment_get(watch, &attachment_regions);
    json_t *keys = json_array(), *events = json_array();
    const struct share *share;
    TAILQ_FOREACH(share, &totals->shares, totals_link)
        json_array_append_new(keys, json_u64(share->program->key));
    for (const struct region_event *e = totals->events; e < totals->events + totals->n_events; e++)
        json_array_append_new(events, json_pack("[s, s]", e->name, e->unavailable));
    json_auto_t *fields = json_pack(
        "{s:o, s:o, s:o, s:o, s:o, s:b}", "programs", keys, "events", events, "flaws",
        bits_describe(region_flaw_names, totals->flaws), "calls", json_u64(totals->retired_calls),
        "cost_ns", json_u64(totals->retired_cost_ns), "lost", totals->lost);
    json_write_open(out, "regions", '{');
    json_write_open(out, "lines", '[');
    for (const struct region_line *line = totals->lines; line < totals->lines + totals->n; line++) {
        json_write_open(out, NULL, '[');
        json_write_text(out, NULL, line->name);
        json_write_u64(out, NULL, line->events);
        numbers_add(out, &line->retired, used_size(totals));
        numbers_add(out, &line->shown, used_size(totals));
        json_write_close(out, ']');
    }
    json_write_close(out, ']');
    json_add_members(out, fields);
    json_write_close(out, '}');
}

static int event_named(struct region_totals *totals, const char *name, const char *unavailable)
{
    struct region_event event = {0};
    if (strlen(name) >= sizeof(event.name) || strlen(unavailable) >= sizeof(event.unavailable))
        return -1;
    snprintf(event.name, sizeof(event.name), "%s", name);
    snprintf(event.unavailable, sizeof(event.unavailable), "%s", unavailable);
    return region_totals_event(totals, &event);
}

static const char *text_at(const json_t *array, size_t index)
{
    return json_string_value(json_array_get(array, index)) ?: "";
}

static void restore_line(struct region_totals *totals, const json_t *saved)
{
    struct region_sum sums[2] = {0};
    size_t index = 2;
    int at = region_totals_line(totals, text_at(saved, 0));
    if (at < 0 || !numbers_read(saved, &index, &sums[0], used_size(totals)) ||
        !numbers_read(saved, &index, &sums[1], used_size(totals))) {
        totals->flaws |= REGIONS_RESTART;
        return;
    }
    struct region_line *line = &totals->lines[at];
    line->events = (unsigned)json_at(saved, 1);
    region_sum_add(&line->retired, &sums[0], totals->n_events);
    region_sum_add(&line->shown, &sums[1], totals->n_events);
}

int region_totals_restore(struct watch *watch, const json_t *saved, UNUSED struct error *error)
{
    struct region_totals *totals = region_totals_of(watch);
    totals->flaws = bits_restore(region_flaw_names, json_object_get(saved, "flaws"), 0);
    totals->retired_calls = json_get_u64(saved, "calls");
    totals->retired_cost_ns = json_get_u64(saved, "cost_ns");
    totals->lost = json_get_bool(saved, "lost");
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(saved, "events"), i, item)
        event_named(totals, text_at(item, 0), text_at(item, 1));
    json_array_foreach(json_object_get(saved, "lines"), i, item)
        restore_line(totals, item);
    json_array_foreach(json_object_get(saved, "programs"), i, item) {
        struct program *program = programs_find(attachment_context(watch, &attachment_regions),
                                                (uint64_t)json_integer_value(item));
        if (program)
            region_totals_add(watch, program);
        totals->lost |= !program;
        totals->flaws |= program ? 0 : REGIONS_RESTART;
    }
    return 0;
}

bool region_totals_replay(struct watch *watch, const json_t *record)
{
    if (!streq(json_get_text(record, "type"), "region"))
        return false;
    struct region_totals *totals = region_totals_of(watch);
    int at = region_totals_line(totals, json_get_text(record, "region"));
    if (at < 0)
        return true;
    struct region_line *line = &totals->lines[at];
    struct region_sum told = {
        .times = {json_get_u64(record, "calls"), json_get_u64(record, "open"),
                  json_get_u64(record, "threads"), json_get_u64(record, "wall_ns"),
                  json_get_u64(record, "max_wall_ns"), json_get_u64(record, "cpu_ns"),
                  json_is_null(json_object_get(record, "cpu_ns")) ? REGION_WALL_ONLY : 0}};
    region_times_raise(&line->shown.times, &told.times);
    const char *name;
    const json_t *count;
    json_object_foreach(json_object_get(record, "totals"), name, count) {
        int e = event_named(totals, name, "");
        if (e < 0)
            continue;
        line->events |= 1U << e;
        line->shown.times.lacks |= json_is_integer(count) ? 0 : 1U << e;
        told.counts[e].scaled = (uint64_t)MAX(json_integer_value(count), 0);
        region_count_raise(&line->shown.counts[e], &told.counts[e]);
    }
    /* Its program may have come and gone since the state was saved. */
    totals->lost = true;
    return true;
}
