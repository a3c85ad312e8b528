/* A program's region memory. It is too large and sparse to be the input, which has a line for each
 * write instead, with numbers as in C:
 *   h WORD VALUE             in the header; 0 is the magic, and then come the numbers of events,
 *                            names and slabs
 *   e EVENT TEXT             an event's name, which may run over into its reason
 *   n REGION TEXT            a region's name, likewise
 *   s SLAB WORD VALUE        at the start of a slab
 *   c SLAB CELL WORD VALUE   in a cell
 *   r ROOM                   the memory is read, with that quota in KiB
 *
 * It goes to the reader alone. After a first line "daemon" it goes to the whole daemon, where this
 * process has registered and is being watched, and so into records and the saved state. */
#include <sys/mman.h>

#include "tests/fuzz/model.h"
#include "tests/fuzz/rig.h"
#include "tests/fuzz/targets.h"

#define READS_MAX 8
#define UPTIME_NS (1000 * NS_PER_S)

struct writer {
    char *memory;
    char *rest;
    const char *end;
    size_t n_reads;
};

static size_t number(char **at, uint64_t limit)
{
    return strtoull(*at, at, 0) % limit;
}

/* Up to the next reading. Returns its quota, or 0 at the end. */
static size_t write_some(struct writer *writer)
{
    const struct region_header *header = (const void *)writer->memory;
    size_t size;
    for (char *line;
         writer->n_reads < READS_MAX && (line = next_line(&writer->rest, writer->end, &size));) {
        char *at = line + (size > 0);
        size_t offset = 0;
        if (*line == 'r') {
            writer->n_reads++;
            return (1 + number(&at, 4096)) << 10;
        }
        if (*line == 'e' || *line == 'n') {
            const char *field = *line == 'e' ? header->events[number(&at, REGION_EVENTS_MAX)].name
                                             : header->names[number(&at, REGIONS_MAX)];
            at += *at == ' ';
            memcpy(writer->memory + (field - writer->memory), at,
                   MIN(size + 1 - (size_t)(at - line), 512));
            continue;
        }
        if (*line == 's' || *line == 'c')
            offset = REGION_HEADER_SIZE + number(&at, REGION_SLABS_MAX) * REGION_SLAB_SIZE;
        if (*line == 'c')
            offset += sizeof(struct region_slab) +
                      number(&at, REGIONS_MAX) *
                          region_cell_size(MIN(header->n_events, REGION_EVENTS_MAX));
        offset += number(&at, 32) * sizeof(region_word);
        if (*line == 'h' || *line == 's' || *line == 'c')
            region_store((region_word *)(writer->memory + offset), strtoull(at, NULL, 0));
    }
    return 0;
}

static void expect_text(const char *text, size_t limit)
{
    json_auto_t *valid = strnlen(text, limit) < limit ? json_string(text) : NULL;
    expect(valid);
}

static void expect_growth(uint64_t before, uint64_t now)
{
    expect(before <= now && now <= REGION_TOTAL_MAX);
}

static void check_region(const struct read_region *region, struct region_sum *before)
{
    const struct region_sum *now = &region->best;
    expect_text(region->name, (size_t)3 * REGION_NAME_SIZE);
    expect_growth(before->times.calls, now->times.calls);
    expect_growth(before->times.threads, now->times.threads);
    expect_growth(before->times.wall_ns, now->times.wall_ns);
    expect_growth(before->times.max_wall_ns, now->times.max_wall_ns);
    expect_growth(before->times.cpu_ns, now->times.cpu_ns);
    for (size_t e = 0; e < REGION_EVENTS_MAX; e++) {
        expect_growth(before->counts[e].raw, now->counts[e].raw);
        expect_growth(before->counts[e].scaled, now->counts[e].scaled);
    }
    *before = *now;
}

static void read_alone(struct writer *writer)
{
    CLEANUP(region_reader_free) struct region_reader reader = {.memory = writer->memory};
    AUTO_FREE struct region_sum *before = array_new(REGIONS_MAX, sizeof(*before));
    expect(before);
    for (size_t room; (room = write_some(writer)) > 0;) {
        size_t n = reader.n, n_slabs = reader.n_slabs;
        unsigned damaged = reader.flaws & REGIONS_DAMAGED;
        region_reader_read(
            &reader, &(struct region_reading){writer->n_reads * NS_PER_S, UPTIME_NS, room, 0});
        expect(reader.n >= n && (reader.flaws & damaged) == damaged);
        expect((reader.n == n && reader.n_slabs == n_slabs) ||
               region_reader_extent(&reader) <= room);
        for (size_t e = 0; e < reader.n_events; e++) {
            expect_text(reader.events[e].name, REGION_EVENT_NAME_SIZE);
            expect_text(reader.events[e].unavailable, REGION_REASON_SIZE);
        }
        for (size_t i = 0; i < reader.n; i++)
            check_region(&reader.regions[i], &before[i]);
        uint64_t calls = 0, cost_ns = 0;
        region_reader_add_cost(&reader, &calls, &cost_ns);
        expect(calls <= REGION_TOTAL_MAX && cost_ns <= REGION_TOTAL_MAX);
    }
}

static char *map(int fd)
{
    char *memory = mmap(NULL, REGION_MEMORY_SIZE, PROT_READ | PROT_WRITE,
                        fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED, fd, 0);
    expect(memory != MAP_FAILED);
    return memory;
}

struct session {
    struct rig rig;
    struct writer *writer;
    size_t n_steps;
    bool restarted;
};

static bool step(struct rig *rig)
{
    struct session *session = CONTAINER_OF(rig, struct session, rig);
    char params[100];
    if (session->restarted)
        return false;
    switch (session->n_steps++) {
    case 0:
        snprintf(params, sizeof(params),
                 "'pid':%d,'events':'faults','interval_ns':1000000,'detach':true", getpid());
        rig_call(&rig->admin, "watch.start", params);
        return true;
    case 1:
        rig_call(&rig->admin, "regions.register", "");
        return true;
    default:
        expect(*rig->watch && rig->memory >= 0);
        session->writer->memory = session->writer->memory ?: map(rig->memory);
        if (write_some(session->writer) == 0)
            return false;
        rig_count(rig);
        return true;
    }
}

static void run(char *text, size_t size)
{
    struct writer writer = {.rest = text, .end = text + size};
    if (skip_prefix(text, "daemon\n")) {
        rig_begin(true);
        struct session session = {{.step = step, .config = ""}, &writer, 0, false};
        expect(rig_run(&session.rig));
        session.restarted = true;
        expect(rig_run(&session.rig));
        rig_end();
        json_decref(rig_check_files());
    } else {
        writer.memory = map(-1);
        read_alone(&writer);
    }
    munmap(writer.memory, REGION_MEMORY_SIZE);
}

const struct target target_regions = {"regions", run, false};
