#include "pmu/ring.h"

#include <sys/mman.h>

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

int ring_map(struct ring *ring, int fd, size_t size)
{
    size_t rounded = page_size();
    while (rounded < size)
        rounded *= 2;
    AUTO_FREE char *joined = malloc(MIN(rounded, (size_t)UINT16_MAX + 1));
    if (!joined)
        return -ENOMEM;
    /* Writable, or the kernel would overwrite what has not been read. */
    struct perf_event_mmap_page *page =
        mmap(NULL, page_size() + rounded, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (page == MAP_FAILED)
        return errno == EPERM ? -ENOBUFS : negative_errno();
    *ring = (struct ring){
        .page = page,
        .data = (const char *)page + page_size(),
        .size = rounded,
        .head = page->data_tail,
        .tail = page->data_tail,
        .joined = TAKE(joined),
    };
    return 0;
}

void ring_unmap(struct ring *ring)
{
    if (ring->page)
        munmap(ring->page, page_size() + ring->size);
    free(ring->joined);
    *ring = (struct ring){0};
}

static uint64_t load_head(const struct ring *ring)
{
    return __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
}

static const struct perf_event_header *oldest(const struct ring *ring)
{
    return (const struct perf_event_header *)(ring->data + (ring->tail & (ring->size - 1)));
}

/* Room is given back here, and not by ring_pop(), so that ring_next()'s record stays intact. */
const struct perf_event_header *ring_peek(struct ring *ring)
{
    if (!ring->page)
        return NULL;
    __atomic_store_n(&ring->page->data_tail, ring->tail, __ATOMIC_RELEASE);
    if (ring->tail == ring->head && ring->tail == (ring->head = load_head(ring)))
        return NULL;

    /* Sizes are multiples of 8, so a header itself never wraps. */
    const struct perf_event_header *record = oldest(ring);
    if (record->size < sizeof(*record) || record->size > MIN(ring->head - ring->tail, ring->size)) {
        ring->tail = ring->head;
        return NULL;
    }
    size_t before_end = ring->size - (ring->tail & (ring->size - 1));
    if (record->size <= before_end)
        return record;
    memcpy(ring->joined, record, before_end);
    memcpy(ring->joined + before_end, ring->data, record->size - before_end);
    return (const struct perf_event_header *)ring->joined;
}

void ring_pop(struct ring *ring)
{
    ring->tail += oldest(ring)->size;
}

const struct perf_event_header *ring_next(struct ring *ring)
{
    const struct perf_event_header *record = ring_peek(ring);
    if (record)
        ring_pop(ring);
    return record;
}

size_t ring_used(const struct ring *ring)
{
    return ring->page ? (size_t)(load_head(ring) - ring->tail) : 0;
}
