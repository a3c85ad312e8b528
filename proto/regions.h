/* The memory in which a process keeps its regions, and how to read it while it is being written.
 *
 * It is a header, and then a slab for each thread with a cell for each region. Only that thread
 * writes to a slab, and it takes no lock. A total is a single word, which while the region is open
 * holds the total less the reading at its begin: adding any later reading gives the total so far.
 * So no moment at which a process can be killed leaves anything half done.
 *
 * A reader takes its own reading before it loads the word. It can then fall short, or include
 * a wait of the thread between its last reading and its store. So it keeps the largest total seen.
 *
 * Programs outlive upgrades of the daemon, so this layout is fixed for as long as its magic is. */
#pragma once

#include <stdatomic.h>

#include "util/macro.h"

#define REGION_MAGIC UINT64_C(0x3167657264637068) /* "hpcdreg1" */
#define REGIONS_MAX 512
#define REGION_SLABS_MAX 1024
#define REGION_EVENTS_MAX 8
#define REGION_NAME_SIZE 128
#define REGION_EVENT_NAME_SIZE 64
#define REGION_REASON_SIZE 192

/* Multiples of any page size. Only the pages that are used take memory. */
#define REGION_HEADER_SIZE ((size_t)128 << 10)
#define REGION_SLAB_SIZE ((size_t)192 << 10)
#define REGION_MEMORY_SIZE (REGION_HEADER_SIZE + REGION_SLABS_MAX * REGION_SLAB_SIZE)

/* Where a program finds a private daemon: the name of an abstract socket. */
#define REGION_SOCKET_VARIABLE "HPCD_REGION_SOCKET"

typedef _Atomic uint64_t region_word;

struct region_event {
    char name[REGION_EVENT_NAME_SIZE];
    char unavailable[REGION_REASON_SIZE];
};

struct region_header {
    region_word magic;
    region_word n_events; /* it and the events come before the magic, and never change */
    region_word n_names;  /* each grows after what it counts has been written */
    region_word n_slabs;
    region_word clock_offset_ns; /* of its time namespace; it may wrap */
    region_word ended_ns;        /* when it called exit(), or 0 */
    region_word refused;         /* not 0 once a region or a thread has found no room */
    region_word call_ns[2]; /* what a begin and its end cost: in full, and for wall time alone */
    struct region_event events[REGION_EVENTS_MAX];
    char names[REGIONS_MAX][REGION_NAME_SIZE];
};

enum {
    REGION_RAW,
    REGION_ENABLED,
    REGION_MISSED, /* time enabled less time running */
    REGION_PARTS,
};

/* After a bit for each event that could not be counted. */
#define REGION_WALL_ONLY (1U << REGION_EVENTS_MAX)

/* A thread that has exited leaves its slab to the next, which adds to the same cells. */
struct region_cell {
    region_word calls;
    region_word wall;
    region_word cpu;
    region_word threads;
    region_word lacks;
    region_word earlier_wall_ns; /* of the threads before the present one */
    region_word longest_wall_ns; /* of any one of those */
    region_word zero;            /* unless something has run over the cell */
    region_word counts[][REGION_PARTS];
};

/* It starts with its thread's latest readings. */
struct region_slab {
    region_word tid; /* 0 while it has no thread */
    region_word wall_ns;
    region_word cpu_ns;
    region_word sequence; /* odd while the counts are being replaced */
    region_word counts[REGION_EVENTS_MAX][REGION_PARTS];
    _Alignas(64) char cells[];
};

static inline size_t region_cell_size(size_t n_events)
{
    return (sizeof(struct region_cell) + n_events * REGION_PARTS * sizeof(region_word) + 63) &
           ~63UL;
}

static inline uint64_t region_load(const region_word *word)
{
    return atomic_load_explicit(word, memory_order_acquire);
}

static inline void region_store(region_word *word, uint64_t value)
{
    atomic_store_explicit(word, value, memory_order_release);
}

/* The lowest bit of a total says that it is open. */
static inline void region_start(region_word *total, uint64_t reading)
{
    region_store(total, atomic_load_explicit(total, memory_order_relaxed) - 2 * reading + 1);
}

static inline void region_stop(region_word *total, uint64_t reading)
{
    region_store(total, atomic_load_explicit(total, memory_order_relaxed) + 2 * reading - 1);
}

struct region_count {
    uint64_t raw;
    uint64_t scaled;
    uint64_t enabled;
    uint64_t missed;
};

struct region_times {
    uint64_t calls;
    uint64_t open;
    uint64_t threads;
    uint64_t wall_ns;
    uint64_t max_wall_ns;
    uint64_t cpu_ns;
    uint64_t lacks;
};

struct region_sum {
    struct region_times times;
    struct region_count counts[REGION_EVENTS_MAX];
};

/* No sum is larger, whatever the memory holds. */
#define REGION_TOTAL_MAX (UINT64_C(1) << 61)

static inline uint64_t region_add(uint64_t a, uint64_t b)
{
    return MIN(MIN(a, REGION_TOTAL_MAX) + MIN(b, REGION_TOTAL_MAX), REGION_TOTAL_MAX);
}

/* A reader's own readings of the thread's clocks. Where one is 0, the thread's latest serves. */
struct region_moment {
    uint64_t wall_ns;
    uint64_t cpu_ns;
};

/* Sets the times and the first `n_events` counts. */
void region_cell_read(const struct region_slab *slab, const struct region_cell *cell,
                      size_t n_events, struct region_moment moment, struct region_sum *result);
uint64_t region_count_scale(const struct region_count *count);
void region_times_add(struct region_times *sum, const struct region_times *part);
void region_count_add(struct region_count *sum, const struct region_count *part);
void region_sum_add(struct region_sum *sum, const struct region_sum *part, size_t n_events);
/* Each total becomes the larger of the two. */
void region_times_raise(struct region_times *best, const struct region_times *seen);
void region_count_raise(struct region_count *best, const struct region_count *seen);
void region_sum_raise(struct region_sum *best, const struct region_sum *seen, size_t n_events);
