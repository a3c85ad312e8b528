#include "daemon/source/bpf/spares.h"

#include "daemon/source/scheduler.h"

static void update_bytes(struct spares *spares)
{
    size_t bytes = spares->ring ? cgroup_ring_bytes(spares->ring) : 0;
    for (size_t core = 0; core < CORE_PMUS_MAX; core++) {
        struct accounting_usage usage = {0};
        if (spares->accounting[core])
            accounting_usage(spares->accounting[core], &usage);
        bytes += usage.bytes;
    }
    spares->bytes = bytes;
}

struct preloading {
    struct task task;
    struct engine *engine;
    struct cached_plan *cached_plan;
};

/* A failure is left for the counter set to meet again, and to report. */
static void preloading_run(struct task *task)
{
    const struct preloading *preloading = CONTAINER_OF(task, struct preloading, task);
    const struct plan *plan = &preloading->cached_plan->plan;
    struct spares *spares = &preloading->engine->spares;
    struct error error;
    if (!spares->ring)
        cgroup_ring_new(0, &spares->ring, &error);
    for (size_t p = 0; p < plan->n_parts && !part_is_uncore(&plan->parts[p]); p++) {
        struct accounting **spare = &spares->accounting[plan->parts[p].core];
        if (*spare && accounting_fits(*spare, &plan->parts[p]))
            continue;
        accounting_free(TAKE(*spare));
        accounting_new(&plan->parts[p], preloading->engine->n_cells, spare, &error);
    }
    update_bytes(spares);
}

static void preloading_done(struct task *task)
{
    AUTO_FREE struct preloading *preloading = CONTAINER_OF(task, struct preloading, task);
    preloading->engine->spares.preloading--;
    cached_plan_unref(preloading->cached_plan);
}

static void on_plan(struct cached_plan *cached_plan, UNUSED const struct error *error,
                    void *context)
{
    struct engine *engine = context;
    struct cached_plan *older = engine->spares.cached_plan;
    engine->spares.cached_plan = cached_plan ? cached_plan_ref(cached_plan) : NULL;
    cached_plan_unref(older);
    /* Programs that are in use will be the spare ones. */
    if (!cached_plan || engine->cgroup_table.cgroup_ring || !LIST_EMPTY(&engine->counter_sets)) {
        engine->spares.preloading--;
        return;
    }
    struct preloading *preloading = malloc(sizeof(*preloading));
    *preloading = (struct preloading){
        {.run = preloading_run, .done = preloading_done}, engine, cached_plan_ref(cached_plan)};
    worker_submit(engine->scheduler->admin_worker, &preloading->task);
}

void spares_prepare(struct engine *engine, const char *events)
{
    cached_plan_unref(TAKE(engine->spares.cached_plan));
    if (!events || !engine->bpf)
        return;
    struct scheduler *scheduler = engine->scheduler;
    struct plan_key key = {events, machine_mode(&scheduler->plan_cache.machine), REACH_JOB, false};
    struct user self = user_self();
    engine->spares.preloading++;
    plan_cache_request(scheduler, &self, &key, ALLOW_ANY_EVENT, on_plan, engine);
}

int spares_take_ring(struct spares *spares, struct cgroup_ring **ring, struct error *error)
{
    if (!spares->ring)
        return cgroup_ring_new(0, ring, error);
    *ring = TAKE(spares->ring);
    cgroup_ring_restart(*ring);
    update_bytes(spares);
    return 0;
}

struct accounting *spares_take_accounting(struct spares *spares, const struct part *part)
{
    struct accounting **spare = &spares->accounting[part->core];
    struct accounting *taken = *spare && accounting_fits(*spare, part) ? TAKE(*spare) : NULL;
    update_bytes(spares);
    return taken;
}

struct cgroup_ring *spares_keep_ring(struct spares *spares, struct cgroup_ring *ring)
{
    if (spares->ring || cgroup_ring_is_adopted(ring))
        return ring;
    spares->ring = ring;
    update_bytes(spares);
    return NULL;
}

struct accounting *spares_keep_accounting(struct spares *spares, size_t core,
                                          struct accounting *accounting)
{
    if (!accounting_reset(accounting))
        return accounting;
    struct accounting *older = spares->accounting[core];
    spares->accounting[core] = accounting;
    update_bytes(spares);
    return older;
}

void spares_destroy(struct spares *spares)
{
    for (size_t core = 0; core < CORE_PMUS_MAX; core++)
        accounting_free(TAKE(spares->accounting[core]));
    cgroup_ring_free(TAKE(spares->ring));
    cached_plan_unref(TAKE(spares->cached_plan));
}
