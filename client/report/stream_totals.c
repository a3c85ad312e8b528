#include "client/report/stream_totals.h"

#include "util/clock.h"

#define US_PER_S UINT64_C(1000000)

static uint64_t or_zero(uint64_t number)
{
    return number == LOG_ABSENT ? 0 : number;
}

static void add_up(uint64_t *sum, uint64_t more)
{
    *sum += MIN(more, INT64_MAX - *sum);
}

static bool grow(void *array, size_t *n, size_t wanted, size_t size)
{
    char *items = reallocarray(*(void **)array, wanted, size);
    if (!items)
        return false;
    memset(items + *n * size, 0, (wanted - *n) * size);
    *(void **)array = items;
    *n = wanted;
    return true;
}

static struct sum *sum_of(struct totals *totals, struct catalog *catalog, struct span key)
{
    size_t e = catalog_number(catalog, key);
    if (e == NO_EVENT)
        return NULL;
    if (e >= totals->n && !grow(&totals->sums, &totals->n, e + 1, sizeof(struct sum))) {
        catalog->failed = true;
        return NULL;
    }
    return &totals->sums[e];
}

static void add_counts(struct totals *totals, struct catalog *catalog, const struct member *counts,
                       const struct member *coverage, uint64_t span_ns)
{
    INNER_FOREACH(member, counts) {
        struct sum *sum = sum_of(totals, catalog, member->key);
        uint64_t count;
        if (!sum)
            continue;
        sum->present = true;
        if (!span_u64(member->value, &count)) {
            sum->holes |= span_ns > 0;
            continue;
        }
        add_up(&sum->count, count);
        sum->known = true;
        sum->span_ns += (double)span_ns;
    }
    if (!coverage)
        return;
    INNER_FOREACH(member, coverage) {
        struct sum *sum = sum_of(totals, catalog, member->key);
        double share = strtod(member->value.text, NULL);
        if (sum && share < 1)
            sum->missed_ns =
                MIN(sum->missed_ns + (1 - MAX(share, 0)) * (double)span_ns, sum->span_ns);
    }
}

static void set_totals(struct totals *totals, struct catalog *catalog,
                       const struct log_record *record)
{
    if (totals->n > 0)
        memset(totals->sums, 0, totals->n * sizeof(struct sum));
    if (!span_u64(record_member(record, SPAN("elapsed_ns")), &totals->elapsed_ns))
        totals->elapsed_ns = 0;
    add_counts(totals, catalog, record->totals, record->coverage, totals->elapsed_ns);
}

static void add_cpu_time(struct stream_totals *stream_totals, struct catalog *catalog, uint64_t cpu,
                         const struct member *counts)
{
    INNER_FOREACH(member, counts) {
        size_t e = catalog_number(catalog, member->key);
        uint64_t ns;
        if (cpu >= CPUS_MAX || e == NO_EVENT || !catalog->events[e].is_clock ||
            !span_u64(member->value, &ns))
            continue;
        if (cpu < stream_totals->n_cpus ||
            grow(&stream_totals->cpu_ns, &stream_totals->n_cpus, cpu + 1, sizeof(double)))
            stream_totals->cpu_ns[cpu] += (double)ns;
        else
            catalog->failed = true;
        return;
    }
}

/* These are most of a summary, so they are scanned and not parsed. */
static void take_cpu_totals(struct stream_totals *stream_totals, struct catalog *catalog,
                            struct span rows)
{
    CLEANUP(scan_free) struct scan scan = {0};
    stream_totals->cpus_from_summary = true;
    stream_totals->n_cpus = 0;
    for (const char *at = scan_blanks(rows.text + 1); (at = scan_object(&scan, at));) {
        uint64_t cpu = LOG_ABSENT;
        const struct member *counts = NULL;
        MEMBER_FOREACH(member, &scan) {
            if (span_equal(member->key, SPAN("cpu")))
                span_u64(member->value, &cpu);
            counts = span_equal(member->key, SPAN("counts")) ? member : counts;
        }
        if (counts)
            add_cpu_time(stream_totals, catalog, cpu, counts);
        at = scan_blanks(at);
        at = scan_blanks(at + (*at == ','));
    }
    catalog->failed |= scan.failed;
}

static bool is_among(struct span key, const char *const *names)
{
    while (*names && !span_equal(key, (struct span){*names, strlen(*names)}))
        names++;
    return *names;
}

static int keep_members(struct stream_totals *stream_totals, const struct log_record *record,
                        const char *const *names)
{
    for (; *names; names++) {
        struct span value = record_member(record, (struct span){*names, strlen(*names)});
        if (value.text && json_object_set_new(stream_totals->about, *names, span_json(value)) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int describe(struct stream_totals *stream_totals, struct catalog *catalog,
                    const struct log_record *record)
{
    static const char *const names[] = {"job",      "pid",        "cgroup",    "system",
                                        "host",     "owner",      "labels",    "start_us",
                                        "filtered", "discovered", "allocated", NULL};
    stream_totals->described = true;
    stream_totals->list = catalog_list(catalog, record);
    return stream_totals->list ? keep_members(stream_totals, record, names) : -ENOMEM;
}

static int take_header(struct stream_totals *stream_totals, struct catalog *catalog,
                       const struct log_record *record)
{
    uint64_t seq = or_zero(record->seq);
    bool newest = seq >= stream_totals->seen.highest;
    stream_totals->confined_to_some_cpus |= record->cpus.text != NULL;
    if (record->totals && newest) {
        set_totals(&stream_totals->totals, catalog, record);
        stream_totals->base_seq = seq;
        stream_totals->last_us = MAX(stream_totals->last_us, or_zero(record->time_us));
    }
    int r = !stream_totals->has_summary && (newest || !stream_totals->described)
                ? describe(stream_totals, catalog, record)
                : 0;
    return r ?: keep_members(stream_totals, record, (const char *[]){"per_thread", "stacks", NULL});
}

static int keep_array(char **text, struct span value)
{
    free(TAKE(*text));
    if (!value.text || *value.text != '[')
        return 0;
    *text = strndup(value.text, value.size);
    return *text ? 0 : -ENOMEM;
}

static int take_summary(struct stream_totals *stream_totals, struct catalog *catalog,
                        const struct log_record *record)
{
    static const char *const names[] = {"end",
                                        "running",
                                        "incomplete",
                                        "cpus",
                                        "usage",
                                        "confined",
                                        "missed_cpu_ns",
                                        "metrics",
                                        "unfiltered",
                                        "cores",
                                        "waiting_ns",
                                        "suspended_ns",
                                        "affinity",
                                        "lost_programs",
                                        "regions_incomplete",
                                        "max_missed_cpu_ns",
                                        "filtered",
                                        NULL};
    /* Of two copies of one summary, a filtered one gives way. */
    bool better = json_get_bool(stream_totals->about, "filtered") &&
                  !record_member(record, SPAN("filtered")).text;
    if (stream_totals->has_summary &&
        or_zero(record->time_us) + better <= stream_totals->summary_us)
        return 0;
    stream_totals->confined_to_some_cpus |=
        record_member(record, SPAN("counted_cpus")).text != NULL;
    for (const char *const *name = names; *name; name++)
        json_object_del(stream_totals->about, *name);
    stream_totals->has_summary = true;
    stream_totals->summary_us = or_zero(record->time_us);
    set_totals(&stream_totals->summed, catalog, record);
    struct span rows = record_member(record, SPAN("cpu_totals"));
    if (rows.text && *rows.text == '[' && !record_member(record, SPAN("original")).text)
        take_cpu_totals(stream_totals, catalog, rows);
    return describe(stream_totals, catalog, record)
               ?: keep_members(stream_totals, record, names)
               ?: keep_array(&stream_totals->steps, record_member(record, SPAN("steps")))
               ?: keep_array(&stream_totals->regions, record_member(record, SPAN("regions")));
}

bool record_overlaps(const struct log_record *record)
{
    return record->type == LOG_GAP &&
           (record->cpus.text || or_zero(record->dt_ns) == 0 ||
            span_equal(record_member(record, SPAN("stacks")), SPAN("true")));
}

bool record_starts_tick(const struct log_record *record, uint64_t tick_us)
{
    bool is_row =
        record->cpu != LOG_ABSENT || record->socket != LOG_ABSENT || record->tid != LOG_ABSENT;
    return !is_row || record->time_us != tick_us;
}

/* Takes the value. Past the limit a new name is dropped. */
static int put(json_t **object, const char *name, json_t *value)
{
    *object = *object ?: json_object();
    if (json_object_size(*object) < STREAM_TOTALS_NAMES_MAX || json_object_get(*object, name))
        return json_object_set_new(*object, name, value) < 0 ? -ENOMEM : 0;
    json_decref(value);
    return 0;
}

static int note_gap(struct stream_totals *stream_totals, const struct log_record *record)
{
    json_auto_t *value = span_json(record_member(record, SPAN("reason")));
    const char *reason = json_string_value(value) ?: "no reason given";
    bool of_stacks = span_equal(record_member(record, SPAN("stacks")), SPAN("true"));
    char name[96];
    if (of_stacks && strlen(reason) < 64) {
        stpcpy(stpcpy(name, reason), ", in stacks");
        reason = name;
    }
    /* The kinds that lack no counts have a null only where there was nothing to count. */
    bool any_known = false;
    if (record->counts)
        INNER_FOREACH(member, record->counts)
            any_known |= *member->value.text != 'n';
    bool whole = is_among((struct span){reason, strlen(reason)},
                          (const char *[]){"slow-reader", "slow-disk", "late", "throttled",
                                           "no-cgroup", NULL}) ||
                 (streq(reason, "restart") && any_known);
    return put(&stream_totals->gaps, reason,
               json_u64(json_get_u64(stream_totals->gaps, reason) + 1))
               ?: whole || of_stacks ? 0
                                     : put(&stream_totals->gap_flaws, reason, json_true());
}

static bool counted_something(const struct member *counts)
{
    INNER_FOREACH(member, counts)
        if (*member->value.text != '0' && *member->value.text != 'n')
            return true;
    return false;
}

static int take_counts(struct stream_totals *stream_totals, struct catalog *catalog,
                       const struct log_record *record)
{
    uint64_t dt_ns = or_zero(record->dt_ns), time_us = or_zero(record->time_us);
    bool overlaps = record_overlaps(record), after_base = record->seq > stream_totals->base_seq;
    uint64_t from_us = time_us - MIN(dt_ns / NS_PER_US, time_us);
    bool waits = record->type == LOG_GAP &&
                 span_equal(record_member(record, SPAN("reason")), SPAN("\"no-cgroup\""));
    if (!overlaps && record_starts_tick(record, stream_totals->tick_us)) {
        stream_totals->first_us =
            stream_totals->ticks++ == 0 ? from_us : MIN(stream_totals->first_us, from_us);
        stream_totals->last_us = MAX(stream_totals->last_us, time_us);
        stream_totals->tick_us = time_us;
        add_up(&stream_totals->sampled_ns, dt_ns);
        add_up(&stream_totals->waiting_ns, waits ? dt_ns : 0);
        add_up(&stream_totals->totals.elapsed_ns, after_base ? dt_ns : 0);
    }
    if (record->counts && time_us != stream_totals->work_tick_us &&
        counted_something(record->counts)) {
        stream_totals->work_start_us =
            stream_totals->work_end_us ? MIN(stream_totals->work_start_us, from_us) : from_us;
        stream_totals->work_end_us = MAX(stream_totals->work_end_us, time_us);
        stream_totals->work_tick_us = time_us;
        add_up(&stream_totals->work_ns, dt_ns);
    }
    if (record->counts && after_base)
        add_counts(&stream_totals->totals, catalog, record->counts, record->coverage,
                   overlaps || waits ? 0 : dt_ns);
    if (record->cpu < CPUS_MAX)
        stream_totals->n_rows = MAX(stream_totals->n_rows, record->cpu + 1);
    if (record->counts && record->cpu != LOG_ABSENT && !stream_totals->cpus_from_summary)
        add_cpu_time(stream_totals, catalog, record->cpu, record->counts);
    return record->type == LOG_GAP ? note_gap(stream_totals, record) : 0;
}

/* Each holds the totals so far, so the one with the highest seq is kept. */
static int take_region(struct stream_totals *stream_totals, const struct log_record *record)
{
    json_auto_t *value = span_json(record_member(record, SPAN("region")));
    const char *name = json_string_value(value);
    if (!name ||
        record->seq < (uint64_t)json_at(json_object_get(stream_totals->live_regions, name), 0))
        return 0;
    return put(&stream_totals->live_regions, name,
               json_pack("[o, o]", json_u64(or_zero(record->seq)),
                         json_stringn_nocheck(record->text.text, record->text.size)));
}

int stream_totals_take(struct stream_totals *stream_totals, struct catalog *catalog,
                       const struct log_record *record, size_t input)
{
    stream_totals->input = input + 1;
    int r = seen_take(&stream_totals->seen, record, input);
    if (r <= 0)
        return r;
    if (record->type == LOG_HEADER) {
        r = take_header(stream_totals, catalog, record);
    } else if (record->type == LOG_SUMMARY) {
        r = take_summary(stream_totals, catalog, record);
    } else {
        r = 0;
        if (!stream_totals->described && json_object_size(stream_totals->about) == 0)
            r = keep_members(stream_totals, record,
                             (const char *[]){"job", "pid", "cgroup", "system", NULL});
        stream_totals->stacks += record->type == LOG_STACK;
        if (record->type == LOG_SAMPLE || record->type == LOG_GAP)
            r = r ?: take_counts(stream_totals, catalog, record);
        else if (record_has_type(record, SPAN("region")))
            r = r ?: take_region(stream_totals, record);
        else if (record_has_type(record, SPAN("suspended")))
            add_up(&stream_totals->suspended_ns, or_zero(record->dt_ns));
    }
    return catalog->failed ? -ENOMEM : r;
}

/* A run that had no stop goes on long after its job, and would join the next run to this one. */
static void cut_overrun(struct stream_totals *stream_totals)
{
    const char *end = json_get_text(stream_totals->about, "end");
    if (!streq(end, "expired") && !streq(end, "superseded"))
        return;
    stream_totals->overran = stream_totals->work_end_us <= stream_totals->start_us ||
                             stream_totals->last_us + US_PER_S < stream_totals->end_us;
    if (stream_totals->overran) {
        stream_totals->end_us -=
            MIN(US_PER_S, (stream_totals->end_us - stream_totals->start_us) / 2);
    } else if (stream_totals->work_end_us < stream_totals->end_us) {
        stream_totals->totals.elapsed_ns -=
            MIN((stream_totals->end_us - stream_totals->work_end_us) * NS_PER_US,
                stream_totals->totals.elapsed_ns);
        stream_totals->end_us = stream_totals->work_end_us;
    }
}

/* Where its labels and its length disagree, the clock was stepped, and most likely to the right
 * time. A discovered job's time also stands still between its cgroups. */
static void undo_step(struct stream_totals *stream_totals)
{
    uint64_t elapsed_us = stream_totals->totals.elapsed_ns / NS_PER_US;
    uint64_t due_us = stream_totals->start_us + elapsed_us;
    uint64_t slack_us =
        json_get_bool(stream_totals->about, "discovered") ? 3600 * US_PER_S : US_PER_S;
    if (stream_totals->end_us + US_PER_S >= due_us && stream_totals->end_us <= due_us + slack_us)
        return;
    stream_totals->unstepped_us = stream_totals->start_us;
    stream_totals->start_us = stream_totals->end_us - MIN(elapsed_us, stream_totals->end_us);
}

static uint64_t less(uint64_t value, uint64_t part)
{
    return value - MIN(part, value);
}

/* Where no summary says how long a job had no cgroup or was suspended, its ticks tell some of it.
 * No task starts or exits without CPU time, so nothing was there before the first work, nor after
 * the last if the cgroup ended empty. Any other tick with no work may have been a suspension. */
static void infer_time(struct stream_totals *stream_totals, const struct catalog *catalog,
                       uint64_t cut_ns)
{
    uint64_t unsampled_ns =
        less(stream_totals->totals.elapsed_ns + cut_ns, stream_totals->sampled_ns);
    if (!stream_totals->summary_stands)
        stream_totals->unsure_ns = unsampled_ns;
    if (!stream_totals_named(stream_totals, catalog, "task-clock") &&
        !stream_totals_named(stream_totals, catalog, "cpu-clock"))
        return;
    if (stream_totals->work_ns > 0 && !stream_totals_is_partial(stream_totals) &&
        (double)unsampled_ns <= (1 - SAMPLED_SHARE) * (double)stream_totals->sampled_ns) {
        uint64_t before_ns =
            less(stream_totals->work_start_us, stream_totals->first_us) * NS_PER_US;
        uint64_t after_ns =
            less(less(stream_totals->last_us, stream_totals->work_end_us) * NS_PER_US, cut_ns);
        if (!stream_totals_has_flaw(stream_totals, "late-attach"))
            stream_totals->waiting_ns = MAX(stream_totals->waiting_ns, before_ns);
        if (json_get_bool(stream_totals_detail(stream_totals, "usage"), "exact"))
            add_up(&stream_totals->waiting_ns, after_ns);
    }
    uint64_t still_ns = less(less(stream_totals->sampled_ns, cut_ns), stream_totals->work_ns);
    stream_totals->unsure_ns +=
        less(still_ns, stream_totals->waiting_ns + stream_totals->suspended_ns);
}

/* `cut_ns` is what cut_overrun() took, most of which a summary has as waiting too. */
static void divide_time(struct stream_totals *stream_totals, const struct catalog *catalog,
                        uint64_t cut_ns)
{
    if (stream_totals_detail(stream_totals, "suspended_ns"))
        stream_totals->suspended_ns = json_get_u64(stream_totals->about, "suspended_ns");
    if (stream_totals_detail(stream_totals, "waiting_ns"))
        stream_totals->waiting_ns = less(json_get_u64(stream_totals->about, "waiting_ns"), cut_ns);
    else if (json_get_string(stream_totals->about, "job"))
        infer_time(stream_totals, catalog, cut_ns);
    stream_totals->waiting_ns = MIN(stream_totals->waiting_ns, stream_totals->totals.elapsed_ns);
    stream_totals->active_ns = stream_totals->totals.elapsed_ns - stream_totals->waiting_ns;
    stream_totals->suspended_ns = MIN(stream_totals->suspended_ns, stream_totals->active_ns);
    stream_totals->active_ns -= stream_totals->suspended_ns;
    stream_totals->unsure_ns = MIN(stream_totals->unsure_ns, stream_totals->active_ns);
}

void stream_totals_settle(struct stream_totals *stream_totals, const struct catalog *catalog)
{
    /* The summary of a watch that went on may be followed by more. */
    stream_totals->summary_stands =
        stream_totals->has_summary &&
        (stream_totals->summary_us >= stream_totals->last_us ||
         stream_totals->summed.elapsed_ns >= stream_totals->totals.elapsed_ns);
    free(stream_totals->summary_stands ? stream_totals->totals.sums : stream_totals->summed.sums);
    if (stream_totals->summary_stands)
        stream_totals->totals = stream_totals->summed;
    stream_totals->summed = (struct totals){0};

    stream_totals->start_us = json_get_u64(stream_totals->about, "start_us");
    stream_totals->end_us =
        stream_totals->summary_stands ? stream_totals->summary_us : stream_totals->last_us;
    if (!stream_totals->start_us || (json_get_bool(stream_totals->about, "filtered") &&
                                     stream_totals->ticks > 0 && stream_totals->base_seq == 0)) {
        uint64_t elapsed_us = stream_totals->totals.elapsed_ns / NS_PER_US;
        stream_totals->end_us =
            stream_totals->ticks > 0 ? stream_totals->last_us : stream_totals->end_us;
        stream_totals->start_us =
            stream_totals->ticks > 0
                ? stream_totals->first_us
                : stream_totals->end_us - MIN(elapsed_us, stream_totals->end_us);
    } else if (stream_totals->summary_stands && !json_get_bool(stream_totals->about, "filtered")) {
        undo_step(stream_totals);
    }
    stream_totals->end_us = MAX(stream_totals->end_us, stream_totals->start_us);
    uint64_t whole_ns = stream_totals->totals.elapsed_ns;
    cut_overrun(stream_totals);
    divide_time(stream_totals, catalog, whole_ns - stream_totals->totals.elapsed_ns);
}

void stream_totals_free(struct stream_totals *stream_totals)
{
    free(stream_totals->watch);
    json_decref(stream_totals->about);
    free(stream_totals->totals.sums);
    free(stream_totals->summed.sums);
    free(stream_totals->cpu_ns);
    free(stream_totals->steps);
    free(stream_totals->regions);
    json_decref(stream_totals->live_regions);
    json_decref(stream_totals->gaps);
    json_decref(stream_totals->gap_flaws);
    seen_free(&stream_totals->seen);
    free(stream_totals);
}

const struct sum *stream_totals_sum(const struct stream_totals *stream_totals, size_t event)
{
    return event < stream_totals->totals.n && stream_totals->totals.sums[event].known
               ? &stream_totals->totals.sums[event]
               : NULL;
}

const struct sum *stream_totals_named(const struct stream_totals *stream_totals,
                                      const struct catalog *catalog, const char *plain)
{
    for (size_t e = 0; e < stream_totals->totals.n; e++)
        if (stream_totals_sum(stream_totals, e) &&
            event_is(json_string_value(catalog->events[e].name), plain))
            return stream_totals_sum(stream_totals, e);
    return NULL;
}

json_t *stream_totals_detail(const struct stream_totals *stream_totals, const char *key)
{
    size_t i;
    const json_t *name;
    json_array_foreach(json_object_get(stream_totals->about, "unfiltered"), i, name)
        if (streq(json_string_value(name) ?: "", key))
            return NULL;
    return stream_totals->summary_stands ? json_object_get(stream_totals->about, key) : NULL;
}

json_t *stream_totals_flaws(const struct stream_totals *stream_totals)
{
    json_t *flaws = json_array(), *value;
    if (stream_totals->summary_stands) {
        json_array_extend(flaws, json_object_get(stream_totals->about, "incomplete"));
        return flaws;
    }
    const char *reason;
    json_object_foreach(stream_totals->gap_flaws, reason, value)
        json_array_append_new(flaws, json_string(reason));
    if (stream_totals->ticks > 0 &&
        json_get_u64(stream_totals->gaps, "no-cgroup") == stream_totals->ticks)
        json_array_append_new(flaws, json_string("no-cgroup"));
    return flaws;
}

bool stream_totals_has_flaw(const struct stream_totals *stream_totals, const char *name)
{
    json_auto_t *flaws = stream_totals_flaws(stream_totals);
    for (size_t i = 0; i < json_array_size(flaws); i++)
        if (streq(json_string_value(json_array_get(flaws, i)) ?: "", name))
            return true;
    return false;
}

bool stream_totals_is_partial(const struct stream_totals *stream_totals)
{
    return stream_totals->confined_to_some_cpus || json_get_bool(stream_totals->about, "filtered");
}

bool stream_totals_is_cut_short(const struct stream_totals *stream_totals)
{
    const char *end = json_get_text(stream_totals->about, "end");
    return is_among((struct span){end, strlen(end)},
                    (const char *[]){"reboot", "shutdown", "log-quota", "withdrawn", NULL});
}

bool stream_totals_lacks_counts(const struct stream_totals *stream_totals,
                                const struct catalog *catalog, size_t event)
{
    const struct sum *sum = stream_totals_sum(stream_totals, event);
    if (!sum || sum->holes || !stream_totals->summary_stands ||
        stream_totals_is_partial(stream_totals) || stream_totals_is_cut_short(stream_totals))
        return true;
    json_auto_t *summary = json_pack("{s:o}", "incomplete", stream_totals_flaws(stream_totals));
    const char *name = json_string_value(catalog->events[event].name);
    return !summary ||
           usage_is_short(summary, event_list_find(stream_totals->list, "events", name));
}

int stream_totals_cpu_time(const struct stream_totals *stream_totals, const struct catalog *catalog,
                           struct cpu_time *time)
{
    bool partial = stream_totals_is_partial(stream_totals);
    json_t *flaws = stream_totals_flaws(stream_totals), *events = json_array(),
           *totals = json_object();
    json_auto_t *summary = json_pack(
        "{s:o, s:o, s:o, s:O*, s:O*, s:O*, s:O*}", "incomplete", flaws, "events", events, "totals",
        totals, "usage", partial ? NULL : stream_totals_detail(stream_totals, "usage"),
        "missed_cpu_ns", stream_totals_detail(stream_totals, "missed_cpu_ns"), "system",
        json_object_get(stream_totals->about, "system"), "pid",
        json_object_get(stream_totals->about, "pid"));
    bool failed = !summary;
    for (size_t e = 0; !failed && e < stream_totals->totals.n; e++) {
        const struct sum *sum = stream_totals_sum(stream_totals, e);
        if (!sum || !catalog->events[e].is_clock)
            continue;
        const char *name = json_string_value(catalog->events[e].name);
        const char *mode =
            json_get_string(event_list_find(stream_totals->list, "events", name), "mode");
        failed = json_array_append_new(
                     events, json_pack("{s:s, s:s}", "name", name, "mode", mode ?: "all")) < 0 ||
                 json_object_set_new(totals, name, json_u64(sum->count)) < 0 ||
                 ((partial || sum->holes || sum_coverage(sum) < 1) &&
                  json_array_append_new(flaws, json_string("missing-records")) < 0);
    }
    *time = usage_cpu_time(summary);
    return failed ? -ENOMEM : 0;
}
