#include "daemon/source/bpf/cgroup_ring.h"

#include <fcntl.h>

#include "daemon/base/bpf/object.h"

#define DEFAULT_BYTES ((size_t)1 << 20)
#define BYTES_MAX ((size_t)1 << 30)

/* In the order in which they are stored. */
enum {
    FD_RING,
    FD_STATE,
    FD_MKDIR,
    FD_RMDIR
};

/* libbpf's reader acknowledges whatever it reads, so this one maps the ring itself. */
struct cgroup_ring {
    int fds[CGROUP_RING_FDS];
    size_t size;
    struct mapping state;
    struct mapping consumer; /* a page that starts with the acknowledged position */
    struct mapping producer; /* one with the written position, then the data, twice in a row */
    uint64_t next;
    uint64_t lost_before; /* the last cgroup_ring_restart() */
    bool adopted;
};

static struct cgroup_ring *cgroup_ring_allocate(void)
{
    struct cgroup_ring *ring = calloc(1, sizeof(*ring));
    for (size_t i = 0; i < CGROUP_RING_FDS; i++)
        ring->fds[i] = -1;
    return ring;
}

void cgroup_ring_free(struct cgroup_ring *ring)
{
    if (!ring)
        return;
    mapping_close(&ring->state);
    mapping_close(&ring->consumer);
    mapping_close(&ring->producer);
    for (size_t i = 0; i < CGROUP_RING_FDS; i++)
        fd_close(&ring->fds[i]);
    free(ring);
}

static int map_ring(struct cgroup_ring *ring, const int *fds)
{
    size_t page = sysconf(_SC_PAGESIZE);
    struct bpf_map_info info;
    int r = object_map_info(fds[FD_RING], BPF_MAP_TYPE_RINGBUF, &info);
    if (r < 0)
        return r;
    ring->size = info.max_entries;
    /* Of the second copy, only as much as an entry that wraps around can reach. */
    size_t data = ring->size + page;
    r = mapping_open(&ring->producer, fds[FD_RING], page, page + data, false);
    if (r == 0)
        r = mapping_open(&ring->consumer, fds[FD_RING], 0, page, true);
    if (r == 0)
        r = mapping_open_array(&ring->state, fds[FD_STATE], 1, sizeof(struct cgroup_ring_state),
                               false);
    if (r == 0)
        ring->next = *(const uint64_t *)ring->consumer.start;
    return r;
}

static int attach(int program, const char *tracepoint, int *link, struct error *error)
{
    int r = object_attach(program, tracepoint);
    if (r < 0)
        return error_system(error, r, "cannot attach a BPF program to the tracepoint %s",
                            tracepoint);
    *link = r;
    return 0;
}

static uint32_t count_possible_cpus(void)
{
    struct cpuset cpus = {0};
    cpuset_read(AT_FDCWD, "/sys/devices/system/cpu/possible", &cpus);
    return (uint32_t)cpuset_count(&cpus);
}

static int load(struct cgroup_ring *ring, size_t size, struct error *error)
{
    struct cgroup_ring_settings settings = {count_possible_cpus()};
    AUTO_CLOSE int on_mkdir = -1;
    AUTO_CLOSE int on_rmdir = -1;
    const struct object_map maps[] = {
        {"hpcd_births", size, 0, &ring->fds[FD_RING]},
        {"hpcd_tally", 0, 0, &ring->fds[FD_STATE]},
    };
    const struct object_program programs[] = {{"hpcd_mkdir", &on_mkdir}, {"hpcd_rmdir", &on_rmdir}};
    const struct object object = {
        .image = OBJECT_CGROUP_RING,
        .constants = &settings,
        .constants_size = sizeof(settings),
        .maps = maps,
        .n_maps = ARRAY_SIZE(maps),
        .programs = programs,
        .n_programs = ARRAY_SIZE(programs),
    };
    int r = object_load(&object, error);
    /* A kernel may lack what the last reading needs, and the rest does without it. */
    if (r < 0 && !is_shortage(r)) {
        settings.n_cpus = 0;
        r = object_load(&object, error);
    }
    /* Removals first, so that no cgroup is seen made and then removed unseen. */
    if (r == 0)
        r = attach(on_rmdir, "cgroup_rmdir", &ring->fds[FD_RMDIR], error);
    if (r == 0)
        r = attach(on_mkdir, "cgroup_mkdir", &ring->fds[FD_MKDIR], error);
    return r;
}

int cgroup_ring_new(size_t bytes, struct cgroup_ring **ring, struct error *error)
{
    if (bytes > BYTES_MAX)
        return error_set(error, ERROR_TOO_LARGE, "the log of cgroups takes at most 1 GiB");
    CLEANUP(cgroup_ring_free_indirect) struct cgroup_ring *made = cgroup_ring_allocate();
    size_t size = sysconf(_SC_PAGESIZE);
    while (size < (bytes > 0 ? bytes : DEFAULT_BYTES))
        size *= 2;
    int r = load(made, size, error);
    if (r < 0)
        return r;
    r = map_ring(made, made->fds);
    if (r < 0)
        return error_system(error, r, "cannot map the log of cgroups");
    *ring = TAKE(made);
    return 0;
}

int cgroup_ring_fd(const struct cgroup_ring *ring)
{
    return ring->fds[FD_RING];
}

bool cgroup_ring_next(struct cgroup_ring *ring, struct cgroup_change *change)
{
    const uint64_t *written = ring->producer.start;
    if (ring->next == __atomic_load_n(written, __ATOMIC_ACQUIRE))
        return false;
    const char *data = (const char *)ring->producer.start + ring->consumer.size;
    const char *record = data + (ring->next & (ring->size - 1));
    uint32_t size = __atomic_load_n((const uint32_t *)record, __ATOMIC_ACQUIRE);
    if (size & BPF_RINGBUF_BUSY_BIT)
        return false;

    const struct cgroup_ring_entry *entry = (const void *)(record + BPF_RINGBUF_HDR_SZ);
    ring->next += (uint64_t)(BPF_RINGBUF_HDR_SZ + size + 7) / 8 * 8;
    *change = (struct cgroup_change){
        .entry = entry,
        .truncated = size == offsetof(struct cgroup_ring_entry, path) + CGROUP_RING_PATH_SIZE,
        .position = ring->next,
    };
    const char *after_path = entry->path + strnlen(entry->path, CGROUP_RING_PATH_SIZE) + 1;
    change->has_usage = (const char *)entry + size == after_path + sizeof(change->usage);
    if (change->has_usage)
        memcpy(&change->usage, after_path, sizeof(change->usage));
    return true;
}

void cgroup_ring_acknowledge(struct cgroup_ring *ring, uint64_t position)
{
    uint64_t *acknowledged = ring->consumer.start;
    if (position > *acknowledged && position <= ring->next)
        __atomic_store_n(acknowledged, position, __ATOMIC_RELEASE);
}

uint64_t cgroup_ring_lost(const struct cgroup_ring *ring)
{
    const struct cgroup_ring_state *state = ring->state.start;
    return __atomic_load_n(&state->lost, __ATOMIC_RELAXED) - ring->lost_before;
}

void cgroup_ring_restart(struct cgroup_ring *ring)
{
    for (struct cgroup_change change; cgroup_ring_next(ring, &change);)
        continue;
    cgroup_ring_acknowledge(ring, ring->next);
    ring->lost_before += cgroup_ring_lost(ring);
}

bool cgroup_ring_is_adopted(const struct cgroup_ring *ring)
{
    return ring->adopted;
}

size_t cgroup_ring_bytes(const struct cgroup_ring *ring)
{
    return ring->size + 4 * ring->consumer.size;
}

json_t *cgroup_ring_descriptors(const struct cgroup_ring *ring, int fds[static CGROUP_RING_FDS])
{
    memcpy(fds, ring->fds, sizeof(ring->fds));
    return json_pack("{si so}", "layout", CGROUP_RING_LAYOUT, "lost_before",
                     json_u64(ring->lost_before));
}

int cgroup_ring_adopt(const json_t *note, int *fds, size_t n, struct cgroup_ring **ring,
                      struct error *error)
{
    if (json_get_u64(note, "layout") != CGROUP_RING_LAYOUT)
        return error_set(error, ERROR_UNAVAILABLE,
                         "the stored log of cgroups is of another release of hpcd");
    CLEANUP(cgroup_ring_free_indirect) struct cgroup_ring *made = cgroup_ring_allocate();
    int r = n == CGROUP_RING_FDS ? map_ring(made, fds) : -EINVAL;
    if (r < 0)
        return error_system(error, r, "cannot take over the stored log of cgroups");
    made->adopted = true;
    made->lost_before = json_get_u64(note, "lost_before");
    for (size_t i = 0; i < n; i++)
        made->fds[i] = fd_take(&fds[i]);
    *ring = TAKE(made);
    return 0;
}
