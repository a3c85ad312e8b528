#include "daemon/source/engine.h"

#include <sys/stat.h>

#include "daemon/journal.h"
#include "daemon/source/scheduler.h"

#define FIRST_CGROUP_NAMESPACE 0xeffffffbU

struct adoption {
    struct bank *bank;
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
    return meter_self_check(error);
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
    struct births *births;
    struct vault_name name; /* to be removed from the store, unless it is empty */
};

static void retiring_unstore(struct task *task)
{
    struct retiring *retiring = CONTAINER_OF(task, struct retiring, task);
    if (*retiring->name.text)
        vault_remove(&retiring->name);
}

static void retiring_close(struct task *task)
{
    births_free(CONTAINER_OF(task, struct retiring, task)->births);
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

static void retire(struct engine *engine, struct births *births, struct vault_name name)
{
    struct retiring model = {{.run = retiring_unstore, .done = retiring_unstored},
                             engine->scheduler->closer,
                             births,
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
    if (!engine->census.births || !LIST_EMPTY(&engine->banks))
        return;
    struct vault_name name =
        engine->scheduler->suspended ? (struct vault_name){0} : engine->census.name;
    retire(engine, census_stop(&engine->census), name);
}

static void start_census(struct engine *engine, struct births *births, struct vault_name name)
{
    engine->census.name = name;
    int r = census_start(&engine->census, engine->scheduler->scopes.loop, births);
    if (r < 0)
        journal_warning("short-lived cgroups will be noticed late: %s", strerror(-r));
}

void engine_take_births(struct engine *engine, struct births *births, struct buffer *note,
                        struct buffer *kept)
{
    if (engine->census.births) {
        retire(engine, births, (struct vault_name){0});
        return;
    }
    start_census(engine, births, vault_new_name());
    int fds[BIRTHS_FDS];
    json_t *inner;
    struct error error;
    if (!vault_available() || births_descriptors(births, fds, &inner, &error) < 0)
        return;
    json_auto_t *outer = json_pack("{s:o}", "births", inner);
    json_add(note, outer);
    buffer_add(kept, fds, sizeof(fds));
}

static size_t hardware_counters(const struct part *part)
{
    return part->n_counters - part->groups[0].n;
}

static bool lacks_shares(const struct bank *bank)
{
    return bank->meter && !meter_has_shares(bank->meter);
}

/* A bank outlives those for whom it was made, so it is not lent where it would go on holding
 * counters that nobody reads. The oldest has seen the most cgroups whole, but one with no shares is
 * left to run out once discovery has moved on from it. */
static struct bank *find_bank(const struct engine *engine, const struct part *part,
                              bool needs_shares, size_t *n_banks)
{
    struct bank *bank, *found = NULL;
    *n_banks = 0;
    LIST_FOREACH(bank, &engine->banks, link) {
        *n_banks += bank->state != BANK_FAILED;
        bool same_cpus =
            part->cpus ? bank->part->cpus && bank->part->core == part->core : !bank->part->cpus;
        if (lacks_shares(bank) && (needs_shares || (found && bank->standing == 0)))
            continue;
        if (bank->state != BANK_FAILED && same_cpus && part_serves(bank->part, part) &&
            (bank->standing > 0 || hardware_counters(bank->part) == hardware_counters(part)))
            found = bank;
    }
    return found;
}

static void release_banks(struct lease *lease)
{
    for (size_t p = 0; p < CORE_PMUS_MAX; p++) {
        if (lease->banks[p])
            lease->banks[p]->standing -= lease->standing;
        bank_unref(TAKE(lease->banks[p]));
    }
}

/* Returns whether it is still to wait. */
static bool review(struct lease *lease)
{
    bool loading = false, failed = false;
    for (size_t p = 0; p < CORE_PMUS_MAX && lease->banks[p]; p++) {
        loading |= lease->banks[p]->state == BANK_LOADING || lease->banks[p]->unstored;
        failed |= lease->banks[p]->state == BANK_FAILED;
    }
    if (failed)
        release_banks(lease);
    return loading && !failed;
}

void engine_review_leases(struct engine *engine)
{
    /* From the start each time, because a callback may drop any lease. */
    for (struct lease *lease = LIST_FIRST(&engine->pending); lease;) {
        if (review(lease)) {
            lease = LIST_NEXT(lease, link);
            continue;
        }
        lease->pending = false;
        LIST_REMOVE(lease, link);
        if (lease->ready)
            lease->ready(lease);
        lease = LIST_FIRST(&engine->pending);
    }
}

static size_t count_cpu_parts(const struct plan *plan)
{
    size_t n = 0;
    while (n < plan->n_parts && !part_is_uncore(&plan->parts[n]))
        n++;
    return n;
}

static bool may_add_bank(const struct part *part, size_t n_banks)
{
    return n_banks < BANKS_MAX && part->n_counters <= METER_COUNTERS_MAX &&
           part->n_groups <= METER_GROUPS_MAX;
}

bool engine_has_room(const struct engine *engine, const struct recipe *recipe)
{
    for (size_t p = 0, added = 0; p < count_cpu_parts(&recipe->plan); p++) {
        const struct part *part = &recipe->plan.parts[p];
        size_t n_banks;
        if (!find_bank(engine, part, false, &n_banks) && !may_add_bank(part, n_banks + added++))
            return false;
    }
    return engine->bpf;
}

void lease_take(struct engine *engine, struct lease *lease, struct recipe *recipe,
                const struct user *user)
{
    if (lease->taken)
        return;
    lease->taken = true;
    for (size_t p = 0; engine->bpf && p < count_cpu_parts(&recipe->plan); p++) {
        const struct part *part = &recipe->plan.parts[p];
        size_t n_banks;
        struct bank *bank = find_bank(engine, part, lease->needs_shares, &n_banks);
        if (bank)
            bank->references++;
        else if (user->admin && may_add_bank(part, n_banks))
            bank = bank_new(engine->scheduler, recipe, part);
        if (!bank) {
            release_banks(lease);
            return;
        }
        bank->standing += lease->standing;
        lease->banks[p] = bank;
    }
    lease->pending = review(lease);
    if (lease->pending)
        LIST_INSERT_HEAD(&engine->pending, lease, link);
}

void lease_drop(struct lease *lease)
{
    if (lease->pending)
        LIST_REMOVE(lease, link);
    release_banks(lease);
    lease->pending = lease->taken = false;
}

uint64_t lease_time_ns(const struct lease *lease, uint64_t cgroup_id)
{
    const struct resident *resident =
        census_find(&lease->banks[0]->scheduler->engine.census, cgroup_id);
    uint64_t ns = 0;
    for (size_t p = 0; resident && p < CORE_PMUS_MAX && lease->banks[p]; p++) {
        struct bank *bank = lease->banks[p];
        bank_refresh(bank, bank->scheduler->round);
        const struct cell_ref *refs = (const struct cell_ref *)resident->cells.data;
        for (size_t i = 0; i < resident->cells.size / sizeof(*refs); i++)
            if (refs[i].meter == bank->meter)
                bank_flush(bank, (int)meter_cell(bank->meter, refs[i].cell)->cpu);
        struct reading sums[METER_COUNTERS_MAX];
        bank_sum(bank, resident, NULL, sums);
        ns += sums->enabled;
    }
    return ns;
}

json_t *lease_save(const struct lease *lease)
{
    json_t *names = lease_is_live(lease) ? json_array() : NULL;
    for (size_t p = 0; names && p < CORE_PMUS_MAX && lease->banks[p]; p++)
        json_array_append_new(names, json_string(lease->banks[p]->name.text));
    return names;
}

bool lease_restore(struct engine *engine, struct lease *lease, const struct plan *plan,
                   const json_t *saved)
{
    size_t n = count_cpu_parts(plan);
    for (size_t p = 0; p < n; p++) {
        const char *name = json_string_value(json_array_get(saved, p)) ?: "";
        struct bank *bank;
        LIST_FOREACH(bank, &engine->banks, link)
            if (streq(bank->name.text, name))
                break;
        if (!bank || !part_covers(bank->part, &plan->parts[p])) {
            release_banks(lease);
            return false;
        }
        bank->references++;
        bank->standing += lease->standing;
        lease->banks[p] = bank;
    }
    return lease->taken = true;
}

bool engine_adopt(struct engine *engine, const struct vault_name *name, json_t *note, int *fds,
                  size_t n_fds)
{
    const json_t *ring = json_object_get(note, "births");
    struct births *births;
    struct error error;
    if (ring && !engine->census.births && births_adopt(ring, fds, n_fds, &births, &error) == 0) {
        start_census(engine, births, *name);
        return true;
    }
    if (ring || !buffer_reserve(&engine->adopted, sizeof(struct adoption)))
        return false;
    struct adoption adoption = {bank_adopt(engine->scheduler, name, note, fds, n_fds), note};
    if (adoption.bank) {
        json_incref(note);
        buffer_add(&engine->adopted, &adoption, sizeof(adoption));
    }
    return adoption.bank != NULL;
}

void engine_end_adoption(struct engine *engine)
{
    const struct adoption *all = (const struct adoption *)engine->adopted.data;
    for (size_t i = 0; i < engine->adopted.size / sizeof(*all); i++) {
        if (all[i].bank->references > 1)
            bank_reconcile(all[i].bank);
        bank_unref(all[i].bank);
        json_decref(all[i].note);
    }
    buffer_free(&engine->adopted);
}

void engine_reconnect(struct engine *engine, const json_t *census)
{
    /* Without the ring, nothing would say which cells are of cgroups that have gone. */
    if (!engine->census.births) {
        engine_end_adoption(engine);
        return;
    }
    if (streq(json_get_text(census, "ring"), engine->census.name.text)) {
        engine->census.resumed = json_get_u64(census, "serial");
        engine->census.serial = engine->census.handled = engine->census.resumed;
        engine->census.lost = json_get_u64(census, "lost");
    }
    census_learn(&engine->census);
    const struct adoption *all = (const struct adoption *)engine->adopted.data;
    for (size_t i = 0; i < engine->adopted.size / sizeof(*all); i++)
        bank_reconnect(all[i].bank, all[i].note);
}

json_t *engine_save_census(const struct engine *engine)
{
    const struct census *census = &engine->census;
    return json_pack("{s:s, s:s, s:o, s:o}", "type", "census", "ring", census->name.text, "serial",
                     json_u64(census->handled), "lost", json_u64(census->lost));
}

static json_t *describe_banks(const struct engine *engine)
{
    const struct births *births = engine->census.births;
    uint64_t meters = 0, cells = 0, used = 0, bytes = births ? births_bytes(births) : 0,
             lost_ns = 0;
    const struct bank *bank;
    LIST_FOREACH(bank, &engine->banks, link) {
        struct meter_usage usage = {0};
        if (bank->state == BANK_READY)
            meter_usage(bank->meter, &usage);
        meters += bank->state == BANK_READY;
        bytes += usage.bytes;
        lost_ns += usage.lost_ns;
        if (usage.n_used >= used) {
            used = usage.n_used;
            cells = MAX(cells, usage.n_cells);
        }
    }
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "meters", json_u64(meters), "cgroups",
                     json_u64(engine->n_views), "cells", json_u64(cells), "cells_used",
                     json_u64(used), "bytes", json_u64(bytes), "lost_ns", json_u64(lost_ns),
                     "lost_notices", json_u64(births ? births_lost(births) : 0));
}

json_t *engine_describe(const struct engine *engine, bool admin)
{
    return json_pack(
        "{s:s, s:o, s:b, s:o*}", "engine", engine->bpf ? "bpf" : "perf", "engine_reason",
        json_text(engine->why.text), "engine_fallback", engine->fell_back, "bpf",
        admin && (engine->bpf || engine->census.births) ? describe_banks(engine) : NULL);
}
