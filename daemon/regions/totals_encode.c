/* A region totals as region records, and in a summary. */
#include "daemon/base/numbers.h"
#include "daemon/regions/totals.h"

/* The log and the history are everybody's, and a program chooses its names. Records hold totals,
 * so one that has to wait loses nothing. */
#define LOGGED_TICK_SIZE_MAX ((size_t)8 << 10)
#define SUMMARY_SIZE_MAX ((size_t)256 << 10)

static const char *const flaw_names[] = {"damaged", "not-shared", "too-many", "quota", "restart"};

json_t *region_flaws_describe(unsigned flaws)
{
    json_t *names = json_array();
    for (size_t i = 0; i < ARRAY_SIZE(flaw_names); i++)
        if (flaws & 1U << i)
            json_array_append_new(names, json_string(flaw_names[i]));
    return names;
}

unsigned region_flaws_restore(const json_t *names)
{
    unsigned flaws = 0;
    for (size_t i = 0; i < json_array_size(names); i++)
        for (size_t f = 0; f < ARRAY_SIZE(flaw_names); f++)
            if (streq(json_string_value(json_array_get(names, i)) ?: "", flaw_names[f]))
                flaws |= 1U << f;
    return flaws;
}

static bool is_known(const struct region_totals_line *line, size_t event)
{
    const struct region_count *count = &line->shown.counts[event];
    return !(line->shown.times.lacks & 1U << event) &&
           (count->missed == 0 || count->missed < count->enabled);
}

static void add_counts(const struct region_totals *region_totals,
                       const struct region_totals_line *line, struct buffer *out)
{
    json_t *totals = json_object(), *coverage = json_object();
    for (size_t e = 0; e < region_totals->n_events; e++) {
        const struct region_count *count = &line->shown.counts[e];
        const char *name = region_totals->events[e].name;
        if (!(line->events & 1U << e))
            continue;
        json_object_set_new(totals, name,
                            is_known(line, e) ? json_u64(count->scaled) : json_null());
        if (is_known(line, e) && count->missed > 0) {
            double part = 1 - (double)count->missed / (double)count->enabled;
            json_object_set_new(coverage, name, json_real(MIN(part, 0.999999)));
        }
    }
    if (json_object_size(coverage) == 0)
        json_decref(TAKE(coverage));
    json_auto_t *fields = json_pack("{s:o, s:o*}", "totals", totals, "coverage", coverage);
    json_add_members(out, fields);
}

/* The first member has no comma. */
static void add_line(const struct region_totals *region_totals,
                     const struct region_totals_line *line, struct buffer *out)
{
    const struct region_times *times = &line->shown.times;
    buffer_add_text(out, "\"region\":");
    json_add_text(out, line->name);
    numbers_add_member(out, "calls", times->calls);
    numbers_add_member(out, "open", times->open);
    numbers_add_member(out, "threads", times->threads);
    numbers_add_member(out, "wall_ns", times->wall_ns);
    numbers_add_member(out, "max_wall_ns", times->max_wall_ns);
    if (times->lacks & REGION_WALL_ONLY)
        buffer_add_text(out, ",\"cpu_ns\":null");
    else
        numbers_add_member(out, "cpu_ns", times->cpu_ns);
    if (line->events)
        add_counts(region_totals, line, out);
}

void region_totals_tick(struct region_totals *region_totals)
{
    struct watch *watch = region_totals->watch;
    region_totals_refresh(region_totals, false);
    for (size_t i = 0; region_totals->epoch != watch->stream.epoch && i < region_totals->n; i++)
        region_totals->lines[i].news = true;
    region_totals->epoch = watch->stream.epoch;

    AUTO_BUFFER struct buffer fields = {0};
    size_t sent = 0, first = region_totals->next;
    region_totals->next = 0;
    for (size_t i = 0; i < region_totals->n; i++) {
        struct region_totals_line *line = &region_totals->lines[(first + i) % region_totals->n];
        if (!line->news || line->shown.times.threads == 0)
            continue;
        if (watch->log && sent >= LOGGED_TICK_SIZE_MAX) {
            region_totals->next = (first + i) % region_totals->n;
            return;
        }
        buffer_clear(&fields);
        buffer_add_text(&fields, ",");
        add_line(region_totals, line, &fields);
        stream_note(&watch->stream, "region", &fields);
        sent += watch->stream.scratch->size;
        line->news = false;
    }
}

static void add_events(const struct region_totals *region_totals, struct buffer *out)
{
    json_auto_t *events = json_array();
    for (const struct region_event *e = region_totals->events;
         e < region_totals->events + region_totals->n_events; e++)
        json_array_append_new(events, json_pack("{s:s, s:s*}", "name", e->name, "unavailable",
                                                *e->unavailable ? e->unavailable : NULL));
    buffer_add_text(out, ",\"region_events\":");
    json_add(out, events);
}

void region_totals_conclude(const struct region_totals *region_totals, struct buffer *out)
{
    if (!region_totals)
        return;
    unsigned flaws = region_totals_flaws(region_totals);
    size_t start = out->size, told = 0;
    for (const struct region_totals_line *line = region_totals->lines;
         line < region_totals->lines + region_totals->n; line++) {
        if (line->shown.times.threads == 0)
            continue;
        if (out->size - start > SUMMARY_SIZE_MAX) {
            flaws |= REGIONS_TOO_MANY;
            break;
        }
        buffer_add_text(out, told++ ? ",{" : ",\"regions\":[{");
        add_line(region_totals, line, out);
        buffer_add_text(out, "}");
    }
    buffer_add_text(out, told ? "]" : "");
    if (region_totals->n_events > 0)
        add_events(region_totals, out);
    if (flaws) {
        json_auto_t *names = region_flaws_describe(flaws);
        buffer_add_text(out, ",\"regions_incomplete\":");
        json_add(out, names);
    }
}
