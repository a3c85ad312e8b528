/* The ring into which the kernel writes an event's records. One thread at a time may read it.
 *
 *     for (const struct perf_event_header *record; (record = ring_next(&ring));)
 *         use(record);
 *
 * A full ring drops new records, and says how many in a PERF_RECORD_LOST once there is room. */
#pragma once

#include <linux/perf_event.h>

#include "util/macro.h"

/* Zero is a ring that is not mapped, and is empty. */
struct ring {
    struct perf_event_mmap_page *page;
    const char *data;
    size_t size;   /* of the data */
    uint64_t head; /* as last seen */
    uint64_t tail;
    char *joined; /* for a record that wraps round */
};

/* `size` is rounded up to a power of two of pages. It does not take `fd`. Returns -ENOBUFS if no
 * more memory may be locked. A ring that somebody had mapped before goes on where they stopped. */
int ring_map(struct ring *ring, int fd, size_t size);
void ring_unmap(struct ring *ring);

/* The oldest record, whole and aligned to 8 bytes, or NULL. It stays valid, and the oldest, until
 * ring_pop() or ring_next(). */
const struct perf_event_header *ring_peek(struct ring *ring);
/* Passes over the record that ring_peek() gave. */
void ring_pop(struct ring *ring);
/* Both at once. The record stays valid until the next call of ring_peek() or ring_next(). */
const struct perf_event_header *ring_next(struct ring *ring);
/* Bytes that are waiting. */
size_t ring_used(const struct ring *ring);
