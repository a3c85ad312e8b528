#include "record/sums.h"

#include "record/metrics.h"
#include "util/units.h"

bool record_overlaps(const struct log_record *record)
{
    return record->type == LOG_GAP &&
           (record->cpus.text || or_zero(record->dt_ns) == 0 || record->only_stacks);
}

bool record_starts_tick(const struct log_record *record, uint64_t tick_us)
{
    bool is_row =
        record->cpu != LOG_ABSENT || record->socket != LOG_ABSENT || record->tid != LOG_ABSENT;
    return starts_tick(is_row, record->time_us, tick_us);
}

bool record_waits(const struct log_record *record)
{
    return record->type == LOG_GAP && span_equal(record->reason, SPAN("no-cgroup"));
}

static bool has_totals(const struct log_record *record)
{
    return record->type == LOG_HEADER || record->type == LOG_SUMMARY;
}

static inline double span_of(const struct log_record *record)
{
    return (double)(int64_t)(has_totals(record) ? record->elapsed_ns : or_zero(record->dt_ns));
}

/* Apart, so that the exact counts that most samples hold take a short way. */
static __attribute__((noinline)) void add_inexact(struct sum *sum, const struct log_record *record,
                                                  const struct member *count)
{
    double span_ns = span_of(record);
    const struct member *coverage = NULL;
    if (record->coverage)
        INNER_FOREACH(part, record->coverage)
            coverage = span_equal(part->key, count->key) ? part : coverage;
    if (coverage) {
        double part = strtod(coverage->value.text, NULL);
        sum->missed_ns += (1 - MAX(MIN(part, 1), 0)) * span_ns;
    }
    if (count->number != NOT_WHOLE)
        return;
    sum->span_ns += coverage ? span_ns : 0;
    sum->holes += !has_totals(record) && !record->cpus.text;
    sum->partial |= span_ns > 0 && !record_overlaps(record) && !record_waits(record);
}

void sum_add(struct sum *sum, const struct log_record *record, const struct member *count)
{
    sum->present = true;
    if (count->number != NOT_WHOLE) {
        sum->known++;
        sum->span_ns += span_of(record);
        sum->overflowed |= count->number > INT64_MAX - sum->count;
        add_up(&sum->count, count->number);
    }
    if (count->number == NOT_WHOLE || record->coverage)
        add_inexact(sum, record, count);
}

bool sums_advance(struct sums *sums, const struct log_record *record)
{
    if (record_overlaps(record) || (sums->ticks > 0 && !record_starts_tick(record, sums->tick_us)))
        return false;
    add_up(&sums->elapsed_ns, or_zero(record->dt_ns));
    sums->tick_us = record->time_us;
    sums->ticks++;
    return true;
}

int sums_grow(struct sums *sums, size_t n)
{
    if (n <= sums->n)
        return 0;
    struct sum *events = reallocarray(sums->events, n, sizeof(*events));
    if (!events)
        return -ENOMEM;
    memset(events + sums->n, 0, (n - sums->n) * sizeof(*events));
    sums->events = events;
    sums->n = n;
    return 0;
}

int sums_take(struct sums *sums, struct event_table *table, const struct log_record *record)
{
    const struct member *counts = NULL;
    if (has_totals(record)) {
        for (size_t e = 0; e < sums->n; e++)
            sums->events[e] = (struct sum){0};
        sums->elapsed_ns = record->elapsed_ns;
        counts = record->totals;
    } else if (record->type == LOG_SAMPLE || record->type == LOG_GAP) {
        sums_advance(sums, record);
        counts = record->counts;
    }
    if (!counts)
        return 0;
    INNER_FOREACH(count, counts) {
        size_t e = event_table_number(table, count->key);
        if (e == NO_EVENT)
            continue;
        if (e >= sums->n && sums_grow(sums, e + 1) < 0)
            return -ENOMEM;
        sum_add(&sums->events[e], record, count);
    }
    return table->failed ? -ENOMEM : 0;
}

int sums_take_measured(struct sums *sums, struct event_table *table,
                       const struct log_record *record)
{
    if (has_totals(record))
        sums_free(sums);
    if (!record->measured)
        return 0;
    add_up(&sums->elapsed_ns, record_measured_ns(record));
    INNER_FOREACH(value, record->measured) {
        size_t m = event_table_number(table, value->key);
        if (m == NO_EVENT || value->number == NOT_WHOLE)
            continue;
        if (sums_grow(sums, m + 1) < 0)
            return -ENOMEM;
        sums->events[m].known++;
        sums->events[m].highest = MAX(sums->events[m].highest, value->number);
        add_up(&sums->events[m].count, value->number);
    }
    return table->failed ? -ENOMEM : 0;
}

bool sums_get_measured(const struct sums *sums, const struct event_table *table,
                       const json_t *descriptor, uint64_t *total)
{
    const struct sum *sum =
        sums_get(sums, event_table_find(table, json_get_text(descriptor, "name")));
    *total = streq(json_get_text(descriptor, "kind"), "sum") ? sum->count : sum->highest;
    return sum->known > 0;
}

const struct sum *sums_get(const struct sums *sums, size_t event)
{
    static const struct sum empty;
    return event < sums->n ? &sums->events[event] : &empty;
}

void sums_free(struct sums *sums)
{
    free(sums->events);
    *sums = (struct sums){0};
}

struct tally sum_tally(const struct sum *sum, uint64_t enabled)
{
    struct tally tally = {
        .count = sum->count, .known = sum->overflowed ? 0 : sum->known, .holes = sum->holes};
    if (sum->missed_ns > 0 && enabled > 0) {
        /* Rounded up, since the encoder rounds down. */
        uint64_t running = whole_part(sum_coverage(sum) * (double)enabled, enabled) + 1;
        tally.enabled = enabled;
        tally.running = MIN(running, enabled - 1);
    }
    return tally;
}

static double scale_of(const json_t *record, const char *name)
{
    size_t i;
    const json_t *event;
    json_array_foreach(json_object_get(record, "events"), i, event)
        if (streq(json_get_text(event, "name"), name))
            return json_number_value(json_object_get(event, "scale")) ?: 1;
    return 1;
}

/* The daemon's own encoder does the arithmetic, so the rules for metrics are the same. */
json_t *sums_describe(const struct sums *sums, const struct event_table *table,
                      const json_t *record)
{
    CLEANUP(record_schema_free) struct record_schema schema;
    CLEANUP(metrics_free) struct metrics metrics = {0};
    struct tally tallies[EVENTS_MAX] = {0};
    const char *names[EVENTS_MAX], *name;
    json_t *total;
    int r = record_schema_init(&schema, EVENTS_MAX + METRICS_MAX);
    json_object_foreach(json_object_get(record, "totals"), name, total) {
        if (r < 0 || schema.n_events == EVENTS_MAX)
            return NULL;
        names[schema.n_events] = name;
        tallies[schema.n_events] =
            sum_tally(sums_get(sums, event_table_find(table, name)), UINT64_C(1) << 40);
        r = record_schema_add(&schema, name, scale_of(record, name));
    }
    r = r ?: metrics_compile(record, names, schema.n_events, &metrics);
    for (size_t i = 0; r == 0 && i < metrics.n; i++)
        r = record_schema_add_metric(&schema, metrics.names[i], &metrics.formulas[i]);
    if (r < 0)
        return NULL;

    AUTO_BUFFER struct buffer text = {0};
    buffer_add_text(&text, "{\"type\":\"summary\"");
    record_add_totals(&text, &schema, sums->elapsed_ns, tallies, NULL);
    buffer_add_text(&text, "}");
    return text.failed ? NULL : json_loadb(text.data, text.size, 0, NULL);
}

bool gap_is_short(const char *reason, bool has_counts)
{
    static const char *const whole[] = {"slow-reader", "slow-disk", "late",
                                        "throttled",   "offline",   "unlogged"};
    for (size_t i = 0; i < ARRAY_SIZE(whole); i++)
        if (streq(reason, whole[i]))
            return false;
    return !(streq(reason, "restart") && has_counts);
}

/* Takes the value. Past the limit a new reason is dropped. */
static int put(json_t **object, const char *reason, json_t *value)
{
    *object = *object ?: json_object();
    if (json_object_size(*object) < GAP_REASONS_MAX || json_object_get(*object, reason))
        return json_object_set_new(*object, reason, value) < 0 ? -ENOMEM : 0;
    json_decref(value);
    return 0;
}

int gaps_take(struct gaps *gaps, const struct log_record *gap)
{
    if (record_is_unfinished(gap))
        return 0;
    json_auto_t *value = span_json(record_member(gap, SPAN("reason")));
    const char *reason = json_string_value(value) ?: "no reason given";
    bool has_counts = false;
    if (gap->counts)
        INNER_FOREACH(count, gap->counts)
            has_counts |= *count->value.text != 'n';
    bool flaw = !gap->only_stacks && !record_waits(gap) && gap_is_short(reason, has_counts);
    char name[96];
    if (gap->only_stacks && strlen(reason) < 64) {
        stpcpy(stpcpy(name, reason), ", in stacks");
        reason = name;
    }
    int r = put(&gaps->counts, reason, json_u64(json_get_u64(gaps->counts, reason) + 1));
    return r == 0 && flaw ? put(&gaps->flaws, reason, json_true()) : r;
}

/* A job that had no cgroup at times lacks nothing, unless it never had one. */
void gaps_list_flaws(const struct gaps *gaps, uint64_t ticks, json_t *flaws)
{
    const char *reason;
    json_t *value;
    json_object_foreach(gaps->flaws, reason, value)
        json_array_append_new(flaws, json_string(reason));
    if (ticks > 0 && json_get_u64(gaps->counts, "no-cgroup") == ticks)
        json_array_append_new(flaws, json_string("no-cgroup"));
}

void gaps_free(struct gaps *gaps)
{
    json_decref(gaps->counts);
    json_decref(gaps->flaws);
    *gaps = (struct gaps){0};
}
