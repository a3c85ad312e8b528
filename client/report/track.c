#include "client/report/track.h"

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

static void add_cpu_time(struct track *track, struct catalog *catalog, uint64_t cpu,
                         const struct member *counts)
{
    INNER_FOREACH(member, counts) {
        size_t e = catalog_number(catalog, member->key);
        uint64_t ns;
        if (cpu >= CPUS_MAX || e == NO_EVENT || !catalog->events[e].is_clock ||
            !span_u64(member->value, &ns))
            continue;
        if (cpu < track->n_cpus || grow(&track->cpu_ns, &track->n_cpus, cpu + 1, sizeof(double)))
            track->cpu_ns[cpu] += (double)ns;
        else
            catalog->failed = true;
        return;
    }
}

/* These are most of a summary, so they are scanned and not parsed. */
static void take_cpu_totals(struct track *track, struct catalog *catalog, struct span rows)
{
    CLEANUP(scan_free) struct scan scan = {0};
    track->cpus_from_summary = true;
    track->n_cpus = 0;
    for (const char *at = scan_blanks(rows.text + 1); (at = scan_object(&scan, at));) {
        uint64_t cpu = LOG_ABSENT;
        const struct member *counts = NULL;
        MEMBER_FOREACH(member, &scan) {
            if (span_equal(member->key, SPAN("cpu")))
                span_u64(member->value, &cpu);
            counts = span_equal(member->key, SPAN("counts")) ? member : counts;
        }
        if (counts)
            add_cpu_time(track, catalog, cpu, counts);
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

static int keep_members(struct track *track, const struct log_record *record,
                        const char *const *names)
{
    for (; *names; names++) {
        struct span value = record_member(record, (struct span){*names, strlen(*names)});
        if (value.text && json_object_set_new(track->about, *names, span_json(value)) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int describe(struct track *track, struct catalog *catalog, const struct log_record *record)
{
    static const char *const names[] = {"job",      "pid",        "cgroup",    "system",
                                        "host",     "owner",      "labels",    "start_us",
                                        "filtered", "discovered", "allocated", NULL};
    track->described = true;
    track->list = catalog_list(catalog, record);
    return track->list ? keep_members(track, record, names) : -ENOMEM;
}

static int take_header(struct track *track, struct catalog *catalog,
                       const struct log_record *record)
{
    uint64_t seq = or_zero(record->seq);
    bool newest = seq >= track->seen.highest;
    track->confined_to_some_cpus |= record->cpus.text != NULL;
    if (record->totals && newest) {
        set_totals(&track->totals, catalog, record);
        track->base_seq = seq;
        track->last_us = MAX(track->last_us, or_zero(record->time_us));
    }
    int r =
        !track->has_summary && (newest || !track->described) ? describe(track, catalog, record) : 0;
    return r ?: keep_members(track, record, (const char *[]){"per_thread", "stacks", NULL});
}

static int keep_array(char **text, struct span value)
{
    free(TAKE(*text));
    if (!value.text || *value.text != '[')
        return 0;
    *text = strndup(value.text, value.size);
    return *text ? 0 : -ENOMEM;
}

static int take_summary(struct track *track, struct catalog *catalog,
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
    bool better =
        json_get_bool(track->about, "filtered") && !record_member(record, SPAN("filtered")).text;
    if (track->has_summary && or_zero(record->time_us) + better <= track->summary_us)
        return 0;
    track->confined_to_some_cpus |= record_member(record, SPAN("counted_cpus")).text != NULL;
    for (const char *const *name = names; *name; name++)
        json_object_del(track->about, *name);
    track->has_summary = true;
    track->summary_us = or_zero(record->time_us);
    set_totals(&track->summed, catalog, record);
    struct span rows = record_member(record, SPAN("cpu_totals"));
    if (rows.text && *rows.text == '[' && !record_member(record, SPAN("original")).text)
        take_cpu_totals(track, catalog, rows);
    return describe(track, catalog, record)
               ?: keep_members(track, record, names)
               ?: keep_array(&track->steps, record_member(record, SPAN("steps")))
               ?: keep_array(&track->regions, record_member(record, SPAN("regions")));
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
    if (json_object_size(*object) < TRACK_NAMES_MAX || json_object_get(*object, name))
        return json_object_set_new(*object, name, value) < 0 ? -ENOMEM : 0;
    json_decref(value);
    return 0;
}

static int note_gap(struct track *track, const struct log_record *record)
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
    return put(&track->gaps, reason, json_u64(json_get_u64(track->gaps, reason) + 1))
               ?: whole || of_stacks ? 0
                                     : put(&track->gap_flaws, reason, json_true());
}

static bool counted_something(const struct member *counts)
{
    INNER_FOREACH(member, counts)
        if (*member->value.text != '0' && *member->value.text != 'n')
            return true;
    return false;
}

static int take_counts(struct track *track, struct catalog *catalog,
                       const struct log_record *record)
{
    uint64_t dt_ns = or_zero(record->dt_ns), time_us = or_zero(record->time_us);
    bool overlaps = record_overlaps(record), after_base = record->seq > track->base_seq;
    uint64_t from_us = time_us - MIN(dt_ns / NS_PER_US, time_us);
    bool waits = record->type == LOG_GAP &&
                 span_equal(record_member(record, SPAN("reason")), SPAN("\"no-cgroup\""));
    if (!overlaps && record_starts_tick(record, track->tick_us)) {
        track->first_us = track->ticks++ == 0 ? from_us : MIN(track->first_us, from_us);
        track->last_us = MAX(track->last_us, time_us);
        track->tick_us = time_us;
        add_up(&track->sampled_ns, dt_ns);
        add_up(&track->waiting_ns, waits ? dt_ns : 0);
        add_up(&track->totals.elapsed_ns, after_base ? dt_ns : 0);
    }
    if (record->counts && time_us != track->work_tick_us && counted_something(record->counts)) {
        track->work_start_us = track->work_end_us ? MIN(track->work_start_us, from_us) : from_us;
        track->work_end_us = MAX(track->work_end_us, time_us);
        track->work_tick_us = time_us;
        add_up(&track->work_ns, dt_ns);
    }
    if (record->counts && after_base)
        add_counts(&track->totals, catalog, record->counts, record->coverage,
                   overlaps || waits ? 0 : dt_ns);
    if (record->cpu < CPUS_MAX)
        track->n_rows = MAX(track->n_rows, record->cpu + 1);
    if (record->counts && record->cpu != LOG_ABSENT && !track->cpus_from_summary)
        add_cpu_time(track, catalog, record->cpu, record->counts);
    return record->type == LOG_GAP ? note_gap(track, record) : 0;
}

/* Each holds the totals so far, so the one with the highest seq is kept. */
static int take_region(struct track *track, const struct log_record *record)
{
    json_auto_t *value = span_json(record_member(record, SPAN("region")));
    const char *name = json_string_value(value);
    if (!name || record->seq < (uint64_t)json_at(json_object_get(track->live_regions, name), 0))
        return 0;
    return put(&track->live_regions, name,
               json_pack("[o, o]", json_u64(or_zero(record->seq)),
                         json_stringn_nocheck(record->text.text, record->text.size)));
}

int track_take(struct track *track, struct catalog *catalog, const struct log_record *record,
               size_t input)
{
    track->input = input + 1;
    int r = seen_take(&track->seen, record, input);
    if (r <= 0)
        return r;
    if (record->type == LOG_HEADER) {
        r = take_header(track, catalog, record);
    } else if (record->type == LOG_SUMMARY) {
        r = take_summary(track, catalog, record);
    } else {
        r = 0;
        if (!track->described && json_object_size(track->about) == 0)
            r = keep_members(track, record,
                             (const char *[]){"job", "pid", "cgroup", "system", NULL});
        track->stacks += record->type == LOG_STACK;
        if (record->type == LOG_SAMPLE || record->type == LOG_GAP)
            r = r ?: take_counts(track, catalog, record);
        else if (record_has_type(record, SPAN("region")))
            r = r ?: take_region(track, record);
        else if (record_has_type(record, SPAN("suspended")))
            add_up(&track->suspended_ns, or_zero(record->dt_ns));
    }
    return catalog->failed ? -ENOMEM : r;
}

/* A run that had no stop goes on long after its job, and would join the next run to this one. */
static void cut_overrun(struct track *track)
{
    const char *end = json_get_text(track->about, "end");
    if (!streq(end, "expired") && !streq(end, "superseded"))
        return;
    track->overran =
        track->work_end_us <= track->start_us || track->last_us + US_PER_S < track->end_us;
    if (track->overran) {
        track->end_us -= MIN(US_PER_S, (track->end_us - track->start_us) / 2);
    } else if (track->work_end_us < track->end_us) {
        track->totals.elapsed_ns -=
            MIN((track->end_us - track->work_end_us) * NS_PER_US, track->totals.elapsed_ns);
        track->end_us = track->work_end_us;
    }
}

/* Where its labels and its length disagree, the clock was stepped, and most likely to the right
 * time. A discovered job's time also stands still between its cgroups. */
static void undo_step(struct track *track)
{
    uint64_t elapsed_us = track->totals.elapsed_ns / NS_PER_US;
    uint64_t due_us = track->start_us + elapsed_us;
    uint64_t slack_us = json_get_bool(track->about, "discovered") ? 3600 * US_PER_S : US_PER_S;
    if (track->end_us + US_PER_S >= due_us && track->end_us <= due_us + slack_us)
        return;
    track->unstepped_us = track->start_us;
    track->start_us = track->end_us - MIN(elapsed_us, track->end_us);
}

static uint64_t less(uint64_t value, uint64_t part)
{
    return value - MIN(part, value);
}

/* Where no summary says how long a job had no cgroup or was suspended, its ticks tell some of it.
 * No task starts or exits without CPU time, so nothing was there before the first work, nor after
 * the last if the cgroup ended empty. Any other tick with no work may have been a suspension. */
static void infer_time(struct track *track, const struct catalog *catalog, uint64_t cut_ns)
{
    uint64_t unsampled_ns = less(track->totals.elapsed_ns + cut_ns, track->sampled_ns);
    if (!track->summary_stands)
        track->unsure_ns = unsampled_ns;
    if (!track_named(track, catalog, "task-clock") && !track_named(track, catalog, "cpu-clock"))
        return;
    if (track->work_ns > 0 && !track_is_partial(track) &&
        (double)unsampled_ns <= (1 - SAMPLED_SHARE) * (double)track->sampled_ns) {
        uint64_t before_ns = less(track->work_start_us, track->first_us) * NS_PER_US;
        uint64_t after_ns = less(less(track->last_us, track->work_end_us) * NS_PER_US, cut_ns);
        if (!track_has_flaw(track, "late-attach"))
            track->waiting_ns = MAX(track->waiting_ns, before_ns);
        if (json_get_bool(track_detail(track, "usage"), "exact"))
            add_up(&track->waiting_ns, after_ns);
    }
    uint64_t still_ns = less(less(track->sampled_ns, cut_ns), track->work_ns);
    track->unsure_ns += less(still_ns, track->waiting_ns + track->suspended_ns);
}

/* `cut_ns` is what cut_overrun() took, most of which a summary has as waiting too. */
static void divide_time(struct track *track, const struct catalog *catalog, uint64_t cut_ns)
{
    if (track_detail(track, "suspended_ns"))
        track->suspended_ns = json_get_u64(track->about, "suspended_ns");
    if (track_detail(track, "waiting_ns"))
        track->waiting_ns = less(json_get_u64(track->about, "waiting_ns"), cut_ns);
    else if (json_get_string(track->about, "job"))
        infer_time(track, catalog, cut_ns);
    track->waiting_ns = MIN(track->waiting_ns, track->totals.elapsed_ns);
    track->active_ns = track->totals.elapsed_ns - track->waiting_ns;
    track->suspended_ns = MIN(track->suspended_ns, track->active_ns);
    track->active_ns -= track->suspended_ns;
    track->unsure_ns = MIN(track->unsure_ns, track->active_ns);
}

void track_settle(struct track *track, const struct catalog *catalog)
{
    /* The summary of a watch that went on may be followed by more. */
    track->summary_stands =
        track->has_summary && (track->summary_us >= track->last_us ||
                               track->summed.elapsed_ns >= track->totals.elapsed_ns);
    free(track->summary_stands ? track->totals.sums : track->summed.sums);
    if (track->summary_stands)
        track->totals = track->summed;
    track->summed = (struct totals){0};

    track->start_us = json_get_u64(track->about, "start_us");
    track->end_us = track->summary_stands ? track->summary_us : track->last_us;
    if (!track->start_us ||
        (json_get_bool(track->about, "filtered") && track->ticks > 0 && track->base_seq == 0)) {
        uint64_t elapsed_us = track->totals.elapsed_ns / NS_PER_US;
        track->end_us = track->ticks > 0 ? track->last_us : track->end_us;
        track->start_us =
            track->ticks > 0 ? track->first_us : track->end_us - MIN(elapsed_us, track->end_us);
    } else if (track->summary_stands && !json_get_bool(track->about, "filtered")) {
        undo_step(track);
    }
    track->end_us = MAX(track->end_us, track->start_us);
    uint64_t whole_ns = track->totals.elapsed_ns;
    cut_overrun(track);
    divide_time(track, catalog, whole_ns - track->totals.elapsed_ns);
}

void track_free(struct track *track)
{
    free(track->watch);
    json_decref(track->about);
    free(track->totals.sums);
    free(track->summed.sums);
    free(track->cpu_ns);
    free(track->steps);
    free(track->regions);
    json_decref(track->live_regions);
    json_decref(track->gaps);
    json_decref(track->gap_flaws);
    seen_free(&track->seen);
    free(track);
}

const struct sum *track_sum(const struct track *track, size_t event)
{
    return event < track->totals.n && track->totals.sums[event].known ? &track->totals.sums[event]
                                                                      : NULL;
}

const struct sum *track_named(const struct track *track, const struct catalog *catalog,
                              const char *plain)
{
    for (size_t e = 0; e < track->totals.n; e++)
        if (track_sum(track, e) && event_is(json_string_value(catalog->events[e].name), plain))
            return track_sum(track, e);
    return NULL;
}

json_t *track_detail(const struct track *track, const char *key)
{
    size_t i;
    const json_t *name;
    json_array_foreach(json_object_get(track->about, "unfiltered"), i, name)
        if (streq(json_string_value(name) ?: "", key))
            return NULL;
    return track->summary_stands ? json_object_get(track->about, key) : NULL;
}

json_t *track_flaws(const struct track *track)
{
    json_t *flaws = json_array(), *value;
    if (track->summary_stands) {
        json_array_extend(flaws, json_object_get(track->about, "incomplete"));
        return flaws;
    }
    const char *reason;
    json_object_foreach(track->gap_flaws, reason, value)
        json_array_append_new(flaws, json_string(reason));
    if (track->ticks > 0 && json_get_u64(track->gaps, "no-cgroup") == track->ticks)
        json_array_append_new(flaws, json_string("no-cgroup"));
    return flaws;
}

bool track_has_flaw(const struct track *track, const char *name)
{
    json_auto_t *flaws = track_flaws(track);
    for (size_t i = 0; i < json_array_size(flaws); i++)
        if (streq(json_string_value(json_array_get(flaws, i)) ?: "", name))
            return true;
    return false;
}

bool track_is_partial(const struct track *track)
{
    return track->confined_to_some_cpus || json_get_bool(track->about, "filtered");
}

bool track_is_cut_short(const struct track *track)
{
    const char *end = json_get_text(track->about, "end");
    return is_among((struct span){end, strlen(end)},
                    (const char *[]){"reboot", "shutdown", "log-quota", "withdrawn", NULL});
}

bool track_lacks_counts(const struct track *track, const struct catalog *catalog, size_t event)
{
    const struct sum *sum = track_sum(track, event);
    if (!sum || sum->holes || !track->summary_stands || track_is_partial(track) ||
        track_is_cut_short(track))
        return true;
    json_auto_t *summary = json_pack("{s:o}", "incomplete", track_flaws(track));
    const char *name = json_string_value(catalog->events[event].name);
    return !summary || usage_is_short(summary, event_list_find(track->list, "events", name));
}

int track_cpu_time(const struct track *track, const struct catalog *catalog, struct cpu_time *time)
{
    bool partial = track_is_partial(track);
    json_t *flaws = track_flaws(track), *events = json_array(), *totals = json_object();
    json_auto_t *summary = json_pack(
        "{s:o, s:o, s:o, s:O*, s:O*, s:O*, s:O*}", "incomplete", flaws, "events", events, "totals",
        totals, "usage", partial ? NULL : track_detail(track, "usage"), "missed_cpu_ns",
        track_detail(track, "missed_cpu_ns"), "system", json_object_get(track->about, "system"),
        "pid", json_object_get(track->about, "pid"));
    bool failed = !summary;
    for (size_t e = 0; !failed && e < track->totals.n; e++) {
        const struct sum *sum = track_sum(track, e);
        if (!sum || !catalog->events[e].is_clock)
            continue;
        const char *name = json_string_value(catalog->events[e].name);
        const char *mode = json_get_string(event_list_find(track->list, "events", name), "mode");
        failed = json_array_append_new(
                     events, json_pack("{s:s, s:s}", "name", name, "mode", mode ?: "all")) < 0 ||
                 json_object_set_new(totals, name, json_u64(sum->count)) < 0 ||
                 ((partial || sum->holes || sum_coverage(sum) < 1) &&
                  json_array_append_new(flaws, json_string("missing-records")) < 0);
    }
    *time = usage_cpu_time(summary);
    return failed ? -ENOMEM : 0;
}
