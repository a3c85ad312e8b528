#include "daemon/jobs/unseen.h"

#include "daemon/jobs/pattern.h"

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

static bool has_one_of(const struct job *job, const struct buffer *entries, bool above)
{
    for (size_t at = 0; at < entries->size; at += strlen(entries->data + at) + 1)
        if (might_be_its(job, entries->data + at, above))
            return true;
    return false;
}

/* A removal matters where the last daemon had seen the making, but had saved no counters. */
static void drop_counted(struct buffer *removed, const struct legacy *legacy)
{
    size_t kept = 0;
    for (size_t at = 0, size; at < removed->size; at += size) {
        size = strlen(removed->data + at) + 1;
        if (json_object_get(legacy->counted, removed->data + at))
            continue;
        memmove(removed->data + kept, removed->data + at, size);
        kept += size;
    }
    removed->size = kept;
}

/* The last daemon had seen these go as well, and had saved nothing of them. */
static void add_unclaimed(struct buffer *removed, const struct legacy *legacy)
{
    size_t n;
    struct source **sources = legacy_sources(legacy, &n);
    for (size_t i = 0; i < n; i++) {
        const struct scope *scope = sources[i]->scope;
        const char *entry = last_component(scope->name ?: "");
        if (scope->kind == SCOPE_CGROUP && scope->gone &&
            json_get_u64(legacy->counted, entry) != scope->id)
            buffer_add(removed, entry, strlen(entry) + 1);
    }
}

static void deposit(struct scheduler *scheduler, json_t *doubts)
{
    AUTO_BUFFER struct buffer note = {0};
    json_auto_t *object = json_pack("{s:O}", "doubts", doubts);
    json_add(&note, object);
    struct vault_name name = vault_new_name();
    vault_store(&name, &note, &(struct buffer){0});
    buffer_add(&scheduler->spent, &name, sizeof(name));
}

void unseen_check(struct jobs *jobs, const struct legacy *legacy)
{
    AUTO_BUFFER struct buffer made = {0}, removed = {0};
    size_t n, n_notifiers = 0;
    const struct leftover *leftovers = legacy_leftovers(legacy, &n);
    bool whole = true;
    for (size_t i = 0; i < n; i++) {
        n_notifiers += leftovers[i].notifier_fd >= 0;
        if (leftovers[i].notifier_fd >= 0)
            whole &= notifier_read_left(leftovers[i].notifier_fd, &made, &removed);
    }
    drop_counted(&removed, legacy);
    add_unclaimed(&removed, legacy);

    json_auto_t *doubts = json_object();
    struct job *job;
    TAILQ_FOREACH(job, &jobs->list, link) {
        const char *id = job->watch->stream.identity.watch;
        unsigned *flaws = &job->watch->ledger.flaws;
        if (job->watch->interrupted)
            continue;
        if (!whole || n_notifiers == 0 || has_one_of(job, &made, true) ||
            has_one_of(job, &removed, false) ||
            (json_object_get(legacy->doubts, id) && !(*flaws & FLAW_RESTART)))
            discovery_miss(job, NULL, FLAW_RESTART);
        if (*flaws & FLAW_RESTART)
            json_object_set(doubts, id, json_true());
    }
    if (json_object_size(doubts) > 0)
        deposit(legacy->scheduler, doubts);
}
