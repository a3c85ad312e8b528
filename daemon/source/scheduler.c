#include "daemon/source/scheduler.h"

#include "daemon/base/journal.h"
#include "daemon/base/priority.h"
#include "daemon/source/source_note.h"
#include "daemon/source/switches.h"
#include "util/clock.h"

#define SPENT_MAX 256

/* A source on its way through a worker. It holds a reference. */
struct opening {
    struct task task;
    struct source *source;
    struct source_spec spec;
    struct cpuset cpus;
    struct cpuset held;
    struct topology *topology;
    bool retried;
    int result;
    struct error error;
    LIST_HEAD(, claim) claims;
};

static int read_online(struct scheduler *scheduler)
{
    int r = sysfs_online(&scheduler->online);
    topology_learn(&scheduler->topology, &scheduler->online);
    return r;
}

static void on_hotplug(struct hotplug *hotplug, int offline)
{
    struct scheduler *scheduler = CONTAINER_OF(hotplug, struct scheduler, hotplug);
    read_online(scheduler);
    scheduler->hotplugs++;
    struct cpu_observer *observer;
    LIST_FOREACH_SAFE(observer, &scheduler->cpu_observers, link)
        observer->changed(observer, offline);
}

int scheduler_init(struct scheduler *scheduler, sd_event *loop, struct error *error)
{
    scheduler->round = 1;
    scheduler->engine.scheduler = scheduler;
    scheduler->hotplug.changed = on_hotplug;
    plan_cache_init(&scheduler->plan_cache);
    quiet_cpus_init(&scheduler->quiet_cpus);
    scheduler->multiplexer = (struct multiplexer){.machine = &scheduler->plan_cache.machine,
                                                  .topology = &scheduler->topology,
                                                  .online = &scheduler->online};
    int r = read_online(scheduler);
    if (r < 0)
        return error_system(error, r, "cannot list the CPUs in /sys/devices/system/cpu");
    r = scopes_init(&scheduler->scopes, loop);
    scheduler->scopes.round = &scheduler->round;
    if (r < 0)
        return error_system(error, r, "cannot list the mounts in /proc");
    r = multiplexer_init(&scheduler->multiplexer, loop);
    if (r < 0)
        return error_system(error, r, "cannot set up a timer");
    r = worker_new(loop, "hpcd-admin", PRIORITY_ADMIN, &scheduler->admin_worker)
            ?: worker_new(loop, "hpcd-user", PRIORITY_USER, &scheduler->user_worker)
            ?: worker_new(loop, "hpcd-close", PRIORITY_ADMIN, &scheduler->closer);
    return r < 0 ? error_system(error, r, "cannot start a thread") : 0;
}

void scheduler_destroy(struct scheduler *scheduler)
{
    buffer_free(&scheduler->spent);
    quiet_cpus_destroy(&scheduler->quiet_cpus);
    worker_free(scheduler->admin_worker);
    worker_free(scheduler->user_worker);
    worker_free(scheduler->closer);
    for (size_t i = 0; i < ARRAY_SIZE(scheduler->stack_workers); i++)
        worker_free(scheduler->stack_workers[i]);
    scopes_destroy(&scheduler->scopes);
    multiplexer_destroy(&scheduler->multiplexer);
    plan_cache_configure(&scheduler->plan_cache, BUDGET_DEFAULT, NULL);
}

void scheduler_configure(struct scheduler *scheduler, struct budget budget, struct sets *sets)
{
    plan_cache_configure(&scheduler->plan_cache, budget, sets);
    multiplexer_set_budget(&scheduler->multiplexer, budget);
}

void scheduler_suspend(struct scheduler *scheduler)
{
    scheduler->suspended = scheduler->multiplexer.frozen = true;
    notifier_suspend(scheduler->scopes.notifier);
}

void scheduler_pause(struct scheduler *scheduler, const struct cpuset *cpus,
                     const struct cpuset *yielded)
{
    scheduler->plan_cache.setup.plan.hands_off = cpuset_count(cpus) > 0;
    scheduler_online(scheduler);
    multiplexer_set_paused(&scheduler->multiplexer, cpus, yielded);
}

/* The closer comes last, since the others can give it work. */
static void drain_next(struct task *task)
{
    struct drain *drain = CONTAINER_OF(task, struct drain, task);
    struct scheduler *scheduler = drain->scheduler;
    struct worker *workers[] = {scheduler->admin_worker, scheduler->user_worker, scheduler->closer};
    if (drain->next_worker < ARRAY_SIZE(workers))
        worker_submit(workers[drain->next_worker++], task);
    else
        drain->done(drain);
}

void scheduler_drain(struct scheduler *scheduler, struct drain *drain)
{
    *drain = (struct drain){drain->done, scheduler, {.done = drain_next}, 0};
    drain_next(&drain->task);
}

bool scheduler_busy(const struct scheduler *scheduler)
{
    for (size_t i = 0; i < ARRAY_SIZE(scheduler->stack_workers); i++)
        if (worker_busy(scheduler->stack_workers[i]))
            return true;
    return worker_busy(scheduler->admin_worker) || worker_busy(scheduler->user_worker) ||
           worker_busy(scheduler->closer);
}

void scheduler_submit(struct scheduler *scheduler, const struct user *user, struct task *task)
{
    if (user->admin)
        worker_submit(scheduler->admin_worker, task);
    else
        worker_submit_for(scheduler->user_worker, task, user->uid);
}

const struct cpuset *scheduler_online(struct scheduler *scheduler)
{
    if (!scheduler->hotplug.source)
        read_online(scheduler);
    return &scheduler->online;
}

/* Intel's driver lists only the CPUs that are online, so a plan may not know them all. */
struct cpuset scheduler_part_cpus(struct scheduler *scheduler, const struct part *part)
{
    struct cpuset cpus = *scheduler_online(scheduler), now;
    if (part->cpus && sysfs_cpus(&scheduler->plan_cache.machine.cores[part->core].pmu, &now) == 0)
        cpuset_unite(part->cpus, &now);
    if (part->cpus)
        cpuset_intersect(&cpus, part->cpus);
    return cpus;
}

/* Listens only while somebody cares, so that an idle daemon sleeps. */
int scheduler_observe_cpus(struct scheduler *scheduler, struct cpu_observer *observer)
{
    if (!scheduler->hotplug.source) {
        int r = hotplug_listen(&scheduler->hotplug, scheduler->scopes.loop);
        if (r < 0)
            return r;
        read_online(scheduler);
    }
    LIST_INSERT_HEAD(&scheduler->cpu_observers, observer, link);
    observer->observing = true;
    return 0;
}

void scheduler_unobserve_cpus(struct scheduler *scheduler, struct cpu_observer *observer)
{
    if (!observer->observing)
        return;
    observer->observing = false;
    LIST_REMOVE(observer, link);
    if (LIST_EMPTY(&scheduler->cpu_observers))
        hotplug_stop(&scheduler->hotplug);
}

void scheduler_keep(struct fdstore_entry *entry)
{
    int r = entry->note.size > 0 ? fdstore_add(&entry->name, &entry->note, &entry->fds) : 0;
    if (r < 0)
        journal_warning("some counters will not survive a restart: %s", strerror(-r));
    buffer_free(&entry->note);
    buffer_free(&entry->fds);
}

struct trimming {
    struct task task;
    struct fdstore_entry kept; /* open until the source closes, which comes later */
    struct buffer dropped;     /* of ints */
};

static void trimming_run(struct task *task)
{
    struct trimming *trimming = CONTAINER_OF(task, struct trimming, task);
    scheduler_keep(&trimming->kept);
    group_close((int *)trimming->dropped.data, trimming->dropped.size / sizeof(int));
    buffer_free(&trimming->dropped);
}

void source_take(struct source *source, const int *counters, size_t n, bool taken)
{
    bool changed = false;
    for (size_t i = 0; source->takers && i < n; i++) {
        if (counters[i] < 0)
            continue;
        unsigned *takers = &source->takers[part_group_of(source->part, (size_t)counters[i])];
        changed |= taken ? (*takers)++ == 0 : --*takers == 0;
    }
    if (!changed || source->pinned)
        return;
    multiplexer_touch(&source->scheduler->multiplexer);
    if (taken)
        multiplexer_settle(&source->scheduler->multiplexer);
}

void source_trim(struct source *source)
{
    if (source->takers)
        multiplexer_touch(&source->scheduler->multiplexer);
    if (source->pinned || source->scheduler->suspended || source->scope->kind == SCOPE_PROCESS ||
        !source->fds)
        return;
    struct trimming *trimming = NULL;
    size_t width = source->part->n_counters;
    for (size_t i = 0; i < source->n_rows; i++) {
        struct source_row *row = &source->rows[i];
        if (row->users > 0 || row->closed)
            continue;
        trimming = trimming ?: calloc(1, sizeof(*trimming));
        for (size_t c = 0; c < width; c++)
            buffer_add(&trimming->dropped, &(int){fd_take(&source->fds[i * width + c])},
                       sizeof(int));
        row->ended = row->closed = true;
        source->scheduler->n_descriptors -= width;
    }
    if (!trimming)
        return;
    trimming->task = (struct task){.run = trimming_run, .done = task_free};
    if (fdstore_available())
        trimming->kept = source_note_write(source);
    worker_submit(source->scheduler->closer, &trimming->task);
}

static void closing_run(struct task *task)
{
    struct source *source = CONTAINER_OF(task, struct source, closing);
    if (!source->pinned && !source->spent)
        fdstore_remove(&source->name);
    source_close(source);
}

static void closing_done(struct task *task)
{
    struct source *source = CONTAINER_OF(task, struct source, closing);
    if (source->spent)
        buffer_add(&source->scheduler->spent, &source->name, sizeof(source->name));
    scope_unref(source->scope);
    cached_plan_unref(source->cached_plan);
    free(source->takers);
    switches_free(source->switches);
    free(source);
}

/* Its last counts are only in memory until the next save. But counters that would compete for the
 * PMU must go now, and a disk that hangs must not fill the store. */
static bool can_wait_for_a_save(const struct source *source)
{
    return fdstore_available() &&
           (source->scope->gone || (source->scope->kind == SCOPE_CGROUP && !source->takers)) &&
           source->scheduler->spent.size < SPENT_MAX * sizeof(struct fdstore_name);
}

void source_unref(struct source *source)
{
    if (source && --source->references > 0)
        source_trim(source);
    else if (source)
        source->ops->release(source);
}

void scheduler_release(struct source *source)
{
    source->pinned = source->scheduler->suspended;
    source->spent = !source->pinned && can_wait_for_a_save(source);
    multiplexer_withdraw(&source->scheduler->multiplexer, source);
    LIST_REMOVE(source, link);
    source->scheduler->n_sources--;
    source->scheduler->n_descriptors -= source_descriptors(source);
    source->closing = (struct task){.run = closing_run, .done = closing_done};
    worker_submit(source->scheduler->closer, &source->closing);
}

static void enroll(struct source *source, struct cpuset *held)
{
    if (source_competes(source))
        source->takers = array_new(source->part->n_groups, sizeof(*source->takers));
    multiplexer_enroll(&source->scheduler->multiplexer, source, held);
    LIST_INSERT_HEAD(&source->scope->sources, source, link);
    source->scheduler->n_sources++;
}

struct source *scheduler_adopt(struct scheduler *scheduler, const struct fdstore_name *name,
                               const json_t *note, int *fds, size_t n_fds)
{
    struct source *source = malloc(sizeof(*source));
    *source = (struct source){.ops = scheduler->source_ops,
                              .scheduler = scheduler,
                              .name = *name,
                              .references = 1,
                              .pinned = true};
    if (source_note_read(source, &scheduler->scopes, note, fds, n_fds) < 0) {
        source_close(source);
        closing_done(&source->closing);
        return NULL;
    }
    scheduler->n_descriptors += source_descriptors(source);
    enroll(source, NULL);
    return source;
}

static bool has_cpus(const struct source *source, const struct cpuset *wanted)
{
    struct cpuset live = {0};
    for (size_t i = 0; !source->opening && i < source->n_rows; i++)
        if (!source->rows[i].ended)
            cpuset_add(&live, source->rows[i].cpu);
    CPUSET_FOREACH(cpu, wanted)
        if (!cpuset_has(source->opening ? &source->opening->cpus : &live, cpu))
            return false;
    return true;
}

static bool same_rights(const struct user *a, const struct user *b)
{
    return a->admin ? b->admin : !b->admin && a->uid == b->uid && a->gid == b->gid;
}

static bool serves(const struct source *source, const struct source_spec *spec)
{
    if (source->exclusive || spec->from_exec || spec->by_switch ||
        source->follows_tasks != !spec->cpus)
        return false;
    /* One that is being opened may yet fail on its user's quota, or wait in a slower queue. */
    if ((source->opening || spec->scope->kind == SCOPE_PROCESS) &&
        !same_rights(&source->user, &spec->user))
        return false;
    if (!source->opening && source->flaws)
        return false;
    if (source->part != spec->part &&
        multiplexer_is_oversized(&source->scheduler->multiplexer, source))
        return false;
    return part_serves(source->part, spec->part) && (!spec->cpus || has_cpus(source, spec->cpus));
}

static void opening_run(struct task *task)
{
    struct opening *opening = CONTAINER_OF(task, struct opening, task);
    uint64_t cpu_before = thread_cpu_ns();
    opening->result = opening->source->ops->open(opening->source, &opening->spec, &opening->error);
    if (opening->result < 0)
        source_close(opening->source);
    if (opening->result == 0 && fdstore_available() && !opening->source->switches) {
        struct fdstore_entry entry = source_note_write(opening->source);
        scheduler_keep(&entry);
    }
    opening->source->opening_cost_ns = thread_cpu_ns() - cpu_before;
}

static void opening_done(struct task *task)
{
    struct opening *opening = CONTAINER_OF(task, struct opening, task);
    struct source *source = opening->source;
    bool failed = opening->result < 0;
    /* What was lacking may belong to sources that were waiting to be closed: go in behind them. */
    if (failed && opening->error.kind == ERROR_RESOURCES && !opening->retried) {
        opening->retried = true;
        worker_submit(source->scheduler->closer, task);
        return;
    }

    source->opening = NULL;
    source->exclusive |= failed;
    source->scheduler->n_descriptors += source_descriptors(source);
    if (source->takers) {
        multiplexer_touch(&source->scheduler->multiplexer);
        multiplexer_settle(&source->scheduler->multiplexer);
    }
    for (struct claim *claim; (claim = LIST_FIRST(&opening->claims));) {
        claim_cancel(claim);
        source->references += !failed;
        claim->settled(claim, failed ? NULL : source, true, failed ? &opening->error : NULL);
    }
    source->pinned = false;
    source_unref(source);
    free(opening->topology);
    free(opening);
}

static struct source *start_opening(struct scheduler *scheduler, const struct source_spec *spec)
{
    struct source *source = malloc(sizeof(*source));
    struct opening *opening = malloc(sizeof(*opening));
    *source = (struct source){
        .ops = scheduler->source_ops,
        .scope = spec->scope,
        .part = spec->part,
        .cached_plan = spec->cached_plan,
        .awaited = &opening->cpus,
        .interval_ns = spec->interval_ns,
        .scheduler = scheduler,
        .opening = opening,
        .user = spec->user,
        .follows_tasks = !spec->cpus,
        .exclusive = spec->from_exec || spec->by_switch,
        .pinned = true,
        .name = fdstore_new_name(),
        .references = 1,
    };
    *opening = (struct opening){
        .task = {.run = opening_run, .done = opening_done}, .source = source, .spec = *spec};
    if (spec->cpus) {
        opening->cpus = *spec->cpus;
        opening->spec.cpus = &opening->cpus;
    }
    /* A copy, because hotplug changes the scheduler's own. */
    if (part_is_uncore(spec->part)) {
        opening->topology = malloc(sizeof(struct topology));
        *opening->topology = scheduler->topology;
    }
    if (spec->by_switch) {
        source->switches = switches_new(spec->part);
        source->part = &source->switches->part;
    }
    opening->spec.topology = opening->topology;
    opening->spec.held = &opening->held;
    scope_ref(spec->scope);
    cached_plan_ref(spec->cached_plan);
    enroll(source, &opening->held);
    scheduler_submit(scheduler, &spec->user, &opening->task);
    return source;
}

void scheduler_claim(struct scheduler *scheduler, const struct source_spec *spec,
                     struct claim *claim)
{
    struct source *source;
    LIST_FOREACH(source, &spec->scope->sources, link)
        if (serves(source, spec))
            break;
    if (source && spec->interval_ns && spec->interval_ns < (source->interval_ns ?: UINT64_MAX))
        source->interval_ns = spec->interval_ns;
    source = source ?: start_opening(scheduler, spec);
    if (source->opening) {
        LIST_INSERT_HEAD(&source->opening->claims, claim, link);
        claim->pending = true;
    } else {
        source->references++;
        claim->settled(claim, source, false, NULL);
    }
}

void claim_cancel(struct claim *claim)
{
    if (claim->pending)
        LIST_REMOVE(claim, link);
    claim->pending = false;
}
