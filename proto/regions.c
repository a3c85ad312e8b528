#include "proto/regions.h"

#include "record/scale.h"

#define COUNT_TRIES 4

_Static_assert(sizeof(struct region_header) <= REGION_HEADER_SIZE &&
                   sizeof(struct region_slab) + REGIONS_MAX * 256UL <= REGION_SLAB_SIZE &&
                   sizeof(struct region_slab) == 256 && sizeof(struct region_cell) == 64 &&
                   offsetof(struct region_header, names) == 2120,
               "a change here needs a new REGION_MAGIC");

/* A reading from before the latest begin can make it negative. */
static uint64_t total_at(uint64_t word, uint64_t reading)
{
    int64_t twice = (int64_t)(word & 1 ? word + 2 * reading - 1 : word);
    return twice < 0 ? 0 : (uint64_t)twice / 2;
}

/* Returns whether all are of one moment. */
static bool read_counts(const struct region_slab *slab, const struct region_cell *cell,
                        size_t n_events, struct region_count *counts)
{
    uint64_t sequence = region_load(&slab->sequence);
    for (size_t e = 0; e < n_events; e++) {
        uint64_t parts[REGION_PARTS];
        for (size_t part = 0; part < REGION_PARTS; part++) {
            uint64_t reading = region_load(&slab->counts[e][part]);
            parts[part] = total_at(region_load(&cell->counts[e][part]), reading);
        }
        counts[e] = (struct region_count){parts[REGION_RAW], parts[REGION_RAW],
                                          parts[REGION_ENABLED], parts[REGION_MISSED]};
    }
    return sequence % 2 == 0 && region_load(&slab->sequence) == sequence;
}

void region_cell_read(const struct region_slab *slab, const struct region_cell *cell,
                      size_t n_events, struct region_moment moment, struct region_sum *result)
{
    uint64_t latest_wall = region_load(&slab->wall_ns), latest_cpu = region_load(&slab->cpu_ns);
    uint64_t wall = region_load(&cell->wall);
    struct region_times *times = &result->times;
    *times = (struct region_times){
        .open = wall & 1,
        .wall_ns = total_at(wall, MAX(moment.wall_ns, latest_wall)),
        .cpu_ns = total_at(region_load(&cell->cpu), MAX(moment.cpu_ns, latest_cpu)),
    };
    times->calls = region_load(&cell->calls);
    times->threads = region_load(&cell->threads);
    times->lacks = region_load(&cell->lacks) & (2 * REGION_WALL_ONLY - 1);
    uint64_t earlier = region_load(&cell->earlier_wall_ns);
    uint64_t longest = region_load(&cell->longest_wall_ns);
    times->max_wall_ns = MAX(longest, times->wall_ns - MIN(earlier, times->wall_ns));

    /* Times that do not go together could give a scale far too large, which would stick. */
    bool together = false;
    for (int tries = 0; !together && tries < COUNT_TRIES; tries++)
        together = read_counts(slab, cell, n_events, result->counts);
    for (struct region_count *c = result->counts; together && c < result->counts + n_events; c++)
        c->scaled = region_count_scale(c);
}

uint64_t region_count_scale(const struct region_count *count)
{
    return count->missed > 0 && count->missed < count->enabled
               ? scale_count(count->raw, count->enabled, count->enabled - count->missed)
               : count->raw;
}

void region_times_add(struct region_times *sum, const struct region_times *part)
{
    sum->calls = region_add(sum->calls, part->calls);
    sum->open = region_add(sum->open, part->open);
    sum->threads = region_add(sum->threads, part->threads);
    sum->wall_ns = region_add(sum->wall_ns, part->wall_ns);
    sum->max_wall_ns = MAX(sum->max_wall_ns, MIN(part->max_wall_ns, REGION_TOTAL_MAX));
    sum->cpu_ns = region_add(sum->cpu_ns, part->cpu_ns);
    sum->lacks |= part->lacks;
}

void region_count_add(struct region_count *sum, const struct region_count *part)
{
    sum->raw = region_add(sum->raw, part->raw);
    sum->scaled = region_add(sum->scaled, part->scaled);
    sum->enabled = region_add(sum->enabled, part->enabled);
    sum->missed = region_add(sum->missed, part->missed);
}

void region_sum_add(struct region_sum *sum, const struct region_sum *part, size_t n_events)
{
    region_times_add(&sum->times, &part->times);
    for (size_t e = 0; e < n_events; e++)
        region_count_add(&sum->counts[e], &part->counts[e]);
}

void region_times_raise(struct region_times *best, const struct region_times *seen)
{
    best->calls = MAX(best->calls, seen->calls);
    best->open = seen->open;
    best->threads = MAX(best->threads, seen->threads);
    best->wall_ns = MAX(best->wall_ns, seen->wall_ns);
    best->max_wall_ns = MAX(best->max_wall_ns, seen->max_wall_ns);
    best->cpu_ns = MAX(best->cpu_ns, seen->cpu_ns);
    best->lacks |= seen->lacks;
}

void region_count_raise(struct region_count *best, const struct region_count *seen)
{
    best->raw = MAX(best->raw, seen->raw);
    best->scaled = MAX(best->scaled, seen->scaled);
    best->enabled = MAX(best->enabled, seen->enabled);
    best->missed = MAX(best->missed, seen->missed);
}

void region_sum_raise(struct region_sum *best, const struct region_sum *seen, size_t n_events)
{
    region_times_raise(&best->times, &seen->times);
    for (size_t e = 0; e < n_events; e++)
        region_count_raise(&best->counts[e], &seen->counts[e]);
}
