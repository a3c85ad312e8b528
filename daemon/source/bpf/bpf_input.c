#include "daemon/source/bpf/bpf_input.h"

#include "daemon/source/scheduler.h"

static bool uses_row(const struct bpf_input *input, size_t row)
{
    return cpuset_has(&input->cpus, input->source->rows[row].cpu);
}

static size_t group_of(const struct bpf_input *input, size_t counter)
{
    return part_group_of(input->source->part, (size_t)input->counters[counter]);
}

/* `leaving` is a group of the source that is about to go off, or SIZE_MAX. */
static void sync_row(struct bpf_input *input, size_t row, size_t leaving)
{
    const struct counter_set *set = input->set;
    if (set->state != COUNTER_SET_READY || !uses_row(input, row))
        return;
    bool disturbed = false;
    for (size_t g = 1; g < set->part->n_groups; g++) {
        size_t group = group_of(input, set->part->groups[g].first);
        const struct mux_state *mux = source_mux_state(input->source, row, group);
        disturbed |= group == leaving || mux->state == MUX_OFF || mux->rotation_ns > 0;
    }
    int cpu = input->source->rows[row].cpu;
    if (disturbed != accounting_is_disturbed(set->accounting, cpu))
        accounting_disturb(set->accounting, cpu, disturbed);
}

static void on_switch(struct group_observer *observer, size_t row, size_t group, bool on)
{
    sync_row(CONTAINER_OF(observer, struct bpf_input, observer), row, on ? SIZE_MAX : group);
}

static const struct accounting_cell *root_of(const struct counter_set *set,
                                             const struct accounting_cell *cell)
{
    while (cell->parent != ACCOUNTING_NO_CELL)
        cell = accounting_cell(set->accounting, cell->parent);
    return cell;
}

/* Adds what the root has gained to the source's readings, if that is all exact and possible. */
static bool advance(struct bpf_input *input, size_t row, const struct accounting_cell *root)
{
    struct counter_set *set = input->set;
    const struct part *part = input->source->part;
    struct reading *readings = &input->source->readings[row * part->n_counters];
    struct reading *marks = &input->marks[row * set->part->n_counters];
    if (input->marked_ns[row] == 0 || input->marked_ns[row] != readings->enabled)
        return false;
    counter_set_refresh(set, set->scheduler->round);
    counter_set_flush(set, (int)root->cpu);
    struct reading now[ACCOUNTING_COUNTERS_MAX];
    accounting_read(set->accounting, root, now);
    uint64_t ns = now->enabled - marks->enabled;
    for (size_t i = 0; i < set->part->n_counters; i++)
        if (ns == 0 || now[i].running - marks[i].running != ns ||
            bound_is_broken(part_bound(set->part, i), &marks[i], &now[i]))
            return false;
    for (size_t c = 0; c < part->n_counters; c++) {
        int i = part_find(set->part, &part->counters[c]);
        readings[c].value += i < 0 ? 0 : now[i].value - marks[i].value;
        readings[c].enabled += ns;
        readings[c].running += ns;
    }
    memcpy(marks, now, set->part->n_counters * sizeof(*now));
    input->marked_ns[row] = readings->enabled;
    return true;
}

/* The mark is taken after the kernel's own reading, so the sums are never ahead of the next one. */
static bool on_read(struct group_observer *observer, size_t row)
{
    struct bpf_input *input = CONTAINER_OF(observer, struct bpf_input, observer);
    struct source *source = input->source;
    const struct counter_set *set = input->set;
    int cpu = source->rows[row].cpu;
    if (set->state != COUNTER_SET_READY || !uses_row(input, row) || source->rows[row].ended ||
        !part_covers(set->part, source->part) || accounting_is_disturbed(set->accounting, cpu))
        return false;
    uint32_t owner = accounting_owner(set->accounting, cpu);
    if (owner == ACCOUNTING_NO_CELL)
        return false;
    const struct accounting_cell *root = root_of(set, accounting_cell(set->accounting, owner));
    if (advance(input, row, root))
        return true;
    source->ops->check_row(source, row);
    struct reading *marks = &input->marks[row * set->part->n_counters];
    uint64_t before_ns = accounting_cell_time(root);
    accounting_flush(set->accounting, cpu);
    accounting_read(set->accounting, root, marks);
    input->marked_ns[row] =
        marks->enabled > before_ns ? source->readings[row * source->part->n_counters].enabled : 0;
    return true;
}

void bpf_input_sync(struct bpf_input *input)
{
    for (size_t row = 0; row < input->source->n_rows; row++)
        sync_row(input, row, SIZE_MAX);
}

struct bpf_input *bpf_input_new(struct counter_set *set, struct source *source,
                                const struct cpuset *cpus)
{
    const struct part *part = set->part;
    struct bpf_input *input = calloc(1, sizeof(*input) + part->n_counters * sizeof(int));
    input->roots = array_new(source->n_rows * part->n_counters, sizeof(struct reading));
    input->marks = array_new(source->n_rows * part->n_counters, sizeof(struct reading));
    input->marked_ns = array_new(source->n_rows, sizeof(uint64_t));
    input->set = set;
    input->source = source;
    input->observer.switching = on_switch;
    input->observer.read = on_read;
    /* Only a dummy clock can be missing, and any software event serves as one. */
    for (size_t i = 0; i < part->n_counters; i++)
        input->counters[i] = MAX(part_find(source->part, &part->counters[i]), 0);
    for (struct source_row *row = source->rows; row < source->rows + source->n_rows; row++) {
        if (row->ended || !cpuset_has(cpus, row->cpu))
            continue;
        cpuset_add(&input->cpus, row->cpu);
        row->users++;
    }
    source->accounted = true;
    LIST_INSERT_HEAD(&source->observers, &input->observer, link);
    LIST_INSERT_HEAD(&set->inputs, input, link);
    source_take(source, input->counters, part->n_counters, true);
    return input;
}

void bpf_input_free(struct bpf_input *input)
{
    struct source *source = input->source;
    for (size_t row = 0; row < source->n_rows; row++)
        source->rows[row].users -= uses_row(input, row);
    LIST_REMOVE(&input->observer, link);
    LIST_REMOVE(input, link);
    source_take(source, input->counters, input->set->part->n_counters, false);
    source_unref(source);
    free(input->roots);
    free(input->marks);
    free(input->marked_ns);
    free(input);
}

void bpf_input_drop_cpu(struct bpf_input *input, int cpu)
{
    struct source *source = input->source;
    if (!cpuset_has(&input->cpus, cpu))
        return;
    source->ops->end_cpu(source, cpu);
    for (size_t row = 0; row < source->n_rows; row++)
        source->rows[row].users -= source->rows[row].cpu == cpu;
    cpuset_remove(&input->cpus, cpu);
    if (cpuset_count(&input->cpus) == 0)
        bpf_input_free(input);
    else
        source_trim(source);
}

void bpf_input_list(const struct bpf_input *input, struct buffer *ints)
{
    const struct source *source = input->source;
    for (size_t row = 0; row < source->n_rows; row++) {
        if (!uses_row(input, row))
            continue;
        const int *fds = &source->fds[row * source->part->n_counters];
        buffer_add(ints, &source->rows[row].cpu, sizeof(int));
        for (size_t i = 0; i < input->set->part->n_counters; i++)
            buffer_add(ints, &fds[input->counters[i]], sizeof(int));
    }
}

static struct bpf_input *bpf_input_on(const struct counter_set *set, int cpu)
{
    struct bpf_input *input;
    LIST_FOREACH(input, &set->inputs, link)
        if (cpuset_has(&input->cpus, cpu))
            break;
    return input;
}

/* Rows are in the order of their CPUs. */
static size_t row_on(const struct bpf_input *input, int cpu)
{
    size_t row = MIN((size_t)cpu, input->source->n_rows - 1);
    while (row > 0 && input->source->rows[row].cpu != cpu)
        row--;
    return row;
}

struct bpf_input *bpf_inputs_find(const struct counter_set *set, int cpu, size_t *row)
{
    struct bpf_input *input = bpf_input_on(set, cpu);
    if (input)
        *row = row_on(input, cpu);
    return input;
}

void bpf_inputs_check(struct counter_set *set, const struct accounting_cell *cell)
{
    int cpu = (int)cell->cpu;
    struct bpf_input *input = bpf_input_on(set, cpu);
    if (input && input->checked_ns != set->read_ns) {
        input->checked = (struct cpuset){0};
        input->checked_ns = set->read_ns;
    }
    if (!input || cpuset_has(&input->checked, cpu))
        return;
    cpuset_add(&input->checked, cpu);
    size_t row = row_on(input, cpu), width = set->part->n_counters;
    struct reading now[ACCOUNTING_COUNTERS_MAX], *before = &input->roots[row * width];
    accounting_read(set->accounting, root_of(set, cell), now);
    bool suspect = now->enabled - before->enabled > BOUND_STRETCH_NS ||
                   input->source->rows[row].disturbed_ns == UINT64_MAX;
    for (size_t i = set->part->groups->n; i < width; i++)
        suspect |= bound_is_broken(part_bound(set->part, i), &before[i], &now[i]);
    memcpy(before, now, width * sizeof(*now));
    if (suspect)
        input->source->ops->check_row(input->source, row);
}
