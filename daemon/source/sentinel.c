#include "daemon/source/sentinel.h"

#include <sys/mman.h>

#include "pmu/kernel.h"

/* The control page and one page of records. */
static size_t ring_size(void)
{
    return 2 * (size_t)getpagesize();
}

int sentinel_adopt(struct sentinel *sentinel, int fd)
{
    /* Mapped read-only, the ring overwrites its oldest records and needs no reader. */
    void *ring = mmap(NULL, ring_size(), PROT_READ, MAP_SHARED, fd, 0);
    if (ring == MAP_FAILED) {
        fd_close(&fd);
        return errno == EPERM ? -ENOBUFS : negative_errno();
    }
    *sentinel = (struct sentinel){fd, ring};
    return 0;
}

int sentinel_open(struct sentinel *sentinel, pid_t pid)
{
    struct perf_event_attr attr = {
        .size = sizeof(attr),
        .type = PERF_TYPE_SOFTWARE,
        .config = PERF_COUNT_SW_DUMMY,
        .exclude_kernel = 1,
        .exclude_hv = 1,
        .comm = 1,
        .comm_exec = 1,
        .mmap = 1,
        .task = 1,
        .write_backward = 1,
    };
    int fd = kernel_open(&attr, pid, -1, -1, 0);
    return fd < 0 ? fd : sentinel_adopt(sentinel, fd);
}

void sentinel_close(struct sentinel *sentinel)
{
    if (!sentinel->ring)
        return;
    munmap(TAKE(sentinel->ring), ring_size());
    fd_close(&sentinel->fd);
}

static struct perf_event_header record_at(const struct perf_event_mmap_page *page, uint64_t at)
{
    struct perf_event_header header;
    memcpy(&header, (const char *)page + page->data_offset + at % page->data_size, sizeof(header));
    return header;
}

bool sentinel_tripped(const struct sentinel *sentinel)
{
    const struct perf_event_mmap_page *page = sentinel->ring;
    if (!page)
        return false;
    /* Written backwards, so the newest record is at the head and the one before it follows. */
    uint64_t head = __atomic_load_n(&page->data_head, __ATOMIC_ACQUIRE);
    struct perf_event_header last = record_at(page, head);
    struct perf_event_header before = record_at(page, head + last.size);
    return last.type == PERF_RECORD_EXIT && before.type == PERF_RECORD_COMM &&
           before.misc & PERF_RECORD_MISC_COMM_EXEC;
}
