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
    if (!inlet) {
        source_unref(source);
        return NULL;
    }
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

const struct turn *inlet_turn(const struct inlet *inlet, int cpu, size_t counter)
{
    for (size_t row = 0; cpuset_has(&inlet->cpus, cpu) && row < inlet->source->n_rows; row++)
        if (inlet->source->rows[row].cpu == cpu)
            return source_turn(inlet->source, row, group_of(inlet, counter));
    return NULL;
}
