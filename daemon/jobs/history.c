#include "daemon/jobs/history.h"

#include "util/clock.h"

uid_t owner_restore(const json_t *object)
{
    const json_t *owner = json_object_get(object, "owner");
    return json_is_integer(owner) ? (uid_t)json_integer_value(owner) : NO_OWNER;
}

json_t *owner_describe(uid_t owner)
{
    return owner == NO_OWNER ? json_null() : json_u64(owner);
}

void history_init(struct history *history)
{
    *history = (struct history){.keep_size = UINT64_MAX, .keep_age_ns = INT64_MAX};
    TAILQ_INIT(&history->runs);
}

/* One owner's runs. */
struct history_share {
    uid_t owner;
    uint64_t size;
    struct past_runs runs;
    LIST_ENTRY(history_share) link;
};

static struct history_share *share_of(struct history *history, uid_t owner)
{
    struct history_share *share;
    LIST_FOREACH(share, &history->shares, link)
        if (share->owner == owner)
            return share;
    share = calloc(1, sizeof(*share));
    share->owner = owner;
    TAILQ_INIT(&share->runs);
    LIST_INSERT_HEAD(&history->shares, share, link);
    return share;
}

static void drop(struct history *history, struct past_run *run)
{
    if (run->earlier)
        run->earlier->later = run->later;
    if (run->later)
        run->later->earlier = run->earlier;
    else if (run->earlier)
        map_put(&history->latest, TEXT_KEY(run->earlier->job), run->earlier);
    else
        map_remove(&history->latest, TEXT_KEY(run->job));
    struct history_share *share = run->share;
    TAILQ_REMOVE(&share->runs, run, share_link);
    share->size -= run->size;
    if (TAILQ_EMPTY(&share->runs)) {
        LIST_REMOVE(share, link);
        free(share);
    }
    TAILQ_REMOVE(&history->runs, run, link);
    history->size -= run->size;
    free(run);
}

void history_destroy(struct history *history)
{
    struct past_run *run;
    TAILQ_FOREACH_SAFE(run, &history->runs, link)
        drop(history, run);
}

/* The newest stays whatever its size: its epilog may be about to ask for it. */
static struct past_run *first_to_go(const struct history *history)
{
    struct past_run *chosen = NULL;
    const struct history_share *share;
    LIST_FOREACH(share, &history->shares, link) {
        struct past_run *run = TAILQ_FIRST(&share->runs);
        if (run && TAILQ_NEXT(run, link) &&
            (!chosen || share->size > chosen->share->size ||
             (share->size == chosen->share->size && run->end_us < chosen->end_us)))
            chosen = run;
    }
    return chosen;
}

void history_prune(struct history *history)
{
    int64_t now_us = (int64_t)(monotonic_ns() / NS_PER_US);
    struct past_run *run;
    TAILQ_FOREACH_SAFE(run, &history->runs, link) {
        if (run->end_us + (int64_t)(history->keep_age_ns / NS_PER_US) > now_us)
            break;
        drop(history, run);
    }
    while (history->size > history->keep_size && (run = first_to_go(history)))
        drop(history, run);
}

static bool has_summary(const struct history *history, const char *job, const json_t *summary)
{
    const struct past_run *run = history_latest(history, job, NO_OWNER);
    while (run && run->run > json_get_u64(summary, "run"))
        run = run->earlier;
    return run && run->run == json_get_u64(summary, "run") &&
           run->time_us == json_get_u64(summary, "time_us");
}

static int add(struct history *history, const char *summary, size_t size, bool restored)
{
    json_auto_t *record = json_loadb(summary, size, 0, NULL);
    const char *job = json_get_string(record, "job");
    if (!job)
        return -EBADMSG;
    if (restored && has_summary(history, job, record))
        return 0;
    struct past_run *run = calloc(1, sizeof(*run) + size + strlen(job) + 1);
    run->job = memcpy(mempcpy(run->summary, summary, size), job, strlen(job) + 1);
    run->run = json_get_u64(record, "run");
    run->owner = owner_restore(record);
    run->time_us = json_get_u64(record, "time_us");
    run->saved = restored;
    uint64_t wall_us = wall_ns() / NS_PER_US;
    uint64_t age_us = restored ? wall_us - MIN(run->time_us, wall_us) : 0;
    run->end_us = (int64_t)(monotonic_ns() / NS_PER_US) - (int64_t)age_us;
    run->size = size;
    run->share = share_of(history, streq(job, UNCOUNTED_JOB) ? NO_OWNER - 1 : run->owner);
    run->earlier = map_get(&history->latest, TEXT_KEY(job));
    if (run->earlier)
        run->earlier->later = run;
    map_put(&history->latest, TEXT_KEY(run->job), run);
    TAILQ_INSERT_TAIL(&history->runs, run, link);
    history->size += size;
    TAILQ_INSERT_TAIL(&run->share->runs, run, share_link);
    run->share->size += size;
    history->n_added++;
    if (history->added)
        history->added(history->context, record);
    history_prune(history);
    return 0;
}

int history_add(struct history *history, const char *summary, size_t size)
{
    return add(history, summary, size, false);
}

int history_restore(struct history *history, const char *summary, size_t size)
{
    return add(history, summary, size, true);
}

const struct past_run *history_latest(const struct history *history, const char *job, uid_t owner)
{
    const struct past_run *run = map_get(&history->latest, TEXT_KEY(job));
    while (run && owner != NO_OWNER && run->owner != owner)
        run = run->earlier;
    return run;
}
