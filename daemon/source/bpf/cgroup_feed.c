#include "daemon/source/bpf/cgroup_feed.h"

#include <sys/stat.h>

#include "daemon/base/priority.h"
#include "util/clock.h"
#include "util/file.h"

/* In one sweep, and then the rest of that cgroup's. Each costs an interrupt. */
#define RELEASES_MAX 128

static int compare(const void *a, const void *b)
{
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

struct cgroup_entry *cgroup_feed_enter(struct cgroup_table *table, uint64_t id)
{
    struct cgroup_entry *entry = cgroup_table_find(table, id);
    if (entry)
        return entry;
    entry = calloc(1, sizeof(*entry));
    entry->id = id;
    map_put(&table->by_id, OBJECT_KEY(entry->id), entry);
    LIST_INSERT_HEAD(&table->cgroup_entries, entry, link);
    return entry;
}

static void free_entry(struct cgroup_table *table, struct cgroup_entry *entry)
{
    for (struct cgroup_entry *child; (child = LIST_FIRST(&entry->children)); child->parent = NULL)
        LIST_REMOVE(child, sibling);
    if (entry->parent)
        LIST_REMOVE(entry, sibling);
    LIST_REMOVE(entry, link);
    map_remove(&table->by_id, OBJECT_KEY(entry->id));
    buffer_free(&entry->cells);
    free(entry->name);
    free(entry);
}

static void set_parent(struct cgroup_table *table, struct cgroup_entry *entry, uint64_t parent_id)
{
    if (entry->parent || !parent_id)
        return;
    entry->parent = cgroup_feed_enter(table, parent_id);
    LIST_INSERT_HEAD(&entry->parent->children, entry, sibling);
}

static void note_death(struct cgroup_table *table, struct cgroup_entry *entry, uint64_t ns)
{
    if (!entry->died_ns)
        TAILQ_INSERT_TAIL(&table->dying, entry, dead_link);
    entry->died_ns = entry->died_ns ?: ns;
}

static void add_cpu_time(struct last_usage *sum, const struct last_usage *part)
{
    sum->cpu_ns += part->cpu_ns;
    sum->user_ticks_ns += part->user_ticks_ns;
    sum->system_ticks_ns += part->system_ticks_ns;
}

/* Those below it have gone before it, and have left it their CPU time. */
static void take_usage(struct cgroup_table *table, struct cgroup_entry *entry,
                       struct cgroup_change *change)
{
    if (!change->has_usage)
        table->whole_ns = change->entry->time;
    add_cpu_time(&change->usage, &entry->usage);
    entry->usage = change->usage;
    entry->has_usage = entry->born_ns && entry->born_ns >= table->whole_ns;
    if (entry->parent)
        add_cpu_time(&entry->parent->usage, &entry->usage);
}

void cgroup_feed_learn(struct cgroup_table *table)
{
    for (struct cgroup_change change; cgroup_ring_next(table->cgroup_ring, &change);) {
        const struct cgroup_ring_entry *told = change.entry;
        table->whole_ns = told->serial == table->serial ? table->whole_ns : told->time;
        table->serial = told->serial + 1;
        table->position = change.position;
        table->unacknowledged = true;
        struct cgroup_entry *entry = cgroup_feed_enter(table, told->id);
        set_parent(table, entry, told->parent_id);
        if (!entry->name && !change.truncated)
            entry->name = strdup(told->path);
        entry->owner = told->uid;
        entry->claimed |= told->removed && told->serial < table->resumed;
        if (told->removed) {
            take_usage(table, entry, &change);
            note_death(table, entry, told->time);
        } else {
            entry->born_ns = told->time;
        }
    }
}

struct cgroup_entry *cgroup_feed_add_cell(struct cgroup_table *table, struct accounting *accounting,
                                          uint32_t cell)
{
    const struct accounting_cell *shared = accounting_cell(accounting, cell);
    struct cgroup_entry *entry = cgroup_feed_enter(table, shared->id);
    if (shared->parent != ACCOUNTING_NO_CELL)
        set_parent(table, entry, accounting_cell(accounting, shared->parent)->id);
    /* By hand, because a buffer's first step is many times what most cgroups need. */
    struct buffer *cells = &entry->cells;
    char *more = realloc(cells->data, cells->size + sizeof(struct cell_ref));
    *(struct cell_ref *)(more + cells->size) = (struct cell_ref){accounting, cell};
    cells->data = more;
    cells->capacity = cells->size += sizeof(struct cell_ref);
    if (shared->flags & ACCOUNTING_CELL_POSTHUMOUS) {
        cgroup_table_learn(table);
        note_death(table, entry, monotonic_ns());
    }
    return entry;
}

void cgroup_feed_forget_accounting(struct cgroup_table *table, const struct accounting *accounting)
{
    struct cgroup_entry *entry;
    LIST_FOREACH(entry, &table->cgroup_entries, link) {
        struct cell_ref *refs = (struct cell_ref *)entry->cells.data;
        size_t kept = 0;
        for (size_t i = 0; i < entry->cells.size / sizeof(*refs); i++)
            if (refs[i].accounting != accounting)
                refs[kept++] = refs[i];
        entry->cells.size = kept * sizeof(*refs);
    }
}

/* Collects the ids of the cgroups down to the depth that an accounting program tells apart. */
/* NOLINTNEXTLINE(misc-no-recursion): bounded by that depth */
static int list_cgroups(int fd, const char *name, unsigned depth, struct buffer *ids)
{
    AUTO_DIR DIR *directory = directory_open(fd, name);
    struct stat status;
    if (!directory || fstat(dirfd(directory), &status) < 0)
        return errno == ENOENT ? 0 : negative_errno();
    buffer_add(ids, &(uint64_t){status.st_ino}, sizeof(uint64_t));
    int r = 0;
    for (struct dirent *entry;
         r == 0 && depth < ACCOUNTING_DEPTH_MAX && (entry = readdir(directory));)
        if (entry->d_type == DT_DIR && !streq(entry->d_name, ".") && !streq(entry->d_name, ".."))
            r = list_cgroups(dirfd(directory), entry->d_name, depth + 1, ids);
    return r;
}

uint64_t cgroup_feed_lost(const struct cgroup_table *table)
{
    return cgroup_ring_lost(table->cgroup_ring);
}

bool cgroup_feed_check_loss(struct cgroup_table *table, int root_fd)
{
    uint64_t lost = cgroup_feed_lost(table);
    if (lost == table->lost)
        return false;
    table->lost = lost;
    table->losing = true;
    AUTO_BUFFER struct buffer ids = {0};
    if (list_cgroups(root_fd, ".", 0, &ids) < 0 || ids.size == 0)
        return true;
    size_t n = ids.size / sizeof(uint64_t);
    qsort(ids.data, n, sizeof(uint64_t), compare);
    /* One that was announced a moment ago may not be visible yet. */
    uint64_t now = monotonic_ns();
    struct cgroup_entry *entry;
    LIST_FOREACH(entry, &table->cgroup_entries, link)
        if (!bsearch(&entry->id, ids.data, n, sizeof(uint64_t), compare) &&
            (entry->cells.size > 0 || entry->born_ns + NS_PER_S < now) &&
            LIST_EMPTY(&entry->sources))
            note_death(table, entry, now);
    return true;
}

/* Where several accounting programs have a cell for one CPU, the oldest has the most. */
static uint64_t time_of(const struct cgroup_entry *entry)
{
    const struct cell_ref *refs = (const struct cell_ref *)entry->cells.data;
    size_t n = entry->cells.size / sizeof(*refs);
    struct cpuset done = {0};
    uint64_t sum = 0;
    for (size_t i = 0; i < n; i++) {
        const struct accounting_cell *cell = accounting_cell(refs[i].accounting, refs[i].cell);
        if (cell->flags & ACCOUNTING_CELL_POSTHUMOUS || cpuset_has(&done, (int)cell->cpu))
            continue;
        cpuset_add(&done, (int)cell->cpu);
        uint64_t most = 0;
        for (size_t k = i; k < n; k++) {
            const struct accounting_cell *other = accounting_cell(refs[k].accounting, refs[k].cell);
            most = other->cpu == cell->cpu ? MAX(most, accounting_cell_time(other)) : most;
        }
        sum += most;
    }
    return sum;
}

static void note_if_unclaimed(struct cgroup_table *table, const struct cgroup_entry *entry)
{
    bool told = entry->born_ns && entry->name;
    if (entry->claimed || told || !entry->parent || (table->lost == 0 && !entry->born_ns))
        return;
    struct unclaimed_time time = {entry->parent->id, time_of(entry)};
    if (time.ns > 0)
        buffer_add(&table->unclaimed, &time, sizeof(time));
}

/* The ring comes last: after a crash, its entries show which cells are still to be freed. */
bool cgroup_feed_sweep(struct cgroup_table *table)
{
    size_t releases = 0;
    struct cgroup_entry *entry;
    TAILQ_FOREACH_SAFE(entry, &table->dead, dead_link) {
        if (!entry->marked || !LIST_EMPTY(&entry->sources))
            continue;
        if (releases >= RELEASES_MAX)
            return true;
        note_if_unclaimed(table, entry);
        CELL_REFS_FOREACH(ref, entry)
            accounting_release(ref->accounting, ref->cell);
        releases += entry->cells.size / sizeof(struct cell_ref);
        TAILQ_REMOVE(&table->dead, entry, dead_link);
        free_entry(table, entry);
    }
    if (table->marked)
        cgroup_ring_acknowledge(table->cgroup_ring, table->marked_position);
    table->marked = false;
    return false;
}

/* Waking the loop is enough: every iteration ends by catching up. */
static int on_entries(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                      UNUSED void *data)
{
    return 0;
}

int cgroup_feed_start(struct cgroup_table *table, sd_event *loop, struct cgroup_ring *ring)
{
    table->cgroup_ring = ring;
    table->ring_bytes = cgroup_ring_bytes(ring);
    TAILQ_INIT(&table->dying);
    TAILQ_INIT(&table->dead);
    int r = sd_event_add_io(loop, &table->waker, cgroup_ring_fd(ring), EPOLLIN | EPOLLET,
                            on_entries, NULL);
    return r < 0 ? r : sd_event_source_set_priority(table->waker, PRIORITY_KERNEL - 1);
}

struct cgroup_ring *cgroup_feed_stop(struct cgroup_table *table)
{
    struct cgroup_entry *entry;
    LIST_FOREACH_SAFE(entry, &table->cgroup_entries, link)
        free_entry(table, entry);
    sd_event_source_disable_unref(table->waker);
    buffer_free(&table->unclaimed);
    struct cgroup_ring *ring = table->cgroup_ring;
    *table = (struct cgroup_table){0};
    return ring;
}
