/* Finds a target's limit on memory. Slurm sets it on the job's cgroup and again below each step,
 * and systemd or a container may set it on a cgroup above. */
#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/base/cgroup_files.h"
#include "daemon/collect/memory.h"
#include "util/clock.h"
#include "util/file.h"

#define UNLIMITED UINT64_MAX
#define LEVELS_ABOVE_MAX 32
#define LEVELS_BELOW_MAX 2
#define CGROUPS_BELOW_MAX 32
#define SEARCH_PERIOD_NS (60 * NS_PER_S)

static uint64_t read_max(int fd, bool *controllable)
{
    AUTO_BUFFER struct buffer text = {0};
    *controllable |= cgroup_read(fd, "memory.max", &text);
    return strtoull(buffer_text(&text), NULL, 10) ?: UNLIMITED;
}

/* The sum of the limits of the cgroups below that hold processes. One with no limit is left out if
 * it holds next to nothing, as does the one in which Slurm keeps a step's daemon. */
/* NOLINTNEXTLINE(misc-no-recursion): bounded by the levels */
static uint64_t sum_below(int fd, int levels, int *budget, uint64_t *unbound)
{
    AUTO_DIR DIR *directory = levels > 0 ? directory_open(fd, ".") : NULL;
    uint64_t sum = 0;
    for (struct dirent *entry; directory && (entry = readdir(directory));) {
        if (entry->d_type != DT_DIR || streq(entry->d_name, ".") || streq(entry->d_name, ".."))
            continue;
        if (--*budget < 0)
            return 0;
        AUTO_CLOSE int child = openat(fd, entry->d_name, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (child < 0 || !cgroup_is_populated(child))
            continue;
        uint64_t most = read_max(child, &(bool){false});
        most = most == UNLIMITED ? sum_below(child, levels - 1, budget, unbound) : most;
        sum += MIN(most, UINT64_C(1) << 52);
    }
    int64_t held;
    if (sum == 0 && file_read_number(fd, "memory.current", &held) == 0)
        *unbound += (uint64_t)held;
    return sum;
}

/* The lowest of a cgroup and its ancestors. */
struct limit_above {
    uint64_t bytes, ooms;
    bool controllable, has_ooms;
};

static struct limit_above read_above(int fd, const char *path)
{
    struct limit_above found = {.bytes = UNLIMITED};
    AUTO_BUFFER struct buffer text = {0};
    AUTO_CLOSE int above = openat(fd, path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    /* The root has no cgroup.events either. */
    for (int level = 0; level < LEVELS_ABOVE_MAX && !cgroup_is_removed(above); level++) {
        uint64_t most = read_max(above, &found.controllable);
        if (most < found.bytes) {
            found.bytes = most;
            cgroup_read(above, "memory.events.local", &text);
            found.has_ooms = cgroup_field(&text, "oom", &found.ooms);
        }
        AUTO_CLOSE int below = above;
        above = openat(below, "..", O_PATH | O_DIRECTORY | O_CLOEXEC);
    }
    return found;
}

/* The jobs in a batch mostly have one parent, and one reading serves them all. */
static struct limit_above find_above(int fd, const char *path, uint64_t batch_ns)
{
    static _Thread_local struct {
        uint64_t batch_ns, id;
        struct limit_above found;
    } last;
    struct stat status;
    if (!batch_ns || fstatat(fd, path, &status, 0) < 0)
        return read_above(fd, path);
    if (last.batch_ns != batch_ns || last.id != status.st_ino) {
        last.batch_ns = batch_ns;
        last.id = status.st_ino;
        last.found = read_above(fd, path);
    }
    return last.found;
}

static void search(struct memory_limit *limit, int fd, bool within, uint64_t batch_ns)
{
    uint64_t lowest = within ? UNLIMITED : read_max(fd, &limit->controllable);
    enum limit_origin origin = LIMIT_CGROUP;
    if (lowest == UNLIMITED && !within && limit->controllable) {
        uint64_t unbound = 0;
        int budget = CGROUPS_BELOW_MAX;
        uint64_t sum = sum_below(fd, LEVELS_BELOW_MAX, &budget, &unbound);
        /* Between steps, and after the last, there is nothing to add up. */
        if (sum == 0 && limit->origin == LIMIT_CGROUP && !cgroup_is_populated(fd))
            return;
        lowest = sum > 0 && budget >= 0 && unbound <= sum / 4 ? sum : UNLIMITED;
    }

    struct limit_above above = find_above(fd, within ? "." : "..", batch_ns);
    limit->controllable |= above.controllable;
    if (above.bytes < lowest) {
        lowest = above.bytes;
        origin = LIMIT_ABOVE;
        limit->above_ooms = above.has_ooms ? above.ooms : limit->above_ooms;
    }
    /* What has gone with the cgroup was its limit all the same. */
    if (origin != LIMIT_ABOVE || limit->origin != LIMIT_ABOVE)
        if (!within && cgroup_is_removed(fd))
            return;
    limit->bytes = lowest == UNLIMITED ? 0 : lowest;
    limit->origin = lowest == UNLIMITED ? LIMIT_NONE : origin;
}

bool memory_limit_update(struct memory_limit *limit, const struct look *look, int cgroup_fd,
                         bool fresh)
{
    uint64_t now = monotonic_ns();
    if (cgroup_fd < 0 || (!fresh && now < limit->due_ns))
        return false;
    struct memory_limit before = *limit;
    search(limit, cgroup_fd, look->target.is_process, fresh ? 0 : look->batch_ns);
    limit->first_ns = limit->first_ns ?: now;
    limit->due_ns = now + MIN(now - limit->first_ns, SEARCH_PERIOD_NS);
    return before.origin == LIMIT_ABOVE && limit->origin == LIMIT_ABOVE &&
           limit->above_ooms > before.above_ooms;
}

void memory_limit_give(struct memory_limit *limit, struct look *look, size_t index)
{
    uint64_t allocated = look->job.memory_bytes;
    if (allocated > 0 && allocated <= (limit->bytes ?: UNLIMITED)) {
        limit->bytes = allocated;
        limit->origin = LIMIT_ALLOCATION;
    }
    if (limit->bytes == 0) {
        look_unknown(look, index, "it has no limit, and no allocation of memory");
        return;
    }
    limit->replaced |= limit->given != LIMIT_NONE && limit->given != limit->origin;
    limit->given = limit->origin;
    look_set(look, index, limit->bytes);
    look->values[index].highest = limit->bytes;
}
