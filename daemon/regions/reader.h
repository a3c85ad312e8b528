/* Reads one process's region memory, and trusts nothing in it.
 *
 * Each word is loaded once, and checked before it is used as a size. Names are copied when they
 * first appear. What is kept never goes backwards, and memory that makes no sense is read no more.
 */
#pragma once

#include <sys/types.h>

#include "proto/regions.h"

/* Why totals may be short. */
enum region_flaw {
    REGIONS_DAMAGED = 1 << 0,
    REGIONS_UNSHARED = 1 << 1,
    REGIONS_TOO_MANY = 1 << 2,
    REGIONS_QUOTA = 1 << 3,
    REGIONS_RESTART = 1 << 4,
};

struct read_region {
    char *name; /* valid UTF-8 */
    struct region_sum best;
};

/* Set `memory`, which has REGION_MEMORY_SIZE bytes; zero the rest. */
struct region_reader {
    const char *memory;
    bool ready; /* the process has written its header */
    unsigned flaws;
    size_t n_events;
    struct region_event events[REGION_EVENTS_MAX]; /* valid UTF-8 */
    uint64_t call_ns[2];
    size_t n_slabs;
    size_t n;
    struct read_region *regions;
};

struct region_reading {
    uint64_t now_ns;    /* the time is at least this; 0 if it is not known when the process ended */
    uint64_t uptime_ns; /* no thread can have been in a region for longer */
    size_t room;        /* the most that region_reader_extent() may become */
    pid_t pid;          /* by which to find its threads' CPU times, or 0 */
};

void region_reader_free(struct region_reader *reader);
void region_reader_read(struct region_reader *reader, const struct region_reading *reading);
/* The memory that it holds, and that it touches. */
size_t region_reader_extent(const struct region_reader *reader);
/* Adds the calls so far, and an estimate of their cost to the process. */
void region_reader_add_cost(const struct region_reader *reader, uint64_t *calls, uint64_t *cost_ns);
