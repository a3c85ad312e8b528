#include "daemon/source/bpf/engine.h"

#include <sys/stat.h>

#include "daemon/base/journal.h"
#include "daemon/source/scheduler.h"

#define FIRST_CGROUP_NAMESPACE 0xeffffffbU

struct adoption {
    struct counter_set *counter_set;
    json_t *note;
};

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

int engine_choose(struct engine *engine, enum engine_choice choice, size_t n_cells,
                  struct error *error)
{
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

/* A ring leaves the store by way of the worker that stores the next, so that it never holds two. */
struct retiring {
    struct task task;
    struct worker *closer;
    struct cgroup_ring *cgroup_ring;
    struct fdstore_name name; /* to be removed from the store, unless it is empty */
};

static void retiring_unstore(struct task *task)
{
    struct retiring *retiring = CONTAINER_OF(task, struct retiring, task);
    if (*retiring->name.text)
        fdstore_remove(&retiring->name);
}

static void retiring_close(struct task *task)
{
    cgroup_ring_free(CONTAINER_OF(task, struct retiring, task)->cgroup_ring);
}

static void retiring_closed(struct task *task)
{
    free(CONTAINER_OF(task, struct retiring, task));
}

static void retiring_unstored(struct task *task)
{
    *task = (struct task){.run = retiring_close, .done = retiring_closed};
    worker_submit(CONTAINER_OF(task, struct retiring, task)->closer, task);
}

static void retire(struct engine *engine, struct cgroup_ring *cgroup_ring, struct fdstore_name name)
{
    struct retiring model = {{.run = retiring_unstore, .done = retiring_unstored},
                             engine->scheduler->closer,
                             cgroup_ring,
                             name};
    struct retiring *retiring = malloc(sizeof(*retiring));
    if (!retiring) {
        retiring_unstore(&model.task);
        retiring_close(&model.task);
        return;
    }
    *retiring = model;
    worker_submit(engine->scheduler->admin_worker, &retiring->task);
}

void engine_tidy(struct engine *engine)
{
    if (!engine->cgroup_table.cgroup_ring || !LIST_EMPTY(&engine->counter_sets))
        return;
    struct fdstore_name name =
        engine->scheduler->suspended ? (struct fdstore_name){0} : engine->cgroup_table.name;
    retire(engine, cgroup_table_stop(&engine->cgroup_table), name);
}

static void start_cgroup_table(struct engine *engine, struct cgroup_ring *cgroup_ring,
                               struct fdstore_name name)
{
    engine->cgroup_table.name = name;
    int r = cgroup_table_start(&engine->cgroup_table, engine->scheduler->scopes.loop, cgroup_ring);
    if (r < 0)
        journal_warning("short-lived cgroups will be noticed late: %s", strerror(-r));
}

void engine_take_cgroup_ring(struct engine *engine, struct cgroup_ring *cgroup_ring,
                             struct buffer *note, struct buffer *kept)
{
    if (engine->cgroup_table.cgroup_ring) {
        retire(engine, cgroup_ring, (struct fdstore_name){0});
        return;
    }
    start_cgroup_table(engine, cgroup_ring, fdstore_new_name());
    int fds[CGROUP_RING_FDS];
    json_t *inner;
    struct error error;
    if (!fdstore_available() || cgroup_ring_descriptors(cgroup_ring, fds, &inner, &error) < 0)
        return;
    json_auto_t *outer = json_pack("{s:o}", "births", inner);
    json_add(note, outer);
    buffer_add(kept, fds, sizeof(fds));
}

static size_t hardware_counters(const struct part *part)
{
    return part->n_counters - part->groups[0].n;
}

static bool lacks_shares(const struct counter_set *counter_set)
{
    return counter_set->accounting && !accounting_has_shares(counter_set->accounting);
}

/* A counter set outlives those for whom it was made, so it is not lent where it would go on holding
 * counters that nobody reads. The oldest has seen the most cgroups whole, but one with no shares is
 * left to run out once discovery has moved on from it. */
static struct counter_set *find_counter_set(const struct engine *engine, const struct part *part,
                                            bool needs_shares, size_t *n_counter_sets)
{
    struct counter_set *counter_set, *found = NULL;
    *n_counter_sets = 0;
    LIST_FOREACH(counter_set, &engine->counter_sets, link) {
        *n_counter_sets += counter_set->state != COUNTER_SET_FAILED;
        bool same_cpus = part->cpus
                             ? counter_set->part->cpus && counter_set->part->core == part->core
                             : !counter_set->part->cpus;
        if (lacks_shares(counter_set) && (needs_shares || (found && counter_set->standing == 0)))
            continue;
        if (counter_set->state != COUNTER_SET_FAILED && same_cpus &&
            part_serves(counter_set->part, part) &&
            (counter_set->standing > 0 ||
             hardware_counters(counter_set->part) == hardware_counters(part)))
            found = counter_set;
    }
    return found;
}

static void release_counter_sets(struct engine_ref *engine_ref)
{
    for (size_t p = 0; p < CORE_PMUS_MAX; p++) {
        if (engine_ref->counter_sets[p])
            engine_ref->counter_sets[p]->standing -= engine_ref->standing;
        counter_set_unref(TAKE(engine_ref->counter_sets[p]));
    }
}

/* Returns whether it is still to wait. */
static bool review(struct engine_ref *engine_ref)
{
    bool loading = false, failed = false;
    for (size_t p = 0; p < CORE_PMUS_MAX && engine_ref->counter_sets[p]; p++) {
        loading |= engine_ref->counter_sets[p]->state == COUNTER_SET_LOADING ||
                   engine_ref->counter_sets[p]->unstored;
        failed |= engine_ref->counter_sets[p]->state == COUNTER_SET_FAILED;
    }
    if (failed)
        release_counter_sets(engine_ref);
    return loading && !failed;
}

void engine_check_refs(struct engine *engine)
{
    /* From the start each time, because a callback may drop any engine reference. */
    for (struct engine_ref *engine_ref = LIST_FIRST(&engine->pending); engine_ref;) {
        if (review(engine_ref)) {
            engine_ref = LIST_NEXT(engine_ref, link);
            continue;
        }
        engine_ref->pending = false;
        LIST_REMOVE(engine_ref, link);
        if (engine_ref->ready)
            engine_ref->ready(engine_ref);
        engine_ref = LIST_FIRST(&engine->pending);
    }
}

static size_t count_cpu_parts(const struct plan *plan)
{
    size_t n = 0;
    while (n < plan->n_parts && !part_is_uncore(&plan->parts[n]))
        n++;
    return n;
}

static bool may_add_counter_set(const struct part *part, size_t n_counter_sets)
{
    return n_counter_sets < COUNTER_SETS_MAX && part->n_counters <= ACCOUNTING_COUNTERS_MAX &&
           part->n_groups <= ACCOUNTING_GROUPS_MAX;
}

bool engine_has_room(const struct engine *engine, const struct cached_plan *cached_plan)
{
    for (size_t p = 0, added = 0; p < count_cpu_parts(&cached_plan->plan); p++) {
        const struct part *part = &cached_plan->plan.parts[p];
        size_t n_counter_sets;
        if (!find_counter_set(engine, part, false, &n_counter_sets) &&
            !may_add_counter_set(part, n_counter_sets + added++))
            return false;
    }
    return engine->bpf;
}

void engine_ref_take(struct engine *engine, struct engine_ref *engine_ref,
                     struct cached_plan *cached_plan, const struct user *user)
{
    if (engine_ref->taken)
        return;
    engine_ref->taken = true;
    for (size_t p = 0; engine->bpf && p < count_cpu_parts(&cached_plan->plan); p++) {
        const struct part *part = &cached_plan->plan.parts[p];
        size_t n_counter_sets;
        struct counter_set *counter_set =
            find_counter_set(engine, part, engine_ref->needs_shares, &n_counter_sets);
        if (counter_set)
            counter_set->references++;
        else if (user->admin && may_add_counter_set(part, n_counter_sets))
            counter_set = counter_set_new(engine->scheduler, cached_plan, part);
        if (!counter_set) {
            release_counter_sets(engine_ref);
            return;
        }
        counter_set->standing += engine_ref->standing;
        engine_ref->counter_sets[p] = counter_set;
    }
    engine_ref->pending = review(engine_ref);
    if (engine_ref->pending)
        LIST_INSERT_HEAD(&engine->pending, engine_ref, link);
}

void engine_ref_drop(struct engine_ref *engine_ref)
{
    if (engine_ref->pending)
        LIST_REMOVE(engine_ref, link);
    release_counter_sets(engine_ref);
    engine_ref->pending = engine_ref->taken = false;
}

uint64_t engine_ref_time_ns(const struct engine_ref *engine_ref, uint64_t cgroup_id)
{
    const struct cgroup_entry *cgroup_entry =
        cgroup_table_find(&engine_ref->counter_sets[0]->scheduler->engine.cgroup_table, cgroup_id);
    uint64_t ns = 0;
    for (size_t p = 0; cgroup_entry && p < CORE_PMUS_MAX && engine_ref->counter_sets[p]; p++) {
        struct counter_set *counter_set = engine_ref->counter_sets[p];
        counter_set_refresh(counter_set, counter_set->scheduler->round);
        const struct cell_ref *refs = (const struct cell_ref *)cgroup_entry->cells.data;
        for (size_t i = 0; i < cgroup_entry->cells.size / sizeof(*refs); i++)
            if (refs[i].accounting == counter_set->accounting)
                counter_set_flush(counter_set,
                                  (int)accounting_cell(counter_set->accounting, refs[i].cell)->cpu);
        struct reading sums[ACCOUNTING_COUNTERS_MAX];
        counter_set_sum(counter_set, cgroup_entry, NULL, sums);
        ns += sums->enabled;
    }
    return ns;
}

json_t *engine_ref_save(const struct engine_ref *engine_ref)
{
    json_t *names = engine_ref_is_live(engine_ref) ? json_array() : NULL;
    for (size_t p = 0; names && p < CORE_PMUS_MAX && engine_ref->counter_sets[p]; p++)
        json_array_append_new(names, json_string(engine_ref->counter_sets[p]->name.text));
    return names;
}

bool engine_ref_restore(struct engine *engine, struct engine_ref *engine_ref,
                        const struct plan *plan, const json_t *saved)
{
    size_t n = count_cpu_parts(plan);
    for (size_t p = 0; p < n; p++) {
        const char *name = json_string_value(json_array_get(saved, p)) ?: "";
        struct counter_set *counter_set;
        LIST_FOREACH(counter_set, &engine->counter_sets, link)
            if (streq(counter_set->name.text, name))
                break;
        if (!counter_set || !part_covers(counter_set->part, &plan->parts[p])) {
            release_counter_sets(engine_ref);
            return false;
        }
        counter_set->references++;
        counter_set->standing += engine_ref->standing;
        engine_ref->counter_sets[p] = counter_set;
    }
    return engine_ref->taken = true;
}

bool engine_adopt(struct engine *engine, const struct fdstore_name *name, json_t *note, int *fds,
                  size_t n_fds)
{
    const json_t *ring = json_object_get(note, "births");
    struct cgroup_ring *cgroup_ring;
    struct error error;
    if (ring && !engine->cgroup_table.cgroup_ring &&
        cgroup_ring_adopt(ring, fds, n_fds, &cgroup_ring, &error) == 0) {
        start_cgroup_table(engine, cgroup_ring, *name);
        return true;
    }
    if (ring || !buffer_reserve(&engine->adopted, sizeof(struct adoption)))
        return false;
    struct adoption adoption = {counter_set_adopt(engine->scheduler, name, note, fds, n_fds), note};
    if (adoption.counter_set) {
        json_incref(note);
        buffer_add(&engine->adopted, &adoption, sizeof(adoption));
    }
    return adoption.counter_set != NULL;
}

void engine_end_adoption(struct engine *engine)
{
    const struct adoption *all = (const struct adoption *)engine->adopted.data;
    for (size_t i = 0; i < engine->adopted.size / sizeof(*all); i++) {
        if (all[i].counter_set->references > 1)
            counter_set_reconcile(all[i].counter_set);
        counter_set_unref(all[i].counter_set);
        json_decref(all[i].note);
    }
    buffer_free(&engine->adopted);
}

void engine_reconnect(struct engine *engine, const json_t *cgroup_table)
{
    /* Without the ring, nothing would say which cells are of cgroups that have gone. */
    if (!engine->cgroup_table.cgroup_ring) {
        engine_end_adoption(engine);
        return;
    }
    if (streq(json_get_text(cgroup_table, "ring"), engine->cgroup_table.name.text)) {
        engine->cgroup_table.resumed = json_get_u64(cgroup_table, "serial");
        engine->cgroup_table.serial = engine->cgroup_table.handled = engine->cgroup_table.resumed;
        engine->cgroup_table.lost = json_get_u64(cgroup_table, "lost");
    }
    cgroup_table_learn(&engine->cgroup_table);
    const struct adoption *all = (const struct adoption *)engine->adopted.data;
    for (size_t i = 0; i < engine->adopted.size / sizeof(*all); i++)
        counter_set_reconnect(all[i].counter_set, all[i].note);
}

json_t *engine_save_cgroup_table(const struct engine *engine)
{
    const struct cgroup_table *cgroup_table = &engine->cgroup_table;
    return json_pack("{s:s, s:s, s:o, s:o}", "type", "census", "ring", cgroup_table->name.text,
                     "serial", json_u64(cgroup_table->handled), "lost",
                     json_u64(cgroup_table->lost));
}

static json_t *describe_counter_sets(const struct engine *engine)
{
    const struct cgroup_ring *cgroup_ring = engine->cgroup_table.cgroup_ring;
    uint64_t accountings = 0, cells = 0, used = 0,
             bytes = cgroup_ring ? cgroup_ring_bytes(cgroup_ring) : 0, lost_ns = 0;
    const struct counter_set *counter_set;
    LIST_FOREACH(counter_set, &engine->counter_sets, link) {
        struct accounting_usage usage = {0};
        if (counter_set->state == COUNTER_SET_READY)
            accounting_usage(counter_set->accounting, &usage);
        accountings += counter_set->state == COUNTER_SET_READY;
        bytes += usage.bytes;
        lost_ns += usage.lost_ns;
        if (usage.n_used >= used) {
            used = usage.n_used;
            cells = MAX(cells, usage.n_cells);
        }
    }
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "meters", json_u64(accountings),
                     "cgroups", json_u64(engine->n_bpf_sources), "cells", json_u64(cells),
                     "cells_used", json_u64(used), "bytes", json_u64(bytes), "lost_ns",
                     json_u64(lost_ns), "lost_notices",
                     json_u64(cgroup_ring ? cgroup_ring_lost(cgroup_ring) : 0));
}

json_t *engine_describe(const struct engine *engine, bool admin)
{
    return json_pack(
        "{s:s, s:o, s:b, s:o*}", "engine", engine->bpf ? "bpf" : "perf", "engine_reason",
        json_text(engine->why.text), "engine_fallback", engine->fell_back, "bpf",
        admin && (engine->bpf || engine->cgroup_table.cgroup_ring) ? describe_counter_sets(engine)
                                                                   : NULL);
}
