#include "daemon/source/bpf/counter_set.h"

#include "daemon/base/journal.h"
#include "daemon/source/bpf/bpf_input.h"
#include "daemon/source/bpf/bpf_source.h"
#include "daemon/source/scheduler.h"
#include "daemon/source/source_note.h"
#include "util/clock.h"

#define COUNTER_SET_FORMAT 1

static struct cgroup_table *cgroup_table_of(const struct counter_set *counter_set)
{
    return &counter_set->scheduler->engine.cgroup_table;
}

void counter_set_learn(struct counter_set *counter_set)
{
    for (uint32_t cell;
         (cell = accounting_next_cell(counter_set->accounting)) != ACCOUNTING_NO_CELL;) {
        struct cgroup_entry *cgroup_entry =
            cgroup_table_add_cell(cgroup_table_of(counter_set), counter_set->accounting, cell);
        if (cgroup_entry)
            bpf_sources_add_cell(cgroup_entry, counter_set, cell);
    }
}

void counter_set_flush(struct counter_set *counter_set, int cpu)
{
    if (cpuset_has(&counter_set->flushed, cpu))
        return;
    cpuset_add(&counter_set->flushed, cpu);
    accounting_flush(counter_set->accounting, cpu);
}

void counter_set_refresh(struct counter_set *counter_set, uint64_t round)
{
    if (counter_set->round == round)
        return;
    counter_set->round = round;
    counter_set->flushed = (struct cpuset){0};
    struct accounting_usage usage;
    accounting_usage(counter_set->accounting, &usage);
    /* A task with no cell is nobody's row, and its loss shows only at a flush. */
    if (usage.refusing) {
        CPUSET_FOREACH(cpu, &counter_set->scheduler->online)
            if (accounting_owner(counter_set->accounting, cpu) == ACCOUNTING_NO_CELL)
                counter_set_flush(counter_set, cpu);
        accounting_usage(counter_set->accounting, &usage);
    }
    if (usage.loss_time > 0 && counter_set->loss_ns == 0)
        journal_warning("with %zu of the BPF engine's %zu cells in use, some cgroups get none and "
                        "go uncounted; raise bpf_cells in hpcd.conf",
                        usage.n_used, usage.n_cells);
    counter_set->loss_ns = usage.loss_time;
    counter_set->root_refused = usage.root_refused;
    counter_set->read_ns = monotonic_ns();
    counter_set_learn(counter_set);
}

/* One user's thousands of refused cgroups would make the accounting program suspect everybody's.
 * But a cgroup has gone without a cell only if that shows on a cell of one of its ancestors. */
uint64_t counter_set_loss_time(const struct counter_set *counter_set,
                               const struct cgroup_entry *cgroup_entry)
{
    uint64_t ns = accounting_loss_time(counter_set->accounting, cgroup_entry->id);
    if (ns == 0 || counter_set->root_refused || !accounting_has_shares(counter_set->accounting))
        return ns;
    bool reached_root = false;
    while ((cgroup_entry = cgroup_entry->parent)) {
        const struct cell_ref *refs = (const struct cell_ref *)cgroup_entry->cells.data;
        for (size_t i = 0; i < cgroup_entry->cells.size / sizeof(*refs); i++) {
            const struct accounting_cell *cell = accounting_cell(refs[i].accounting, refs[i].cell);
            if (refs[i].accounting == counter_set->accounting &&
                cell->flags & ACCOUNTING_CELL_CHILD_REFUSED)
                return ns;
            reached_root |= cell->depth == 0;
        }
    }
    return reached_root ? 0 : ns;
}

void counter_set_sum(struct counter_set *counter_set, const struct cgroup_entry *cgroup_entry,
                     const struct cpuset *cpus, struct reading *sums)
{
    size_t width = counter_set->part->n_counters;
    memset(sums, 0, width * sizeof(*sums));
    const struct cell_ref *refs = (const struct cell_ref *)cgroup_entry->cells.data;
    for (size_t i = 0; i < cgroup_entry->cells.size / sizeof(*refs); i++) {
        if (refs[i].accounting != counter_set->accounting ||
            (cpus &&
             !cpuset_has(cpus, (int)accounting_cell(counter_set->accounting, refs[i].cell)->cpu)))
            continue;
        struct reading readings[ACCOUNTING_COUNTERS_MAX];
        accounting_read(counter_set->accounting, refs[i].cell, readings);
        for (size_t c = 0; c < width; c++) {
            sums[c].value += readings[c].value;
            sums[c].enabled += readings[c].enabled;
            sums[c].running += readings[c].running;
        }
    }
}

uint64_t counter_set_rotation_ns(const struct counter_set *counter_set, int cpu, size_t counter)
{
    const struct bpf_input *bpf_input;
    LIST_FOREACH(bpf_input, &counter_set->bpf_inputs, link) {
        const struct mux_state *mux_state = bpf_input_turn(bpf_input, cpu, counter);
        if (mux_state)
            return mux_state->rotation_ns;
    }
    return 0;
}

static void write_entry(struct counter_set *counter_set, struct buffer *note, struct buffer *kept)
{
    int fds[ACCOUNTING_FDS_MAX];
    json_t *accounting;
    struct error error;
    int n = fdstore_available()
                ? accounting_descriptors(counter_set->accounting, fds, &accounting, &error)
                : 0;
    if (n < 0)
        journal_warning("some counters will not survive a restart: %s", error.text);
    if (n <= 0)
        return;
    json_t *bpf_inputs = json_array();
    const struct bpf_input *bpf_input;
    LIST_FOREACH(bpf_input, &counter_set->bpf_inputs, link)
        json_array_append_new(bpf_inputs, json_pack("[s, o]", bpf_input->source->name.text,
                                                    json_cpuset(&bpf_input->cpus)));
    json_auto_t *head = json_pack("{s:o, s:o, s:o}", "meter", accounting, "since_ns",
                                  json_u64(counter_set->since_ns), "inlets", bpf_inputs);
    buffer_printf(note, "{\"bank\":%d", COUNTER_SET_FORMAT);
    json_add_members(note, head);
    source_note_write_part(counter_set->part, note);
    buffer_add_text(note, "}");
    buffer_add(kept, fds, (size_t)n * sizeof(int));
}

/* Store entries on their way to the store. A reference to the counter set keeps their descriptors
 * open. */
struct storing {
    struct task task;
    struct counter_set *counter_set;
    struct {
        struct fdstore_name name;
        struct buffer note; /* empty if there is nothing to store */
        struct buffer fds;
    } ring, accounting;
};

static void storing_run(struct task *task)
{
    struct storing *storing = CONTAINER_OF(task, struct storing, task);
    if (storing->ring.note.size > 0)
        scheduler_keep(&storing->ring.name, &storing->ring.note, &storing->ring.fds);
    if (storing->accounting.note.size > 0)
        scheduler_keep(&storing->accounting.name, &storing->accounting.note,
                       &storing->accounting.fds);
}

static void storing_done(struct task *task)
{
    AUTO_FREE struct storing *storing = CONTAINER_OF(task, struct storing, task);
    struct counter_set *counter_set = storing->counter_set;
    buffer_free(&storing->ring.note);
    buffer_free(&storing->ring.fds);
    buffer_free(&storing->accounting.note);
    buffer_free(&storing->accounting.fds);
    counter_set->unstored = false;
    engine_check_refs(&counter_set->scheduler->engine);
    counter_set_unref(counter_set);
}

/* Takes `cgroup ring`, which may be NULL, and stores it too if the cgroup table has a use for it.
 */
static void store(struct counter_set *counter_set, struct cgroup_ring *cgroup_ring)
{
    struct storing model = {.task = {.run = storing_run, .done = storing_done},
                            .counter_set = counter_set};
    if (cgroup_ring)
        engine_take_cgroup_ring(&counter_set->scheduler->engine, cgroup_ring, &model.ring.note,
                                &model.ring.fds);
    if (counter_set->state == COUNTER_SET_READY)
        write_entry(counter_set, &model.accounting.note, &model.accounting.fds);
    model.ring.name = cgroup_table_of(counter_set)->name;
    model.accounting.name = counter_set->name;
    struct storing *storing = fdstore_available() ? malloc(sizeof(*storing)) : NULL;
    counter_set->unstored &= storing != NULL;
    if (!storing)
        return;
    *storing = model;
    counter_set->references++;
    worker_submit(counter_set->scheduler->admin_worker, &storing->task);
}

static int add_cpus(struct accounting *accounting, const struct buffer *ints, size_t width,
                    struct error *error)
{
    int r = ints->failed ? error_memory(error) : 0;
    const int *row = (const int *)ints->data;
    for (size_t at = 0; r == 0 && at < ints->size / sizeof(int); at += 1 + width)
        r = accounting_add_cpu(accounting, row[at], &row[at + 1], error);
    return r;
}

static void fail(struct counter_set *counter_set, const struct error *error)
{
    journal_warning("the kernel's cgroup counters take the BPF engine's place for '%.100s': %s",
                    counter_set->cached_plan->key.text, error->text);
    counter_set->state = COUNTER_SET_FAILED;
    struct bpf_input *bpf_input;
    LIST_FOREACH_SAFE(bpf_input, &counter_set->bpf_inputs, link)
        bpf_input_free(bpf_input);
}

/* An accounting program on its way through a worker. It holds a reference to the counter set. */
struct loading {
    struct task task;
    struct counter_set *counter_set;
    size_t n_cells;
    struct buffer ints;
    bool needs_cgroup_ring;
    struct cgroup_ring *cgroup_ring;
    struct accounting *accounting;
    int result;
    struct error error;
};

/* The ring comes first, so that it tells of every cgroup that the accounting program has seen
 * whole. */
static void loading_run(struct task *task)
{
    struct loading *loading = CONTAINER_OF(task, struct loading, task);
    const struct part *part = loading->counter_set->part;
    struct accounting_shape shape = {part->counters, part->n_counters, part->groups,
                                     part->n_groups};
    struct error *error = &loading->error;
    int r = loading->needs_cgroup_ring ? cgroup_ring_new(0, &loading->cgroup_ring, error) : 0;
    r = r ?: accounting_new(&shape, loading->n_cells, &loading->accounting, error)
            ?: add_cpus(loading->accounting, &loading->ints, part->n_counters, error);
    if (r < 0)
        accounting_free(TAKE(loading->accounting));
    loading->result = r;
}

static void loading_done(struct task *task)
{
    AUTO_FREE struct loading *loading = CONTAINER_OF(task, struct loading, task);
    struct counter_set *counter_set = loading->counter_set;
    struct engine *engine = &counter_set->scheduler->engine;
    buffer_free(&loading->ints);
    counter_set->accounting = loading->accounting;
    if (loading->result < 0) {
        fail(counter_set, &loading->error);
    } else {
        counter_set->state = COUNTER_SET_READY;
        counter_set->unstored = true;
        counter_set->since_ns = monotonic_ns();
        bpf_input_sync(LIST_FIRST(&counter_set->bpf_inputs));
    }
    store(counter_set, loading->cgroup_ring);
    counter_set_reconcile(counter_set);
    engine_check_refs(engine);
    counter_set_unref(counter_set);
}

static int load(struct counter_set *counter_set, const struct bpf_input *bpf_input,
                struct error *error)
{
    struct loading *loading = malloc(sizeof(*loading));
    if (!loading)
        return error_memory(error);
    *loading = (struct loading){
        .task = {.run = loading_run, .done = loading_done},
        .counter_set = counter_set,
        .n_cells = counter_set->scheduler->engine.n_cells,
        .needs_cgroup_ring = !cgroup_table_of(counter_set)->cgroup_ring,
    };
    bpf_input_list(bpf_input, &loading->ints);
    counter_set->references++;
    worker_submit(counter_set->scheduler->admin_worker, &loading->task);
    return 0;
}

static int extend(struct counter_set *counter_set, struct bpf_input *bpf_input, struct error *error)
{
    AUTO_BUFFER struct buffer ints = {0};
    bpf_input_list(bpf_input, &ints);
    int r = add_cpus(counter_set->accounting, &ints, counter_set->part->n_counters, error);
    if (r < 0) {
        CPUSET_FOREACH(cpu, &bpf_input->cpus)
            accounting_drop_cpu(counter_set->accounting, cpu);
        bpf_input_free(bpf_input);
        return r;
    }
    bpf_input_sync(bpf_input);
    store(counter_set, NULL);
    return 0;
}

static void on_settled(struct claim *claim, struct source *source, UNUSED bool fresh,
                       const struct error *error)
{
    struct counter_set *counter_set = CONTAINER_OF(claim, struct counter_set, claim);
    struct error own;
    struct bpf_input *bpf_input =
        source ? bpf_input_new(counter_set, source, &counter_set->claimed) : NULL;
    if (source && !bpf_input)
        error_memory(&own);
    bool whole = bpf_input && cpuset_count(&bpf_input->cpus) == cpuset_count(&counter_set->claimed);
    if (!error && (!bpf_input || (counter_set->state == COUNTER_SET_LOADING
                                      ? load(counter_set, bpf_input, &own)
                                      : extend(counter_set, bpf_input, &own)) < 0))
        error = &own;

    if (counter_set->state == COUNTER_SET_READY) {
        counter_set->lame = error != NULL;
        struct cpu_observer *observer;
        LIST_FOREACH_SAFE(observer, &counter_set->scheduler->cpu_observers, link)
            if (observer->accounted)
                observer->accounted(observer, counter_set, &counter_set->claimed,
                                    counter_set->claimed_ns, error);
        counter_set->bereft &= error != NULL;
        /* One that gave no row is offline again. */
        if (!error && whole)
            counter_set_reconcile(counter_set);
    } else if (error) {
        fail(counter_set, error);
        engine_check_refs(&counter_set->scheduler->engine);
    }
}

static void drop_cpu(struct counter_set *counter_set, int cpu)
{
    accounting_drop_cpu(counter_set->accounting, cpu);
    struct bpf_input *bpf_input;
    LIST_FOREACH_SAFE(bpf_input, &counter_set->bpf_inputs, link)
        bpf_input_drop_cpu(bpf_input, cpu);
}

static void claim(struct counter_set *counter_set, const struct cpuset *cpus)
{
    counter_set->claimed = *cpus;
    counter_set->claimed_ns = monotonic_ns();
    struct source_spec spec = {
        .scope = counter_set->system,
        .cached_plan = counter_set->cached_plan,
        .part = counter_set->part,
        .cpus = &counter_set->claimed,
        .user = user_self(),
        .max_descriptors = SIZE_MAX,
    };
    scheduler_claim(counter_set->scheduler, &spec, &counter_set->claim);
}

void counter_set_reconcile(struct counter_set *counter_set)
{
    if (counter_set->state != COUNTER_SET_READY || counter_set->claim.pending)
        return;
    struct cpuset cpus = scheduler_part_cpus(counter_set->scheduler, counter_set->part),
                  ended = {0};
    const struct bpf_input *bpf_input;
    LIST_FOREACH(bpf_input, &counter_set->bpf_inputs, link)
        for (size_t row = 0; row < bpf_input->source->n_rows; row++)
            if (bpf_input->source->rows[row].ended &&
                cpuset_has(&bpf_input->cpus, bpf_input->source->rows[row].cpu))
                cpuset_add(&ended, bpf_input->source->rows[row].cpu);
    CPUSET_FOREACH(cpu, &ended)
        drop_cpu(counter_set, cpu);
    LIST_FOREACH(bpf_input, &counter_set->bpf_inputs, link)
        cpuset_subtract(&cpus, &bpf_input->cpus);
    if (cpuset_count(&cpus) > 0)
        claim(counter_set, &cpus);
    else
        counter_set->lame = counter_set->bereft = false;
}

static void on_cpus_changed(struct cpu_observer *observer, int offline)
{
    struct counter_set *counter_set = CONTAINER_OF(observer, struct counter_set, cpu_observer);
    struct bpf_input *bpf_input;
    LIST_FOREACH(bpf_input, &counter_set->bpf_inputs, link)
        if (offline >= 0)
            source_end_cpu(bpf_input->source, offline);
    counter_set_reconcile(counter_set);
}

struct closing {
    struct task task;
    struct accounting *accounting;
    struct fdstore_name name;
    bool stays;
};

static void closing_run(struct task *task)
{
    struct closing *closing = CONTAINER_OF(task, struct closing, task);
    if (!closing->stays)
        fdstore_remove(&closing->name);
    accounting_free(closing->accounting);
}

static void closing_done(struct task *task)
{
    free(CONTAINER_OF(task, struct closing, task));
}

static void close_accounting(struct counter_set *counter_set)
{
    struct scheduler *scheduler = counter_set->scheduler;
    cgroup_table_forget_accounting(cgroup_table_of(counter_set), counter_set->accounting);
    struct closing model = {{.run = closing_run, .done = closing_done},
                            counter_set->accounting,
                            counter_set->name,
                            scheduler->suspended};
    struct closing *closing = malloc(sizeof(*closing));
    if (!closing) {
        closing_run(&model.task);
        return;
    }
    *closing = model;
    worker_submit(scheduler->closer, &closing->task);
}

void counter_set_unref(struct counter_set *counter_set)
{
    if (!counter_set || --counter_set->references > 0)
        return;
    claim_cancel(&counter_set->claim);
    scheduler_unobserve_cpus(counter_set->scheduler, &counter_set->cpu_observer);
    if (counter_set->accounting)
        close_accounting(counter_set);
    struct bpf_input *bpf_input;
    LIST_FOREACH_SAFE(bpf_input, &counter_set->bpf_inputs, link)
        bpf_input_free(bpf_input);
    LIST_REMOVE(counter_set, link);
    scope_unref(counter_set->system);
    cached_plan_unref(counter_set->cached_plan);
    free(counter_set);
}

/* Takes the reference to the plan, even on failure. */
static struct counter_set *create(struct scheduler *scheduler, struct cached_plan *cached_plan,
                                  const struct part *part, struct fdstore_name name)
{
    struct counter_set *counter_set = malloc(sizeof(*counter_set));
    if (!counter_set) {
        cached_plan_unref(cached_plan);
        return NULL;
    }
    *counter_set = (struct counter_set){
        .scheduler = scheduler,
        .cached_plan = cached_plan,
        .part = part,
        .name = name,
        .references = 1,
        .claim.settled = on_settled,
        .cpu_observer.changed = on_cpus_changed,
    };
    LIST_INSERT_HEAD(&scheduler->engine.counter_sets, counter_set, link);
    struct error error;
    if (scope_system(&scheduler->scopes, &counter_set->system, &error) < 0 ||
        scheduler_observe_cpus(scheduler, &counter_set->cpu_observer) < 0)
        counter_set_unref(TAKE(counter_set));
    return counter_set;
}

struct counter_set *counter_set_new(struct scheduler *scheduler, struct cached_plan *cached_plan,
                                    const struct part *part)
{
    struct counter_set *counter_set =
        create(scheduler, cached_plan_ref(cached_plan), part, fdstore_new_name());
    if (counter_set) {
        struct cpuset cpus = scheduler_part_cpus(counter_set->scheduler, counter_set->part);
        claim(counter_set, &cpus);
    }
    return counter_set;
}

struct counter_set *counter_set_adopt(struct scheduler *scheduler, const struct fdstore_name *name,
                                      const json_t *note, int *fds, size_t n_fds)
{
    struct cached_plan *cached_plan;
    if (json_get_u64(note, "bank") != COUNTER_SET_FORMAT ||
        source_note_read_cached_plan(note, &cached_plan) < 0)
        return NULL;
    struct counter_set *counter_set =
        create(scheduler, cached_plan, cached_plan->plan.parts, *name);
    struct error error;
    if (counter_set && accounting_adopt(json_object_get(note, "meter"), fds, n_fds,
                                        &counter_set->accounting, &error) < 0) {
        journal_warning("cannot take over the last daemon's BPF counters: %s", error.text);
        counter_set_unref(TAKE(counter_set));
    }
    if (counter_set) {
        counter_set->state = COUNTER_SET_READY;
        counter_set->since_ns = json_get_u64(note, "since_ns");
    }
    return counter_set;
}

void counter_set_reconnect(struct counter_set *counter_set, const json_t *note)
{
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(note, "inlets"), i, item) {
        const char *name = json_string_value(json_array_get(item, 0)) ?: "";
        struct source *source;
        LIST_FOREACH(source, &counter_set->system->sources, link)
            if (streq(source->name.text, name))
                break;
        struct cpuset cpus;
        if (!source || !part_covers(source->part, counter_set->part) ||
            cpuset_parse(json_string_value(json_array_get(item, 1)) ?: "", &cpus) < 0) {
            counter_set->bereft = true;
            continue;
        }
        /* Reading shows which CPUs have been offline meanwhile. */
        source_refresh(source, UINT64_MAX);
        source->references++;
        bpf_input_new(counter_set, source, &cpus);
    }
    counter_set_learn(counter_set);
}
