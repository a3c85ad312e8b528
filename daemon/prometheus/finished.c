#include "daemon/prometheus/finished.h"

static void make_key(struct buffer *key, const char *job, uint64_t run)
{
    buffer_add(key, &run, sizeof(run));
    buffer_add_text(key, job);
}

static void drop(struct finished *finished, struct finished_run *entry)
{
    TAILQ_REMOVE(&finished->runs, entry, link);
    map_remove(&finished->by_key, entry->key, entry->key_size);
    figures_unref(entry->figures);
    free(entry);
}

void finished_forget(struct finished *finished, const char *job, uint64_t run)
{
    AUTO_BUFFER struct buffer key = {0};
    make_key(&key, job, run);
    struct finished_run *entry = map_get(&finished->by_key, key.data, key.size);
    if (entry)
        drop(finished, entry);
}

void finished_add(struct finished *finished, struct figures *figures, int64_t ended_ns)
{
    finished_forget(finished, figures->job, figures->run);
    if (finished->by_key.n == 0)
        TAILQ_INIT(&finished->runs);
    if (finished->by_key.n == FINISHED_MAX) {
        drop(finished, TAILQ_FIRST(&finished->runs));
        finished->crowded_out++;
    }
    AUTO_BUFFER struct buffer key = {0};
    make_key(&key, figures->job, figures->run);
    struct finished_run *entry = malloc(sizeof(*entry) + key.size);
    *entry = (struct finished_run){.figures = figures, .ended_ns = ended_ns, .key_size = key.size};
    TAILQ_INSERT_TAIL(&finished->runs, entry, link);
    map_put(&finished->by_key, memcpy(entry->key, key.data, key.size), key.size, entry);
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
}
