#include "client/filter/restate.h"

#include "client/filter/match.h"
#include "util/clock.h"

static const char *const figures[] = {"elapsed_ns", "totals", "coverage", "metrics", NULL};
/* The members of a summary that are rewritten, or are true of any part of its stream. */
/* clang-format off */
static const char *const always_true[] = {
    "type", "watch", "seq", TARGET_KEYS, "time_us", "end", "running", "complete", "host",
    "start_us", "events", "run", "owner", "labels", "cgroups", "cpus", "stacks", "incomplete",
    "formulas", "filtered", "original", "unfiltered", "engine", "confined", "cores", "mixed_slices",
    "allocated", "lost_programs", "unchecked_ns", "counted_cpus", "exit_status", "signal",
    "core_dumped", "measurements", "unmeasured", "measured_at_least", "measured_estimates",
    "command", "programs_sampled", "exit_code", "exit_signal", NULL,
};
/* And those that stay true as long as only events are taken out. */
static const char *const true_of_all_rows[] = {
    "cpu_totals", "steps", "usage", "cost", "missed_cpu_ns", "waiting_ns", "suspended_ns",
    "affinity", "accounting", "max_missed_cpu_ns", "measured", "measured_ns", "memory",
    "programs", "gpus", "energy", "idle_cpu_ns", "max_resident_bytes", "ranks", NULL,
};
/* clang-format on */

static bool is_among(const char *const *names, const char *name)
{
    while (*names && !streq(*names, name))
        names++;
    return *names;
}

static enum verdict metric_verdict(const struct log_stream *stream, struct span name,
                                   struct decision decision)
{
    unsigned needs = 1 << true | 1 << false; /* if the header does not say */
    const struct buffer *list = &stream->metric_needs;
    for (size_t at = 0, size; at < list->size; at += size + 2) {
        size = strlen(list->data + at + 1);
        if (span_equal(name, (struct span){list->data + at + 2, size - 2}))
            needs = (unsigned char)list->data[at];
    }
    if (list->size == 0 && decision.keep[true] == VERDICT_PARTLY)
        return VERDICT_PARTLY;
    return verdict_and(needs & 1 << true ? decision.keep[true] : VERDICT_YES,
                       needs & 1 << false ? decision.keep[false] : VERDICT_YES);
}

static void add_key(struct buffer *out, const struct member *member)
{
    buffer_add(out, member->key.text - 1, member->key.size + 2);
    buffer_add(out, ":", 1);
}

static void end_object(struct buffer *out)
{
    out->size -= out->size > 0 && out->data[out->size - 1] == ',';
    buffer_add(out, "}", 1);
}

/* Returns how many members are left. */
static size_t add_by_event(struct selection *selection, struct log_stream *stream,
                           const struct log_record *record, const struct member *object,
                           struct decision decision, struct buffer *out)
{
    size_t n = 0;
    buffer_add(out, "{", 1);
    INNER_FOREACH(member, object) {
        enum verdict keep;
        if (object == record->metrics) {
            keep = metric_verdict(stream, member->key, decision);
        } else {
            const struct kept_event *event = kept_event(&stream->kept, selection, member->key);
            keep = event ? decision.keep[event->matches] : VERDICT_NO;
        }
        if (keep == VERDICT_NO || (keep == VERDICT_PARTLY && object == record->coverage))
            continue;
        struct span value = keep == VERDICT_YES ? member->value : SPAN("null");
        add_key(out, member);
        buffer_add(out, value.text, value.size);
        buffer_add(out, ",", 1);
        n++;
    }
    end_object(out);
    return n;
}

void restate_counts(struct selection *selection, struct log_stream *stream,
                    const struct log_record *record, struct decision decision, struct buffer *out)
{
    buffer_add(out, "{", 1);
    MEMBER_FOREACH(member, record->scan) {
        size_t start = out->size;
        add_key(out, member);
        if (member != record->counts && member != record->coverage && member != record->metrics) {
            buffer_add(out, member->value.text, member->value.size);
        } else if (add_by_event(selection, stream, record, member, decision, out) == 0 &&
                   member != record->counts) {
            out->size = start;
            continue;
        }
        buffer_add(out, ",", 1);
    }
    end_object(out);
}

struct removal {
    struct selection *selection;
    const struct log_stream *stream;
    bool any;
};

static bool is_removed(struct removal *removal, const json_t *name)
{
    bool removed = removal->stream->removes[match_event(removal->selection, name)];
    removal->any |= removed;
    return removed;
}

static void remove_keys(struct removal *removal, json_t *object)
{
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(object, next, key, value)
    {
        json_auto_t *name = json_string(key);
        if (is_removed(removal, name))
            json_object_del(object, key);
    }
}

/* `modes` is NULL, or an array that goes with the events. */
static void remove_items(struct removal *removal, json_t *events, json_t *modes)
{
    for (size_t i = json_array_size(events); i-- > 0;) {
        const json_t *event = json_array_get(events, i);
        if (is_removed(removal, json_object_get(event, "name") ?: event)) {
            json_array_remove(events, i);
            json_array_remove(modes, i);
        }
    }
}

static void drop_if_empty(json_t *record, const char *key)
{
    const json_t *value = json_object_get(record, key);
    if (json_object_size(value) + json_array_size(value) == 0)
        json_object_del(record, key);
}

static void remove_formulas(struct removal *removal, json_t *record)
{
    json_t *formulas = json_object_get(record, "formulas");
    for (size_t i = json_array_size(formulas), j; i-- > 0;) {
        const json_t *input;
        bool removed = false;
        json_array_foreach(json_object_get(json_array_get(formulas, i), "inputs"), j, input)
            removed |= is_removed(removal, input);
        if (removed)
            json_array_remove(formulas, i);
    }
    drop_if_empty(record, "formulas");
}

/* From a record, or from a part of one that has figures of its own. */
static void remove_figures(struct removal *removal, const json_t *formulas, json_t *part)
{
    remove_keys(removal, json_object_get(part, "totals") ?: json_object_get(part, "counts"));
    remove_keys(removal, json_object_get(part, "coverage"));
    json_t *metrics = json_object_get(part, "metrics"), *value;
    const char *name;
    void *next;
    json_object_foreach_safe(metrics, next, name, value)
    {
        if (!json_find(formulas, "name", name))
            json_object_del(metrics, name);
    }
    drop_if_empty(part, "coverage");
    drop_if_empty(part, "metrics");
}

/* Returns whether there were any. */
static bool remove_events(struct selection *selection, const struct log_stream *stream,
                          json_t *record)
{
    struct removal removal = {selection, stream, false};
    if (selection->events.n == 0)
        return false;
    remove_items(&removal, json_object_get(record, "events"), NULL);
    const json_t *stacks = json_object_get(record, "stacks");
    remove_items(&removal, json_object_get(stacks, "events"), json_object_get(stacks, "modes"));
    remove_keys(&removal, json_object_get(record, "totals"));
    if (!removal.any)
        return false;
    remove_formulas(&removal, record);
    const json_t *formulas = json_object_get(record, "formulas");
    remove_figures(&removal, formulas, record);
    remove_figures(&removal, formulas, json_object_get(record, "original"));
    size_t i;
    json_t *part;
    json_array_foreach(json_object_get(record, "cpu_totals"), i, part)
        remove_figures(&removal, formulas, part);
    json_array_foreach(json_object_get(record, "steps"), i, part)
        remove_figures(&removal, formulas, part);
    return true;
}

/* It takes them out if they cannot be made, as with more than EVENTS_MAX totals. */
static void replace_figures(const struct log_stream *stream, json_t *record)
{
    json_auto_t *fresh = sums_describe(&stream->kept.sums, &stream->kept.table, record);
    for (const char *const *key = figures; *key; key++) {
        json_t *value = json_object_get(fresh, *key);
        if (!value)
            json_object_del(record, *key);
        else
            json_object_set(record, *key, value);
    }
}

static bool remove_rows(const struct selection *selection, const struct log_stream *stream,
                        json_t *rows)
{
    size_t before = json_array_size(rows);
    /* With -x and -e, a row that matches still has the other events. */
    if (!selection->cpus || (selection->invert && selection->events.n > 0))
        return false;
    for (size_t i = before; i-- > 0;)
        if (!selection_keeps(selection, match_row(selection, stream, json_array_get(rows, i))))
            json_array_remove(rows, i);
    return json_array_size(rows) < before;
}

bool restate_header(struct selection *selection, const struct log_stream *stream, json_t *header)
{
    bool changed = remove_events(selection, stream, header);
    changed |= remove_rows(selection, stream, json_object_get(header, "rows"));
    if (stream->cut) {
        json_object_del(header, "measured");
        json_object_del(header, "measured_ns");
    }
    if (stream->cut && !stream->kept.any) {
        for (const char *const *key = figures; *key; key++)
            json_object_del(header, *key);
    } else if (stream->cut) {
        replace_figures(stream, header);
    }
    enum verdict match =
        verdict_and(stream->match, selection->timed ? VERDICT_PARTLY : VERDICT_YES);
    bool may_be_cut = match == VERDICT_PARTLY || !stream->possible;
    changed |= stream->cut || may_be_cut;
    if (changed)
        json_object_set_new(header, "filtered", json_true());
    return changed;
}

void restate_progress(const struct log_stream *stream, uint64_t seq, json_t *header)
{
    json_object_update_new(header, json_pack("{s:o, s:o, s:b}", "seq", json_u64(seq), "time_us",
                                             json_u64(stream->time_us), "resumed", true));
    if (!stream->kept.any)
        return;
    json_t *totals = json_object();
    for (size_t e = 0; e < stream->kept.sums.n; e++)
        if (!stream->removes[stream->kept.events[e].matches])
            json_object_set(totals, event_table_name(&stream->kept.table, e), json_null());
    json_object_set_new(header, "totals", totals);
    replace_figures(stream, header);
}

bool restate_suspension(const struct selection *selection, const struct log_stream *stream,
                        json_t *record)
{
    /* With -x and another selector, some rows or events are left at every time. */
    if (selection->invert && (stream->match != VERDICT_YES || selection->events.n > 0))
        return true;
    uint64_t dt_ns = json_get_u64(record, "dt_ns"), end_us = json_get_u64(record, "time_us");
    uint64_t start_us = end_us - MIN(dt_ns / NS_PER_US, end_us);
    uint64_t from_us = MAX(start_us, selection->since_us), to_us = MIN(end_us, selection->until_us);
    if (from_us >= to_us || (from_us == start_us && to_us == end_us))
        return (from_us < to_us) != selection->invert;
    uint64_t within_ns = (to_us - from_us) * NS_PER_US;
    if (selection->invert)
        to_us = to_us < end_us ? end_us : from_us;
    json_object_update_new(record,
                           json_pack("{s:o, s:o}", "time_us", json_u64(to_us), "dt_ns",
                                     json_u64(selection->invert ? dt_ns - within_ns : within_ns)));
    return true;
}

static void add_to_list(json_t *record, const char *key, const char *item)
{
    if (!json_is_array(json_object_get(record, key)))
        json_object_set_new(record, key, json_array());
    json_append_once(json_object_get(record, key), item, SIZE_MAX);
}

static void add_flaw(json_t *summary, const char *flaw)
{
    json_object_set_new(summary, "complete", json_false());
    add_to_list(summary, "incomplete", flaw);
}

static void list_unfiltered(const struct log_stream *stream, json_t *summary)
{
    json_auto_t *members = json_copy(summary);
    const char *key;
    json_t *value;
    json_object_foreach(members, key, value)
        if (!is_among(figures, key) && !is_among(always_true, key) &&
            (stream->cut || !is_among(true_of_all_rows, key)))
            add_to_list(summary, "unfiltered", key);
}

static void recount(const struct log_stream *stream, json_t *summary)
{
    if (!json_object_get(summary, "original"))
        json_object_set_new(summary, "original",
                            json_pack("{s:O*, s:O}", "elapsed_ns",
                                      json_object_get(summary, "elapsed_ns"), "totals",
                                      json_object_get(summary, "totals")));
    replace_figures(stream, summary);
    if (stream->undivided)
        add_flaw(summary, "undivided");
    if (stream->missing)
        add_flaw(summary, "missing-records");
}

bool restate_summary(struct selection *selection, const struct log_stream *stream, json_t *summary)
{
    bool changed = remove_events(selection, stream, summary) || stream->cut;
    if (stream->cut)
        recount(stream, summary);
    json_t *stacks = json_object_get(summary, "stacks");
    if (json_is_object(stacks) && (stream->stacks_cut || stream->cut)) {
        changed = true;
        json_object_set_new(stacks, "samples", json_u64(stream->stacks_kept));
        json_object_set_new(stacks, "lost", json_u64(stream->stacks_lost));
    }
    if (changed) {
        list_unfiltered(stream, summary);
        json_object_set_new(summary, "filtered", json_true());
    }
    return changed;
}
