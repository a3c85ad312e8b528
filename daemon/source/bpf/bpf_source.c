#include "daemon/source/bpf/bpf_source.h"

#include "daemon/source/scheduler.h"
#include "util/clock.h"

static bool grow(void *array, size_t n, size_t size)
{
    char *more = reallocarray(*(void **)array, n + 1, size);
    if (!more)
        return false;
    memset(more + n * size, 0, size);
    *(void **)array = more;
    return true;
}

static void add_row(struct source *source, uint32_t cell)
{
    const struct part *part = source->part;
    size_t n = source->n_rows;
    bool resting = n > 0 && !source->readings;
    if (!grow(&source->rows, n, sizeof(struct source_row)) ||
        (!resting && !grow(&source->readings, n, part->n_counters * sizeof(struct reading))) ||
        (part->n_groups > 1 &&
         !grow(&source->mux_states, n, part->n_groups * sizeof(struct mux_state)))) {
        source->flaws |= FLAW_UNREADABLE;
        return;
    }
    source->rows[source->n_rows++] = (struct source_row){
        .cpu = (int)accounting_cell(source->counter_set->accounting, cell)->cpu, .cell = cell};
}

void bpf_sources_add_cell(struct cgroup_entry *cgroup_entry, struct counter_set *counter_set,
                          uint32_t cell)
{
    struct bpf_source *bpf_source;
    LIST_FOREACH(bpf_source, &cgroup_entry->bpf_sources, link)
        if (bpf_source->source.counter_set == counter_set)
            add_row(&bpf_source->source, cell);
}

struct source *bpf_source_new(struct counter_set *counter_set, struct scope *scope,
                              uint64_t since_ns, bool *whole)
{
    struct cgroup_table *cgroup_table = &counter_set->scheduler->engine.cgroup_table;
    cgroup_table_learn(cgroup_table);
    counter_set_learn(counter_set);
    struct cgroup_entry *cgroup_entry = cgroup_table_enter(cgroup_table, scope->id);
    struct bpf_source *bpf_source = cgroup_entry ? malloc(sizeof(*bpf_source)) : NULL;
    if (!bpf_source)
        return NULL;
    *whole = cgroup_entry->born_ns >= MAX(since_ns, counter_set->since_ns);
    *bpf_source = (struct bpf_source){
        .source = {.scope = scope_ref(scope),
                   .part = counter_set->part,
                   .counter_set = counter_set,
                   .sparse = true,
                   .scheduler = counter_set->scheduler,
                   .name = counter_set->name,
                   .references = 1},
        .since_ns = *whole ? 0 : monotonic_ns(),
        .cgroup_entry = cgroup_entry,
    };
    counter_set->references++;
    counter_set->scheduler->engine.n_bpf_sources++;
    LIST_INSERT_HEAD(&cgroup_entry->bpf_sources, bpf_source, link);
    const struct cell_ref *refs = (const struct cell_ref *)cgroup_entry->cells.data;
    for (size_t i = 0; i < cgroup_entry->cells.size / sizeof(*refs); i++)
        if (refs[i].accounting == counter_set->accounting)
            add_row(&bpf_source->source, refs[i].cell);
    bpf_source->source.prior_activity = !*whole && bpf_source->source.n_rows > 0;
    return &bpf_source->source;
}

void bpf_source_free(struct source *source)
{
    struct bpf_source *bpf_source = bpf_source_of(source);
    LIST_REMOVE(bpf_source, link);
    source->scheduler->engine.n_bpf_sources--;
    counter_set_unref(source->counter_set);
    scope_unref(source->scope);
    free(source->rows);
    free(source->readings);
    free(source->mux_states);
    free(bpf_source);
}

void bpf_source_rest(struct source *source)
{
    free(TAKE(source->readings));
}

int bpf_source_wake(struct source *source)
{
    if (source->readings || source->n_rows == 0)
        return 0;
    source->readings = array_new(source->n_rows * source->part->n_counters, sizeof(struct reading));
    return source->readings ? 0 : -ENOMEM;
}

/* A BPF source's turn keeps in `off_ns` the time that the group had missed when it last ran. */
void bpf_source_note_run(struct source *source, size_t row, size_t group, const struct reading *now)
{
    struct mux_state *mux_state = group > 0 ? source_mux_state(source, row, group) : NULL;
    if (!mux_state || now->running <= mux_state->last_ran_ns - mux_state->off_ns)
        return;
    mux_state->last_ran_ns = now->enabled;
    mux_state->off_ns = now->enabled - now->running;
}

static void read_row(struct source *source, size_t index)
{
    const struct part *part = source->part;
    struct reading *readings = &source->readings[index * part->n_counters];
    accounting_read(source->counter_set->accounting, source->rows[index].cell, readings);
    for (size_t g = 1; g < part->n_groups; g++)
        bpf_source_note_run(source, index, g, &readings[part->groups[g].first]);
}

uint64_t bpf_source_new_loss(const struct source *source)
{
    uint64_t since_ns = bpf_source_of(source)->since_ns;
    if (source->counter_set->loss_ns <= since_ns)
        return 0;
    uint64_t loss_ns =
        counter_set_loss_time(source->counter_set, bpf_source_of(source)->cgroup_entry);
    return loss_ns > since_ns ? loss_ns : 0;
}

void bpf_source_refresh(struct source *source, uint64_t round)
{
    struct counter_set *counter_set = source->counter_set;
    const struct accounting *accounting = counter_set->accounting;
    if (counter_set->round != round)
        counter_set_refresh(counter_set, round);
    for (size_t i = 0; i < source->n_rows; i++) {
        const struct accounting_cell *cell = accounting_cell(accounting, source->rows[i].cell);
        counter_set_flush_cell(counter_set, cell);
        if (accounting_cell_time(cell) != source->readings[i * source->part->n_counters].enabled)
            read_row(source, i);
    }
    source->read_ns = counter_set->read_ns;

    uint64_t loss_ns = bpf_source_new_loss(source);
    if (loss_ns) {
        bpf_source_of(source)->since_ns = loss_ns;
        source->short_by |= FLAW_MAP_FULL;
    }
}
