#include "daemon/source/source.h"

#include "daemon/source/switches.h"

size_t source_descriptors(const struct source *source)
{
    size_t rows = 0;
    for (size_t i = 0; source->fds && i < source->n_rows; i++)
        rows += !source->rows[i].closed;
    return rows * source->part->n_counters;
}

bool source_competes(const struct source *source)
{
    return part_has(source->part, GROUP_CORE) || part_is_uncore(source->part);
}

struct mux_state *source_mux_state(const struct source *source, size_t row, size_t group)
{
    return &source->mux_states[row * source->part->n_groups + group];
}

bool source_row_repeats(const struct source *source, size_t row)
{
    const struct source_row *rows = source->rows;
    for (size_t i = row; part_is_uncore(source->part) && i-- > 0 && rows[i].box == rows[row].box;)
        if (rows[i].cpu == rows[row].cpu)
            return sysfs_is_per_socket(&source->part->boxes.items[rows[row].box]);
    return false;
}

bool source_is_due(const struct source *source, size_t row, size_t counter)
{
    return source->mux_states &&
           mux_state_is_due(source_mux_state(source, row, part_group_of(source->part, counter)),
                            source->ops->rotation_ns(source, row, counter),
                            &source->readings[row * source->part->n_counters + counter]);
}

void source_reserve(struct source *source, size_t n_rows)
{
    const struct part *part = source->part;
    source->rows = array_new(n_rows, sizeof(*source->rows));
    source->fds = array_new(n_rows * part->n_counters, sizeof(*source->fds));
    source->readings = array_new(n_rows * part->n_counters, sizeof(*source->readings));
    if (part->groups[part->n_groups - 1].kind != GROUP_SOFTWARE)
        source->mux_states = array_new(n_rows * part->n_groups, sizeof(*source->mux_states));
}

void source_free_rows(struct source *source)
{
    source->n_rows = 0;
    free(TAKE(source->rows));
    free(TAKE(source->fds));
    free(TAKE(source->readings));
    free(TAKE(source->mux_states));
    free(TAKE(source->quiet_rows));
}

void source_close(struct source *source)
{
    for (size_t row = source->n_rows; row-- > 0;)
        group_close(&source->fds[row * source->part->n_counters], source->part->n_counters);
    switches_close(source->switches);
    source_free_rows(source);
}
