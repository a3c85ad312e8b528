#include "client/filter/sums.h"

#include "record/limits.h"
#include "record/metrics.h"
#include "util/units.h"

void sums_free(struct sums *sums)
{
    for (size_t i = 0; i < sums->n; i++)
        free(sums->events[i].name);
    free(sums->events);
}

static bool is_named(const struct event_sum *event, struct span name)
{
    return span_equal(name, (struct span){event->name + 1, event->size - 2});
}

static struct event_sum *add_event(struct sums *sums, struct selection *selection, struct span name)
{
    struct event_sum *events =
        sums->n < EVENTS_MAX ? reallocarray(sums->events, sums->n + 1, sizeof(*events)) : NULL;
    if (!events)
        return NULL;
    sums->events = events;
    char *copy = strndup(name.text - 1, name.size + 2);
    if (!copy)
        return NULL;
    events[sums->n] = (struct event_sum){
        .name = copy,
        .size = name.size + 2,
        .matches = word_list_holds(&selection->events, name),
    };
    return &events[sums->n++];
}

struct event_sum *sums_event(struct sums *sums, struct selection *selection, struct span name)
{
    for (size_t tried = 0; tried < sums->n; tried++) {
        struct event_sum *event = &sums->events[sums->next];
        sums->next = sums->next + 1 < sums->n ? sums->next + 1 : 0;
        if (is_named(event, name))
            return event;
    }
    return add_event(sums, selection, name);
}

static void add_count(struct event_sum *event, const struct log_record *record, bool known,
                      uint64_t count, uint64_t span_ns)
{
    const struct member *coverage = NULL;
    if (record->coverage)
        INNER_FOREACH(part, record->coverage)
            coverage = is_named(event, part->key) ? part : coverage;
    if (coverage) {
        double part = strtod(coverage->value.text, NULL);
        event->missed_ns += (1 - MAX(MIN(part, 1), 0)) * (double)span_ns;
    }
    if (coverage || known)
        event->span_ns += (double)span_ns;
    event->kept.count += count;
    event->kept.known += known;
}

static bool is_pause(const struct log_record *gap)
{
    MEMBER_FOREACH(member, gap->scan)
        if (span_equal(member->key, SPAN("reason")))
            return span_equal(member->value, SPAN("\"paused\""));
    return false;
}

static void advance(struct sums *sums, const struct log_record *record, uint64_t dt_ns)
{
    bool is_row =
        record->cpu != LOG_ABSENT || record->socket != LOG_ABSENT || record->tid != LOG_ABSENT;
    if (!is_row || !sums->any_kept || record->time_us != sums->time_us)
        sums->elapsed_ns += dt_ns;
    sums->time_us = record->time_us;
    sums->any_kept = true;
}

int sums_add(struct sums *sums, struct selection *selection, const struct log_record *record,
             struct fate fate, bool stays, struct outcome *outcome)
{
    *outcome = (struct outcome){0};
    if (!record->counts)
        return 0;
    uint64_t dt_ns = record->dt_ns == LOG_ABSENT ? 0 : record->dt_ns;
    uint16_t holes[EVENTS_MAX];
    size_t n_holes = 0;
    INNER_FOREACH(cell, record->counts) {
        struct event_sum *event = sums_event(sums, selection, cell->key);
        if (!event)
            return -ENOSPC;
        uint64_t count = 0;
        bool known = span_u64(cell->value, &count);
        event->read += count;
        enum verdict keep = fate.keep[event->matches];
        if (keep == VERDICT_YES)
            add_count(event, record, known, count, dt_ns);
        if ((keep != VERDICT_YES || !known) && n_holes < EVENTS_MAX)
            holes[n_holes++] = (uint16_t)(event - sums->events);
        outcome->kept += keep != VERDICT_NO;
        outcome->nulled += keep == VERDICT_PARTLY && known;
        outcome->dropped += keep == VERDICT_NO;
    }
    if (outcome->kept == 0 && !stays)
        return 0;
    bool remark = record->cpus.text; /* on a stretch that samples cover too */
    if (!remark)
        advance(sums, record, dt_ns);
    for (size_t i = remark && !is_pause(record) ? n_holes : 0; i < n_holes; i++)
        sums->events[holes[i]].kept.holes++;
    return 0;
}

int sums_reconcile(struct sums *sums, struct selection *selection, const struct log_record *record)
{
    uint64_t totals[EVENTS_MAX] = {0};
    /* A header says nothing of an event for which it has no total. */
    for (size_t i = 0; record->type == LOG_HEADER && i < sums->n; i++)
        totals[i] = sums->events[i].read;
    if (record->totals)
        INNER_FOREACH(total, record->totals) {
            const struct event_sum *event = sums_event(sums, selection, total->key);
            if (!event)
                return -ENOSPC;
            uint64_t count = 0;
            span_u64(total->value, &count);
            totals[event - sums->events] = count;
        }
    bool agree = true;
    for (size_t i = 0; i < sums->n; i++) {
        agree &= sums->events[i].read == totals[i];
        sums->events[i].read = totals[i];
    }
    return agree;
}

void sums_adopt(struct sums *sums, struct selection *selection, const struct log_record *record,
                uint64_t elapsed_ns)
{
    INNER_FOREACH(total, record->totals) {
        struct event_sum *event = sums_event(sums, selection, total->key);
        event->kept = (struct tally){.holes = event->kept.holes};
        event->span_ns = event->missed_ns = 0;
        uint64_t count = 0;
        bool known = span_u64(total->value, &count);
        add_count(event, record, known, count, elapsed_ns);
    }
    sums->elapsed_ns = elapsed_ns;
    sums->any_kept = true;
}

static struct tally tally_of(const struct sums *sums, const char *name)
{
    const uint64_t whole = UINT64_C(1) << 40;
    AUTO_BUFFER struct buffer quoted = {0};
    json_add_text(&quoted, name);
    for (const struct event_sum *event = sums->events; event < sums->events + sums->n; event++) {
        if (!streq(event->name, buffer_text(&quoted)))
            continue;
        struct tally tally = event->kept;
        if (event->missed_ns > 0) {
            uint64_t running =
                whole_part((1 - event->missed_ns / event->span_ns) * (double)whole, whole);
            tally.enabled = whole;
            tally.running = MIN(running + 1, whole - 1);
        }
        return tally;
    }
    return (struct tally){0};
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
json_t *sums_describe(const struct sums *sums, const json_t *record)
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
        tallies[schema.n_events] = tally_of(sums, name);
        r = record_schema_add(&schema, name, scale_of(record, name));
    }
    r = r ?: metrics_compile(record, names, schema.n_events, &metrics);
    for (size_t i = 0; r == 0 && i < metrics.n; i++)
        r = record_schema_add_metric(&schema, metrics.names[i], &metrics.formulas[i]);
    if (r < 0)
        return NULL;

    AUTO_BUFFER struct buffer text = {0};
    struct record_stream stream = {.schema = &schema, .target = ""};
    memset(stream.watch, '0', WATCH_ID_LENGTH);
    /* Sums of nonsense must still be numbers that can be read back. */
    struct record_place place = {.span_ns = MIN(sums->elapsed_ns, INT64_MAX)};
    for (size_t i = 0; i < schema.n_events; i++)
        tallies[i].known = tallies[i].count > INT64_MAX ? 0 : tallies[i].known;
    record_add_summary(&text, &stream, &place, tallies, NULL);
    return text.failed ? NULL : json_loadb(text.data, text.size, 0, NULL);
}
