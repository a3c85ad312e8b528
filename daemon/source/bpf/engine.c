#include "daemon/source/bpf/engine.h"

#include <sys/stat.h>

#include "daemon/base/journal.h"
#include "daemon/source/bpf/bpf_source.h"
#include "daemon/source/scheduler.h"

#define FIRST_CGROUP_NAMESPACE 0xeffffffbU

_Static_assert(COUNTER_SET_EVENTS_MAX == ACCOUNTING_COUNTERS_MAX &&
                   ENGINE_DEPTH_MAX == ACCOUNTING_DEPTH_MAX &&
                   CGROUP_ENTRY_NAME_MAX == CGROUP_RING_PATH_SIZE - 2,
               "the interface states the programs' limits");

int engine_check_bpf(const struct cgroupfs *fs, struct error *error)
{
    struct stat namespace;
    if (!fs->mount || fs->legacy_perf)
        return error_set(error, ERROR_UNAVAILABLE,
                         "cgroups here are not counted through cgroup v2; see 'hpcctl doctor'");
    if (stat("/proc/self/ns/cgroup", &namespace) == 0 && namespace.st_ino != FIRST_CGROUP_NAMESPACE)
        return error_set(error, ERROR_UNAVAILABLE,
                         "hpcd is in a cgroup namespace, where the kernel's names for cgroups are "
                         "not its own; run it in the host's");
    return accounting_self_check(error);
}

/* A ring leaves the store by way of the worker that stores the next, so that it never holds two. */
struct retiring {
    struct task task;
    struct engine *engine;
    struct cgroup_ring *ring;
    struct fdstore_name name; /* to be removed from the store, unless it is empty */
};

static void retiring_unstore(struct task *task)
{
    struct retiring *retiring = CONTAINER_OF(task, struct retiring, task);
    if (*retiring->name.text)
        fdstore_remove(&retiring->name);
    retiring->ring = spares_keep_ring(&retiring->engine->spares, retiring->ring);
}

static void retiring_close(struct task *task)
{
    cgroup_ring_free(CONTAINER_OF(task, struct retiring, task)->ring);
}

static void retiring_unstored(struct task *task)
{
    *task = (struct task){.run = retiring_close, .done = task_free};
    worker_submit(CONTAINER_OF(task, struct retiring, task)->engine->scheduler->closer, task);
}

static void retire(struct engine *engine, struct cgroup_ring *ring, struct fdstore_name name)
{
    struct retiring *retiring = malloc(sizeof(*retiring));
    *retiring =
        (struct retiring){{.run = retiring_unstore, .done = retiring_unstored}, engine, ring, name};
    worker_submit(engine->scheduler->admin_worker, &retiring->task);
}

void engine_tidy(struct engine *engine)
{
    if (!engine->cgroup_table.cgroup_ring || !LIST_EMPTY(&engine->counter_sets))
        return;
    struct fdstore_name name =
        engine->scheduler->suspended ? (struct fdstore_name){0} : engine->cgroup_table.name;
    retire(engine, cgroup_feed_stop(&engine->cgroup_table), name);
}

static void start_cgroup_table(struct engine *engine, struct cgroup_ring *ring,
                               struct fdstore_name name)
{
    engine->cgroup_table.name = name;
    int r = cgroup_feed_start(&engine->cgroup_table, engine->scheduler->scopes.loop, ring);
    if (r < 0)
        journal_warning("short-lived cgroups will be noticed late: %s", strerror(-r));
}

void engine_take_cgroup_ring(struct engine *engine, struct cgroup_ring *ring,
                             struct fdstore_entry *entry)
{
    if (engine->cgroup_table.cgroup_ring) {
        retire(engine, ring, (struct fdstore_name){0});
        return;
    }
    start_cgroup_table(engine, ring, fdstore_new_name());
    if (!fdstore_available())
        return;
    int fds[CGROUP_RING_FDS];
    json_auto_t *outer = json_pack("{s:o}", "births", cgroup_ring_descriptors(ring, fds));
    entry->name = engine->cgroup_table.name;
    json_add(&entry->note, outer);
    buffer_add(&entry->fds, fds, sizeof(fds));
}

static size_t hardware_counters(const struct part *part)
{
    return part->n_counters - part->groups[0].n;
}

static bool lacks_shares(const struct counter_set *set)
{
    return set->accounting && !accounting_has_shares(set->accounting);
}

/* A counter set outlives those for whom it was made, so it is not lent where it would go on holding
 * counters that nobody reads. The oldest has seen the most cgroups whole, but one with no shares is
 * left to run out once discovery has moved on from it. */
static struct counter_set *find_counter_set(const struct engine *engine, const struct part *part,
                                            bool needs_shares, size_t *n_sets)
{
    struct counter_set *set, *found = NULL;
    *n_sets = 0;
    LIST_FOREACH(set, &engine->counter_sets, link) {
        *n_sets += set->state != COUNTER_SET_FAILED;
        bool same_cpus =
            part->cpus ? set->part->cpus && set->part->core == part->core : !set->part->cpus;
        if (lacks_shares(set) && (needs_shares || (found && set->standing == 0)))
            continue;
        if (set->state != COUNTER_SET_FAILED && same_cpus && part_serves(set->part, part) &&
            (set->standing > 0 || hardware_counters(set->part) == hardware_counters(part)))
            found = set;
    }
    return found;
}

static void release_counter_sets(struct engine_ref *ref)
{
    for (size_t p = 0; p < CORE_PMUS_MAX; p++) {
        if (ref->counter_sets[p])
            ref->counter_sets[p]->standing -= ref->standing;
        counter_set_unref(TAKE(ref->counter_sets[p]));
    }
}

/* It lets go of all its counter sets if one has failed. */
static bool must_wait(struct engine_ref *ref)
{
    bool loading = false, failed = false;
    for (size_t p = 0; p < CORE_PMUS_MAX && ref->counter_sets[p]; p++) {
        loading |=
            ref->counter_sets[p]->state == COUNTER_SET_LOADING || ref->counter_sets[p]->unstored;
        failed |= ref->counter_sets[p]->state == COUNTER_SET_FAILED;
    }
    if (failed)
        release_counter_sets(ref);
    return loading && !failed;
}

void engine_check_refs(struct engine *engine)
{
    /* From the start each time, because a callback may drop any engine reference. */
    for (struct engine_ref *ref = LIST_FIRST(&engine->pending); ref;) {
        if (must_wait(ref)) {
            ref = LIST_NEXT(ref, link);
            continue;
        }
        ref->pending = false;
        LIST_REMOVE(ref, link);
        for (size_t p = 0; p < CORE_PMUS_MAX && ref->counter_sets[p]; p++) {
            ref->cost_ns += ref->counter_sets[p]->cost_ns;
            ref->counter_sets[p]->cost_ns = 0;
        }
        if (ref->ready)
            ref->ready(ref);
        ref = LIST_FIRST(&engine->pending);
    }
}

static size_t count_cpu_parts(const struct plan *plan)
{
    size_t n = 0;
    while (n < plan->n_parts && !part_is_uncore(&plan->parts[n]))
        n++;
    return n;
}

static bool may_add_counter_set(const struct part *part, size_t n_sets)
{
    return n_sets < COUNTER_SETS_MAX && part->n_counters <= ACCOUNTING_COUNTERS_MAX &&
           part->n_groups <= ACCOUNTING_GROUPS_MAX;
}

static bool has_room(const struct engine *engine, const struct cached_plan *cached_plan)
{
    for (size_t p = 0, added = 0; p < count_cpu_parts(&cached_plan->plan); p++) {
        const struct part *part = &cached_plan->plan.parts[p];
        size_t n_sets;
        if (!find_counter_set(engine, part, false, &n_sets) &&
            !may_add_counter_set(part, n_sets + added++))
            return false;
    }
    return engine->bpf;
}

static void take(struct engine_ref *ref, struct cached_plan *cached_plan, const struct user *user)
{
    struct engine *engine = ref->engine;
    for (size_t p = 0; p < count_cpu_parts(&cached_plan->plan); p++) {
        const struct part *part = &cached_plan->plan.parts[p];
        size_t n_sets;
        struct counter_set *set = find_counter_set(engine, part, ref->needs_shares, &n_sets);
        if (set)
            set->references++;
        else if (user->admin && may_add_counter_set(part, n_sets))
            set = counter_set_new(engine->scheduler, cached_plan, part);
        if (!set) {
            release_counter_sets(ref);
            return;
        }
        set->standing += ref->standing;
        ref->counter_sets[p] = set;
    }
    ref->pending = must_wait(ref);
    if (ref->pending)
        LIST_INSERT_HEAD(&engine->pending, ref, link);
}

static uint64_t time_ns(const struct engine_ref *ref, uint64_t cgroup_id)
{
    const struct cgroup_entry *entry = cgroup_table_find(&ref->engine->cgroup_table, cgroup_id);
    uint64_t ns = 0;
    for (size_t p = 0; entry && p < CORE_PMUS_MAX && ref->counter_sets[p]; p++) {
        struct counter_set *set = ref->counter_sets[p];
        counter_set_refresh(set, set->scheduler->round);
        CELL_REFS_FOREACH(cell, entry)
            if (cell->accounting == set->accounting)
                counter_set_flush(set, (int)accounting_cell(cell->accounting, cell->cell)->cpu);
        struct reading sums[ACCOUNTING_COUNTERS_MAX];
        counter_set_sum(set, entry, NULL, sums);
        ns += sums->enabled;
    }
    return ns;
}

static json_t *save(const struct engine_ref *ref)
{
    json_t *names = json_array();
    for (size_t p = 0; p < CORE_PMUS_MAX && ref->counter_sets[p]; p++)
        json_array_append_new(names, json_string(ref->counter_sets[p]->name.text));
    return names;
}

static bool restore(struct engine *engine, struct engine_ref *ref, const struct plan *plan,
                    const json_t *saved)
{
    ref->engine = engine;
    size_t n = count_cpu_parts(plan);
    for (size_t p = 0; p < n; p++) {
        const char *name = json_string_value(json_array_get(saved, p)) ?: "";
        struct counter_set *set;
        LIST_FOREACH(set, &engine->counter_sets, link)
            if (streq(set->name.text, name))
                break;
        if (!set || !part_covers(set->part, &plan->parts[p])) {
            release_counter_sets(ref);
            return false;
        }
        set->references++;
        set->standing += ref->standing;
        ref->counter_sets[p] = set;
    }
    return ref->taken = true;
}

static bool adopt(struct engine *engine, const struct fdstore_name *name, json_t *note, int *fds,
                  size_t n_fds)
{
    const json_t *about = json_object_get(note, "births");
    struct cgroup_ring *ring;
    struct error error;
    if (about && !engine->cgroup_table.cgroup_ring &&
        cgroup_ring_adopt(about, fds, n_fds, &ring, &error) == 0) {
        start_cgroup_table(engine, ring, *name);
        return true;
    }
    return !about && counter_set_adopt(engine->scheduler, name, note, fds, n_fds);
}

void engine_end_adoption(struct engine *engine)
{
    struct counter_set *set;
    LIST_FOREACH_SAFE(set, &engine->counter_sets, link) {
        if (!set->adopted)
            continue;
        json_decref(TAKE(set->adopted));
        if (set->references > 1)
            counter_set_reconcile(set);
        counter_set_unref(set);
    }
}

static void reconnect(struct engine *engine, const json_t *table)
{
    /* Without the ring, nothing would say which cells are of cgroups that have gone. */
    if (!engine->cgroup_table.cgroup_ring) {
        engine_end_adoption(engine);
        return;
    }
    if (streq(json_get_text(table, "ring"), engine->cgroup_table.name.text)) {
        engine->cgroup_table.resumed = json_get_u64(table, "serial");
        engine->cgroup_table.serial = engine->cgroup_table.handled = engine->cgroup_table.resumed;
        engine->cgroup_table.lost = json_get_u64(table, "lost");
    }
    cgroup_table_learn(&engine->cgroup_table);
    struct counter_set *set;
    LIST_FOREACH(set, &engine->counter_sets, link)
        if (set->adopted)
            counter_set_reconnect(set);
}

static bool retry(struct counter_set *set)
{
    if (set->lacks_cpus)
        counter_set_reconcile(set);
    return !set->lacks_cpus;
}

static bool catch_up(struct engine *engine)
{
    cgroup_table_learn(&engine->cgroup_table);
    struct counter_set *set;
    LIST_FOREACH(set, &engine->counter_sets, link)
        if (set->state == COUNTER_SET_READY)
            counter_set_learn(set);
    return cgroup_feed_check_loss(&engine->cgroup_table, engine->scheduler->scopes.fs.fd);
}

static json_t *describe_counter_sets(const struct engine *engine)
{
    const struct cgroup_ring *ring = engine->cgroup_table.cgroup_ring;
    uint64_t programs = 0, cells = 0, used = 0, lost_ns = 0;
    uint64_t bytes = engine->spares.bytes + (ring ? cgroup_ring_bytes(ring) : 0);
    const struct counter_set *set;
    LIST_FOREACH(set, &engine->counter_sets, link) {
        struct accounting_usage usage = {0};
        if (set->state == COUNTER_SET_READY)
            accounting_usage(set->accounting, &usage);
        programs += set->state == COUNTER_SET_READY;
        bytes += usage.bytes;
        lost_ns += usage.lost_ns;
        if (usage.n_used >= used) {
            used = usage.n_used;
            cells = MAX(cells, usage.n_cells);
        }
    }
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "meters", json_u64(programs), "cgroups",
                     json_u64(engine->n_sources), "cells", json_u64(cells), "cells_used",
                     json_u64(used), "bytes", json_u64(bytes), "lost_ns", json_u64(lost_ns),
                     "lost_notices", json_u64(ring ? cgroup_ring_lost(ring) : 0));
}

static json_t *describe(const struct engine *engine, bool admin)
{
    return json_pack(
        "{s:s, s:o, s:b, s:o*}", "engine", engine->bpf ? "bpf" : "perf", "engine_reason",
        json_text(engine->why.text), "engine_fallback", engine->fell_back, "bpf",
        admin && (engine->bpf || engine->cgroup_table.cgroup_ring) ? describe_counter_sets(engine)
                                                                   : NULL);
}

static const struct engine_ops ops = {
    .take = take,
    .release = release_counter_sets,
    .has_room = has_room,
    .time_ns = time_ns,
    .save = save,
    .restore = restore,
    .open = bpf_source_open,
    .reopen = bpf_source_reopen,
    .retry = retry,
    .learn = cgroup_feed_learn,
    .lost = cgroup_feed_lost,
    .catch_up = catch_up,
    .sweep = cgroup_feed_sweep,
    .adopt = adopt,
    .reconnect = reconnect,
    .describe = describe,
};

int engine_choose(struct engine *engine, enum engine_choice choice, size_t n_cells,
                  struct error *error)
{
    engine->ops = &ops;
    engine->n_cells = n_cells;
    if (choice == ENGINE_PERF) {
        error_set(&engine->why, ERROR_UNAVAILABLE, "it was asked for");
        return 0;
    }
    engine->bpf = engine_check_bpf(&engine->scheduler->scopes.fs, &engine->why) == 0;
    engine->fell_back = !engine->bpf;
    if (engine->bpf)
        error_set(&engine->why, ERROR_UNAVAILABLE, "it loaded, and passed its self-check");
    if (engine->bpf || choice == ENGINE_AUTO)
        return 0;
    return error_set(error, ERROR_UNAVAILABLE,
                     "the BPF engine cannot run: %s; or use --engine auto", engine->why.text);
}
