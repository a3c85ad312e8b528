#include "daemon/regions/reader.h"

#include <fcntl.h>

#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"

#define CALL_MAX_NS NS_PER_MS

void region_reader_free(struct region_reader *reader)
{
    for (size_t i = 0; i < reader->n; i++)
        free(reader->regions[i].name);
    free(TAKE(reader->regions));
    reader->n = 0;
}

static size_t pages(size_t bytes)
{
    size_t page = (size_t)getpagesize();
    return (bytes + page - 1) / page * page;
}

static size_t extent(size_t n_events, size_t n_names, size_t n_slabs)
{
    return pages(offsetof(struct region_header, names) + n_names * REGION_NAME_SIZE) +
           n_names * (sizeof(struct read_region) + REGION_NAME_SIZE) +
           n_slabs * pages(sizeof(struct region_slab) + n_names * region_cell_size(n_events));
}

size_t region_reader_extent(const struct region_reader *reader)
{
    return extent(reader->n_events, reader->n, reader->n_slabs);
}

static char *copy_text(const char *shared, size_t size)
{
    char bytes[REGION_REASON_SIZE];
    memcpy(bytes, shared, size);
    bytes[size - 1] = '\0';
    AUTO_BUFFER struct buffer text = {0};
    text_add_utf8(&text, bytes);
    return strdup(buffer_text(&text));
}

/* It may be cut short, but not inside a character. */
static void copy_field(char *field, const char *shared, size_t size)
{
    AUTO_FREE char *text = copy_text(shared, size);
    size_t n = strnlen(text, size - 1);
    while (n > 0 && ((unsigned char)text[n] & 0xc0) == 0x80)
        n--;
    memcpy(field, text, n);
    field[n] = '\0';
}

static bool take_header(struct region_reader *reader, const struct region_header *header)
{
    uint64_t n_events = region_load(&header->n_events);
    if (n_events > REGION_EVENTS_MAX)
        return false;
    for (size_t e = 0; e < n_events; e++) {
        struct region_event *event = &reader->events[e];
        copy_field(event->name, header->events[e].name, sizeof(event->name));
        copy_field(event->unavailable, header->events[e].unavailable, sizeof(event->unavailable));
        for (size_t other = 0; other < e; other++)
            if (streq(reader->events[other].name, event->name))
                return false;
    }
    reader->n_events = n_events;
    reader->ready = true;
    return true;
}

static void take_names(struct region_reader *reader, const struct region_header *header, size_t n)
{
    reader->regions = reallocarray(reader->regions, n, sizeof(*reader->regions));
    for (; reader->n < n; reader->n++)
        reader->regions[reader->n] =
            (struct read_region){.name = copy_text(header->names[reader->n], REGION_NAME_SIZE)};
}

static bool take_sizes(struct region_reader *reader, const struct region_header *header,
                       size_t room)
{
    uint64_t n_names = region_load(&header->n_names), n_slabs = region_load(&header->n_slabs);
    if (n_names > REGIONS_MAX || n_slabs > REGION_SLABS_MAX || n_names < reader->n ||
        n_slabs < reader->n_slabs)
        return false;
    size_t slabs = reader->n_slabs, names = reader->n;
    /* Threads come first, so that what is shown is whole; but they leave room for one region. */
    while (slabs < n_slabs && extent(reader->n_events, MAX(names, 1), slabs + 1) <= room)
        slabs++;
    while (names < n_names && extent(reader->n_events, names + 1, slabs) <= room)
        names++;
    reader->n_slabs = slabs;
    if (names > reader->n)
        take_names(reader, header, names);
    /* A later reading that has room makes up for it. */
    reader->flaws &= ~(unsigned)REGIONS_QUOTA;
    reader->flaws |= (slabs < n_slabs || reader->n < n_names ? REGIONS_QUOTA : 0) |
                     (region_load(&header->refused) ? REGIONS_TOO_MANY : 0);
    return true;
}

/* 0 if it is not known. The path keeps it to the process's own threads. */
static uint64_t thread_cpu(pid_t pid, uint64_t tid)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/%d/task/%ju/schedstat", pid, (uintmax_t)tid);
    AUTO_BUFFER struct buffer text = {0};
    return file_read(AT_FDCWD, path, 4096, &text) < 0 ? 0 : strtoull(buffer_text(&text), NULL, 10);
}

static bool is_possible(const struct region_times *times, uint64_t uptime_ns)
{
    return times->wall_ns <= uptime_ns && times->max_wall_ns <= uptime_ns &&
           times->cpu_ns <= uptime_ns && times->calls <= uptime_ns && times->threads <= uptime_ns;
}

static bool read_slab(const struct region_reader *reader, const struct region_slab *slab,
                      const struct region_reading *reading, uint64_t wall_ns,
                      struct region_sum *sums)
{
    size_t cell_size = region_cell_size(reader->n_events);
    uint64_t tid = region_load(&slab->tid);
    struct region_moment moment = {.wall_ns = wall_ns};
    bool asked = !reading->pid || !tid;
    for (size_t i = 0; i < reader->n; i++) {
        const struct region_cell *cell = (const void *)(slab->cells + i * cell_size);
        if (region_load(&cell->threads) == 0)
            continue;
        if (!asked && region_load(&cell->cpu) & 1) {
            moment.cpu_ns = thread_cpu(reading->pid, tid);
            asked = true;
        }
        struct region_sum part;
        region_cell_read(slab, cell, reader->n_events, moment, &part);
        /* It has passed to another thread, whose clocks are others. The next reading makes up. */
        if (region_load(&slab->tid) != tid)
            return true;
        if (region_load(&cell->zero) != 0 || !is_possible(&part.times, reading->uptime_ns))
            return false;
        region_sum_add(&sums[i], &part, reader->n_events);
    }
    return true;
}

static bool read_slabs(struct region_reader *reader, const struct region_header *header,
                       const struct region_reading *reading)
{
    AUTO_FREE struct region_sum *sums = array_new(reader->n, sizeof(*sums));
    uint64_t offset = region_load(&header->clock_offset_ns);
    uint64_t wall_ns = region_load(&header->ended_ns)
                           ?: reading->now_ns ? reading->now_ns + offset
                                              : 0;
    for (size_t s = 0; s < reader->n_slabs; s++) {
        const char *slab = reader->memory + REGION_HEADER_SIZE + s * REGION_SLAB_SIZE;
        if (!read_slab(reader, (const void *)slab, reading, wall_ns, sums))
            return false;
    }
    for (size_t i = 0; i < reader->n; i++)
        region_sum_raise(&reader->regions[i].best, &sums[i], reader->n_events);
    for (size_t kind = 0; kind < ARRAY_SIZE(reader->call_ns); kind++) {
        uint64_t claimed = region_load(&header->call_ns[kind]);
        reader->call_ns[kind] = MIN(claimed, CALL_MAX_NS);
    }
    return true;
}

void region_reader_read(struct region_reader *reader, const struct region_reading *reading)
{
    const struct region_header *header = (const void *)reader->memory;
    uint64_t magic = region_load(&header->magic);
    if (reader->flaws & REGIONS_DAMAGED || (magic == 0 && !reader->ready))
        return;
    if (magic != REGION_MAGIC || (!reader->ready && !take_header(reader, header)) ||
        !take_sizes(reader, header, reading->room) || !read_slabs(reader, header, reading))
        reader->flaws |= REGIONS_DAMAGED;
}

void region_reader_add_cost(const struct region_reader *reader, uint64_t *calls, uint64_t *cost_ns)
{
    /* Bounded by more than a process can make, so that one cannot swamp the node's figure. */
    const uint64_t most = UINT64_C(1) << 44;
    for (size_t i = 0; i < reader->n; i++) {
        const struct region_times *times = &reader->regions[i].best.times;
        uint64_t n = MIN(times->calls, most);
        *calls = region_add(*calls, n);
        *cost_ns =
            region_add(*cost_ns, n * reader->call_ns[(times->lacks & REGION_WALL_ONLY) != 0]);
    }
}
