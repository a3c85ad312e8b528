#include "daemon/source/bpf/births.h"

#include <fcntl.h>

#include "daemon/source/bpf/object.h"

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
struct births {
    int fds[BIRTHS_FDS];
    size_t size;
    struct mapping state;
    struct mapping consumer; /* a page that starts with the acknowledged position */
    struct mapping producer; /* one with the written position, then the data, twice in a row */
    uint64_t next;
};

static struct births *births_allocate(void)
{
    struct births *births = calloc(1, sizeof(*births));
    for (size_t i = 0; births && i < BIRTHS_FDS; i++)
        births->fds[i] = -1;
    return births;
}

void births_free(struct births *births)
{
    if (!births)
        return;
    mapping_close(&births->state);
    mapping_close(&births->consumer);
    mapping_close(&births->producer);
    for (size_t i = 0; i < BIRTHS_FDS; i++)
        fd_close(&births->fds[i]);
    free(births);
}

static int map_ring(struct births *births, const int *fds)
{
    size_t page = sysconf(_SC_PAGESIZE);
    struct bpf_map_info info;
    int r = object_map_info(fds[FD_RING], BPF_MAP_TYPE_RINGBUF, &info);
    if (r < 0)
        return r;
    births->size = info.max_entries;
    /* Of the second copy, only as much as an entry that wraps around can reach. */
    size_t data = births->size + page;
    r = mapping_open(&births->producer, fds[FD_RING], page, page + data, false);
    if (r == 0)
        r = mapping_open(&births->consumer, fds[FD_RING], 0, page, true);
    if (r == 0)
        r = mapping_open_array(&births->state, fds[FD_STATE], 1, sizeof(struct births_state),
                               false);
    if (r == 0)
        births->next = *(const uint64_t *)births->consumer.start;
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

static int load(struct births *births, size_t size, struct error *error)
{
    struct births_settings settings = {count_possible_cpus()};
    AUTO_CLOSE int on_mkdir = -1;
    AUTO_CLOSE int on_rmdir = -1;
    const struct object_map maps[] = {
        {"hpcd_births", size, 0, &births->fds[FD_RING]},
        {"hpcd_tally", 0, 0, &births->fds[FD_STATE]},
    };
    const struct object_program programs[] = {{"hpcd_mkdir", &on_mkdir}, {"hpcd_rmdir", &on_rmdir}};
    const struct object object = {
        .image = OBJECT_BIRTHS,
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
        r = attach(on_rmdir, "cgroup_rmdir", &births->fds[FD_RMDIR], error);
    if (r == 0)
        r = attach(on_mkdir, "cgroup_mkdir", &births->fds[FD_MKDIR], error);
    return r;
}

int births_new(size_t bytes, struct births **births, struct error *error)
{
    if (bytes > BYTES_MAX)
        return error_set(error, ERROR_TOO_LARGE, "the log of cgroups takes at most 1 GiB");
    CLEANUP(births_free_indirect) struct births *made = births_allocate();
    if (!made)
        return error_memory(error);
    size_t size = sysconf(_SC_PAGESIZE);
    while (size < (bytes > 0 ? bytes : DEFAULT_BYTES))
        size *= 2;
    int r = load(made, size, error);
    if (r < 0)
        return r;
    r = map_ring(made, made->fds);
    if (r < 0)
        return error_system(error, r, "cannot map the log of cgroups");
    *births = TAKE(made);
    return 0;
}

int births_fd(const struct births *births)
{
    return births->fds[FD_RING];
}

bool births_next(struct births *births, struct birth *birth)
{
    const uint64_t *written = births->producer.start;
    if (births->next == __atomic_load_n(written, __ATOMIC_ACQUIRE))
        return false;
    const char *data = (const char *)births->producer.start + births->consumer.size;
    const char *record = data + (births->next & (births->size - 1));
    uint32_t size = __atomic_load_n((const uint32_t *)record, __ATOMIC_ACQUIRE);
    if (size & BPF_RINGBUF_BUSY_BIT)
        return false;

    const struct birth_entry *entry = (const void *)(record + BPF_RINGBUF_HDR_SZ);
    births->next += (uint64_t)(BPF_RINGBUF_HDR_SZ + size + 7) / 8 * 8;
    *birth = (struct birth){
        .removed = entry->removed,
        .id = entry->id,
        .parent_id = entry->parent_id,
        .time = entry->time,
        .serial = entry->serial,
        .depth = entry->depth,
        .uid = entry->uid,
        .path = entry->path,
        .truncated = size == offsetof(struct birth_entry, path) + BIRTH_PATH_SIZE,
        .position = births->next,
    };
    const char *after_path = entry->path + strnlen(entry->path, BIRTH_PATH_SIZE) + 1;
    birth->has_usage = (const char *)entry + size == after_path + sizeof(birth->usage);
    if (birth->has_usage)
        memcpy(&birth->usage, after_path, sizeof(birth->usage));
    return true;
}

void births_acknowledge(struct births *births, uint64_t position)
{
    uint64_t *acknowledged = births->consumer.start;
    if (position > *acknowledged && position <= births->next)
        __atomic_store_n(acknowledged, position, __ATOMIC_RELEASE);
}

uint64_t births_lost(const struct births *births)
{
    const struct births_state *state = births->state.start;
    return __atomic_load_n(&state->lost, __ATOMIC_RELAXED);
}

size_t births_bytes(const struct births *births)
{
    return births->size + 4 * births->consumer.size;
}

int births_descriptors(const struct births *births, int fds[static BIRTHS_FDS], json_t **note,
                       struct error *error)
{
    json_t *made = json_pack("{si}", "layout", BIRTHS_LAYOUT);
    if (!made)
        return error_memory(error);
    *note = made;
    memcpy(fds, births->fds, sizeof(births->fds));
    return BIRTHS_FDS;
}

int births_adopt(const json_t *note, int *fds, size_t n, struct births **births,
                 struct error *error)
{
    if (json_get_u64(note, "layout") != BIRTHS_LAYOUT)
        return error_set(error, ERROR_UNAVAILABLE,
                         "the stored log of cgroups is of another release of hpcd");
    CLEANUP(births_free_indirect) struct births *made = births_allocate();
    if (!made)
        return error_memory(error);
    int r = n == BIRTHS_FDS ? map_ring(made, fds) : -EINVAL;
    if (r < 0)
        return error_system(error, r, "cannot take over the stored log of cgroups");
    for (size_t i = 0; i < n; i++)
        made->fds[i] = fd_take(&fds[i]);
    *births = TAKE(made);
    return 0;
}
