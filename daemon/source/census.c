#include "daemon/source/census.h"

#include <search.h>
#include <sys/stat.h>

#include "daemon/priority.h"
#include "util/clock.h"
#include "util/file.h"

#define RELEASES_MAX 512 /* in one sweep; each costs an interrupt */

static int compare(const void *a, const void *b)
{
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

struct resident *census_find(struct census *census, uint64_t id)
{
    uint64_t **found = tfind(&id, &census->by_id, compare);
    return found ? CONTAINER_OF(*found, struct resident, id) : NULL;
}

struct resident *census_enter(struct census *census, uint64_t id)
{
    struct resident *resident = census_find(census, id);
    if (resident || !(resident = calloc(1, sizeof(*resident))))
        return resident;
    resident->id = id;
    if (!tsearch(&resident->id, &census->by_id, compare))
        free(TAKE(resident));
    else
        LIST_INSERT_HEAD(&census->residents, resident, link);
    return resident;
}

static void resident_free(struct census *census, struct resident *resident)
{
    for (struct resident *child; (child = LIST_FIRST(&resident->children)); child->parent = NULL)
        LIST_REMOVE(child, sibling);
    if (resident->parent)
        LIST_REMOVE(resident, sibling);
    LIST_REMOVE(resident, link);
    tdelete(&resident->id, &census->by_id, compare);
    buffer_free(&resident->cells);
    free(resident->name);
    free(resident);
}

static void set_parent(struct census *census, struct resident *resident, uint64_t parent_id)
{
    if (!resident->parent && parent_id && (resident->parent = census_enter(census, parent_id)))
        LIST_INSERT_HEAD(&resident->parent->children, resident, sibling);
}

static void bury(struct census *census, struct resident *resident, uint64_t ns)
{
    if (!resident->died_ns)
        TAILQ_INSERT_TAIL(&census->dying, resident, dead_link);
    resident->died_ns = resident->died_ns ?: ns;
}

static void add_cpu_time(struct last_usage *sum, const struct last_usage *part)
{
    sum->cpu_ns += part->cpu_ns;
    sum->user_ticks_ns += part->user_ticks_ns;
    sum->system_ticks_ns += part->system_ticks_ns;
}

/* Those below it have gone before it, and have left it their CPU time. */
static void take_usage(struct census *census, struct resident *resident, struct birth *birth)
{
    if (!birth->has_usage)
        census->whole_ns = birth->time;
    add_cpu_time(&birth->usage, &resident->usage);
    resident->usage = birth->usage;
    resident->has_usage = resident->born_ns && resident->born_ns >= census->whole_ns;
    if (resident->parent)
        add_cpu_time(&resident->parent->usage, &resident->usage);
}

void census_learn(struct census *census)
{
    for (struct birth birth; census->births && births_next(census->births, &birth);) {
        census->whole_ns = birth.serial == census->serial ? census->whole_ns : birth.time;
        census->serial = birth.serial + 1;
        census->position = birth.position;
        census->unacknowledged = true;
        struct resident *resident = census_enter(census, birth.id);
        if (!resident)
            continue;
        set_parent(census, resident, birth.parent_id);
        if (!resident->name && !birth.truncated)
            resident->name = strdup(birth.path);
        resident->owner = birth.uid;
        resident->claimed |= birth.removed && birth.serial < census->resumed;
        if (birth.removed)
            take_usage(census, resident, &birth);
        if (birth.removed)
            bury(census, resident, birth.time);
        else
            resident->born_ns = birth.time;
    }
}

struct resident *census_add_cell(struct census *census, struct meter *meter, uint32_t cell)
{
    const struct meter_cell *shared = meter_cell(meter, cell);
    struct resident *resident = census_enter(census, shared->id);
    if (!resident)
        return NULL;
    if (shared->parent != METER_NO_CELL)
        set_parent(census, resident, meter_cell(meter, shared->parent)->id);
    /* By hand, because a buffer's first step is many times what most cgroups need. */
    struct buffer *cells = &resident->cells;
    char *more = realloc(cells->data, cells->size + sizeof(struct cell_ref));
    if (!more)
        return NULL;
    *(struct cell_ref *)(more + cells->size) = (struct cell_ref){meter, cell};
    cells->data = more;
    cells->capacity = cells->size += sizeof(struct cell_ref);
    if (shared->flags & METER_CELL_POSTHUMOUS) {
        census_learn(census);
        bury(census, resident, monotonic_ns());
    }
    return resident;
}

void census_forget_meter(struct census *census, const struct meter *meter)
{
    struct resident *resident;
    LIST_FOREACH(resident, &census->residents, link) {
        struct cell_ref *refs = (struct cell_ref *)resident->cells.data;
        size_t kept = 0;
        for (size_t i = 0; i < resident->cells.size / sizeof(*refs); i++)
            if (refs[i].meter != meter)
                refs[kept++] = refs[i];
        resident->cells.size = kept * sizeof(*refs);
    }
}

struct resident *census_next_death(struct census *census)
{
    struct resident *resident = TAILQ_FIRST(&census->dying);
    if (resident) {
        TAILQ_REMOVE(&census->dying, resident, dead_link);
        TAILQ_INSERT_TAIL(&census->dead, resident, dead_link);
    } else {
        census->handled = census->serial;
    }
    return resident;
}

/* Collects the ids of the cgroups down to the depth that a meter tells apart. */
/* NOLINTNEXTLINE(misc-no-recursion): bounded by that depth */
static int list_cgroups(int fd, const char *name, unsigned depth, struct buffer *ids)
{
    AUTO_DIR DIR *directory = directory_open(fd, name);
    struct stat status;
    if (!directory || fstat(dirfd(directory), &status) < 0)
        return errno == ENOENT ? 0 : negative_errno();
    buffer_add(ids, &(uint64_t){status.st_ino}, sizeof(uint64_t));
    int r = 0;
    for (struct dirent *entry; r == 0 && depth < METER_DEPTH_MAX && (entry = readdir(directory));)
        if (entry->d_type == DT_DIR && !streq(entry->d_name, ".") && !streq(entry->d_name, ".."))
            r = list_cgroups(dirfd(directory), entry->d_name, depth + 1, ids);
    return r;
}

bool census_check_loss(struct census *census, int root_fd)
{
    uint64_t lost = census->births ? births_lost(census->births) : census->lost;
    if (lost == census->lost)
        return false;
    census->lost = lost;
    census->losing = true;
    AUTO_BUFFER struct buffer ids = {0};
    if (list_cgroups(root_fd, ".", 0, &ids) < 0 || ids.failed || ids.size == 0)
        return true;
    size_t n = ids.size / sizeof(uint64_t);
    qsort(ids.data, n, sizeof(uint64_t), compare);
    /* One that was announced a moment ago may not be visible yet. */
    uint64_t now = monotonic_ns();
    struct resident *resident;
    LIST_FOREACH(resident, &census->residents, link)
        if (!bsearch(&resident->id, ids.data, n, sizeof(uint64_t), compare) &&
            (resident->cells.size > 0 || resident->born_ns + NS_PER_S < now) &&
            LIST_EMPTY(&resident->views))
            bury(census, resident, now);
    return true;
}

bool census_is_losing(const struct census *census)
{
    return census->losing || (census->births && births_lost(census->births) != census->lost);
}

bool census_needs_sweep(const struct census *census)
{
    return census->unacknowledged || !TAILQ_EMPTY(&census->dead);
}

bool census_is_pressed(const struct census *census)
{
    return census->unacknowledged &&
           census->position - census->marked_position > births_bytes(census->births) / 8;
}

void census_mark(struct census *census)
{
    struct resident *resident;
    TAILQ_FOREACH(resident, &census->dead, dead_link)
        resident->marked = LIST_EMPTY(&resident->views);
    census->marked |= census->unacknowledged;
    census->marked_position = census->position;
    census->unacknowledged = false;
}

/* Where several meters have a cell for one CPU, the oldest has the most. */
static uint64_t time_of(const struct resident *resident)
{
    const struct cell_ref *refs = (const struct cell_ref *)resident->cells.data;
    size_t n = resident->cells.size / sizeof(*refs);
    struct cpuset done = {0};
    uint64_t sum = 0;
    for (size_t i = 0; i < n; i++) {
        const struct meter_cell *cell = meter_cell(refs[i].meter, refs[i].cell);
        if (cell->flags & METER_CELL_POSTHUMOUS || cpuset_has(&done, (int)cell->cpu))
            continue;
        cpuset_add(&done, (int)cell->cpu);
        uint64_t most = 0;
        for (size_t k = i; k < n; k++) {
            const struct meter_cell *other = meter_cell(refs[k].meter, refs[k].cell);
            most = other->cpu == cell->cpu ? MAX(most, meter_cell_time(other)) : most;
        }
        sum += most;
    }
    return sum;
}

static void note_if_unclaimed(struct census *census, const struct resident *resident)
{
    bool told = resident->born_ns && resident->name;
    if (resident->claimed || told || !resident->parent || (census->lost == 0 && !resident->born_ns))
        return;
    struct unclaimed_time time = {resident->parent->id, time_of(resident)};
    if (time.ns > 0)
        buffer_add(&census->unclaimed, &time, sizeof(time));
}

/* The ring comes last: after a crash, its entries show which cells are still to be freed. */
bool census_sweep(struct census *census)
{
    size_t releases = 0;
    struct resident *resident;
    TAILQ_FOREACH_SAFE(resident, &census->dead, dead_link) {
        if (!resident->marked || !LIST_EMPTY(&resident->views))
            continue;
        if (releases >= RELEASES_MAX)
            return true;
        note_if_unclaimed(census, resident);
        const struct cell_ref *refs = (const struct cell_ref *)resident->cells.data;
        for (size_t i = 0; i < resident->cells.size / sizeof(*refs); i++, releases++)
            meter_release(refs[i].meter, refs[i].cell);
        TAILQ_REMOVE(&census->dead, resident, dead_link);
        resident_free(census, resident);
    }
    if (census->marked)
        births_acknowledge(census->births, census->marked_position);
    census->marked = false;
    return false;
}

/* Waking the loop is enough: every turn ends by catching up. */
static int on_entries(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                      UNUSED void *data)
{
    return 0;
}

int census_start(struct census *census, sd_event *loop, struct births *births)
{
    census->births = births;
    TAILQ_INIT(&census->dying);
    TAILQ_INIT(&census->dead);
    int r = sd_event_add_io(loop, &census->waker, births_fd(births), EPOLLIN | EPOLLET, on_entries,
                            NULL);
    return r < 0 ? r : sd_event_source_set_priority(census->waker, PRIORITY_KERNEL - 1);
}

struct births *census_stop(struct census *census)
{
    struct resident *resident;
    LIST_FOREACH_SAFE(resident, &census->residents, link)
        resident_free(census, resident);
    sd_event_source_disable_unref(census->waker);
    buffer_free(&census->unclaimed);
    struct births *births = census->births;
    *census = (struct census){0};
    return births;
}
