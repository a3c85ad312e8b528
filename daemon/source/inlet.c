#include "daemon/source/inlet.h"

#include "daemon/source/scheduler.h"

static bool uses_row(const struct inlet *inlet, size_t row)
{
    return cpuset_has(&inlet->cpus, inlet->source->rows[row].cpu);
}

static size_t group_of(const struct inlet *inlet, size_t counter)
{
    return part_group_of(inlet->source->part, (size_t)inlet->counters[counter]);
}

/* `leaving` is a group of the source that is about to go off, or SIZE_MAX. */
static void sync_row(struct inlet *inlet, size_t row, size_t leaving)
{
    const struct bank *bank = inlet->bank;
    if (bank->state != BANK_READY || !uses_row(inlet, row))
        return;
    bool disturbed = false;
    for (size_t g = 1; g < bank->part->n_groups; g++) {
        size_t group = group_of(inlet, bank->part->groups[g].first);
        const struct turn *turn = source_turn(inlet->source, row, group);
        disturbed |= group == leaving || turn->state == TURN_OFF || turn->rotation_ns > 0;
    }
    int cpu = inlet->source->rows[row].cpu;
    if (disturbed != meter_is_disturbed(bank->meter, cpu))
        meter_disturb(bank->meter, cpu, disturbed);
}

static void on_switch(struct source_follower *follower, size_t row, size_t group, bool on)
{
    sync_row(CONTAINER_OF(follower, struct inlet, follower), row, on ? SIZE_MAX : group);
}

void inlet_sync(struct inlet *inlet)
{
    for (size_t row = 0; row < inlet->source->n_rows; row++)
        sync_row(inlet, row, SIZE_MAX);
}

struct inlet *inlet_new(struct bank *bank, struct source *source, const struct cpuset *cpus)
{
    const struct part *part = bank->part;
    struct inlet *inlet = calloc(1, sizeof(*inlet) + part->n_counters * sizeof(int));
    struct reading *roots = array_new(source->n_rows * part->n_counters, sizeof(*roots));
    if (!inlet || !roots) {
        free(inlet);
        free(roots);
        source_unref(source);
        return NULL;
    }
    inlet->roots = roots;
    inlet->bank = bank;
    inlet->source = source;
    inlet->follower.switching = on_switch;
    /* Only a dummy clock can be missing, and any software event serves as one. */
    for (size_t i = 0; i < part->n_counters; i++)
        inlet->counters[i] = MAX(part_find(source->part, &part->counters[i]), 0);
    for (struct source_row *row = source->rows; row < source->rows + source->n_rows; row++) {
        if (row->ended || !cpuset_has(cpus, row->cpu))
            continue;
        cpuset_add(&inlet->cpus, row->cpu);
        row->users++;
    }
    source->metered = true;
    LIST_INSERT_HEAD(&source->followers, &inlet->follower, link);
    LIST_INSERT_HEAD(&bank->inlets, inlet, link);
    source_take(source, inlet->counters, part->n_counters, true);
    return inlet;
}

void inlet_free(struct inlet *inlet)
{
    struct source *source = inlet->source;
    for (size_t row = 0; row < source->n_rows; row++)
        source->rows[row].users -= uses_row(inlet, row);
    LIST_REMOVE(&inlet->follower, link);
    LIST_REMOVE(inlet, link);
    source_take(source, inlet->counters, inlet->bank->part->n_counters, false);
    source_unref(source);
    free(inlet->roots);
    free(inlet);
}

void inlet_drop_cpu(struct inlet *inlet, int cpu)
{
    struct source *source = inlet->source;
    if (!cpuset_has(&inlet->cpus, cpu))
        return;
    source_end_cpu(source, cpu);
    for (size_t row = 0; row < source->n_rows; row++)
        source->rows[row].users -= source->rows[row].cpu == cpu;
    cpuset_remove(&inlet->cpus, cpu);
    if (cpuset_count(&inlet->cpus) == 0)
        inlet_free(inlet);
    else
        source_trim(source);
}

void inlet_list(const struct inlet *inlet, struct buffer *ints)
{
    const struct source *source = inlet->source;
    for (size_t row = 0; row < source->n_rows; row++) {
        if (!uses_row(inlet, row))
            continue;
        const int *fds = &source->fds[row * source->part->n_counters];
        buffer_add(ints, &source->rows[row].cpu, sizeof(int));
        for (size_t i = 0; i < inlet->bank->part->n_counters; i++)
            buffer_add(ints, &fds[inlet->counters[i]], sizeof(int));
    }
}

static struct inlet *inlet_on(const struct bank *bank, int cpu)
{
    struct inlet *inlet;
    LIST_FOREACH(inlet, &bank->inlets, link)
        if (cpuset_has(&inlet->cpus, cpu))
            break;
    return inlet;
}

/* Rows are in the order of their CPUs. */
static size_t row_on(const struct inlet *inlet, int cpu)
{
    size_t row = MIN((size_t)cpu, inlet->source->n_rows - 1);
    while (row > 0 && inlet->source->rows[row].cpu != cpu)
        row--;
    return row;
}

struct inlet *inlets_find(const struct bank *bank, int cpu, size_t *row)
{
    struct inlet *inlet = inlet_on(bank, cpu);
    if (inlet)
        *row = row_on(inlet, cpu);
    return inlet;
}

void inlets_check(struct bank *bank, const struct meter_cell *cell)
{
    int cpu = (int)cell->cpu;
    struct inlet *inlet = inlet_on(bank, cpu);
    if (inlet && inlet->checked_ns != bank->read_ns) {
        inlet->checked = (struct cpuset){0};
        inlet->checked_ns = bank->read_ns;
    }
    if (!inlet || cpuset_has(&inlet->checked, cpu))
        return;
    cpuset_add(&inlet->checked, cpu);
    while (cell->parent != METER_NO_CELL)
        cell = meter_cell(bank->meter, cell->parent);
    size_t row = row_on(inlet, cpu), width = bank->part->n_counters;
    struct reading now[METER_COUNTERS_MAX], *before = &inlet->roots[row * width];
    meter_read_cell(bank->meter, cell, now);
    bool suspect = now->enabled - before->enabled > BOUND_STRETCH_NS ||
                   inlet->source->rows[row].disturbed_ns == UINT64_MAX;
    for (size_t i = bank->part->groups->n; i < width; i++)
        suspect |= bound_is_broken(part_bound(bank->part, i), &before[i], &now[i]);
    memcpy(before, now, width * sizeof(*now));
    if (suspect)
        source_check_row(inlet->source, row);
}

const struct turn *inlet_turn(const struct inlet *inlet, int cpu, size_t counter)
{
    return cpuset_has(&inlet->cpus, cpu)
               ? source_turn(inlet->source, row_on(inlet, cpu), group_of(inlet, counter))
               : NULL;
}
