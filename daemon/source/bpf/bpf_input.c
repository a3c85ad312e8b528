#include "daemon/source/bpf/bpf_input.h"

#include "daemon/source/scheduler.h"

static bool uses_row(const struct bpf_input *bpf_input, size_t row)
{
    return cpuset_has(&bpf_input->cpus, bpf_input->source->rows[row].cpu);
}

static size_t group_of(const struct bpf_input *bpf_input, size_t counter)
{
    return part_group_of(bpf_input->source->part, (size_t)bpf_input->counters[counter]);
}

/* `leaving` is a group of the source that is about to go off, or SIZE_MAX. */
static void sync_row(struct bpf_input *bpf_input, size_t row, size_t leaving)
{
    const struct counter_set *counter_set = bpf_input->counter_set;
    if (counter_set->state != COUNTER_SET_READY || !uses_row(bpf_input, row))
        return;
    bool disturbed = false;
    for (size_t g = 1; g < counter_set->part->n_groups; g++) {
        size_t group = group_of(bpf_input, counter_set->part->groups[g].first);
        const struct mux_state *mux_state = source_mux_state(bpf_input->source, row, group);
        disturbed |= group == leaving || mux_state->state == MUX_OFF || mux_state->rotation_ns > 0;
    }
    int cpu = bpf_input->source->rows[row].cpu;
    if (disturbed != accounting_is_disturbed(counter_set->accounting, cpu))
        accounting_disturb(counter_set->accounting, cpu, disturbed);
}

static void on_switch(struct source_follower *follower, size_t row, size_t group, bool on)
{
    sync_row(CONTAINER_OF(follower, struct bpf_input, follower), row, on ? SIZE_MAX : group);
}

void bpf_input_sync(struct bpf_input *bpf_input)
{
    for (size_t row = 0; row < bpf_input->source->n_rows; row++)
        sync_row(bpf_input, row, SIZE_MAX);
}

struct bpf_input *bpf_input_new(struct counter_set *counter_set, struct source *source,
                                const struct cpuset *cpus)
{
    const struct part *part = counter_set->part;
    struct bpf_input *bpf_input = calloc(1, sizeof(*bpf_input) + part->n_counters * sizeof(int));
    struct reading *roots = array_new(source->n_rows * part->n_counters, sizeof(*roots));
    if (!bpf_input || !roots) {
        free(bpf_input);
        free(roots);
        source_unref(source);
        return NULL;
    }
    bpf_input->roots = roots;
    bpf_input->counter_set = counter_set;
    bpf_input->source = source;
    bpf_input->follower.switching = on_switch;
    /* Only a dummy clock can be missing, and any software event serves as one. */
    for (size_t i = 0; i < part->n_counters; i++)
        bpf_input->counters[i] = MAX(part_find(source->part, &part->counters[i]), 0);
    for (struct source_row *row = source->rows; row < source->rows + source->n_rows; row++) {
        if (row->ended || !cpuset_has(cpus, row->cpu))
            continue;
        cpuset_add(&bpf_input->cpus, row->cpu);
        row->users++;
    }
    source->accounted = true;
    LIST_INSERT_HEAD(&source->followers, &bpf_input->follower, link);
    LIST_INSERT_HEAD(&counter_set->bpf_inputs, bpf_input, link);
    source_take(source, bpf_input->counters, part->n_counters, true);
    return bpf_input;
}

void bpf_input_free(struct bpf_input *bpf_input)
{
    struct source *source = bpf_input->source;
    for (size_t row = 0; row < source->n_rows; row++)
        source->rows[row].users -= uses_row(bpf_input, row);
    LIST_REMOVE(&bpf_input->follower, link);
    LIST_REMOVE(bpf_input, link);
    source_take(source, bpf_input->counters, bpf_input->counter_set->part->n_counters, false);
    source_unref(source);
    free(bpf_input->roots);
    free(bpf_input);
}

void bpf_input_drop_cpu(struct bpf_input *bpf_input, int cpu)
{
    struct source *source = bpf_input->source;
    if (!cpuset_has(&bpf_input->cpus, cpu))
        return;
    source_end_cpu(source, cpu);
    for (size_t row = 0; row < source->n_rows; row++)
        source->rows[row].users -= source->rows[row].cpu == cpu;
    cpuset_remove(&bpf_input->cpus, cpu);
    if (cpuset_count(&bpf_input->cpus) == 0)
        bpf_input_free(bpf_input);
    else
        source_trim(source);
}

void bpf_input_list(const struct bpf_input *bpf_input, struct buffer *ints)
{
    const struct source *source = bpf_input->source;
    for (size_t row = 0; row < source->n_rows; row++) {
        if (!uses_row(bpf_input, row))
            continue;
        const int *fds = &source->fds[row * source->part->n_counters];
        buffer_add(ints, &source->rows[row].cpu, sizeof(int));
        for (size_t i = 0; i < bpf_input->counter_set->part->n_counters; i++)
            buffer_add(ints, &fds[bpf_input->counters[i]], sizeof(int));
    }
}

static struct bpf_input *bpf_input_on(const struct counter_set *counter_set, int cpu)
{
    struct bpf_input *bpf_input;
    LIST_FOREACH(bpf_input, &counter_set->bpf_inputs, link)
        if (cpuset_has(&bpf_input->cpus, cpu))
            break;
    return bpf_input;
}

/* Rows are in the order of their CPUs. */
static size_t row_on(const struct bpf_input *bpf_input, int cpu)
{
    size_t row = MIN((size_t)cpu, bpf_input->source->n_rows - 1);
    while (row > 0 && bpf_input->source->rows[row].cpu != cpu)
        row--;
    return row;
}

struct bpf_input *bpf_inputs_find(const struct counter_set *counter_set, int cpu, size_t *row)
{
    struct bpf_input *bpf_input = bpf_input_on(counter_set, cpu);
    if (bpf_input)
        *row = row_on(bpf_input, cpu);
    return bpf_input;
}

void bpf_inputs_check(struct counter_set *counter_set, const struct accounting_cell *cell)
{
    int cpu = (int)cell->cpu;
    struct bpf_input *bpf_input = bpf_input_on(counter_set, cpu);
    if (bpf_input && bpf_input->checked_ns != counter_set->read_ns) {
        bpf_input->checked = (struct cpuset){0};
        bpf_input->checked_ns = counter_set->read_ns;
    }
    if (!bpf_input || cpuset_has(&bpf_input->checked, cpu))
        return;
    cpuset_add(&bpf_input->checked, cpu);
    while (cell->parent != ACCOUNTING_NO_CELL)
        cell = accounting_cell(counter_set->accounting, cell->parent);
    size_t row = row_on(bpf_input, cpu), width = counter_set->part->n_counters;
    struct reading now[ACCOUNTING_COUNTERS_MAX], *before = &bpf_input->roots[row * width];
    accounting_read_cell(counter_set->accounting, cell, now);
    bool suspect = now->enabled - before->enabled > BOUND_STRETCH_NS ||
                   bpf_input->source->rows[row].disturbed_ns == UINT64_MAX;
    for (size_t i = counter_set->part->groups->n; i < width; i++)
        suspect |= bound_is_broken(part_bound(counter_set->part, i), &before[i], &now[i]);
    memcpy(before, now, width * sizeof(*now));
    if (suspect)
        source_check_row(bpf_input->source, row);
}

const struct mux_state *bpf_input_turn(const struct bpf_input *bpf_input, int cpu, size_t counter)
{
    return cpuset_has(&bpf_input->cpus, cpu)
               ? source_mux_state(bpf_input->source, row_on(bpf_input, cpu),
                                  group_of(bpf_input, counter))
               : NULL;
}
