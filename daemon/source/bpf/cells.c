/* Reads a meter's shared memory. Where it waits, it waits for a program that is running on another
 * CPU and cannot be preempted there, so for microseconds. */
#include "daemon/source/bpf/meter_private.h"

#define LOAD(word) __atomic_load_n(&(word), __ATOMIC_ACQUIRE)

const struct meter_cell *meter_cell(const struct meter *meter, uint32_t cell)
{
    return (const void *)((const char *)meter->cells.start + cell * meter->cell_size);
}

void meter_read(const struct meter *meter, uint32_t cell, struct reading *readings)
{
    meter_read_cell(meter, meter_cell(meter, cell), readings);
}

void meter_read_cell(const struct meter *meter, const struct meter_cell *cell,
                     struct reading *readings)
{
    const struct meter_settings *settings = &meter->settings;
    const volatile __u64 *words = cell->words;
    const volatile struct meter_cpu *cpu = meter_cpu(meter, (int)cell->cpu);
    uint64_t sequence;
    do {
        sequence = LOAD(cpu->sequence);
        uint64_t time = words[0];
        for (size_t g = 0; g < settings->n_groups; g++) {
            uint64_t running = g == 0 ? time : time - words[g];
            for (size_t i = settings->group_start[g]; i < settings->group_start[g + 1]; i++)
                readings[i] = (struct reading){words[settings->n_groups + i], time, running};
        }
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
    } while (sequence % 2 == 1 || cpu->sequence != sequence);
}

uint32_t meter_owner(const struct meter *meter, int cpu)
{
    return meter_has_cpu(meter, cpu) ? LOAD(meter_cpu(meter, cpu)->owner) : METER_NO_CELL;
}

/* Only the cgroup that is on a CPU, and its ancestors, have anything outstanding there. */
bool meter_is_running(const struct meter *meter, const struct meter_cell *cell)
{
    const volatile struct meter_cpu *cpu = meter_cpu(meter, (int)cell->cpu);
    uint32_t number = cpu && cpu->active ? LOAD(cpu->owner) : METER_NO_CELL;
    if (number == METER_NO_CELL)
        return true;
    const struct meter_cell *owner = meter_cell(meter, number);
    for (int n = owner->depth - cell->depth; n > 0 && owner->parent != METER_NO_CELL; n--)
        owner = meter_cell(meter, owner->parent);
    return owner == cell;
}

/* The end of the log, at a moment when no cell is half made. */
static uint64_t log_end(const struct meter *meter)
{
    const struct meter_pool *pool = meter->pool.start;
    for (;;) {
        uint64_t made = LOAD(pool->made);
        if (LOAD(pool->taken) == made)
            return made;
    }
}

/* A position is filled again only after as many releases, and only reported cells are released. So
 * the log is never overwritten before it is read. */
static uint32_t log_entry(const struct meter *meter, uint64_t position)
{
    const uint64_t *ring = meter->ring.start;
    return (uint32_t)ring[position % meter->settings.n_cells];
}

uint32_t meter_next_cell(struct meter *meter)
{
    if (meter->n_inherited > 0) {
        uint32_t cell = meter->inherited[--meter->n_inherited];
        if (meter->n_inherited == 0)
            free(TAKE(meter->inherited));
        return cell;
    }
    if (meter->reported == meter->complete)
        meter->complete = log_end(meter);
    return meter->reported < meter->complete ? log_entry(meter, meter->reported++) : METER_NO_CELL;
}

static int deepest_first(const void *a, const void *b, void *meter)
{
    return meter_cell(meter, *(const uint32_t *)b)->depth -
           meter_cell(meter, *(const uint32_t *)a)->depth;
}

int meter_inherit_cells(struct meter *meter)
{
    uint32_t n_cells = meter->settings.n_cells;
    AUTO_FREE bool *old = array_new(n_cells, sizeof(*old));
    meter->inherited = array_new(n_cells, sizeof(*meter->inherited));
    if (!old || !meter->inherited)
        return -ENOMEM;

    meter->reported = log_end(meter);
    for (uint32_t i = 0; i < n_cells; i++) {
        const struct meter_cell *cell = meter_cell(meter, i);
        old[i] = LOAD(cell->id) != 0 && !(cell->flags & METER_CELL_RELEASED);
    }
    /* Those made during the scan are left to the log. */
    meter->complete = log_end(meter);
    for (uint64_t position = meter->reported; position < meter->complete; position++)
        old[log_entry(meter, position)] = false;

    for (uint32_t i = 0; i < n_cells; i++)
        if (old[i])
            meter->inherited[meter->n_inherited++] = i;
    qsort_r(meter->inherited, meter->n_inherited, sizeof(uint32_t), deepest_first, meter);
    return 0;
}

uint64_t meter_loss_time(const struct meter *meter, uint64_t cgroup_id)
{
    const struct meter_pool *pool = meter->pool.start;
    uint64_t first = LOAD(pool->loss_times[meter_loss_slot(cgroup_id, 0)]);
    uint64_t second = LOAD(pool->loss_times[meter_loss_slot(cgroup_id, 1)]);
    return MIN(first, second);
}
