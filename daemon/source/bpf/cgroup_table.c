#include "daemon/source/bpf/cgroup_table.h"

#include <search.h>
#include <sys/stat.h>

#include "daemon/base/priority.h"
#include "util/clock.h"
#include "util/file.h"

#define RELEASES_MAX 512 /* in one sweep; each costs an interrupt */

static int compare(const void *a, const void *b)
{
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

struct cgroup_entry *cgroup_table_find(struct cgroup_table *cgroup_table, uint64_t id)
{
    uint64_t **found = tfind(&id, &cgroup_table->by_id, compare);
    return found ? CONTAINER_OF(*found, struct cgroup_entry, id) : NULL;
}

struct cgroup_entry *cgroup_table_enter(struct cgroup_table *cgroup_table, uint64_t id)
{
    struct cgroup_entry *cgroup_entry = cgroup_table_find(cgroup_table, id);
    if (cgroup_entry || !(cgroup_entry = calloc(1, sizeof(*cgroup_entry))))
        return cgroup_entry;
    cgroup_entry->id = id;
    if (!tsearch(&cgroup_entry->id, &cgroup_table->by_id, compare))
        free(TAKE(cgroup_entry));
    else
        LIST_INSERT_HEAD(&cgroup_table->cgroup_entries, cgroup_entry, link);
    return cgroup_entry;
}

static void cgroup_entry_free(struct cgroup_table *cgroup_table, struct cgroup_entry *cgroup_entry)
{
    for (struct cgroup_entry *child; (child = LIST_FIRST(&cgroup_entry->children));
         child->parent = NULL)
        LIST_REMOVE(child, sibling);
    if (cgroup_entry->parent)
        LIST_REMOVE(cgroup_entry, sibling);
    LIST_REMOVE(cgroup_entry, link);
    tdelete(&cgroup_entry->id, &cgroup_table->by_id, compare);
    buffer_free(&cgroup_entry->cells);
    free(cgroup_entry->name);
    free(cgroup_entry);
}

static void set_parent(struct cgroup_table *cgroup_table, struct cgroup_entry *cgroup_entry,
                       uint64_t parent_id)
{
    if (!cgroup_entry->parent && parent_id &&
        (cgroup_entry->parent = cgroup_table_enter(cgroup_table, parent_id)))
        LIST_INSERT_HEAD(&cgroup_entry->parent->children, cgroup_entry, sibling);
}

static void bury(struct cgroup_table *cgroup_table, struct cgroup_entry *cgroup_entry, uint64_t ns)
{
    if (!cgroup_entry->died_ns)
        TAILQ_INSERT_TAIL(&cgroup_table->dying, cgroup_entry, dead_link);
    cgroup_entry->died_ns = cgroup_entry->died_ns ?: ns;
}

static void add_cpu_time(struct last_usage *sum, const struct last_usage *part)
{
    sum->cpu_ns += part->cpu_ns;
    sum->user_ticks_ns += part->user_ticks_ns;
    sum->system_ticks_ns += part->system_ticks_ns;
}

/* Those below it have gone before it, and have left it their CPU time. */
static void take_usage(struct cgroup_table *cgroup_table, struct cgroup_entry *cgroup_entry,
                       struct cgroup_change *cgroup_change)
{
    if (!cgroup_change->has_usage)
        cgroup_table->whole_ns = cgroup_change->time;
    add_cpu_time(&cgroup_change->usage, &cgroup_entry->usage);
    cgroup_entry->usage = cgroup_change->usage;
    cgroup_entry->has_usage =
        cgroup_entry->born_ns && cgroup_entry->born_ns >= cgroup_table->whole_ns;
    if (cgroup_entry->parent)
        add_cpu_time(&cgroup_entry->parent->usage, &cgroup_entry->usage);
}

void cgroup_table_learn(struct cgroup_table *cgroup_table)
{
    for (struct cgroup_change cgroup_change;
         cgroup_table->cgroup_ring &&
         cgroup_ring_next(cgroup_table->cgroup_ring, &cgroup_change);) {
        cgroup_table->whole_ns = cgroup_change.serial == cgroup_table->serial
                                     ? cgroup_table->whole_ns
                                     : cgroup_change.time;
        cgroup_table->serial = cgroup_change.serial + 1;
        cgroup_table->position = cgroup_change.position;
        cgroup_table->unacknowledged = true;
        struct cgroup_entry *cgroup_entry = cgroup_table_enter(cgroup_table, cgroup_change.id);
        if (!cgroup_entry)
            continue;
        set_parent(cgroup_table, cgroup_entry, cgroup_change.parent_id);
        if (!cgroup_entry->name && !cgroup_change.truncated)
            cgroup_entry->name = strdup(cgroup_change.path);
        cgroup_entry->owner = cgroup_change.uid;
        cgroup_entry->claimed |=
            cgroup_change.removed && cgroup_change.serial < cgroup_table->resumed;
        if (cgroup_change.removed)
            take_usage(cgroup_table, cgroup_entry, &cgroup_change);
        if (cgroup_change.removed)
            bury(cgroup_table, cgroup_entry, cgroup_change.time);
        else
            cgroup_entry->born_ns = cgroup_change.time;
    }
}

struct cgroup_entry *cgroup_table_add_cell(struct cgroup_table *cgroup_table,
                                           struct accounting *accounting, uint32_t cell)
{
    const struct accounting_cell *shared = accounting_cell(accounting, cell);
    struct cgroup_entry *cgroup_entry = cgroup_table_enter(cgroup_table, shared->id);
    if (!cgroup_entry)
        return NULL;
    if (shared->parent != ACCOUNTING_NO_CELL)
        set_parent(cgroup_table, cgroup_entry, accounting_cell(accounting, shared->parent)->id);
    /* By hand, because a buffer's first step is many times what most cgroups need. */
    struct buffer *cells = &cgroup_entry->cells;
    char *more = realloc(cells->data, cells->size + sizeof(struct cell_ref));
    if (!more)
        return NULL;
    *(struct cell_ref *)(more + cells->size) = (struct cell_ref){accounting, cell};
    cells->data = more;
    cells->capacity = cells->size += sizeof(struct cell_ref);
    if (shared->flags & ACCOUNTING_CELL_POSTHUMOUS) {
        cgroup_table_learn(cgroup_table);
        bury(cgroup_table, cgroup_entry, monotonic_ns());
    }
    return cgroup_entry;
}

void cgroup_table_forget_accounting(struct cgroup_table *cgroup_table,
                                    const struct accounting *accounting)
{
    struct cgroup_entry *cgroup_entry;
    LIST_FOREACH(cgroup_entry, &cgroup_table->cgroup_entries, link) {
        struct cell_ref *refs = (struct cell_ref *)cgroup_entry->cells.data;
        size_t kept = 0;
        for (size_t i = 0; i < cgroup_entry->cells.size / sizeof(*refs); i++)
            if (refs[i].accounting != accounting)
                refs[kept++] = refs[i];
        cgroup_entry->cells.size = kept * sizeof(*refs);
    }
}

struct cgroup_entry *cgroup_table_next_death(struct cgroup_table *cgroup_table)
{
    struct cgroup_entry *cgroup_entry = TAILQ_FIRST(&cgroup_table->dying);
    if (cgroup_entry) {
        TAILQ_REMOVE(&cgroup_table->dying, cgroup_entry, dead_link);
        TAILQ_INSERT_TAIL(&cgroup_table->dead, cgroup_entry, dead_link);
    } else {
        cgroup_table->handled = cgroup_table->serial;
    }
    return cgroup_entry;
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

bool cgroup_table_check_loss(struct cgroup_table *cgroup_table, int root_fd)
{
    uint64_t lost = cgroup_table->cgroup_ring ? cgroup_ring_lost(cgroup_table->cgroup_ring)
                                              : cgroup_table->lost;
    if (lost == cgroup_table->lost)
        return false;
    cgroup_table->lost = lost;
    cgroup_table->losing = true;
    AUTO_BUFFER struct buffer ids = {0};
    if (list_cgroups(root_fd, ".", 0, &ids) < 0 || ids.failed || ids.size == 0)
        return true;
    size_t n = ids.size / sizeof(uint64_t);
    qsort(ids.data, n, sizeof(uint64_t), compare);
    /* One that was announced a moment ago may not be visible yet. */
    uint64_t now = monotonic_ns();
    struct cgroup_entry *cgroup_entry;
    LIST_FOREACH(cgroup_entry, &cgroup_table->cgroup_entries, link)
        if (!bsearch(&cgroup_entry->id, ids.data, n, sizeof(uint64_t), compare) &&
            (cgroup_entry->cells.size > 0 || cgroup_entry->born_ns + NS_PER_S < now) &&
            LIST_EMPTY(&cgroup_entry->bpf_sources))
            bury(cgroup_table, cgroup_entry, now);
    return true;
}

bool cgroup_table_is_losing(const struct cgroup_table *cgroup_table)
{
    return cgroup_table->losing ||
           (cgroup_table->cgroup_ring &&
            cgroup_ring_lost(cgroup_table->cgroup_ring) != cgroup_table->lost);
}

bool cgroup_table_needs_sweep(const struct cgroup_table *cgroup_table)
{
    return cgroup_table->unacknowledged || !TAILQ_EMPTY(&cgroup_table->dead);
}

bool cgroup_table_is_pressed(const struct cgroup_table *cgroup_table)
{
    return cgroup_table->unacknowledged && cgroup_table->position - cgroup_table->marked_position >
                                               cgroup_ring_bytes(cgroup_table->cgroup_ring) / 8;
}

void cgroup_table_mark(struct cgroup_table *cgroup_table)
{
    struct cgroup_entry *cgroup_entry;
    TAILQ_FOREACH(cgroup_entry, &cgroup_table->dead, dead_link)
        cgroup_entry->marked = LIST_EMPTY(&cgroup_entry->bpf_sources);
    cgroup_table->marked |= cgroup_table->unacknowledged;
    cgroup_table->marked_position = cgroup_table->position;
    cgroup_table->unacknowledged = false;
}

/* Where several accounting programs have a cell for one CPU, the oldest has the most. */
static uint64_t time_of(const struct cgroup_entry *cgroup_entry)
{
    const struct cell_ref *refs = (const struct cell_ref *)cgroup_entry->cells.data;
    size_t n = cgroup_entry->cells.size / sizeof(*refs);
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

static void note_if_unclaimed(struct cgroup_table *cgroup_table,
                              const struct cgroup_entry *cgroup_entry)
{
    bool told = cgroup_entry->born_ns && cgroup_entry->name;
    if (cgroup_entry->claimed || told || !cgroup_entry->parent ||
        (cgroup_table->lost == 0 && !cgroup_entry->born_ns))
        return;
    struct unclaimed_time time = {cgroup_entry->parent->id, time_of(cgroup_entry)};
    if (time.ns > 0)
        buffer_add(&cgroup_table->unclaimed, &time, sizeof(time));
}

/* The ring comes last: after a crash, its entries show which cells are still to be freed. */
bool cgroup_table_sweep(struct cgroup_table *cgroup_table)
{
    size_t releases = 0;
    struct cgroup_entry *cgroup_entry;
    TAILQ_FOREACH_SAFE(cgroup_entry, &cgroup_table->dead, dead_link) {
        if (!cgroup_entry->marked || !LIST_EMPTY(&cgroup_entry->bpf_sources))
            continue;
        if (releases >= RELEASES_MAX)
            return true;
        note_if_unclaimed(cgroup_table, cgroup_entry);
        const struct cell_ref *refs = (const struct cell_ref *)cgroup_entry->cells.data;
        for (size_t i = 0; i < cgroup_entry->cells.size / sizeof(*refs); i++, releases++)
            accounting_release(refs[i].accounting, refs[i].cell);
        TAILQ_REMOVE(&cgroup_table->dead, cgroup_entry, dead_link);
        cgroup_entry_free(cgroup_table, cgroup_entry);
    }
    if (cgroup_table->marked)
        cgroup_ring_acknowledge(cgroup_table->cgroup_ring, cgroup_table->marked_position);
    cgroup_table->marked = false;
    return false;
}

/* Waking the loop is enough: every turn ends by catching up. */
static int on_entries(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                      UNUSED void *data)
{
    return 0;
}

int cgroup_table_start(struct cgroup_table *cgroup_table, sd_event *loop,
                       struct cgroup_ring *cgroup_ring)
{
    cgroup_table->cgroup_ring = cgroup_ring;
    TAILQ_INIT(&cgroup_table->dying);
    TAILQ_INIT(&cgroup_table->dead);
    int r = sd_event_add_io(loop, &cgroup_table->waker, cgroup_ring_fd(cgroup_ring),
                            EPOLLIN | EPOLLET, on_entries, NULL);
    return r < 0 ? r : sd_event_source_set_priority(cgroup_table->waker, PRIORITY_KERNEL - 1);
}

struct cgroup_ring *cgroup_table_stop(struct cgroup_table *cgroup_table)
{
    struct cgroup_entry *cgroup_entry;
    LIST_FOREACH_SAFE(cgroup_entry, &cgroup_table->cgroup_entries, link)
        cgroup_entry_free(cgroup_table, cgroup_entry);
    sd_event_source_disable_unref(cgroup_table->waker);
    buffer_free(&cgroup_table->unclaimed);
    struct cgroup_ring *cgroup_ring = cgroup_table->cgroup_ring;
    *cgroup_table = (struct cgroup_table){0};
    return cgroup_ring;
}
