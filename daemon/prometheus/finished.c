#include "daemon/prometheus/finished.h"

#include "daemon/base/hash.h"

#define BUCKETS 8192

static struct bucket *bucket_of(const struct finished *finished, const char *job, uint64_t run)
{
    return &finished->by_id[(name_hash(job) + run) % BUCKETS];
}

static void drop(struct finished *finished, struct finished_run *entry)
{
    TAILQ_REMOVE(&finished->runs, entry, link);
    LIST_REMOVE(entry, bucket_link);
    finished->n--;
    figures_unref(entry->figures);
    free(entry);
}

void finished_forget(struct finished *finished, const char *job, uint64_t run)
{
    if (finished->n == 0)
        return;
    struct finished_run *entry;
    LIST_FOREACH_SAFE(entry, bucket_of(finished, job, run), bucket_link)
        if (entry->figures->run == run && streq(entry->figures->job, job))
            drop(finished, entry);
}

int finished_add(struct finished *finished, struct figures *figures, int64_t ended_ns)
{
    if (!finished->by_id) {
        TAILQ_INIT(&finished->runs);
        finished->by_id = calloc(BUCKETS, sizeof(*finished->by_id));
    }
    struct finished_run *entry = finished->by_id ? malloc(sizeof(*entry)) : NULL;
    if (!entry) {
        figures_unref(figures);
        return -ENOMEM;
    }
    finished_forget(finished, figures->job, figures->run);
    if (finished->n == FINISHED_MAX) {
        drop(finished, TAILQ_FIRST(&finished->runs));
        finished->crowded_out++;
    }
    *entry = (struct finished_run){.figures = figures, .ended_ns = ended_ns};
    TAILQ_INSERT_TAIL(&finished->runs, entry, link);
    LIST_INSERT_HEAD(bucket_of(finished, figures->job, figures->run), entry, bucket_link);
    finished->n++;
    return 0;
}

void finished_expire(struct finished *finished, int64_t before_ns)
{
    struct finished_run *entry;
    TAILQ_FOREACH_SAFE(entry, &finished->runs, link) {
        if (entry->ended_ns >= before_ns)
            break;
        drop(finished, entry);
    }
}

void finished_clear(struct finished *finished)
{
    finished_expire(finished, INT64_MAX);
    free(TAKE(finished->by_id));
}
