/* Which job a cgroup belongs to when it appears: one that a hook has named it for, or else one that
 * the configured patterns make of it. */
#include <stdio.h>
#include <sys/stat.h>

#include "daemon/base/journal.h"
#include "daemon/jobs/pattern.h"
#include "daemon/jobs/registry.h"
#include "util/text.h"

struct dismissal {
    struct jobs *jobs;
    uint64_t cpu_ns; /* that its job accounts for */
    struct scope *scope;
    struct scope_observer observer;
    bool saved;
    LIST_ENTRY(dismissal) link;
};

static void dismissal_free(struct scope_observer *observer)
{
    struct dismissal *dismissal = CONTAINER_OF(observer, struct dismissal, observer);
    scope_unobserve(observer);
    scope_unref(dismissal->scope);
    LIST_REMOVE(dismissal, link);
    free(dismissal);
}

static void on_dismissed_removed(struct scope_observer *observer)
{
    struct dismissal *dismissal = CONTAINER_OF(observer, struct dismissal, observer);
    uncounted_deduct(dismissal->jobs, dismissal->scope->name, dismissal->cpu_ns);
    dismissal_free(observer);
}

static bool is_dismissed(const struct scope *scope)
{
    const struct scope_observer *observer;
    LIST_FOREACH(observer, &scope->observers, link)
        if (observer->ended == on_dismissed_removed)
            return true;
    return false;
}

uint64_t jobs_claim_cgroup(struct jobs *jobs, const struct scope *scope)
{
    struct cgroup_table *table = &jobs->watches->scheduler->engine.cgroup_table;
    cgroup_table_learn(table);
    struct cgroup_entry *entry = cgroup_table_find(table, scope->id);
    uint64_t born_ns = entry && !entry->claimed ? entry->born_ns : 0;
    if (entry)
        entry->claimed = true;
    return born_ns;
}

void jobs_dismiss(struct jobs *jobs, struct scope *scope)
{
    jobs_claim_cgroup(jobs, scope);
    if (scope->gone || is_dismissed(scope) ||
        !search_list_matches(&jobs->discovery, scope->name, NULL))
        return;
    struct dismissal *dismissal = malloc(sizeof(*dismissal));
    uint64_t cpu_ns = 0;
    if (jobs->uncounted.parents)
        cgroup_read_cpu(scope->fd, &cpu_ns);
    *dismissal =
        (struct dismissal){jobs, cpu_ns, scope_ref(scope), .observer.ended = on_dismissed_removed};
    scope_observe(scope, &dismissal->observer);
    LIST_INSERT_HEAD(&jobs->dismissed, dismissal, link);
}

json_t *jobs_save_dismissed(struct jobs *jobs, bool everything)
{
    json_t *saved = json_array();
    struct dismissal *dismissal;
    LIST_FOREACH(dismissal, &jobs->dismissed, link) {
        if (dismissal->saved && !everything)
            break;
        json_t *item = scope_save(dismissal->scope);
        json_array_append_new(item, json_pack("{s:o}", "cpu_ns", json_u64(dismissal->cpu_ns)));
        json_array_append_new(saved, item);
        dismissal->saved = true;
    }
    return saved;
}

void jobs_restore_dismissed(struct jobs *jobs, const json_t *saved, bool same_boot)
{
    for (size_t i = 0; i < json_array_size(saved); i++) {
        AUTO_SCOPE struct scope *scope =
            scope_restore(jobs->searches.scopes, json_array_get(saved, i), same_boot);
        if (scope)
            jobs_dismiss(jobs, scope);
    }
}

void jobs_forget_dismissed(struct jobs *jobs)
{
    struct dismissal *dismissal;
    LIST_FOREACH_SAFE(dismissal, &jobs->dismissed, link)
        dismissal_free(&dismissal->observer);
}

/* Cgroups are removed from the bottom up, and one above would have this one's counts too. */
static bool matches_outermost(const struct search_list *searches, const char *name, char *id)
{
    if (!search_list_matches(searches, name, id))
        return false;
    char above[PATH_MAX];
    snprintf(above, sizeof(above), "%s", name);
    for (char *slash; (slash = strrchr(above, '/')) && slash > above;) {
        *slash = '\0';
        if (search_list_matches(searches, above, NULL))
            return false;
    }
    return true;
}

/* A second cgroup with a job's id joins that job, but never shows its owner somebody else's
 * work. */
static bool may_join(const struct job *job, const struct scope *scope, uid_t owner)
{
    /* An unsaved job's header can be from before its cgroup was handed over. Or a hook had named
     * its owner, and then root's cgroup may join it as before. */
    bool unsaved_job = !job->hooked && job->n_cgroups == 0 &&
                       (job->owner == NO_OWNER ||
                        (owner == NO_OWNER && job->watch->accumulator.flaws & FLAW_RESTART));
    if (unsaved_job || job_has_cgroup(job, scope->name))
        return true;
    return job->hooked ? !job->named && (owner == NO_OWNER || owner == job->owner)
                       : owner == job->owner;
}

/* A job that lingers has a place in the quota for its next cgroup. */
static int check_quota(struct jobs *jobs, const struct job *job, const struct scope *scope,
                       uid_t owner, struct error *error)
{
    bool has_place =
        job && (job->hooked || LIST_EMPTY(&job->cgroups) || job_encloses(job, scope->name));
    return has_place || !owner_has_quota(owner)
               ? 0
               : quota_table_check_job_cgroup(jobs->quota_table, owner, error);
}

static void discover(struct jobs *jobs, struct scope *scope, const char *raw_id)
{
    uid_t owner = cgroup_owner(scope);
    AUTO_BUFFER struct buffer id = {0}, path = {0};
    text_add_utf8(&id, raw_id);
    text_add_utf8(&path, scope->name);
    struct job *job = jobs_find(jobs, buffer_text(&id));
    /* Where the id is somebody else's, the whole name serves as one. */
    bool taken = job && !may_join(job, scope, owner) && (job->hooked || !LIST_EMPTY(&job->cgroups));
    if (taken || jobs_find(jobs, buffer_text(&path))) {
        buffer_clear(&id);
        buffer_add_text(&id, buffer_text(&path));
        job = jobs_find(jobs, buffer_text(&id));
    }
    if (job && !may_join(job, scope, owner)) {
        if (job->hooked)
            return;
        watch_end(job->watch, "superseded");
        job = NULL;
    }
    struct job_request request = {
        .id = buffer_text(&id),
        .cached_plan = jobs->cached_plan,
        .options.interval_ns = jobs->config->jobs.interval_ns,
    };
    struct error error;
    int r = check_quota(jobs, job, scope, owner, &error);
    if (r < 0 && job)
        job_gap(job, FLAW_NOT_ATTACHED);
    uint64_t born_ns = jobs_claim_cgroup(jobs, scope);
    /* Cgroups are not met in the order of their making. */
    if (r == 0 && job && !job->hooked && born_ns)
        job->watch->accumulator.since_ns = MIN(job->watch->accumulator.since_ns, born_ns);
    if (r == 0 && !job && (r = jobs_create(jobs, &request, &job, &error)) == 0) {
        job->owner = owner;
        r = jobs_begin(job, born_ns, &error);
    }
    if (r == 0) {
        job_add_cgroup(job, scope);
        return;
    }
    journal_error("%s is not counted: %s", scope->name, error.text);
    uncounted_note(jobs, scope->name, false);
}

/* Whoever may write the nearest directory that is left is the likeliest to have made it. */
static uid_t owner_above(const struct jobs *jobs, const char *name)
{
    char above[PATH_MAX];
    snprintf(above, sizeof(above), "%s", name);
    struct stat status;
    for (char *slash; (slash = strrchr(above, '/')) && slash > above;) {
        *slash = '\0';
        if (fstatat(jobs->searches.scopes->fs.fd, above + 1, &status, 0) == 0)
            return status.st_uid ?: NO_OWNER;
    }
    return NO_OWNER;
}

static int begin_uncounted(struct jobs *jobs, const char *name, const char *id, struct job **job,
                           struct error *error)
{
    uid_t owner = owner_above(jobs, name);
    struct job_request request = {
        .id = id,
        .cached_plan = jobs->cached_plan,
        .options.interval_ns = jobs->config->jobs.interval_ns,
    };
    int r = check_quota(jobs, NULL, NULL, owner, error);
    if (r >= 0)
        r = jobs_create(jobs, &request, job, error);
    if (r < 0)
        return r;
    (*job)->owner = owner;
    watch_set_dormant((*job)->watch, true);
    (*job)->watch->accumulator.flaws |= FLAW_NOT_ATTACHED;
    job_note_name(*job, name);
    return jobs_begin(*job, 0, error);
}

void discovery_note_gone(struct jobs *jobs, const char *name, enum flaw flaw)
{
    char raw_id[JOB_ID_MAX + 1];
    if (!matches_outermost(&jobs->discovery, name, raw_id))
        return;
    /* The BPF engine has its time, and tells when its cells are freed. */
    if (!engine_ref_is_live(&jobs->engine_ref))
        uncounted_note(jobs, name, true);
    AUTO_BUFFER struct buffer id = {0};
    text_add_utf8(&id, raw_id);
    struct job *job = jobs_find(jobs, buffer_text(&id));
    struct error error;
    if (!job && begin_uncounted(jobs, name, buffer_text(&id), &job, &error) < 0) {
        journal_error("%s is not counted: %s", name, error.text);
        return;
    }
    job_gap(job, flaw);
    job_check_idle(job);
}

/* The kernel cuts a long name short. */
static bool can_be_recalled(const char *name)
{
    return strlen(name) <= CGROUP_ENTRY_NAME_MAX;
}

void discovery_miss(struct job *job, const char *name, enum flaw flaw)
{
    bool recalled = engine_ref_is_live(&job->watch->engine_ref) && (!name || can_be_recalled(name));
    const struct search *search;
    LIST_FOREACH(search, &job->searches, link)
        recalled &= can_be_recalled(search->pattern);
    if (!recalled)
        job_gap(job, flaw);
    else if (cgroup_table_is_losing(&job->jobs->watches->scheduler->engine.cgroup_table))
        job_gap(job, FLAW_MAP_FULL);
}

/* The cgroup has gone already, or cannot be opened. What ran in it is not known, unless the BPF
 * engine recalls it at its removal. */
static void missed(struct jobs *jobs, struct job *job, const char *name, int r,
                   const struct error *error)
{
    if (is_shortage(r))
        jobs_look_later(jobs);
    if (error->kind != ERROR_NO_CGROUP)
        journal_error("%s is not counted: %s", name, error->text);
    /* A repeated start, or a second look, meets the cgroups that are counted already. */
    if (job && error->kind != ERROR_NO_CGROUP && job_has_cgroup(job, name))
        return;
    if (job && error->kind != ERROR_NO_CGROUP)
        job_gap(job, FLAW_NOT_ATTACHED);
    else if (job)
        discovery_miss(job, name, FLAW_NOT_ATTACHED);
}

void discovery_appeared(struct cgroup_listener *listener, const char *name)
{
    struct jobs *jobs = CONTAINER_OF(listener, struct jobs, searches.listener);
    AUTO_SCOPE struct scope *scope = NULL;
    struct error error;
    AUTO_BUFFER struct buffer owners = {0};
    searches_find_owners(&jobs->searches, name, &owners);
    bool claimed = owners.size > 0;
    for (size_t i = 0; i < owners.size / sizeof(void *); i++) {
        struct job *job = ((void **)owners.data)[i];
        int r = scope ? 0 : scope_cgroup(jobs->searches.scopes, name, &scope, &error);
        if (r == 0)
            job_add_cgroup(job, scope);
        else
            missed(jobs, job, name, r, &error);
    }

    char id[JOB_ID_MAX + 1];
    if (claimed || !jobs->cached_plan || !search_list_matches(&jobs->discovery, name, id))
        return;
    int r = scope_cgroup(jobs->searches.scopes, name, &scope, &error);
    if (r == 0) {
        if (!is_dismissed(scope))
            discover(jobs, scope, id);
        return;
    }
    struct job *job = jobs_find(jobs, id);
    bool gone = error.kind == ERROR_NO_CGROUP,
         accounted = engine_ref_is_live(&jobs->engine_ref) && can_be_recalled(name);
    if (gone && !accounted)
        discovery_note_gone(jobs, name, FLAW_NOT_ATTACHED);
    else if (gone && !job && cgroup_table_is_losing(&jobs->watches->scheduler->engine.cgroup_table))
        discovery_note_gone(jobs, name, FLAW_MAP_FULL);
    else
        missed(jobs, job, name, r, &error);
    if (!gone && !job && !accounted)
        uncounted_note(jobs, name, false);
}

void discovery_take_living(struct jobs *jobs)
{
    struct cgroup_table *table = &jobs->watches->scheduler->engine.cgroup_table;
    cgroup_table_learn(table);
    const struct cgroup_entry *entry;
    LIST_FOREACH(entry, &table->cgroup_entries, link)
        if (!entry->claimed && !entry->died_ns && entry->name &&
            matches_outermost(&jobs->discovery, entry->name, NULL))
            discovery_appeared(&jobs->searches.listener, entry->name);
}

void discovery_unsearched(struct cgroup_listener *listener, const char *name)
{
    struct jobs *jobs = CONTAINER_OF(listener, struct jobs, searches.listener);
    /* The BPF engine recalls the jobs in it when they go. */
    if (!engine_ref_is_live(&jobs->engine_ref) &&
        search_list_levels_left(&jobs->discovery, name) > 0)
        uncounted_note(jobs, name, false);
}

/* If a cgroup of that name is counted even so, the one that went was an earlier one, never seen. */
void discovery_vanished(struct cgroup_listener *listener, const char *name)
{
    struct jobs *jobs = CONTAINER_OF(listener, struct jobs, searches.listener);
    bool in_doubt = cgroup_table_is_losing(&jobs->watches->scheduler->engine.cgroup_table) ||
                    (name && !can_be_recalled(name));
    if (name)
        uncounted_refresh(jobs);
    else if (!engine_ref_is_live(&jobs->engine_ref))
        uncounted_doubt(jobs);
    if (name && faccessat(jobs->searches.scopes->fs.fd, name + 1, F_OK, 0) < 0 && errno == ENOENT)
        return;
    struct job *job;
    TAILQ_FOREACH(job, &jobs->list, link)
        if ((in_doubt || !engine_ref_is_live(&job->watch->engine_ref)) &&
            (name ? job_has_cgroup(job, name) : !job_has_cgroup(job, NULL)))
            discovery_miss(job, name, FLAW_NOT_ATTACHED);
}

void discovery_added(struct cgroup_listener *listener)
{
    struct jobs *jobs = CONTAINER_OF(listener, struct jobs, searches.listener);
    if (!engine_ref_is_live(&jobs->engine_ref))
        uncounted_doubt(jobs);
}

void discovery_blinded(struct cgroup_listener *listener)
{
    struct jobs *jobs = CONTAINER_OF(listener, struct jobs, searches.listener);
    if (!jobs->second_look)
        discovery_vanished(listener, NULL);
    jobs_look_later(jobs);
}

void discovery_doubt(struct jobs *jobs)
{
    struct job *job;
    TAILQ_FOREACH(job, &jobs->list, link)
        if (engine_ref_is_live(&job->watch->engine_ref) && !job_has_cgroup(job, NULL))
            job_gap(job, FLAW_MAP_FULL);
}

void discovery_recall(struct jobs *jobs, struct scope *scope)
{
    bool claimed = false;
    AUTO_BUFFER struct buffer owners = {0};
    searches_find_owners(&jobs->searches, scope->name, &owners);
    for (size_t i = 0; i < owners.size / sizeof(void *); i++) {
        struct job *job = ((void **)owners.data)[i];
        if (!matches_outermost(&job->searches, scope->name, NULL))
            continue;
        claimed = true;
        if (engine_ref_is_live(&job->watch->engine_ref))
            job_add_cgroup(job, scope);
    }
    char id[JOB_ID_MAX + 1];
    if (!claimed && engine_ref_is_live(&jobs->engine_ref) &&
        matches_outermost(&jobs->discovery, scope->name, id))
        discover(jobs, scope, id);
}
