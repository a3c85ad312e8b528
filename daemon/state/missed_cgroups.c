#include "daemon/state/missed_cgroups.h"

#include "daemon/jobs/pattern.h"
#include "util/units.h"

static struct label id_key(uint64_t id)
{
    return label_printf("%ju", (uintmax_t)id);
}

static const char *last_component(const char *path)
{
    return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

/* `above` takes in the directories on the way to its cgroups. */
static bool might_be_its(const struct job *job, const char *entry, bool above)
{
    const struct search *search;
    LIST_FOREACH(search, &job->searches, link)
        for (const char *part = above ? search->pattern : last_component(search->pattern); *part;
             part = pattern_rest(part))
            if (pattern_match_first(part, entry))
                return true;
    JOB_FOREACH_NAME(name, job)
        if (streq(last_component(name), entry))
            return true;
    return false;
}

static bool has_one_of(const struct job *job, json_t *entries, bool above)
{
    const char *entry;
    const json_t *value;
    json_object_foreach(entries, entry, value)
        if (might_be_its(job, entry, above))
            return true;
    return false;
}

/* The last daemon had seen these go as well, and had saved nothing of them. */
static void add_unclaimed(json_t *removed, const struct state_loader *loader)
{
    const struct source *source;
    MAP_FOREACH(source, &loader->sources) {
        const struct scope *scope = source->scope;
        const char *entry = last_component(scope->name ?: "");
        if (scope->kind == SCOPE_CGROUP && scope->gone &&
            json_get_u64(loader->counted, entry) != scope->id)
            json_object_set_nocheck(removed, entry, json_true());
    }
}

static void store_doubts(struct scheduler *scheduler, json_t *doubts)
{
    AUTO_BUFFER struct buffer note = {0};
    json_auto_t *object = json_pack("{s:O}", "doubts", doubts);
    json_add(&note, object);
    struct fdstore_name name = fdstore_new_name();
    fdstore_add(&name, &note, &(struct buffer){0});
    buffer_add(&scheduler->spent, &name, sizeof(name));
}

struct outage {
    struct jobs *jobs;
    const struct state_loader *loader;
    struct missed_cgroups *unseen;
    json_t *directories;    /* the names of those that discovery searches, by id */
    json_t *fresh;          /* as keys, cgroups that were made meanwhile */
    json_t *made, *removed; /* likewise, but their last components alone */
};

static void note_directory(const char *name, UNUSED bool deepest, void *context)
{
    struct outage *outage = context;
    uint64_t id = cgroup_monitor_directory_id(outage->jobs->searches.scopes, name);
    json_object_set_new(outage->directories, id_key(id).text, json_string_nocheck(name));
}

/* The latest saved cgroup of that name that had outlived its job, or NULL. */
static const json_t *find_dismissed(const struct state_loader *loader, const char *name)
{
    for (size_t i = json_array_size(loader->dismissed); i-- > 0;) {
        const json_t *item = json_array_get(loader->dismissed, i);
        if (streq(json_string_value(json_array_get(item, 3)) ?: "", name))
            return item;
    }
    return NULL;
}

/* Whether the last daemon had it as a job's. */
static bool was_known(const struct outage *outage, const char *name, const char *id)
{
    return json_object_get(outage->loader->counted, last_component(name)) ||
           history_latest(&outage->jobs->history, id, NO_OWNER);
}

static void take_event(uint64_t directory, const char *entry, bool made, void *context)
{
    struct outage *outage = context;
    struct jobs *jobs = outage->jobs;
    /* A removal matters where the last daemon had seen the making, but had saved no counters. */
    if (made || !json_object_get(outage->loader->counted, entry))
        json_object_set_nocheck(made ? outage->made : outage->removed, entry, json_true());
    const char *parent = json_get_string(outage->directories, id_key(directory).text)
                             ?: uncounted_parent(&jobs->uncounted, directory);
    char name[PATH_MAX], id[JOB_ID_MAX + 1];
    if (!parent || snprintf(name, sizeof(name), "%s/%s", parent, entry) > CGROUP_NAME_MAX)
        return;
    bool above = search_list_levels_left(&jobs->discovery, name) > 0;
    outage->unseen->others |= above && made;
    if (made) {
        json_object_set_nocheck(outage->fresh, name, json_true());
        return;
    }
    bool fresh = json_object_get(outage->fresh, name);
    const json_t *dismissed = fresh ? NULL : find_dismissed(outage->loader, name);
    if (dismissed) {
        uncounted_deduct(jobs, name, json_get_u64(json_array_get(dismissed, 4), "cpu_ns"));
        return;
    }
    AUTO_BUFFER struct buffer owners = {0};
    searches_find_owners(&jobs->searches, name, &owners);
    if (above ? fresh
              : owners.size == 0 && search_list_matches(&jobs->discovery, name, id) &&
                    !jobs_find(jobs, id) && (fresh || !was_known(outage, name, id)))
        buffer_add(&outage->unseen->names, name, strlen(name) + 1);
}

/* The CPU time that its counters show, and that its removed cgroups' files were not read in time
 * for. */
static uint64_t unread_ns(const struct job *job)
{
    const struct accumulator *accumulator = &job->watch->accumulator;
    uint64_t ns = 0;
    for (size_t e = 0; LIST_EMPTY(&job->cgroups) && e < accumulator->plan->list.n; e++)
        if (accumulator->plan->list.events[e].kind != EVENT_UNCORE)
            ns = MAX(ns, accumulator->totals[e].enabled + job->watch->missed_cpu_ns);
    return ns - MIN(job->past_cpu_ns, ns);
}

void missed_cgroups_check(struct jobs *jobs, const struct state_loader *loader,
                          struct missed_cgroups *unseen)
{
    json_auto_t *directories = json_object(), *fresh = json_object();
    json_auto_t *made = json_object(), *removed = json_object();
    struct outage outage = {jobs, loader, unseen, directories, fresh, made, removed};
    search_list_visit(&jobs->discovery, note_directory, &outage);
    const int *notifiers = (const int *)loader->notifiers.data;
    bool whole = loader->notifiers.size > 0;
    for (size_t i = 0; i < loader->notifiers.size / sizeof(int); i++)
        whole &= notifier_read_left(notifiers[i], take_event, &outage);
    unseen->others |= !whole;
    unseen->ring_overflowed = cgroup_table_is_losing(&loader->scheduler->engine.cgroup_table);
    add_unclaimed(removed, loader);

    json_auto_t *doubts = json_object();
    struct job *job;
    TAILQ_FOREACH(job, &jobs->list, link) {
        const char *id = job->watch->stream.identity.watch;
        unsigned *flaws = &job->watch->accumulator.flaws;
        jobs->uncounted.excused_ns += unread_ns(job);
        if (job->watch->interrupted)
            continue;
        if (!whole || has_one_of(job, made, true) || has_one_of(job, removed, false) ||
            (json_object_get(loader->doubts, id) && !(*flaws & FLAW_RESTART)))
            discovery_miss(job, NULL, FLAW_RESTART);
        if (*flaws & FLAW_RESTART)
            json_object_set(doubts, id, json_true());
    }
    if (json_object_size(doubts) > 0)
        store_doubts(loader->scheduler, doubts);
}

void missed_cgroups_record(struct jobs *jobs, const struct missed_cgroups *unseen)
{
    bool accounted = engine_ref_is_live(&jobs->engine_ref);
    if (!jobs->cached_plan || (accounted && !unseen->ring_overflowed))
        return;
    for (size_t at = 0; at < unseen->names.size; at += strlen(unseen->names.data + at) + 1) {
        const char *name = unseen->names.data + at;
        if (search_list_levels_left(&jobs->discovery, name) > 0)
            discovery_unsearched(&jobs->searches.listener, name);
        else
            discovery_note_gone(jobs, name, accounted ? FLAW_MAP_FULL : FLAW_RESTART);
    }
    if (!accounted && unseen->others)
        uncounted_doubt(jobs);
}

void missed_cgroups_free(struct missed_cgroups *unseen)
{
    buffer_free(&unseen->names);
}
