/* One thread's regions, and what a begin and an end write. Only that thread may call these.
 *
 * A begin reads wall time, CPU time and the counters, in that order, and an end in the opposite
 * one. So the counters see least of the library, and CPU time is never above wall time. */
#pragma once

#include <pthread.h>

#include "client/lib/hpcd.h"
#include "proto/regions.h"
#include "util/clock.h"

#define TIMER_CACHE_SIZE 64

enum timer_kind {
    TIMER_UNSEEN,
    TIMER_WALL,
    TIMER_FULL,
};

struct region_thread {
    struct region_slab *slab;
    size_t cell_size;
    size_t n_events;
    struct hpcd_counters *counters; /* NULL if it has none, or they could not be opened */
    unsigned lacks;                 /* the events that it cannot count */
    struct timer {
        uint32_t depth;
        uint32_t kind;
    } timers[REGIONS_MAX];
    /* By the address of the name, which is usually a constant. */
    struct {
        const char *text;
        int region;
    } cache[TIMER_CACHE_SIZE];
    /* What earlier threads had left in its cells. */
    size_t n_inherited;
    struct region_sum *inherited;
    size_t slab_index;
    clockid_t cpu_clock;
    LIST_ENTRY(region_thread) link;
};

static inline struct region_cell *timer_cell(struct region_slab *slab, size_t cell_size,
                                             size_t region)
{
    return (struct region_cell *)(slab->cells + region * cell_size);
}

/* Before the thread's first begin of that region. */
void timer_meet(struct region_thread *thread, size_t region);
void timer_start_full(struct region_thread *thread, struct region_cell *cell);
void timer_stop_full(struct region_thread *thread, struct region_cell *cell);

static inline uint64_t timer_read_wall(struct region_thread *thread)
{
    uint64_t now = monotonic_ns();
    region_store(&thread->slab->wall_ns, now);
    return now;
}

/* A recursive call is counted, and its time is not counted again. */
static inline void timer_begin(struct region_thread *thread, struct timer *timer,
                               struct region_cell *cell)
{
    region_store(&cell->calls, atomic_load_explicit(&cell->calls, memory_order_relaxed) + 1);
    if (timer->depth++ > 0)
        return;
    region_start(&cell->wall, timer_read_wall(thread));
    if (timer->kind == TIMER_FULL)
        timer_start_full(thread, cell);
}

static inline void timer_end(struct region_thread *thread, struct timer *timer,
                             struct region_cell *cell)
{
    if (--timer->depth > 0)
        return;
    if (timer->kind == TIMER_FULL)
        timer_stop_full(thread, cell);
    region_stop(&cell->wall, timer_read_wall(thread));
}

/* Takes all readings afresh, which brings the open regions up to date for any reader. */
void timer_refresh(struct region_thread *thread);
void timer_end_all(struct region_thread *thread);
/* The time that a begin and its end take, by trying them on a cell that nobody sees. */
uint64_t timer_measure(struct region_thread *thread, enum timer_kind kind);
