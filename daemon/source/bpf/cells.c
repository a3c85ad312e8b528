/* Reads an accounting program's shared memory. Where it waits, it waits for a program that is
 * running on another CPU and cannot be preempted there, so for microseconds. */
#include "daemon/source/bpf/accounting_private.h"

#define LOAD(word) __atomic_load_n(&(word), __ATOMIC_ACQUIRE)

const struct accounting_cell *accounting_cell(const struct accounting *accounting, uint32_t cell)
{
    return (const void *)((const char *)accounting->cells.start + cell * accounting->cell_size);
}

void accounting_read(const struct accounting *accounting, const struct accounting_cell *cell,
                     struct reading *readings)
{
    const struct accounting_settings *settings = &accounting->settings;
    const volatile __u64 *words = cell->words;
    const volatile struct accounting_cpu *cpu = accounting_cpu(accounting, (int)cell->cpu);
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

uint32_t accounting_owner(const struct accounting *accounting, int cpu)
{
    return accounting_has_cpu(accounting, cpu) ? LOAD(accounting_cpu(accounting, cpu)->owner)
                                               : ACCOUNTING_NO_CELL;
}

/* Only the cgroup that is on a CPU, and its ancestors, have anything outstanding there. */
bool accounting_is_running(const struct accounting *accounting, const struct accounting_cell *cell)
{
    const volatile struct accounting_cpu *cpu = accounting_cpu(accounting, (int)cell->cpu);
    uint32_t number = cpu && cpu->active ? LOAD(cpu->owner) : ACCOUNTING_NO_CELL;
    if (number == ACCOUNTING_NO_CELL)
        return true;
    const struct accounting_cell *owner = accounting_cell(accounting, number);
    for (int n = owner->depth - cell->depth; n > 0 && owner->parent != ACCOUNTING_NO_CELL; n--)
        owner = accounting_cell(accounting, owner->parent);
    return owner == cell;
}

/* The end of the log, at a moment when no cell is half made. */
static uint64_t log_end(const struct accounting *accounting)
{
    const struct accounting_pool *pool = accounting->pool.start;
    for (;;) {
        uint64_t made = LOAD(pool->made);
        if (LOAD(pool->taken) == made)
            return made;
    }
}

/* A position is filled again only after as many releases, and only reported cells are released. So
 * the log is never overwritten before it is read. */
static uint32_t log_entry(const struct accounting *accounting, uint64_t position)
{
    const uint64_t *ring = accounting->ring.start;
    return (uint32_t)ring[position % accounting->settings.n_cells];
}

uint32_t accounting_next_cell(struct accounting *accounting)
{
    if (accounting->n_inherited > 0) {
        uint32_t cell = accounting->inherited[--accounting->n_inherited];
        if (accounting->n_inherited == 0)
            free(TAKE(accounting->inherited));
        return cell;
    }
    if (accounting->reported == accounting->complete)
        accounting->complete = log_end(accounting);
    return accounting->reported < accounting->complete
               ? log_entry(accounting, accounting->reported++)
               : ACCOUNTING_NO_CELL;
}

static int deepest_first(const void *a, const void *b, void *accounting)
{
    return accounting_cell(accounting, *(const uint32_t *)b)->depth -
           accounting_cell(accounting, *(const uint32_t *)a)->depth;
}

void accounting_inherit_cells(struct accounting *accounting)
{
    uint32_t n_cells = accounting->settings.n_cells;
    AUTO_FREE bool *old = array_new(n_cells, sizeof(*old));
    accounting->inherited = array_new(n_cells, sizeof(*accounting->inherited));

    accounting->reported = log_end(accounting);
    for (uint32_t i = 0; i < n_cells; i++) {
        const struct accounting_cell *cell = accounting_cell(accounting, i);
        old[i] = LOAD(cell->id) != 0 && !(cell->flags & ACCOUNTING_CELL_RELEASED);
    }
    /* Those made during the scan are left to the log. */
    accounting->complete = log_end(accounting);
    for (uint64_t position = accounting->reported; position < accounting->complete; position++)
        old[log_entry(accounting, position)] = false;

    for (uint32_t i = 0; i < n_cells; i++)
        if (old[i])
            accounting->inherited[accounting->n_inherited++] = i;
    qsort_r(accounting->inherited, accounting->n_inherited, sizeof(uint32_t), deepest_first,
            accounting);
}

uint64_t accounting_loss_time(const struct accounting *accounting, uint64_t cgroup_id)
{
    const struct accounting_pool *pool = accounting->pool.start;
    uint64_t first = LOAD(pool->loss_times[accounting_loss_slot(cgroup_id, 0)]);
    uint64_t second = LOAD(pool->loss_times[accounting_loss_slot(cgroup_id, 1)]);
    return MIN(first, second);
}
