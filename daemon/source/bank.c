#include "daemon/source/bank.h"

#include "daemon/journal.h"
#include "daemon/source/inlet.h"
#include "daemon/source/manifest.h"
#include "daemon/source/scheduler.h"
#include "daemon/source/view.h"
#include "util/clock.h"

#define BANK_FORMAT 1

static struct census *census_of(const struct bank *bank)
{
    return &bank->scheduler->engine.census;
}

void bank_learn(struct bank *bank)
{
    for (uint32_t cell; (cell = meter_next_cell(bank->meter)) != METER_NO_CELL;) {
        struct resident *resident = census_add_cell(census_of(bank), bank->meter, cell);
        if (resident)
            views_add_cell(resident, bank, cell);
    }
}

void bank_flush(struct bank *bank, int cpu)
{
    if (cpuset_has(&bank->flushed, cpu))
        return;
    cpuset_add(&bank->flushed, cpu);
    meter_flush(bank->meter, cpu);
}

void bank_refresh(struct bank *bank, uint64_t round)
{
    if (bank->round == round)
        return;
    bank->round = round;
    bank->flushed = (struct cpuset){0};
    struct meter_usage usage;
    meter_usage(bank->meter, &usage);
    /* A task with no cell is nobody's row, and its loss shows only at a flush. */
    if (usage.refusing) {
        CPUSET_FOREACH(cpu, &bank->scheduler->online)
            if (meter_owner(bank->meter, cpu) == METER_NO_CELL)
                bank_flush(bank, cpu);
        meter_usage(bank->meter, &usage);
    }
    if (usage.loss_time > 0 && bank->loss_ns == 0)
        journal_warning("with %zu of the BPF engine's %zu cells in use, some cgroups get none and "
                        "go uncounted; raise bpf_cells in hpcd.conf",
                        usage.n_used, usage.n_cells);
    bank->loss_ns = usage.loss_time;
    bank->root_refused = usage.root_refused;
    bank->read_ns = monotonic_ns();
    bank_learn(bank);
}

/* One user's thousands of refused cgroups would make the meter suspect everybody's. But a cgroup
 * has gone without a cell only if that shows on a cell of one of its ancestors. */
uint64_t bank_loss_time(const struct bank *bank, const struct resident *resident)
{
    uint64_t ns = meter_loss_time(bank->meter, resident->id);
    if (ns == 0 || bank->root_refused || !meter_has_shares(bank->meter))
        return ns;
    bool reached_root = false;
    while ((resident = resident->parent)) {
        const struct cell_ref *refs = (const struct cell_ref *)resident->cells.data;
        for (size_t i = 0; i < resident->cells.size / sizeof(*refs); i++) {
            const struct meter_cell *cell = meter_cell(refs[i].meter, refs[i].cell);
            if (refs[i].meter == bank->meter && cell->flags & METER_CELL_CHILD_REFUSED)
                return ns;
            reached_root |= cell->depth == 0;
        }
    }
    return reached_root ? 0 : ns;
}

void bank_sum(struct bank *bank, const struct resident *resident, const struct cpuset *cpus,
              struct reading *sums)
{
    size_t width = bank->part->n_counters;
    memset(sums, 0, width * sizeof(*sums));
    const struct cell_ref *refs = (const struct cell_ref *)resident->cells.data;
    for (size_t i = 0; i < resident->cells.size / sizeof(*refs); i++) {
        if (refs[i].meter != bank->meter ||
            (cpus && !cpuset_has(cpus, (int)meter_cell(bank->meter, refs[i].cell)->cpu)))
            continue;
        struct reading readings[METER_COUNTERS_MAX];
        meter_read(bank->meter, refs[i].cell, readings);
        for (size_t c = 0; c < width; c++) {
            sums[c].value += readings[c].value;
            sums[c].enabled += readings[c].enabled;
            sums[c].running += readings[c].running;
        }
    }
}

uint64_t bank_rotation_ns(const struct bank *bank, int cpu, size_t counter)
{
    const struct inlet *inlet;
    LIST_FOREACH(inlet, &bank->inlets, link) {
        const struct turn *turn = inlet_turn(inlet, cpu, counter);
        if (turn)
            return turn->rotation_ns;
    }
    return 0;
}

static void write_vault(struct bank *bank, struct buffer *note, struct buffer *kept)
{
    int fds[METER_FDS_MAX];
    json_t *meter;
    struct error error;
    int n = vault_available() ? meter_descriptors(bank->meter, fds, &meter, &error) : 0;
    if (n < 0)
        journal_warning("some counters will not survive a restart: %s", error.text);
    if (n <= 0)
        return;
    json_t *inlets = json_array();
    const struct inlet *inlet;
    LIST_FOREACH(inlet, &bank->inlets, link)
        json_array_append_new(
            inlets, json_pack("[s, o]", inlet->source->name.text, json_cpuset(&inlet->cpus)));
    json_auto_t *head = json_pack("{s:o, s:o, s:o}", "meter", meter, "since_ns",
                                  json_u64(bank->since_ns), "inlets", inlets);
    buffer_printf(note, "{\"bank\":%d", BANK_FORMAT);
    json_add_members(note, head);
    manifest_write_part(bank->part, note);
    buffer_add_text(note, "}");
    buffer_add(kept, fds, (size_t)n * sizeof(int));
}

/* Vaults on their way to the store. A reference to the bank keeps their descriptors open. */
struct storing {
    struct task task;
    struct bank *bank;
    struct {
        struct vault_name name;
        struct buffer note; /* empty if there is nothing to store */
        struct buffer fds;
    } ring, meter;
};

static void storing_run(struct task *task)
{
    struct storing *storing = CONTAINER_OF(task, struct storing, task);
    if (storing->ring.note.size > 0)
        scheduler_keep(&storing->ring.name, &storing->ring.note, &storing->ring.fds);
    if (storing->meter.note.size > 0)
        scheduler_keep(&storing->meter.name, &storing->meter.note, &storing->meter.fds);
}

static void storing_done(struct task *task)
{
    AUTO_FREE struct storing *storing = CONTAINER_OF(task, struct storing, task);
    struct bank *bank = storing->bank;
    buffer_free(&storing->ring.note);
    buffer_free(&storing->ring.fds);
    buffer_free(&storing->meter.note);
    buffer_free(&storing->meter.fds);
    bank->unstored = false;
    engine_review_leases(&bank->scheduler->engine);
    bank_unref(bank);
}

/* Takes `births`, which may be NULL, and stores it too if the census has a use for it. */
static void store(struct bank *bank, struct births *births)
{
    struct storing model = {.task = {.run = storing_run, .done = storing_done}, .bank = bank};
    if (births)
        engine_take_births(&bank->scheduler->engine, births, &model.ring.note, &model.ring.fds);
    if (bank->state == BANK_READY)
        write_vault(bank, &model.meter.note, &model.meter.fds);
    model.ring.name = census_of(bank)->name;
    model.meter.name = bank->name;
    struct storing *storing = vault_available() ? malloc(sizeof(*storing)) : NULL;
    bank->unstored &= storing != NULL;
    if (!storing)
        return;
    *storing = model;
    bank->references++;
    worker_submit(bank->scheduler->admin_worker, &storing->task);
}

static int add_cpus(struct meter *meter, const struct buffer *ints, size_t width,
                    struct error *error)
{
    int r = ints->failed ? error_memory(error) : 0;
    const int *row = (const int *)ints->data;
    for (size_t at = 0; r == 0 && at < ints->size / sizeof(int); at += 1 + width)
        r = meter_add_cpu(meter, row[at], &row[at + 1], error);
    return r;
}

static void fail(struct bank *bank, const struct error *error)
{
    journal_warning("the kernel's cgroup counters take the BPF engine's place for '%.100s': %s",
                    bank->recipe->key.text, error->text);
    bank->state = BANK_FAILED;
    struct inlet *inlet;
    LIST_FOREACH_SAFE(inlet, &bank->inlets, link)
        inlet_free(inlet);
}

/* A meter on its way through a worker. It holds a reference to the bank. */
struct loading {
    struct task task;
    struct bank *bank;
    size_t n_cells;
    struct buffer ints;
    bool needs_births;
    struct births *births;
    struct meter *meter;
    int result;
    struct error error;
};

/* The ring comes first, so that it tells of every cgroup that the meter has seen whole. */
static void loading_run(struct task *task)
{
    struct loading *loading = CONTAINER_OF(task, struct loading, task);
    const struct part *part = loading->bank->part;
    struct meter_shape shape = {part->counters, part->n_counters, part->groups, part->n_groups};
    struct error *error = &loading->error;
    int r = loading->needs_births ? births_new(0, &loading->births, error) : 0;
    r = r ?: meter_new(&shape, loading->n_cells, &loading->meter, error)
            ?: add_cpus(loading->meter, &loading->ints, part->n_counters, error);
    if (r < 0)
        meter_free(TAKE(loading->meter));
    loading->result = r;
}

static void loading_done(struct task *task)
{
    AUTO_FREE struct loading *loading = CONTAINER_OF(task, struct loading, task);
    struct bank *bank = loading->bank;
    struct engine *engine = &bank->scheduler->engine;
    buffer_free(&loading->ints);
    bank->meter = loading->meter;
    if (loading->result < 0) {
        fail(bank, &loading->error);
    } else {
        bank->state = BANK_READY;
        bank->unstored = true;
        bank->since_ns = monotonic_ns();
        inlet_sync(LIST_FIRST(&bank->inlets));
    }
    store(bank, loading->births);
    bank_reconcile(bank);
    engine_review_leases(engine);
    bank_unref(bank);
}

static int load(struct bank *bank, const struct inlet *inlet, struct error *error)
{
    struct loading *loading = malloc(sizeof(*loading));
    if (!loading)
        return error_memory(error);
    *loading = (struct loading){
        .task = {.run = loading_run, .done = loading_done},
        .bank = bank,
        .n_cells = bank->scheduler->engine.n_cells,
        .needs_births = !census_of(bank)->births,
    };
    inlet_list(inlet, &loading->ints);
    bank->references++;
    worker_submit(bank->scheduler->admin_worker, &loading->task);
    return 0;
}

static int extend(struct bank *bank, struct inlet *inlet, struct error *error)
{
    AUTO_BUFFER struct buffer ints = {0};
    inlet_list(inlet, &ints);
    int r = add_cpus(bank->meter, &ints, bank->part->n_counters, error);
    if (r < 0) {
        CPUSET_FOREACH(cpu, &inlet->cpus)
            meter_drop_cpu(bank->meter, cpu);
        inlet_free(inlet);
        return r;
    }
    inlet_sync(inlet);
    store(bank, NULL);
    return 0;
}

static void on_settled(struct claim *claim, struct source *source, UNUSED bool fresh,
                       const struct error *error)
{
    struct bank *bank = CONTAINER_OF(claim, struct bank, claim);
    struct error own;
    struct inlet *inlet = source ? inlet_new(bank, source, &bank->claimed) : NULL;
    if (source && !inlet)
        error_memory(&own);
    bool whole = inlet && cpuset_count(&inlet->cpus) == cpuset_count(&bank->claimed);
    if (!error && (!inlet || (bank->state == BANK_LOADING ? load(bank, inlet, &own)
                                                          : extend(bank, inlet, &own)) < 0))
        error = &own;

    if (bank->state == BANK_READY) {
        bank->lame = error != NULL;
        struct cpu_observer *observer;
        LIST_FOREACH_SAFE(observer, &bank->scheduler->cpu_observers, link)
            if (observer->metered)
                observer->metered(observer, bank, &bank->claimed, bank->claimed_ns, error);
        bank->bereft &= error != NULL;
        /* One that gave no row is offline again. */
        if (!error && whole)
            bank_reconcile(bank);
    } else if (error) {
        fail(bank, error);
        engine_review_leases(&bank->scheduler->engine);
    }
}

static void drop_cpu(struct bank *bank, int cpu)
{
    meter_drop_cpu(bank->meter, cpu);
    struct inlet *inlet;
    LIST_FOREACH_SAFE(inlet, &bank->inlets, link)
        inlet_drop_cpu(inlet, cpu);
}

static void claim(struct bank *bank, const struct cpuset *cpus)
{
    bank->claimed = *cpus;
    bank->claimed_ns = monotonic_ns();
    struct source_spec spec = {
        .scope = bank->system,
        .recipe = bank->recipe,
        .part = bank->part,
        .cpus = &bank->claimed,
        .user = user_self(),
        .max_descriptors = SIZE_MAX,
    };
    scheduler_claim(bank->scheduler, &spec, &bank->claim);
}

void bank_reconcile(struct bank *bank)
{
    if (bank->state != BANK_READY || bank->claim.pending)
        return;
    struct cpuset cpus = scheduler_part_cpus(bank->scheduler, bank->part), ended = {0};
    const struct inlet *inlet;
    LIST_FOREACH(inlet, &bank->inlets, link)
        for (size_t row = 0; row < inlet->source->n_rows; row++)
            if (inlet->source->rows[row].ended &&
                cpuset_has(&inlet->cpus, inlet->source->rows[row].cpu))
                cpuset_add(&ended, inlet->source->rows[row].cpu);
    CPUSET_FOREACH(cpu, &ended)
        drop_cpu(bank, cpu);
    LIST_FOREACH(inlet, &bank->inlets, link)
        cpuset_subtract(&cpus, &inlet->cpus);
    if (cpuset_count(&cpus) > 0)
        claim(bank, &cpus);
    else
        bank->lame = bank->bereft = false;
}

static void on_cpus_changed(struct cpu_observer *observer, int offline)
{
    struct bank *bank = CONTAINER_OF(observer, struct bank, cpu_observer);
    struct inlet *inlet;
    LIST_FOREACH(inlet, &bank->inlets, link)
        if (offline >= 0)
            source_end_cpu(inlet->source, offline);
    bank_reconcile(bank);
}

struct closing {
    struct task task;
    struct meter *meter;
    struct vault_name name;
    bool stays;
};

static void closing_run(struct task *task)
{
    struct closing *closing = CONTAINER_OF(task, struct closing, task);
    if (!closing->stays)
        vault_remove(&closing->name);
    meter_free(closing->meter);
}

static void closing_done(struct task *task)
{
    free(CONTAINER_OF(task, struct closing, task));
}

static void close_meter(struct bank *bank)
{
    struct scheduler *scheduler = bank->scheduler;
    census_forget_meter(census_of(bank), bank->meter);
    struct closing model = {
        {.run = closing_run, .done = closing_done}, bank->meter, bank->name, scheduler->suspended};
    struct closing *closing = malloc(sizeof(*closing));
    if (!closing) {
        closing_run(&model.task);
        return;
    }
    *closing = model;
    worker_submit(scheduler->closer, &closing->task);
}

void bank_unref(struct bank *bank)
{
    if (!bank || --bank->references > 0)
        return;
    claim_cancel(&bank->claim);
    scheduler_unobserve_cpus(bank->scheduler, &bank->cpu_observer);
    if (bank->meter)
        close_meter(bank);
    struct inlet *inlet;
    LIST_FOREACH_SAFE(inlet, &bank->inlets, link)
        inlet_free(inlet);
    LIST_REMOVE(bank, link);
    scope_unref(bank->system);
    recipe_unref(bank->recipe);
    free(bank);
}

/* Takes the reference to the recipe, even on failure. */
static struct bank *create(struct scheduler *scheduler, struct recipe *recipe,
                           const struct part *part, struct vault_name name)
{
    struct bank *bank = malloc(sizeof(*bank));
    if (!bank) {
        recipe_unref(recipe);
        return NULL;
    }
    *bank = (struct bank){
        .scheduler = scheduler,
        .recipe = recipe,
        .part = part,
        .name = name,
        .references = 1,
        .claim.settled = on_settled,
        .cpu_observer.changed = on_cpus_changed,
    };
    LIST_INSERT_HEAD(&scheduler->engine.banks, bank, link);
    struct error error;
    if (scope_system(&scheduler->scopes, &bank->system, &error) < 0 ||
        scheduler_observe_cpus(scheduler, &bank->cpu_observer) < 0)
        bank_unref(TAKE(bank));
    return bank;
}

struct bank *bank_new(struct scheduler *scheduler, struct recipe *recipe, const struct part *part)
{
    struct bank *bank = create(scheduler, recipe_ref(recipe), part, vault_new_name());
    if (bank) {
        struct cpuset cpus = scheduler_part_cpus(bank->scheduler, bank->part);
        claim(bank, &cpus);
    }
    return bank;
}

struct bank *bank_adopt(struct scheduler *scheduler, const struct vault_name *name,
                        const json_t *note, int *fds, size_t n_fds)
{
    struct recipe *recipe;
    if (json_get_u64(note, "bank") != BANK_FORMAT || manifest_read_recipe(note, &recipe) < 0)
        return NULL;
    struct bank *bank = create(scheduler, recipe, recipe->plan.parts, *name);
    struct error error;
    if (bank && meter_adopt(json_object_get(note, "meter"), fds, n_fds, &bank->meter, &error) < 0) {
        journal_warning("cannot take over the last daemon's BPF counters: %s", error.text);
        bank_unref(TAKE(bank));
    }
    if (bank) {
        bank->state = BANK_READY;
        bank->since_ns = json_get_u64(note, "since_ns");
    }
    return bank;
}

void bank_reconnect(struct bank *bank, const json_t *note)
{
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(note, "inlets"), i, item) {
        const char *name = json_string_value(json_array_get(item, 0)) ?: "";
        struct source *source;
        LIST_FOREACH(source, &bank->system->sources, link)
            if (streq(source->name.text, name))
                break;
        struct cpuset cpus;
        if (!source || !part_covers(source->part, bank->part) ||
            cpuset_parse(json_string_value(json_array_get(item, 1)) ?: "", &cpus) < 0) {
            bank->bereft = true;
            continue;
        }
        /* Reading shows which CPUs have been offline meanwhile. */
        source_refresh(source, UINT64_MAX);
        source->references++;
        inlet_new(bank, source, &cpus);
    }
    bank_learn(bank);
}
