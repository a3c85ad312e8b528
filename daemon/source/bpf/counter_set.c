#include "daemon/source/bpf/counter_set.h"

#include "daemon/base/journal.h"
#include "daemon/source/bpf/bpf_input.h"
#include "daemon/source/bpf/bpf_source.h"
#include "daemon/source/bpf/engine.h"
#include "daemon/source/scheduler.h"
#include "daemon/source/source_note.h"
#include "util/clock.h"
#include "util/json_write.h"

#define COUNTER_SET_FORMAT 1

static struct cgroup_table *cgroup_table_of(const struct counter_set *set)
{
    return &set->scheduler->engine.cgroup_table;
}

void counter_set_learn(struct counter_set *set)
{
    for (uint32_t cell; (cell = accounting_next_cell(set->accounting)) != ACCOUNTING_NO_CELL;) {
        struct cgroup_entry *entry =
            cgroup_feed_add_cell(cgroup_table_of(set), set->accounting, cell);
        bpf_sources_add_cell(entry, set, cell);
    }
}

void counter_set_flush(struct counter_set *set, int cpu)
{
    if (cpuset_has(&set->flushed, cpu))
        return;
    cpuset_add(&set->flushed, cpu);
    accounting_flush(set->accounting, cpu);
}

void counter_set_refresh(struct counter_set *set, uint64_t round)
{
    if (set->round == round)
        return;
    set->round = round;
    set->flushed = (struct cpuset){0};
    struct accounting_usage usage;
    accounting_usage(set->accounting, &usage);
    /* A task with no cell is nobody's row, and its loss shows only at a flush. */
    if (usage.refusing) {
        CPUSET_FOREACH(cpu, &set->scheduler->online)
            if (accounting_owner(set->accounting, cpu) == ACCOUNTING_NO_CELL)
                counter_set_flush(set, cpu);
        accounting_usage(set->accounting, &usage);
    }
    if (usage.loss_time > 0 && set->loss_ns == 0)
        journal_warning("with %zu of the BPF engine's %zu cells in use, some cgroups get none and "
                        "go uncounted; raise bpf_cells in hpcd.conf",
                        usage.n_used, usage.n_cells);
    set->loss_ns = usage.loss_time;
    set->root_refused = usage.root_refused;
    set->read_ns = monotonic_ns();
    counter_set_learn(set);
}

/* One user's thousands of refused cgroups would make the accounting program suspect everybody's.
 * But a cgroup has gone without a cell only if that shows on a cell of one of its ancestors. */
uint64_t counter_set_loss_time(const struct counter_set *set, const struct cgroup_entry *entry)
{
    uint64_t ns = accounting_loss_time(set->accounting, entry->id);
    if (ns == 0 || set->root_refused || !accounting_has_shares(set->accounting))
        return ns;
    bool reached_root = false;
    while ((entry = entry->parent)) {
        CELL_REFS_FOREACH(ref, entry) {
            const struct accounting_cell *cell = accounting_cell(ref->accounting, ref->cell);
            if (ref->accounting == set->accounting && cell->flags & ACCOUNTING_CELL_CHILD_REFUSED)
                return ns;
            reached_root |= cell->depth == 0;
        }
    }
    return reached_root ? 0 : ns;
}

void counter_set_sum(const struct counter_set *set, const struct cgroup_entry *entry,
                     const struct cpuset *cpus, struct reading *sums)
{
    size_t width = set->part->n_counters;
    memset(sums, 0, width * sizeof(*sums));
    CELL_REFS_FOREACH(ref, entry) {
        const struct accounting_cell *cell = accounting_cell(ref->accounting, ref->cell);
        if (ref->accounting != set->accounting || (cpus && !cpuset_has(cpus, (int)cell->cpu)))
            continue;
        struct reading readings[ACCOUNTING_COUNTERS_MAX];
        accounting_read(set->accounting, cell, readings);
        for (size_t c = 0; c < width; c++) {
            sums[c].value += readings[c].value;
            sums[c].enabled += readings[c].enabled;
            sums[c].running += readings[c].running;
        }
    }
}

static void write_entry(struct counter_set *set, struct fdstore_entry *entry)
{
    struct buffer *note = &entry->note;
    int fds[ACCOUNTING_FDS_MAX];
    json_t *accounting;
    struct error error;
    int n = accounting_descriptors(set->accounting, fds, &accounting, &error);
    if (n < 0) {
        journal_warning("some counters will not survive a restart: %s", error.text);
        return;
    }
    json_t *inputs = json_array();
    const struct bpf_input *input;
    LIST_FOREACH(input, &set->inputs, link)
        json_array_append_new(
            inputs, json_pack("[s, o]", input->source->name.text, json_cpuset(&input->cpus)));
    json_write_open(note, NULL, '{');
    json_write_u64(note, "bank", COUNTER_SET_FORMAT);
    json_write_value(note, "meter", accounting);
    json_write_u64(note, "since_ns", set->since_ns);
    json_write_value(note, "inlets", inputs);
    source_note_write_part(set->part, note);
    json_write_close(note, '}');
    entry->name = set->name;
    buffer_add(&entry->fds, fds, (size_t)n * sizeof(int));
}

/* Store entries on their way to the store. A reference to the counter set keeps their descriptors
 * open. */
struct storing {
    struct task task;
    struct counter_set *set;
    struct fdstore_entry ring, accounting;
    uint64_t cost_ns;
};

static void storing_run(struct task *task)
{
    struct storing *storing = CONTAINER_OF(task, struct storing, task);
    uint64_t before = thread_cpu_ns();
    scheduler_keep(&storing->ring);
    scheduler_keep(&storing->accounting);
    storing->cost_ns = thread_cpu_ns() - before;
}

static void storing_done(struct task *task)
{
    AUTO_FREE struct storing *storing = CONTAINER_OF(task, struct storing, task);
    struct counter_set *set = storing->set;
    set->cost_ns += storing->cost_ns;
    set->unstored = false;
    engine_check_refs(&set->scheduler->engine);
    counter_set_unref(set);
}

/* Takes the ring, which may be NULL, and stores it too if the cgroup table has a use for it. */
static void store(struct counter_set *set, struct cgroup_ring *ring)
{
    struct storing *storing = malloc(sizeof(*storing));
    *storing = (struct storing){.task = {.run = storing_run, .done = storing_done}, .set = set};
    if (ring)
        engine_take_cgroup_ring(&set->scheduler->engine, ring, &storing->ring);
    if (!fdstore_available()) {
        set->unstored = false;
        free(storing);
        return;
    }
    if (set->state == COUNTER_SET_READY)
        write_entry(set, &storing->accounting);
    set->references++;
    worker_submit(set->scheduler->admin_worker, &storing->task);
}

static int add_cpus(struct accounting *accounting, const struct buffer *ints, size_t width,
                    struct error *error)
{
    int r = 0;
    const int *row = (const int *)ints->data;
    for (size_t at = 0; r == 0 && at < ints->size / sizeof(int); at += 1 + width)
        r = accounting_add_cpu(accounting, row[at], &row[at + 1], error);
    return r;
}

static void fail(struct counter_set *set, const struct error *error)
{
    journal_warning("the kernel's cgroup counters take the BPF engine's place for '%.100s': %s",
                    set->cached_plan->key.text, error->text);
    set->state = COUNTER_SET_FAILED;
    struct bpf_input *input;
    LIST_FOREACH_SAFE(input, &set->inputs, link)
        bpf_input_free(input);
}

/* An accounting program on its way through a worker. It holds a reference to the counter set. */
struct loading {
    struct task task;
    struct counter_set *set;
    size_t n_cells;
    struct buffer ints;
    bool needs_cgroup_ring;
    struct cgroup_ring *ring;
    struct accounting *accounting;
    uint64_t cost_ns;
    int result;
    struct error error;
};

static int start_accounting(struct engine *engine, struct loading *loading)
{
    const struct part *part = loading->set->part;
    struct error *error = &loading->error;
    loading->accounting = spares_take_accounting(&engine->spares, part);
    if (loading->accounting) {
        if (add_cpus(loading->accounting, &loading->ints, part->n_counters, error) == 0)
            return 0;
        /* An older kernel attaches no program twice, and the store may still hold its links. */
        accounting_free(TAKE(loading->accounting));
    }
    return accounting_new(part, loading->n_cells, &loading->accounting, error)
               ?: add_cpus(loading->accounting, &loading->ints, part->n_counters, error);
}

/* The ring comes first, so that it tells of every cgroup that the accounting program has seen
 * whole. */
static void loading_run(struct task *task)
{
    struct loading *loading = CONTAINER_OF(task, struct loading, task);
    struct engine *engine = &loading->set->scheduler->engine;
    uint64_t before = thread_cpu_ns();
    int r = loading->needs_cgroup_ring
                ? spares_take_ring(&engine->spares, &loading->ring, &loading->error)
                : 0;
    r = r ?: start_accounting(engine, loading);
    if (r < 0)
        accounting_free(TAKE(loading->accounting));
    loading->result = r;
    loading->cost_ns = thread_cpu_ns() - before;
}

static void loading_done(struct task *task)
{
    AUTO_FREE struct loading *loading = CONTAINER_OF(task, struct loading, task);
    struct counter_set *set = loading->set;
    struct engine *engine = &set->scheduler->engine;
    buffer_free(&loading->ints);
    set->accounting = loading->accounting;
    set->cost_ns += loading->cost_ns;
    if (loading->result < 0) {
        fail(set, &loading->error);
    } else {
        set->state = COUNTER_SET_READY;
        set->unstored = true;
        set->since_ns = monotonic_ns();
        bpf_input_sync(LIST_FIRST(&set->inputs));
    }
    store(set, loading->ring);
    counter_set_reconcile(set);
    engine_check_refs(engine);
    counter_set_unref(set);
}

static void load(struct counter_set *set, const struct bpf_input *input)
{
    struct loading *loading = malloc(sizeof(*loading));
    *loading = (struct loading){
        .task = {.run = loading_run, .done = loading_done},
        .set = set,
        .n_cells = set->scheduler->engine.n_cells,
        .needs_cgroup_ring = !cgroup_table_of(set)->cgroup_ring,
    };
    bpf_input_list(input, &loading->ints);
    set->cost_ns += input->source->opening_cost_ns;
    input->source->opening_cost_ns = 0;
    set->references++;
    worker_submit(set->scheduler->admin_worker, &loading->task);
}

static int extend(struct counter_set *set, struct bpf_input *input, struct error *error)
{
    AUTO_BUFFER struct buffer ints = {0};
    bpf_input_list(input, &ints);
    int r = add_cpus(set->accounting, &ints, set->part->n_counters, error);
    if (r < 0) {
        CPUSET_FOREACH(cpu, &input->cpus)
            accounting_drop_cpu(set->accounting, cpu);
        bpf_input_free(input);
        return r;
    }
    bpf_input_sync(input);
    store(set, NULL);
    return 0;
}

static void on_settled(struct claim *claim, struct source *source, UNUSED bool fresh,
                       const struct error *error)
{
    struct counter_set *set = CONTAINER_OF(claim, struct counter_set, claim);
    struct error own;
    struct bpf_input *input = source ? bpf_input_new(set, source, &set->claimed) : NULL;
    bool whole = input && cpuset_count(&input->cpus) == cpuset_count(&set->claimed);
    if (input && set->state == COUNTER_SET_LOADING)
        load(set, input);
    else if (input && extend(set, input, &own) < 0)
        error = &own;

    if (set->state == COUNTER_SET_READY) {
        set->lacks_cpus = error != NULL;
        struct cpu_observer *observer;
        LIST_FOREACH_SAFE(observer, &set->scheduler->cpu_observers, link)
            if (observer->accounted)
                observer->accounted(observer, set, &set->claimed, set->claimed_ns,
                                    set->lost_sources ? FLAW_RESTART : FLAW_CPU_ADDED, error);
        set->lost_sources &= error != NULL;
        /* One that gave no row is offline again. */
        if (!error && whole)
            counter_set_reconcile(set);
    } else if (error) {
        fail(set, error);
        engine_check_refs(&set->scheduler->engine);
    }
}

static void drop_cpu(struct counter_set *set, int cpu)
{
    accounting_drop_cpu(set->accounting, cpu);
    struct bpf_input *input;
    LIST_FOREACH_SAFE(input, &set->inputs, link)
        bpf_input_drop_cpu(input, cpu);
}

static void claim(struct counter_set *set, const struct cpuset *cpus)
{
    set->claimed = *cpus;
    set->claimed_ns = monotonic_ns();
    struct source_spec spec = {
        .scope = set->system,
        .cached_plan = set->cached_plan,
        .part = set->part,
        .cpus = &set->claimed,
        .user = user_self(),
        .max_descriptors = SIZE_MAX,
    };
    scheduler_claim(set->scheduler, &spec, &set->claim);
}

void counter_set_reconcile(struct counter_set *set)
{
    if (set->state != COUNTER_SET_READY || set->claim.pending)
        return;
    struct cpuset cpus = scheduler_part_cpus(set->scheduler, set->part), ended = {0};
    const struct bpf_input *input;
    LIST_FOREACH(input, &set->inputs, link)
        for (size_t row = 0; row < input->source->n_rows; row++)
            if (input->source->rows[row].ended &&
                cpuset_has(&input->cpus, input->source->rows[row].cpu))
                cpuset_add(&ended, input->source->rows[row].cpu);
    CPUSET_FOREACH(cpu, &ended)
        drop_cpu(set, cpu);
    LIST_FOREACH(input, &set->inputs, link)
        cpuset_subtract(&cpus, &input->cpus);
    if (cpuset_count(&cpus) > 0)
        claim(set, &cpus);
    else
        set->lacks_cpus = set->lost_sources = false;
}

static void on_cpus_changed(struct cpu_observer *observer, int offline)
{
    struct counter_set *set = CONTAINER_OF(observer, struct counter_set, cpu_observer);
    struct bpf_input *input;
    LIST_FOREACH(input, &set->inputs, link)
        if (offline >= 0)
            input->source->ops->end_cpu(input->source, offline);
    counter_set_reconcile(set);
}

/* An accounting program on its way to being the spare one. What is left over goes to the closer. */
struct unloading {
    struct task task;
    struct scheduler *scheduler;
    size_t core;
    struct accounting *accounting;
    struct fdstore_name name;
    bool stays;
};

static void unloading_run(struct task *task)
{
    struct unloading *unloading = CONTAINER_OF(task, struct unloading, task);
    if (unloading->stays)
        return;
    fdstore_remove(&unloading->name);
    unloading->accounting = spares_keep_accounting(&unloading->scheduler->engine.spares,
                                                   unloading->core, unloading->accounting);
}

static void unloading_close(struct task *task)
{
    accounting_free(CONTAINER_OF(task, struct unloading, task)->accounting);
}

static void unloading_done(struct task *task)
{
    *task = (struct task){.run = unloading_close, .done = task_free};
    worker_submit(CONTAINER_OF(task, struct unloading, task)->scheduler->closer, task);
}

static void close_accounting(struct counter_set *set)
{
    struct scheduler *scheduler = set->scheduler;
    cgroup_feed_forget_accounting(cgroup_table_of(set), set->accounting);
    struct unloading *unloading = malloc(sizeof(*unloading));
    *unloading = (struct unloading){
        .task = {.run = unloading_run, .done = unloading_done},
        .scheduler = scheduler,
        .core = set->part->core,
        .accounting = set->accounting,
        .name = set->name,
        .stays = scheduler->suspended,
    };
    worker_submit(scheduler->admin_worker, &unloading->task);
}

void counter_set_unref(struct counter_set *set)
{
    if (!set || --set->references > 0)
        return;
    claim_cancel(&set->claim);
    scheduler_unobserve_cpus(set->scheduler, &set->cpu_observer);
    if (set->accounting)
        close_accounting(set);
    struct bpf_input *input;
    LIST_FOREACH_SAFE(input, &set->inputs, link)
        bpf_input_free(input);
    LIST_REMOVE(set, link);
    scope_unref(set->system);
    cached_plan_unref(set->cached_plan);
    free(set);
}

/* Takes the reference to the plan, even on failure. */
static struct counter_set *create(struct scheduler *scheduler, struct cached_plan *cached_plan,
                                  const struct part *part, struct fdstore_name name)
{
    struct counter_set *set = malloc(sizeof(*set));
    *set = (struct counter_set){
        .scheduler = scheduler,
        .cached_plan = cached_plan,
        .part = part,
        .system = scope_of_system(&scheduler->scopes),
        .name = name,
        .references = 1,
        .claim.settled = on_settled,
        .cpu_observer.changed = on_cpus_changed,
    };
    LIST_INSERT_HEAD(&scheduler->engine.counter_sets, set, link);
    if (scheduler_observe_cpus(scheduler, &set->cpu_observer) < 0)
        counter_set_unref(TAKE(set));
    return set;
}

struct counter_set *counter_set_new(struct scheduler *scheduler, struct cached_plan *cached_plan,
                                    const struct part *part)
{
    struct counter_set *set =
        create(scheduler, cached_plan_ref(cached_plan), part, fdstore_new_name());
    if (set) {
        struct cpuset cpus = scheduler_part_cpus(set->scheduler, set->part);
        claim(set, &cpus);
    }
    return set;
}

struct counter_set *counter_set_adopt(struct scheduler *scheduler, const struct fdstore_name *name,
                                      json_t *note, int *fds, size_t n_fds)
{
    struct cached_plan *cached_plan;
    if (json_get_u64(note, "bank") != COUNTER_SET_FORMAT ||
        source_note_read_cached_plan(note, &scheduler->plan_cache.machine, &cached_plan) < 0)
        return NULL;
    struct counter_set *set = create(scheduler, cached_plan, cached_plan->plan.parts, *name);
    struct error error;
    if (set && accounting_adopt(json_object_get(note, "meter"), fds, n_fds, &set->accounting,
                                &error) < 0) {
        journal_warning("cannot take over the last daemon's BPF counters: %s", error.text);
        counter_set_unref(TAKE(set));
    }
    if (set) {
        set->state = COUNTER_SET_READY;
        set->since_ns = json_get_u64(note, "since_ns");
        set->adopted = json_incref(note);
    }
    return set;
}

void counter_set_reconnect(struct counter_set *set)
{
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(set->adopted, "inlets"), i, item) {
        const char *name = json_string_value(json_array_get(item, 0)) ?: "";
        struct source *source;
        LIST_FOREACH(source, &set->system->sources, link)
            if (streq(source->name.text, name))
                break;
        struct cpuset cpus;
        if (!source || !part_covers(source->part, set->part) ||
            cpuset_parse(json_string_value(json_array_get(item, 1)) ?: "", &cpus) < 0) {
            set->lost_sources = true;
            continue;
        }
        /* Reading shows which CPUs have been offline meanwhile. */
        source_refresh(source, UINT64_MAX);
        source->references++;
        bpf_input_new(set, source, &cpus);
    }
    counter_set_learn(set);
}
