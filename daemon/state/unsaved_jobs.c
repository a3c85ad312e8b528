#include "daemon/state/unsaved_jobs.h"

#include "daemon/state/checkpoint.h"
#include "daemon/state/replay.h"
#include "record/scan.h"
#include "util/clock.h"

struct log_search {
    struct unsaved_jobs *unsaved;
    const json_t *saved_watches;
    char last_saved[WATCH_ID_LENGTH + 1]; /* the watch of the latest run in the history, or "" */
};

/* Jobs are saved in the order of their ends, so only the summaries after the last saved one can be
 * news. Nothing is parsed yet, since nearly every header is followed by its summary. */
static void take_line(const char *line, size_t size, void *context)
{
    const struct log_search *search = context;
    struct unsaved_jobs *unsaved = search->unsaved;
    struct span type = scan_text(line, SPAN("type"));
    bool header = span_equal(type, SPAN("header"));
    char id[WATCH_ID_LENGTH + 1];
    if ((!header && !span_equal(type, SPAN("summary"))) || !replay_watch_of(line, id) ||
        json_object_get(search->saved_watches, id))
        return;
    if (header) {
        if (!json_object_get(unsaved->headers, id))
            json_object_set_new(unsaved->headers, id, json_stringn(line, size));
        return;
    }
    json_object_del(unsaved->headers, id);
    if (streq(id, search->last_saved))
        buffer_clear(&unsaved->summaries);
    else
        buffer_add(&unsaved->summaries, line, size + 1);
}

static bool is_in_history(const struct history *history, const json_t *record)
{
    const struct past_run *latest = history_latest(history, json_get_text(record, "job"), NO_OWNER);
    return latest && latest->run >= json_get_u64(record, "run");
}

/* A follower's header has no labels. */
static bool counts_as_if_discovered(const json_t *header)
{
    return json_get_string(header, "job") && json_object_get(header, "labels") &&
           !json_object_get(header, "rows") && !json_object_get(header, "cpus") &&
           !json_get_bool(header, "per_step");
}

void unsaved_jobs_find(struct unsaved_jobs *unsaved, const struct state_writer *writer,
                       const struct state_loader *loader)
{
    *unsaved = (struct unsaved_jobs){.headers = json_object()};
    /* Whoever has moved the state away wants none of its jobs. */
    if (!loader->found)
        return;
    const struct jobs *jobs = writer->jobs;
    struct log_search search = {unsaved, loader->watches, ""};
    const struct past_run *last = TAILQ_LAST(&jobs->history.runs, past_runs);
    if (last)
        replay_watch_of(last->summary, search.last_saved);
    replay_lines(jobs, loader->saved_ns, 0, take_line, &search);

    const char *id;
    json_t *item;
    void *next;
    json_object_foreach_safe(unsaved->headers, next, id, item)
    {
        json_auto_t *header = json_loads(json_string_value(item), 0, NULL);
        /* While the log's disk is full, an end can reach the state alone. */
        if (counts_as_if_discovered(header) && !is_in_history(&jobs->history, header))
            json_object_set(unsaved->headers, id, header);
        else
            json_object_del(unsaved->headers, id);
    }
}

void unsaved_jobs_free(struct unsaved_jobs *unsaved)
{
    json_decref(unsaved->headers);
    buffer_free(&unsaved->summaries);
}

/* Below 0 for a time before this boot. */
static int64_t monotonic_of(uint64_t time_us)
{
    return (int64_t)(time_us * NS_PER_US - (wall_ns() - monotonic_ns()));
}

struct watch *unsaved_job_restore(struct jobs *jobs, const json_t *header,
                                  struct cached_plan *cached_plan, json_t **saved)
{
    uint64_t start_us = json_get_u64(header, "start_us");
    bool rows = json_get_bool(header, "per_cpu") || json_get_bool(header, "per_socket");
    json_auto_t *events = cached_plan ? plan_describe_events(&cached_plan->plan, !rows) : NULL;
    if (!json_equal(events, json_object_get(header, "events")) || monotonic_of(start_us) < 0 ||
        !checkpoint_is_id(json_get_text(header, "watch")) ||
        json_get_u64(header, "interval_ns") > INTERVAL_MAX_NS)
        return NULL;
    json_auto_t *target = json_pack("{s:s}", "job", json_get_text(header, "job"));
    json_auto_t *state = json_pack("{s:b, s:{s:o, s:o}}", "logged", true, "job", "run",
                                   json_u64(json_get_u64(header, "run")), "owner",
                                   owner_describe(owner_restore(header)));
    json_object_set(json_object_get(state, "job"), "labels", json_object_get(header, "labels"));
    json_object_set(state, "started", json_boolean(!json_get_bool(header, "discovered")));
    struct watch_options options = {.interval_ns = json_get_u64(header, "interval_ns")};
    struct user self = user_self();
    struct watch *watch = watch_new(jobs->watches, target, cached_plan, &options, &self);

    memcpy(watch->stream.identity.watch, json_get_text(header, "watch"), WATCH_ID_LENGTH);
    watch->stream.begun = true;
    watch->stream.place.time_us = watch->start_us = start_us;
    watch->read_ns = MIN((uint64_t)monotonic_of(start_us), monotonic_ns());
    /* A counter set that is live already is the last daemon's, and has all that the cgroups have
     * done. */
    watch_engine_ref(watch);
    watch->interrupted = !engine_ref_is_live(&watch->engine_ref);
    if (!watch->interrupted)
        watch->accumulator.since_ns = watch->read_ns;
    *saved = TAKE(state);
    return watch;
}

static bool has_cgroup(const json_t *summary, const char *name)
{
    json_auto_t *text = json_text(name);
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(summary, "cgroups"), i, item)
        if (json_equal(item, text))
            return true;
    return false;
}

/* A cgroup of the same name that was made after the end belongs to the next run. */
static void claim_cgroups(struct jobs *jobs, const json_t *summary)
{
    int64_t end_ns = monotonic_of(json_get_u64(summary, "time_us"));
    struct cgroup_entry *entry;
    LIST_FOREACH(entry, &jobs->watches->scheduler->engine.cgroup_table.cgroup_entries, link) {
        if (entry->claimed || !entry->name || !entry->born_ns || (int64_t)entry->born_ns > end_ns ||
            !has_cgroup(summary, entry->name))
            continue;
        entry->claimed = true;
        AUTO_SCOPE struct scope *scope = NULL;
        struct error error;
        if (!entry->died_ns &&
            scope_cgroup(jobs->searches.scopes, entry->name, &scope, &error) == 0 &&
            scope->id == entry->id)
            jobs_dismiss(jobs, scope);
    }
}

void unsaved_job_conclude(struct jobs *jobs, const char *summary, size_t size)
{
    json_auto_t *record = json_loadb(summary, size, 0, NULL);
    if (history_restore(&jobs->history, summary, size) == 0)
        claim_cgroups(jobs, record);
}

/* A follower's summary names no cgroups. A start that failed, or a job that gave way to its true
 * name, leaves no history, and one whose stream was renewed goes on. */
static bool is_news(const struct history *history, const char *summary, size_t size)
{
    json_auto_t *record = json_loadb(summary, size, 0, NULL);
    const char *end = json_get_text(record, "end");
    return json_object_get(record, "cgroups") && !streq(end, "superseded") &&
           !streq(end, "renewed") && !streq(end, flaw_name(FLAW_NOT_ATTACHED)) &&
           !is_in_history(history, record);
}

void unsaved_jobs_conclude(const struct unsaved_jobs *unsaved, struct jobs *jobs)
{
    const struct buffer *lines = &unsaved->summaries;
    for (size_t at = 0, size; at < lines->size; at += size + 1) {
        const char *line = lines->data + at;
        size = (size_t)((const char *)memchr(line, '\n', lines->size - at) - line);
        if (is_news(&jobs->history, line, size))
            unsaved_job_conclude(jobs, line, size);
    }
}
