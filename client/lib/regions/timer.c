#include "client/lib/regions/timer.h"

#include "client/lib/regions/names.h"

#define MEASURE_ROUNDS 3
#define MEASURE_CALLS 8

static struct region_cell *cell_of(struct region_thread *thread, size_t region)
{
    return timer_cell(thread->slab, thread->cell_size, region);
}

static uint64_t read_cpu(struct region_thread *thread)
{
    uint64_t now = thread_cpu_ns();
    region_store(&thread->slab->cpu_ns, now);
    return now;
}

static void raise_word(region_word *word, uint64_t value)
{
    if (value > region_load(word))
        region_store(word, value);
}

static void read_counters(struct region_thread *thread)
{
    struct region_slab *slab = thread->slab;
    struct hpcd_value values[REGION_EVENTS_MAX];
    if (!thread->counters || thread->lacks == REGION_WALL_ONLY - 1)
        return;
    if (hpcd_counters_read(thread->counters, values, REGION_EVENTS_MAX) < 0) {
        /* For good: the program has closed a descriptor, and may reuse its number. */
        thread->lacks = REGION_WALL_ONLY - 1;
        return;
    }
    uint64_t sequence = region_load(&slab->sequence);
    region_store(&slab->sequence, sequence + 1);
    for (size_t e = 0; e < thread->n_events; e++) {
        const struct hpcd_value *value = &values[e];
        raise_word(&slab->counts[e][REGION_RAW], value->raw);
        raise_word(&slab->counts[e][REGION_ENABLED], value->enabled_ns);
        raise_word(&slab->counts[e][REGION_MISSED],
                   value->enabled_ns - MIN(value->running_ns, value->enabled_ns));
    }
    region_store(&slab->sequence, sequence + 2);
}

static void note_lacks(const struct region_thread *thread, struct region_cell *cell)
{
    region_store(&cell->lacks, region_load(&cell->lacks) | thread->lacks);
}

void timer_start_full(struct region_thread *thread, struct region_cell *cell)
{
    region_start(&cell->cpu, read_cpu(thread));
    read_counters(thread);
    for (size_t e = 0; e < thread->n_events; e++)
        for (size_t part = 0; part < REGION_PARTS; part++)
            region_start(&cell->counts[e][part], region_load(&thread->slab->counts[e][part]));
}

void timer_stop_full(struct region_thread *thread, struct region_cell *cell)
{
    read_counters(thread);
    for (size_t e = 0; e < thread->n_events; e++)
        for (size_t part = 0; part < REGION_PARTS; part++)
            region_stop(&cell->counts[e][part], region_load(&thread->slab->counts[e][part]));
    if (thread->lacks)
        note_lacks(thread, cell);
    region_stop(&cell->cpu, read_cpu(thread));
}

void timer_meet(struct region_thread *thread, size_t region)
{
    struct region_cell *cell = cell_of(thread, region);
    bool wall_only = region_names_is_wall_only(region);
    thread->timers[region].kind = wall_only ? TIMER_WALL : TIMER_FULL;
    uint64_t wall_ns = region_load(&cell->wall) / 2;
    raise_word(&cell->longest_wall_ns, wall_ns - region_load(&cell->earlier_wall_ns));
    region_store(&cell->earlier_wall_ns, wall_ns);
    region_store(&cell->lacks,
                 region_load(&cell->lacks) | (wall_only ? REGION_WALL_ONLY : thread->lacks));
    /* A cell may end on the next page, whose first fault would else be counted in the region. */
    if (thread->n_events > 0) {
        region_word *last = &cell->counts[thread->n_events - 1][REGION_PARTS - 1];
        region_store(last, region_load(last));
    }
    region_store(&cell->threads, region_load(&cell->threads) + 1);
}

void timer_refresh(struct region_thread *thread)
{
    read_counters(thread);
    for (size_t region = 0; thread->lacks && region < region_names_count(); region++)
        if (thread->timers[region].depth > 0 && thread->timers[region].kind == TIMER_FULL)
            note_lacks(thread, cell_of(thread, region));
    read_cpu(thread);
    timer_read_wall(thread);
}

void timer_end_all(struct region_thread *thread)
{
    for (size_t region = 0; region < region_names_count(); region++) {
        struct timer *timer = &thread->timers[region];
        if (timer->depth == 0)
            continue;
        timer->depth = 1;
        timer_end(thread, timer, cell_of(thread, region));
    }
}

uint64_t timer_measure(struct region_thread *thread, enum timer_kind kind)
{
    region_word space[sizeof(struct region_cell) / sizeof(region_word) +
                      (size_t)REGION_EVENTS_MAX * REGION_PARTS] = {0};
    struct timer timer = {.kind = kind};
    uint64_t least = UINT64_MAX;
    for (int round = 0; round < MEASURE_ROUNDS; round++) {
        uint64_t before = monotonic_ns();
        for (int call = 0; call < MEASURE_CALLS; call++) {
            timer_begin(thread, &timer, (struct region_cell *)space);
            timer_end(thread, &timer, (struct region_cell *)space);
        }
        uint64_t took = monotonic_ns() - before;
        least = MIN(least, took);
    }
    return least / MEASURE_CALLS;
}
