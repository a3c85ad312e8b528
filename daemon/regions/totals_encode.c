/* A watch's regions as region records, and in a summary. */
#include "daemon/base/numbers.h"
#include "daemon/regions/totals.h"
#include "util/json_write.h"

/* The log and the history are everybody's, and a program chooses its names. Records hold totals,
 * so one that has to wait loses nothing. */
#define LOGGED_TICK_SIZE_MAX ((size_t)8 << 10)
#define SUMMARY_SIZE_MAX ((size_t)256 << 10)

const char *const region_flaw_names[] = {"damaged", "not-shared", "too-many",
                                         "quota",   "restart",    NULL};

static bool is_known(const struct region_line *line, size_t event)
{
    const struct region_count *count = &line->shown.counts[event];
    return !(line->shown.times.lacks & 1U << event) &&
           (count->missed == 0 || count->missed < count->enabled);
}

static void add_counts(const struct region_totals *totals, const struct region_line *line,
                       struct buffer *out)
{
    json_t *counts = json_object(), *coverage = json_object();
    for (size_t e = 0; e < totals->n_events; e++) {
        const struct region_count *count = &line->shown.counts[e];
        const char *name = totals->events[e].name;
        if (!(line->events & 1U << e))
            continue;
        json_object_set_new(counts, name,
                            is_known(line, e) ? json_u64(count->scaled) : json_null());
        if (is_known(line, e) && count->missed > 0) {
            double part = 1 - (double)count->missed / (double)count->enabled;
            json_object_set_new(coverage, name, json_real(MIN(part, 0.999999)));
        }
    }
    if (json_object_size(coverage) == 0)
        json_decref(TAKE(coverage));
    json_auto_t *fields = json_pack("{s:o, s:o*}", "totals", counts, "coverage", coverage);
    json_add_members(out, fields);
}

static void add_line(const struct region_totals *totals, const struct region_line *line,
                     struct buffer *out)
{
    const struct region_times *times = &line->shown.times;
    json_write_text(out, "region", line->name);
    json_write_u64(out, "calls", times->calls);
    json_write_u64(out, "open", times->open);
    json_write_u64(out, "threads", times->threads);
    json_write_u64(out, "wall_ns", times->wall_ns);
    json_write_u64(out, "max_wall_ns", times->max_wall_ns);
    if (times->lacks & REGION_WALL_ONLY)
        json_write_raw(out, "cpu_ns", "null");
    else
        json_write_u64(out, "cpu_ns", times->cpu_ns);
    if (line->events)
        add_counts(totals, line, out);
}

void region_totals_tick(struct watch *watch, UNUSED uint64_t dt_ns)
{
    struct region_totals *totals = attachment_get(watch, &attachment_regions);
    region_totals_refresh(totals, false);
    for (size_t i = 0; totals->epoch != watch->stream.epoch && i < totals->n; i++)
        totals->lines[i].news = true;
    totals->epoch = watch->stream.epoch;

    AUTO_BUFFER struct buffer fields = {0};
    size_t sent = 0, first = totals->next;
    totals->next = 0;
    for (size_t i = 0; i < totals->n; i++) {
        struct region_line *line = &totals->lines[(first + i) % totals->n];
        if (!line->news || line->shown.times.threads == 0)
            continue;
        if (watch->log && sent >= LOGGED_TICK_SIZE_MAX) {
            totals->next = (first + i) % totals->n;
            return;
        }
        buffer_clear(&fields);
        add_line(totals, line, &fields);
        stream_note(&watch->stream, "region", &fields);
        sent += watch->stream.scratch->size;
        line->news = false;
    }
}

static void add_events(const struct region_totals *totals, struct buffer *out)
{
    json_t *events = json_array();
    for (const struct region_event *e = totals->events; e < totals->events + totals->n_events; e++)
        json_array_append_new(events, json_pack("{s:s, s:s*}", "name", e->name, "unavailable",
                                                *e->unavailable ? e->unavailable : NULL));
    json_write_value(out, "region_events", events);
}

void region_totals_conclude(const struct watch *watch, struct buffer *out)
{
    const struct region_totals *totals = attachment_get(watch, &attachment_regions);
    unsigned flaws = region_totals_flaws(totals);
    size_t start = out->size, told = 0;
    for (const struct region_line *line = totals->lines; line < totals->lines + totals->n; line++) {
        if (line->shown.times.threads == 0)
            continue;
        if (out->size - start > SUMMARY_SIZE_MAX) {
            flaws |= REGIONS_TOO_MANY;
            break;
        }
        if (told++ == 0)
            json_write_open(out, "regions", '[');
        json_write_open(out, NULL, '{');
        add_line(totals, line, out);
        json_write_close(out, '}');
    }
    if (told)
        json_write_close(out, ']');
    if (totals->n_events > 0)
        add_events(totals, out);
    if (flaws)
        json_write_value(out, "regions_incomplete", bits_describe(region_flaw_names, flaws));
}
