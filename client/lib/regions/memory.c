#include "client/lib/regions/memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "client/lib/regions/names.h"
#include "util/clock.h"
#include "util/file.h"

static bool has_file(const struct region_memory *memory)
{
    struct stat status;
    return memory->fd >= 0 && fstat(memory->fd, &status) == 0 && status.st_ino == memory->inode &&
           status.st_nlink == 0 && status.st_size == REGION_MEMORY_SIZE;
}

static void *map(const struct region_memory *memory, size_t offset, size_t size)
{
    const int access = PROT_READ | PROT_WRITE;
    bool shared = has_file(memory);
    void *start = shared ? mmap(NULL, size, access, MAP_SHARED, memory->fd, (off_t)offset)
                         : mmap(NULL, size, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    if (!shared && memory->fd >= 0 && memory->header)
        region_store(&memory->header->refused, 1);
    madvise(start, size, MADV_NOHUGEPAGE);
    return start;
}

static uint64_t clock_offset(void)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *field = file_read(AT_FDCWD, "/proc/self/timens_offsets", 4096, &text) < 0
                            ? NULL
                            : file_field(buffer_text(&text), "monotonic");
    if (!field)
        return 0;
    char *rest;
    uint64_t seconds = (uint64_t)strtoll(field, &rest, 10);
    return seconds * NS_PER_S + strtoull(rest, NULL, 10);
}

int region_memory_open(struct region_memory *memory, int fd, const struct region_event *events,
                       size_t n_events)
{
    struct stat status;
    memory->fd = fd;
    memory->inode = fd >= 0 && fstat(fd, &status) == 0 ? status.st_ino : 0;
    struct region_header *header = map(memory, 0, REGION_HEADER_SIZE);
    if (!header) {
        fd_close(&memory->fd);
        return -ENOMEM;
    }
    memory->header = header;
    memcpy(header->events, events, n_events * sizeof(*events));
    region_store(&header->n_events, n_events);
    region_store(&header->clock_offset_ns, clock_offset());
    region_store(&header->magic, REGION_MAGIC);
    region_memory_add_names(memory);
    return 0;
}

void region_memory_close(struct region_memory *memory)
{
    if (!memory->header)
        return;
    while (memory->n_slabs > 0)
        munmap(memory->slabs[--memory->n_slabs], REGION_SLAB_SIZE);
    munmap(TAKE(memory->header), REGION_HEADER_SIZE);
    if (has_file(memory))
        fd_close(&memory->fd);
}

void region_memory_add_names(struct region_memory *memory)
{
    struct region_header *header = memory->header;
    size_t n = region_names_count();
    for (size_t i = region_load(&header->n_names); i < n; i++)
        memccpy(header->names[i], region_names_text(i), '\0', REGION_NAME_SIZE);
    region_store(&header->n_names, n);
}

int region_memory_add_slab(struct region_memory *memory)
{
    size_t n = memory->n_slabs;
    if (n == REGION_SLABS_MAX)
        return -ENOSPC;
    memory->slabs[n] = map(memory, REGION_HEADER_SIZE + n * REGION_SLAB_SIZE, REGION_SLAB_SIZE);
    if (!memory->slabs[n])
        return -ENOMEM;
    region_store(&memory->header->n_slabs, ++memory->n_slabs);
    return 0;
}
