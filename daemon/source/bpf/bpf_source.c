#include "daemon/source/bpf/bpf_source.h"

#include "daemon/base/dense.h"
#include "daemon/source/bpf/bpf_input.h"
#include "daemon/source/cursor.h"
#include "daemon/source/scheduler.h"
#include "util/clock.h"

/* Its `data` is its counter set. */
struct bpf_source {
    struct source source;
    uint64_t since_ns; /* a loss after this is news */
};

static struct bpf_source *bpf_source_of(const struct source *source)
{
    return CONTAINER_OF(source, struct bpf_source, source);
}

static void *grow(void *array, size_t n, size_t size)
{
    char *more = reallocarray(array, n + 1, size);
    memset(more + n * size, 0, size);
    return more;
}

static void add_row(struct source *source, uint32_t cell)
{
    const struct counter_set *set = source->data;
    const struct part *part = source->part;
    size_t n = source->n_rows++;
    if (source->readings)
        source->readings = grow(source->readings, n, part->n_counters * sizeof(struct reading));
    if (part->n_groups > 1)
        source->mux_states = grow(source->mux_states, n, part->n_groups * sizeof(struct mux_state));
    source->rows = grow(source->rows, n, sizeof(struct source_row));
    source->rows[n] =
        (struct source_row){.cpu = (int)accounting_cell(set->accounting, cell)->cpu, .id = cell};
}

void bpf_sources_add_cell(struct cgroup_entry *entry, struct counter_set *set, uint32_t cell)
{
    struct source *source;
    LIST_FOREACH(source, &entry->sources, link)
        if (source->data == set)
            add_row(source, cell);
}

static const void *locate(const struct source *source, size_t row)
{
    const struct counter_set *set = source->data;
    return accounting_cell(set->accounting, source->rows[row].id);
}

/* Here a mux_state keeps in `off_ns` the time that the group had missed when it last ran. */
static void note_run(struct source *source, size_t row, size_t group, const struct reading *now)
{
    struct mux_state *mux = group > 0 ? source_mux_state(source, row, group) : NULL;
    if (!mux || now->running <= mux->last_ran_ns - mux->off_ns)
        return;
    mux->last_ran_ns = now->enabled;
    mux->off_ns = now->enabled - now->running;
}

/* When its cgroup last went without a cell, unless a refresh has reported that already; or 0. */
static uint64_t new_loss(const struct source *source)
{
    const struct counter_set *set = source->data;
    if (set->loss_ns == 0 || set->loss_ns <= bpf_source_of(source)->since_ns)
        return 0;
    uint64_t loss_ns = counter_set_loss_time(set, source->cgroup);
    return loss_ns > bpf_source_of(source)->since_ns ? loss_ns : 0;
}

static int refresh(struct source *source, uint64_t round, bool again)
{
    struct counter_set *set = source->data;
    const struct part *part = source->part;
    if (again)
        set->round = 0;
    counter_set_refresh(set, round);
    if (!source->readings && source->n_rows > 0)
        source->readings = array_new(source->n_rows * part->n_counters, sizeof(struct reading));
    for (size_t row = 0; row < source->n_rows; row++) {
        const struct accounting_cell *cell = locate(source, row);
        struct reading *readings = &source->readings[row * part->n_counters];
        counter_set_flush_cell(set, cell);
        if (accounting_cell_time(cell) == readings->enabled)
            continue;
        accounting_read(set->accounting, cell, readings);
        for (size_t g = 1; g < part->n_groups; g++)
            note_run(source, row, g, &readings[part->groups[g].first]);
    }
    source->read_ns = set->read_ns;

    uint64_t loss_ns = new_loss(source);
    if (loss_ns) {
        bpf_source_of(source)->since_ns = loss_ns;
        source->short_by |= FLAW_MAP_FULL;
    }
    return 0;
}

static bool was_disturbed(const struct source *source, size_t row, uint64_t since_ns)
{
    const struct counter_set *set = source->data;
    const struct bpf_input *input;
    LIST_FOREACH(input, &set->inputs, link)
        if (input->source->disturbed_ns > since_ns)
            break;
    if (!input || row == ANY_ROW)
        return input != NULL;
    input = bpf_inputs_find(set, source->rows[row].cpu, &row);
    return input && input->source->rows[row].disturbed_ns > since_ns;
}

/* It goes to the cells itself, and touches neither the rows nor the readings. */
static bool stage(const struct cursor *cursor, size_t n_events, uint64_t round, struct buffer *out,
                  uint64_t *read_ns)
{
    const struct source *source = cursor->source;
    struct counter_set *set = source->data;
    if (set->round != round)
        counter_set_refresh(set, round);
    if (source->n_rows != cursor->n_rows || (set->loss_ns > 0 && new_loss(source)))
        return false;
    for (size_t row = 0; row < cursor->n_rows; row++) {
        if (cursor->slots[row] < 0)
            continue;
        const struct accounting_cell *cell = cursor->memory[row];
        counter_set_flush_cell(set, cell);
        if (accounting_cell_time(cell) ==
            cursor->positions[row * n_events + (size_t)cursor->clock].enabled)
            continue;
        struct reading readings[ACCOUNTING_COUNTERS_MAX];
        accounting_read(set->accounting, cell, readings);
        if (cursor->bounds)
            bpf_inputs_check(set, cell);
        if (!stage_add_row(out, cursor, n_events, row, readings))
            return false;
    }
    *read_ns = set->read_ns;
    return !cursor->bounds || !was_disturbed(source, ANY_ROW, cursor->since_ns);
}

static void quick_changed(const struct cursor *cursor, size_t n_events)
{
    struct source *source = cursor->source;
    if (cursor->quick)
        free(TAKE(source->readings));
    for (size_t row = 0; !cursor->quick && row < cursor->n_rows; row++)
        for (size_t e = 0; cursor->slots[row] >= 0 && e < n_events; e++)
            if (cursor->counters[e] >= 0)
                note_run(source, row, part_group_of(source->part, (size_t)cursor->counters[e]),
                         &cursor->positions[row * n_events + e]);
}

static void inspect(struct source *source, size_t row)
{
    bpf_inputs_check(source->data, locate(source, row));
}

static void restart(struct source *source, size_t row)
{
    const struct bpf_input *input = bpf_inputs_find(source->data, source->rows[row].cpu, &row);
    if (input)
        source_restart(input->source, row);
}

static bool is_paused(const struct source *source, size_t row)
{
    return cpuset_has(&source->scheduler->multiplexer.yielded, source->rows[row].cpu);
}

static uint64_t rotation_ns(const struct source *source, size_t row, size_t counter)
{
    const struct bpf_input *input = bpf_inputs_find(source->data, source->rows[row].cpu, &row);
    return input ? input->source->ops->rotation_ns(input->source, row,
                                                   (size_t)input->counters[counter])
                 : 0;
}

static uint64_t read_child(const struct source *source, const struct cgroup_entry *child,
                           const struct cpuset *cpus, struct reading *sums)
{
    const struct counter_set *set = source->data;
    counter_set_sum(set, child, cpus, sums);
    return set->loss_ns > 0 ? counter_set_loss_time(set, child) : 0;
}

static json_t *save(const struct source *source)
{
    return json_pack("{s:o, s:o}", "scope", scope_save(source->scope), "since_ns",
                     json_u64(bpf_source_of(source)->since_ns));
}

static void release(struct source *source)
{
    LIST_REMOVE(source, link);
    source->scheduler->engine.n_sources--;
    counter_set_unref(source->data);
    scope_unref(source->scope);
    source_free_rows(source);
    dense_free(bpf_source_of(source));
}

static const struct source_ops ops = {
    .refresh = refresh,
    .stage = stage,
    .was_disturbed = was_disturbed,
    .restart = restart,
    .is_paused = is_paused,
    .rotation_ns = rotation_ns,
    .release = release,
    .locate = locate,
    .quick_changed = quick_changed,
    .inspect = inspect,
    .read_child = read_child,
    .save = save,
};

struct source *bpf_source_open(struct counter_set *set, struct scope *scope, uint64_t since_ns,
                               bool *whole)
{
    struct engine *engine = &set->scheduler->engine;
    cgroup_table_learn(&engine->cgroup_table);
    counter_set_learn(set);
    struct cgroup_entry *entry = cgroup_feed_enter(&engine->cgroup_table, scope->id);
    *whole = entry->born_ns >= MAX(since_ns, set->since_ns);
    struct bpf_source *own = dense_alloc(sizeof(*own));
    struct source *source = &own->source;
    own->since_ns = *whole ? 0 : monotonic_ns();
    *source = (struct source){
        .ops = &ops,
        .data = set,
        .scope = scope_ref(scope),
        .part = set->part,
        .sparse = true,
        .origin_ns = entry->born_ns,
        .cgroup = entry,
        .scheduler = set->scheduler,
        .name = set->name,
        .references = 1,
    };
    set->references++;
    engine->n_sources++;
    LIST_INSERT_HEAD(&entry->sources, source, link);
    CELL_REFS_FOREACH(ref, entry)
        if (ref->accounting == set->accounting)
            add_row(source, ref->cell);
    source->prior_activity = !*whole && source->n_rows > 0;
    return source;
}

struct source *bpf_source_reopen(struct counter_set *set, const json_t *saved)
{
    AUTO_SCOPE struct scope *scope =
        scope_restore(&set->scheduler->scopes, json_object_get(saved, "scope"), true);
    if (!scope || scope->kind != SCOPE_CGROUP)
        return NULL;
    struct source *source = bpf_source_open(set, scope, 0, &(bool){false});
    bpf_source_of(source)->since_ns = json_get_u64(saved, "since_ns");
    return source;
}
