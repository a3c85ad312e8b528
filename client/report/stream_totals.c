#include "client/report/stream_totals.h"

#include "util/clock.h"

#define US_PER_S UINT64_C(1000000)
/* hpcd logs a suspension that still goes on once a minute, or less often with over 600 jobs. */
#define SUSPENSION_LAG_NS (300 * NS_PER_S)

static void add_cpu_time(struct stream_totals *stream, struct catalog *catalog, uint64_t cpu,
                         const struct member *counts)
{
    INNER_FOREACH(member, counts) {
        size_t e = event_table_number(&catalog->table, member->key);
        if (cpu >= CPUS_MAX || e == NO_EVENT || !catalog->table.events[e].is_clock ||
            member->number == NOT_WHOLE)
            continue;
        if (cpu >= stream->n_cpus)
            stream->cpu_ns = reallocarray(stream->cpu_ns, cpu + 1, sizeof(double));
        while (stream->n_cpus <= cpu)
            stream->cpu_ns[stream->n_cpus++] = 0;
        stream->cpu_ns[cpu] += (double)member->number;
        return;
    }
}

/* These are most of a summary, so they are scanned and not parsed. */
static void take_cpu_totals(struct stream_totals *stream, struct catalog *catalog, struct span rows)
{
    CLEANUP(scan_free) struct scan scan = {0};
    stream->cpus_from_summary = true;
    stream->n_cpus = 0;
    for (const char *at = scan_blanks(rows.text + 1); (at = scan_object(&scan, at));) {
        uint64_t cpu = LOG_ABSENT;
        const struct member *counts = NULL;
        MEMBER_FOREACH(member, &scan) {
            if (span_equal(member->key, SPAN("cpu")))
                cpu = member->number;
            counts = span_equal(member->key, SPAN("counts")) ? member : counts;
        }
        if (counts)
            add_cpu_time(stream, catalog, cpu, counts);
        at = scan_blanks(at);
        at = scan_blanks(at + (*at == ','));
    }
}

static void keep_members(struct stream_totals *stream, const struct log_record *record,
                         const char *const *names)
{
    for (; *names; names++) {
        struct span value = record_member(record, span_of_text(*names));
        if (value.text)
            json_object_set_new(stream->about, *names, span_json(value));
    }
}

static void describe(struct stream_totals *stream, struct catalog *catalog,
                     const struct log_record *record)
{
    static const char *const names[] = {TARGET_KEYS, "host",     "owner",      "labels",
                                        "start_us",  "filtered", "discovered", "allocated",
                                        "ceilings",  NULL};
    stream->described = true;
    stream->list = catalog_list(catalog, record);
    keep_members(stream, record, names);
}

/* A summary's take the place of all others, unless a filter has cut its stream. */
static void take_measured(struct stream_totals *stream, struct catalog *catalog,
                          const struct log_record *record)
{
    bool summary = record->type == LOG_SUMMARY;
    if (summary ? !!record_member(record, SPAN("original")).text : stream->measured_is_summarys)
        return;
    stream->measured_is_summarys = summary;
    sums_take_measured(&stream->measured, &catalog->measurements, record);
}

static void take_header(struct stream_totals *stream, struct catalog *catalog,
                        const struct log_record *record)
{
    uint64_t seq = or_zero(record->seq);
    bool newest = seq >= stream->seen.highest;
    stream->confined_to_some_cpus |= record->cpus.text != NULL;
    if (record->totals && newest) {
        sums_take(&stream->totals, &catalog->table, record);
        take_measured(stream, catalog, record);
        stream->base_seq = seq;
        stream->last_us = MAX(stream->last_us, or_zero(record->time_us));
    }
    if (!stream->has_summary && (newest || !stream->described))
        describe(stream, catalog, record);
    catalog_take_descriptors(catalog, record);
    keep_members(stream, record, (const char *[]){"per_thread", "stacks", NULL});
}

static void keep_text(char **text, struct span value, char bracket)
{
    free(*text);
    *text = value.text && *value.text == bracket ? strndup(value.text, value.size) : NULL;
}

static void take_summary(struct stream_totals *stream, struct catalog *catalog,
                         const struct log_record *record)
{
    /* clang-format off */
    static const char *const names[] = {
        "end", "running", "incomplete", "cpus", "usage", "confined", "missed_cpu_ns", "metrics",
        "unfiltered", "cores", "waiting_ns", "suspended_ns", "affinity", "lost_programs",
        "regions_incomplete", "max_missed_cpu_ns", "filtered", "unmeasured", "measured_at_least",
        "measured_estimates", "memory", "gpus", "programs_sampled", "command", "exit_status",
        "signal", "idle_cpu_ns", "exit_code", "exit_signal", "time_effective_samples",
        "time_unchecked", "repeat", NULL,
    };
    /* clang-format on */
    /* Of two copies of one summary, a filtered one gives way. */
    bool better =
        json_get_bool(stream->about, "filtered") && !record_member(record, SPAN("filtered")).text;
    if (stream->has_summary && or_zero(record->time_us) + better <= stream->summary_us)
        return;
    stream->confined_to_some_cpus |= record_member(record, SPAN("counted_cpus")).text != NULL;
    for (const char *const *name = names; *name; name++)
        json_object_del(stream->about, *name);
    stream->has_summary = true;
    stream->summary_us = or_zero(record->time_us);
    sums_take(&stream->summed, &catalog->table, record);
    take_measured(stream, catalog, record);
    catalog_take_descriptors(catalog, record);
    struct span rows = record_member(record, SPAN("cpu_totals"));
    if (rows.text && *rows.text == '[' && !record_member(record, SPAN("original")).text)
        take_cpu_totals(stream, catalog, rows);
    describe(stream, catalog, record);
    keep_members(stream, record, names);
    keep_text(&stream->steps, record_member(record, SPAN("steps")), '[');
    keep_text(&stream->regions, record_member(record, SPAN("regions")), '[');
    keep_text(&stream->programs, record_member(record, SPAN("programs")), '[');
    keep_text(&stream->phases, record_member(record, SPAN("phases")), '{');
    keep_text(&stream->ranks, record_member(record, SPAN("ranks")), '{');
}

static bool counted_something(const struct member *counts)
{
    INNER_FOREACH(member, counts)
        if (*member->value.text != '0' && *member->value.text != 'n')
            return true;
    return false;
}

static void take_counts(struct stream_totals *stream, struct catalog *catalog,
                        const struct log_record *record)
{
    uint64_t dt_ns = or_zero(record->dt_ns), time_us = or_zero(record->time_us);
    uint64_t from_us = time_us - MIN(dt_ns / NS_PER_US, time_us);
    if (sums_advance(&stream->sampled, record)) {
        stream->first_us = stream->sampled.ticks == 1 ? from_us : MIN(stream->first_us, from_us);
        stream->last_us = MAX(stream->last_us, time_us);
        add_up(&stream->waiting_ns, record_waits(record) ? dt_ns : 0);
    }
    if (record->counts && time_us != stream->work_tick_us && counted_something(record->counts)) {
        stream->work_start_us = stream->work_end_us ? MIN(stream->work_start_us, from_us) : from_us;
        stream->work_end_us = MAX(stream->work_end_us, time_us);
        stream->work_tick_us = time_us;
        add_up(&stream->work_ns, dt_ns);
    }
    if (record->seq > stream->base_seq)
        sums_take(&stream->totals, &catalog->table, record);
    if (record->cpu < CPUS_MAX)
        stream->n_rows = MAX(stream->n_rows, record->cpu + 1);
    if (record->counts && record->cpu != LOG_ABSENT && !stream->cpus_from_summary)
        add_cpu_time(stream, catalog, record->cpu, record->counts);
    if (record->type == LOG_GAP)
        gaps_take(&stream->gaps, record);
}

/* Each holds the totals so far, so the one with the highest seq is kept. */
static void take_region(struct stream_totals *stream, const struct log_record *record)
{
    json_auto_t *value = span_json(record_member(record, SPAN("region")));
    const char *name = json_string_value(value);
    const json_t *known = json_object_get(stream->live_regions, name);
    if (!name || record->seq < (uint64_t)json_at(known, 0) ||
        (!known && json_object_size(stream->live_regions) == STREAM_REGIONS_MAX))
        return;
    stream->live_regions = stream->live_regions ?: json_object();
    json_t *latest = json_pack("[o, o]", json_u64(or_zero(record->seq)),
                               json_stringn_nocheck(record->text.text, record->text.size));
    json_object_set_new(stream->live_regions, name, latest);
}

void stream_totals_take(struct stream_totals *stream, struct catalog *catalog,
                        const struct log_record *record, size_t input)
{
    stream->input = input + 1;
    if (!seen_take(&stream->seen, record, input))
        return;
    if (record->type == LOG_HEADER) {
        take_header(stream, catalog, record);
    } else if (record->type == LOG_SUMMARY) {
        take_summary(stream, catalog, record);
    } else {
        if (!stream->described && json_object_size(stream->about) == 0)
            keep_members(stream, record, (const char *[]){TARGET_KEYS, NULL});
        stream->stacks += record->type == LOG_STACK;
        if (record->measured && record->seq > stream->base_seq)
            take_measured(stream, catalog, record);
        if (record->type == LOG_SAMPLE || record->type == LOG_GAP)
            take_counts(stream, catalog, record);
        else if (record_has_type(record, SPAN("region")))
            take_region(stream, record);
        else if (record_has_type(record, SPAN("suspended")))
            add_up(&stream->suspended_ns, or_zero(record->dt_ns));
    }
}

/* A run that had no stop goes on long after its job, and would join the next run to this one. */
static void cut_overrun(struct stream_totals *stream)
{
    const char *end = json_get_text(stream->about, "end");
    if (!streq(end, "expired") && !streq(end, "superseded"))
        return;
    stream->overran =
        stream->work_end_us <= stream->start_us || stream->last_us + US_PER_S < stream->end_us;
    if (stream->overran) {
        stream->end_us -= MIN(US_PER_S, (stream->end_us - stream->start_us) / 2);
    } else if (stream->work_end_us < stream->end_us) {
        stream->totals.elapsed_ns -=
            MIN((stream->end_us - stream->work_end_us) * NS_PER_US, stream->totals.elapsed_ns);
        stream->end_us = stream->work_end_us;
    }
}

/* Where its labels and its length disagree, the clock was stepped, and most likely to the right
 * time. A discovered job's time also stands still between its cgroups. */
static void undo_step(struct stream_totals *stream)
{
    uint64_t elapsed_us = stream->totals.elapsed_ns / NS_PER_US;
    uint64_t due_us = stream->start_us + elapsed_us;
    uint64_t slack_us = json_get_bool(stream->about, "discovered") ? 3600 * US_PER_S : US_PER_S;
    if (stream->end_us + US_PER_S >= due_us && stream->end_us <= due_us + slack_us)
        return;
    stream->unstepped_us = stream->start_us;
    stream->start_us = stream->end_us - MIN(elapsed_us, stream->end_us);
}

static uint64_t less(uint64_t value, uint64_t part)
{
    return value - MIN(part, value);
}

/* Where no summary says how long a job had no cgroup or was suspended, its ticks tell some of it.
 * No task starts or exits without CPU time, so nothing was there before the first work, nor after
 * the last if the cgroup ended empty. Any other tick with no work may have been a suspension. */
static void infer_time(struct stream_totals *stream, const struct catalog *catalog, uint64_t cut_ns)
{
    uint64_t unsampled_ns = less(stream->totals.elapsed_ns + cut_ns, stream->sampled.elapsed_ns);
    if (!stream->summary_stands)
        stream->unsure_ns = unsampled_ns;
    if (!stream_totals_named(stream, catalog, "task-clock") &&
        !stream_totals_named(stream, catalog, "cpu-clock"))
        return;
    if (stream->work_ns > 0 && !stream_totals_is_partial(stream) &&
        (double)unsampled_ns <= (1 - SAMPLED_SHARE) * (double)stream->sampled.elapsed_ns) {
        uint64_t before_ns = less(stream->work_start_us, stream->first_us) * NS_PER_US;
        uint64_t after_ns = less(less(stream->last_us, stream->work_end_us) * NS_PER_US, cut_ns);
        if (!stream_totals_has_flaw(stream, "late-attach"))
            stream->waiting_ns = MAX(stream->waiting_ns, before_ns);
        if (json_get_bool(stream_totals_detail(stream, "usage"), "exact"))
            add_up(&stream->waiting_ns, after_ns);
    }
    uint64_t still_ns = less(less(stream->sampled.elapsed_ns, cut_ns), stream->work_ns);
    still_ns = less(still_ns, stream->waiting_ns + stream->suspended_ns);
    /* hpcd 0.1.0 logged neither measurements nor suspensions. */
    bool logs_suspensions = stream->measured.n > 0 && !stream_totals_is_partial(stream);
    stream->unsure_ns += logs_suspensions ? MIN(still_ns, SUSPENSION_LAG_NS) : still_ns;
}

/* `cut_ns` is what cut_overrun() took, most of which a summary has as waiting too. */
static void divide_time(struct stream_totals *stream, const struct catalog *catalog,
                        uint64_t cut_ns)
{
    if (stream_totals_detail(stream, "suspended_ns"))
        stream->suspended_ns = json_get_u64(stream->about, "suspended_ns");
    if (stream_totals_detail(stream, "waiting_ns"))
        stream->waiting_ns = less(json_get_u64(stream->about, "waiting_ns"), cut_ns);
    else if (json_get_string(stream->about, "job"))
        infer_time(stream, catalog, cut_ns);
    stream->waiting_ns = MIN(stream->waiting_ns, stream->totals.elapsed_ns);
    stream->active_ns = stream->totals.elapsed_ns - stream->waiting_ns;
    stream->suspended_ns = MIN(stream->suspended_ns, stream->active_ns);
    stream->active_ns -= stream->suspended_ns;
    stream->unsure_ns = MIN(stream->unsure_ns, stream->active_ns);
}

void stream_totals_settle(struct stream_totals *stream, const struct catalog *catalog)
{
    /* The summary of a watch that went on may be followed by more. */
    stream->summary_stands =
        stream->has_summary && (stream->summary_us >= stream->last_us ||
                                stream->summed.elapsed_ns >= stream->totals.elapsed_ns);
    sums_free(stream->summary_stands ? &stream->totals : &stream->summed);
    if (stream->summary_stands)
        stream->totals = stream->summed;
    stream->summed = (struct sums){0};

    stream->start_us = json_get_u64(stream->about, "start_us");
    stream->end_us = stream->summary_stands ? stream->summary_us : stream->last_us;
    if (!stream->start_us || (json_get_bool(stream->about, "filtered") &&
                              stream->sampled.ticks > 0 && stream->base_seq == 0)) {
        uint64_t elapsed_us = stream->totals.elapsed_ns / NS_PER_US;
        stream->end_us = stream->sampled.ticks > 0 ? stream->last_us : stream->end_us;
        stream->start_us = stream->sampled.ticks > 0
                               ? stream->first_us
                               : stream->end_us - MIN(elapsed_us, stream->end_us);
    } else if (stream->summary_stands && !json_get_bool(stream->about, "filtered")) {
        undo_step(stream);
    }
    stream->end_us = MAX(stream->end_us, stream->start_us);
    uint64_t whole_ns = stream->totals.elapsed_ns;
    cut_overrun(stream);
    divide_time(stream, catalog, whole_ns - stream->totals.elapsed_ns);
}

void stream_totals_free(struct stream_totals *stream)
{
    free(stream->watch);
    json_decref(stream->about);
    sums_free(&stream->totals);
    sums_free(&stream->summed);
    sums_free(&stream->measured);
    free(stream->cpu_ns);
    free(stream->steps);
    free(stream->regions);
    free(stream->programs);
    free(stream->phases);
    free(stream->ranks);
    json_decref(stream->live_regions);
    gaps_free(&stream->gaps);
    seen_free(&stream->seen);
    free(stream);
}

const struct sum *stream_totals_sum(const struct stream_totals *stream, size_t event)
{
    const struct sum *sum = sums_get(&stream->totals, event);
    return sum->known ? sum : NULL;
}

const struct sum *stream_totals_named(const struct stream_totals *stream,
                                      const struct catalog *catalog, const char *plain)
{
    for (size_t e = 0; e < stream->totals.n; e++)
        if (stream_totals_sum(stream, e) && event_is(event_table_name(&catalog->table, e), plain))
            return stream_totals_sum(stream, e);
    return NULL;
}

json_t *stream_totals_detail(const struct stream_totals *stream, const char *key)
{
    if (json_has_text(json_object_get(stream->about, "unfiltered"), key))
        return NULL;
    return stream->summary_stands ? json_object_get(stream->about, key) : NULL;
}

json_t *stream_totals_flaws(const struct stream_totals *stream)
{
    json_t *flaws = json_array();
    if (stream->summary_stands)
        json_array_extend(flaws, json_object_get(stream->about, "incomplete"));
    else
        gaps_list_flaws(&stream->gaps, stream->sampled.ticks, flaws);
    return flaws;
}

bool stream_totals_has_flaw(const struct stream_totals *stream, const char *name)
{
    json_auto_t *flaws = stream_totals_flaws(stream);
    return json_has_text(flaws, name);
}

bool stream_totals_is_partial(const struct stream_totals *stream)
{
    return stream->confined_to_some_cpus || json_get_bool(stream->about, "filtered");
}

bool stream_totals_is_cut_short(const struct stream_totals *stream)
{
    const char *end = json_get_text(stream->about, "end");
    return streq(end, "reboot") || streq(end, "shutdown") || streq(end, "log-quota") ||
           streq(end, "withdrawn");
}

bool stream_totals_lacks_counts(const struct stream_totals *stream, const struct catalog *catalog,
                                size_t event)
{
    const struct sum *sum = stream_totals_sum(stream, event);
    if (!sum || sum->partial || !stream->summary_stands || stream_totals_is_partial(stream) ||
        stream_totals_is_cut_short(stream))
        return true;
    json_auto_t *summary = json_pack("{s:o}", "incomplete", stream_totals_flaws(stream));
    const char *name = event_table_name(&catalog->table, event);
    return usage_is_short(summary, event_list_find(stream->list, "events", name));
}

struct cpu_time stream_totals_cpu_time(const struct stream_totals *stream,
                                       const struct catalog *catalog)
{
    bool partial = stream_totals_is_partial(stream);
    json_t *flaws = stream_totals_flaws(stream), *events = json_array(), *totals = json_object();
    json_auto_t *summary = json_pack(
        "{s:o, s:o, s:o, s:O*, s:O*, s:O*, s:O*}", "incomplete", flaws, "events", events, "totals",
        totals, "usage", partial ? NULL : stream_totals_detail(stream, "usage"), "missed_cpu_ns",
        stream_totals_detail(stream, "missed_cpu_ns"), "system",
        json_object_get(stream->about, "system"), "pid", json_object_get(stream->about, "pid"));
    for (size_t e = 0; e < stream->totals.n; e++) {
        const struct sum *sum = stream_totals_sum(stream, e);
        if (!sum || !catalog->table.events[e].is_clock)
            continue;
        const char *name = event_table_name(&catalog->table, e);
        const char *mode = json_get_string(event_list_find(stream->list, "events", name), "mode");
        json_array_append_new(events, json_pack("{s:s, s:s}", "name", name, "mode", mode ?: "all"));
        json_object_set_new(totals, name, json_u64(sum->count));
        if (partial || sum->partial || sum_coverage(sum) < 1)
            json_array_append_new(flaws, json_string("missing-records"));
    }
    return usage_cpu_time(summary);
}
