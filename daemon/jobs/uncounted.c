#include "daemon/jobs/uncounted.h"

#include <fcntl.h>

#include "daemon/base/journal.h"
#include "daemon/base/numbers.h"
#include "daemon/jobs/registry.h"
#include "record/limits.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/json_write.h"
#include "util/random.h"
#include "util/text.h"
#include "util/units.h"

#define NAMES_MAX 8
#define SPACING_MIN_NS NS_PER_S
/* Times what the last survey took. */
#define SPACING_FACTOR 1000
#define SPACING_FACTOR_AFTER_LOSS 50
/* Less than this may be only the last moments of jobs that were counted. */
#define DOUBT_MIN_NS (10 * NS_PER_MS)
/* With more, to save them all at each deduction costs too much. The bound holds without it. */
#define PARENTS_SAVED_OFTEN 64

struct survey {
    struct jobs *jobs;
    json_t *parents;
    uint64_t most_ns;
    uint64_t least_ns; /* running cgroups are not all read at one instant */
    bool whole;
};

static int read_removed(int root, const char *name, uint64_t *least_ns, uint64_t *most_ns)
{
    AUTO_DIR DIR *directory = directory_open(root, name + 1);
    uint64_t before, after, child = 0;
    if (!directory || cgroup_read_cpu(dirfd(directory), &before) < 0)
        return -ENODATA;
    uint64_t living_ns = 0;
    for (struct dirent *entry; (entry = readdir(directory));) {
        if (entry->d_type != DT_DIR || streq(entry->d_name, ".") || streq(entry->d_name, ".."))
            continue;
        AUTO_CLOSE int fd = openat(dirfd(directory), entry->d_name, O_PATH | O_CLOEXEC);
        int r = fd < 0 ? negative_errno() : cgroup_read_cpu(fd, &child);
        if (is_shortage(r))
            return r;
        living_ns += r == 0 ? child : 0;
    }
    int r = cgroup_read_cpu(dirfd(directory), &after);
    if (r < 0)
        return r;
    *least_ns = excess(before, living_ns);
    *most_ns = excess(after, living_ns);
    return 0;
}

static json_t *describe_parent(uint64_t id, uint64_t removed_ns)
{
    return json_pack("{s:o, s:o}", "id", json_u64(id), "removed_ns", json_u64(removed_ns));
}

/* The root's own processes would be most of what its file tells. */
static void survey_parent(const char *name, bool deepest, void *context)
{
    struct survey *survey = context;
    const struct scopes *scopes = survey->jobs->searches.scopes;
    AUTO_BUFFER struct buffer key = {0};
    text_add_utf8(&key, name);
    if (!deepest || json_object_get(survey->parents, buffer_text(&key)))
        return;
    uint64_t id = cgroup_monitor_directory_id(scopes, name), least_ns = 0, most_ns = 0;
    if (!*name || read_removed(scopes->fs.fd, name, &least_ns, &most_ns) < 0) {
        survey->whole = false;
        return;
    }
    json_object_set_new(survey->parents, buffer_text(&key), describe_parent(id, least_ns));
    const json_t *last = json_object_get(survey->jobs->uncounted.parents, buffer_text(&key));
    bool replaced = json_get_u64(last, "id") && json_get_u64(last, "id") != id;
    uint64_t known_ns = replaced ? 0 : json_get_u64(last, "removed_ns");
    survey->whole &= !replaced;
    survey->most_ns += excess(most_ns, known_ns);
    survey->least_ns += excess(least_ns, known_ns + (most_ns - least_ns));
}

static struct survey make_survey(struct jobs *jobs)
{
    struct uncounted *uncounted = &jobs->uncounted;
    struct survey survey = {jobs, json_object(), 0, 0, uncounted->parents != NULL};
    search_list_visit(&jobs->discovery, survey_parent, &survey);
    const char *name;
    const json_t *parent;
    json_object_foreach(uncounted->parents, name, parent)
        survey.whole &= json_object_get(survey.parents, name) != NULL;
    survey.least_ns = uncounted->parents ? survey.least_ns : 0;
    return survey;
}

/* Appends what a header and a summary have in common. */
static void add_record_start(const struct jobs *jobs, const char *type, const char *id,
                             uint64_t seq, uint64_t time_us, uint64_t start_us, struct buffer *out)
{
    const struct past_run *previous = history_latest(&jobs->history, UNCOUNTED_JOB, NO_OWNER);
    json_write_open(out, NULL, '{');
    json_write_text(out, "type", type);
    json_write_text(out, "watch", id);
    json_write_u64(out, "seq", seq);
    json_write_text(out, "job", UNCOUNTED_JOB);
    json_write_u64(out, "time_us", time_us);
    json_write_u64(out, "run", previous ? previous->run + 1 : 1);
    json_write_u64(out, "start_us", start_us);
    json_write_raw(out, "owner", "null");
    json_write_raw(out, "labels", "{}");
    json_write_value(out, "cgroups", json_incref(jobs->uncounted.names) ?: json_array());
    json_write_text(out, "host", jobs->watches->host);
    json_write_raw(out, "events", "[]");
}

static void write_record(struct jobs *jobs, bool bounded, uint64_t most_ns)
{
    uint64_t now = monotonic_ns(), since_ns = MIN(jobs->uncounted.since_ns ?: now, now);
    uint64_t start_us = watches_wall_us(jobs->watches, since_ns);
    char id[WATCH_ID_LENGTH + 1] = {0};
    random_name(id, WATCH_ID_LENGTH);
    AUTO_BUFFER struct buffer header = {0}, summary = {0};
    add_record_start(jobs, "header", id, 0, start_us, start_us, &header);
    json_write_u64(&header, "format", RECORD_FORMAT);
    json_write_u64(&header, "uid", geteuid());
    json_write_u64(&header, "interval_ns", 0);
    json_write_bool(&header, "per_cpu", false);
    json_write_close(&header, '}');
    add_record_start(jobs, "summary", id, 1, watches_wall_us(jobs->watches, now), start_us,
                     &summary);
    json_write_u64(&summary, "elapsed_ns", now - since_ns);
    json_write_raw(&summary, "totals", "{}");
    json_write_text(&summary, "end", "removed");
    json_write_bool(&summary, "complete", false);
    json_write_value(&summary, "incomplete", flaws_describe(FLAW_NOT_ATTACHED));
    json_write_value(&summary, "max_missed_cpu_ns", bounded ? json_u64(most_ns) : json_null());
    json_write_close(&summary, '}');
    journal_warning("jobs may have gone uncounted, with %s%s of CPU time; see "
                    "'hpcctl job show " UNCOUNTED_JOB "'",
                    bounded ? "at most " : "an unknown amount",
                    bounded ? label_duration(most_ns).text : "");
    if (logfile_check(jobs->log, &(struct error){0}) == 0) {
        logfile_add_record(jobs->log, header.data, header.size);
        logfile_add_record(jobs->log, summary.data, summary.size);
    }
    history_add(&jobs->history, summary.data, summary.size);
}

/* `for_next` keeps a survey even if the BPF engine counts. */
static void settle(struct jobs *jobs, bool for_next)
{
    struct uncounted *uncounted = &jobs->uncounted;
    uint64_t start_ns = monotonic_ns();
    bool keep =
        !LIST_EMPTY(&jobs->discovery) && (for_next || !engine_ref_is_live(&jobs->engine_ref));
    bool asked = (uncounted->lost && !uncounted->accounted_ns) || uncounted->in_doubt;
    struct survey survey = keep || asked ? make_survey(jobs) : (struct survey){0};
    json_auto_t *parents = survey.parents;
    bool due = uncounted->lost ||
               (uncounted->in_doubt && survey.least_ns >= uncounted->excused_ns + DOUBT_MIN_NS);
    bool unsettled = keep && !notifier_is_drained(jobs->searches.scopes->notifier);
    uint64_t cost_ns = monotonic_ns() - start_ns;
    uncounted->tried_ns = start_ns;
    uncounted->cost_ns = cost_ns;
    uncounted->timer = sd_event_source_disable_unref(uncounted->timer);
    if (unsettled && !due && uncounted->parents) {
        uncounted_refresh(jobs);
        return;
    }
    if (uncounted->accounted_ns)
        write_record(jobs, !uncounted->unbounded, uncounted->accounted_ns);
    else if (due)
        write_record(jobs, survey.whole && !uncounted->unbounded, survey.most_ns);

    bool unsaved = uncounted->unsaved || keep || uncounted->parents || uncounted->lost;
    uncounted_destroy(uncounted);
    *uncounted = (struct uncounted){
        .parents = keep ? TAKE(parents) : NULL,
        .since_ns = keep ? start_ns : 0,
        .tried_ns = start_ns,
        .cost_ns = cost_ns,
        .unsettled = unsettled,
        .unsaved = unsaved,
    };
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *jobs)
{
    settle(jobs, false);
    return 0;
}

void uncounted_refresh(struct jobs *jobs)
{
    struct uncounted *uncounted = &jobs->uncounted;
    bool needed = uncounted->lost || uncounted->parents || !engine_ref_is_live(&jobs->engine_ref);
    uint64_t factor = uncounted->lost ? SPACING_FACTOR_AFTER_LOSS : SPACING_FACTOR;
    uint64_t due_ns = uncounted->tried_ns + MAX(SPACING_MIN_NS, uncounted->cost_ns * factor);
    if (needed && !uncounted->timer && !LIST_EMPTY(&jobs->discovery))
        sd_event_add_time(jobs->searches.scopes->loop, &uncounted->timer, CLOCK_MONOTONIC,
                          due_ns / NS_PER_US, 10000, on_timer, jobs);
}

void uncounted_prepare(struct jobs *jobs)
{
    if (!jobs->uncounted.parents && !engine_ref_is_live(&jobs->engine_ref))
        settle(jobs, false);
    uncounted_refresh(jobs);
}

void uncounted_close(struct jobs *jobs)
{
    settle(jobs, true);
    jobs->uncounted.closed = true;
    jobs->uncounted.unsaved |= jobs->uncounted.parents != NULL;
}

void uncounted_destroy(struct uncounted *uncounted)
{
    json_decref(uncounted->parents);
    json_decref(uncounted->names);
    sd_event_source_disable_unref(uncounted->timer);
    *uncounted = (struct uncounted){0};
}

void uncounted_deduct(struct jobs *jobs, const char *name, uint64_t cpu_ns)
{
    struct uncounted *uncounted = &jobs->uncounted;
    const char *slash = name ? strrchr(name, '/') : NULL;
    if (!uncounted->parents || uncounted->unsettled || !slash)
        return;
    AUTO_FREE char *above = strndup(name, (size_t)(slash - name));
    if (search_list_levels_left(&jobs->discovery, above) != 1)
        return;
    AUTO_BUFFER struct buffer key = {0};
    text_add_utf8(&key, above);
    const json_t *last = json_object_get(uncounted->parents, buffer_text(&key));
    json_object_set_new(
        uncounted->parents, buffer_text(&key),
        describe_parent(json_get_u64(last, "id"), json_get_u64(last, "removed_ns") + cpu_ns));
    uncounted->unsaved |= json_object_size(uncounted->parents) <= PARENTS_SAVED_OFTEN;
}

static void note_loss(struct jobs *jobs)
{
    struct uncounted *uncounted = &jobs->uncounted;
    uncounted->since_ns = uncounted->since_ns ?: monotonic_ns();
    if (uncounted->lost)
        return;
    uncounted->lost = uncounted->unsaved = true;
    uncounted->timer = sd_event_source_disable_unref(uncounted->timer);
    uncounted_refresh(jobs);
}

void uncounted_note(struct jobs *jobs, const char *name, bool in_parent)
{
    struct uncounted *uncounted = &jobs->uncounted;
    jobs->tenants.turnover++;
    bool unbounded = !in_parent || uncounted->unsettled;
    uncounted->unsaved |= unbounded && !uncounted->unbounded;
    uncounted->unbounded |= unbounded;
    uncounted->names = uncounted->names ?: json_array();
    json_append_once(uncounted->names, name, NAMES_MAX);
    note_loss(jobs);
}

void uncounted_doubt(struct jobs *jobs)
{
    jobs->uncounted.unsaved |= !jobs->uncounted.in_doubt && jobs->uncounted.parents;
    jobs->uncounted.in_doubt = true;
    uncounted_refresh(jobs);
}

static void take_unclaimed(const char *name, bool deepest, void *context)
{
    struct jobs *jobs = context;
    struct buffer *unclaimed = &jobs->watches->scheduler->engine.cgroup_table.unclaimed;
    struct unclaimed_time *times = (struct unclaimed_time *)unclaimed->data;
    uint64_t id = deepest ? cgroup_monitor_directory_id(jobs->searches.scopes, name) : 0;
    for (size_t i = 0; id && i < unclaimed->size / sizeof(*times); i++) {
        if (times[i].parent_id != id)
            continue;
        times[i].parent_id = 0;
        jobs->uncounted.accounted_ns += times[i].ns;
        jobs->uncounted.unsaved = true;
        note_loss(jobs);
    }
}

void uncounted_catch_up(struct jobs *jobs)
{
    struct uncounted *uncounted = &jobs->uncounted;
    struct buffer *unclaimed = &jobs->watches->scheduler->engine.cgroup_table.unclaimed;
    uncounted->unsettled =
        uncounted->unsettled && !notifier_is_drained(jobs->searches.scopes->notifier);
    /* The time before the BPF engine counted is kept apart from what that tells. */
    if (uncounted->parents && !uncounted->closed && engine_ref_is_live(&jobs->engine_ref))
        settle(jobs, false);
    if (unclaimed->size > 0 && engine_ref_is_live(&jobs->engine_ref))
        search_list_visit(&jobs->discovery, take_unclaimed, jobs);
    buffer_clear(unclaimed);
}

const char *uncounted_parent(const struct uncounted *uncounted, uint64_t id)
{
    const char *name;
    const json_t *parent;
    json_object_foreach(uncounted->parents, name, parent)
        if (id && json_get_u64(parent, "id") == id)
            return name;
    return NULL;
}

json_t *uncounted_save(const struct uncounted *uncounted)
{
    return json_pack("{s:s, s:O*, s:o, s:b, s:b, s:b, s:b, s:b, s:o, s:O*}", "type", "uncounted",
                     "parents", uncounted->parents, "since_ns", json_u64(uncounted->since_ns),
                     "closed", uncounted->closed, "unsettled", uncounted->unsettled, "lost",
                     uncounted->lost, "in_doubt", uncounted->in_doubt, "unbounded",
                     uncounted->unbounded, "metered_ns", json_u64(uncounted->accounted_ns), "names",
                     uncounted->names);
}

void uncounted_restore(struct uncounted *uncounted, const json_t *saved, bool current)
{
    json_t *parents = json_object_get(saved, "parents");
    if (current && json_is_object(parents)) {
        json_decref(uncounted->parents);
        uncounted->parents = json_incref(parents);
        uncounted->since_ns = json_get_u64(saved, "since_ns");
        /* A crash takes what inotify had told and nothing had saved. */
        uncounted->in_doubt |= json_get_bool(saved, "in_doubt") || !json_get_bool(saved, "closed");
        uncounted->unsettled = json_get_bool(saved, "unsettled");
    }
    if (!json_get_bool(saved, "lost"))
        return;
    uncounted->lost = true;
    uncounted->accounted_ns = json_get_u64(saved, "metered_ns");
    uncounted->unbounded |=
        json_get_bool(saved, "unbounded") || (!current && !uncounted->accounted_ns);
    uncounted->names = uncounted->names ?: json_array();
    const json_t *names = json_object_get(saved, "names");
    for (size_t i = 0; i < json_array_size(names); i++)
        json_append_once(uncounted->names, json_string_value(json_array_get(names, i)), NAMES_MAX);
}
