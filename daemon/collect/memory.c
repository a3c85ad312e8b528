/* What the memory controller says of a cgroup. */
#include "daemon/base/cgroup_files.h"
#include "daemon/collect/collector.h"
#include "util/file.h"

enum {
    PEAK,
    MAJOR_FAULTS
};

static const struct measurement measurements[] = {
    [PEAK] = {"memory.peak_bytes", MEASUREMENT_PEAK, "Most memory so far, with cache",
              .by_node = true},
    [MAJOR_FAULTS] = {"memory.major_faults", MEASUREMENT_SUM, .title = "Major page faults"},
};

static void read_memory(struct look *look)
{
    const struct look_target *target = &look->target;
    if (target->has_last && target->last.peak_pages > 0)
        look_set(look, PEAK, target->last.peak_pages * (uint64_t)sysconf(_SC_PAGESIZE));

    AUTO_BUFFER struct buffer text = {0};
    uint64_t faults;
    int64_t peak;
    bool controlled = cgroup_read(target->fd, "memory.stat", &text);
    const char *why =
        controlled ? "this kernel does not keep it" : "the cgroup has no memory controller";
    if (cgroup_field(&text, "pgmajfault", &faults))
        look_set(look, MAJOR_FAULTS, faults);
    else if (!cgroup_is_removed(target->fd))
        look_unknown(look, MAJOR_FAULTS, why);
    if (controlled && file_read_number(target->fd, "memory.peak", &peak) == 0)
        look_set(look, PEAK, (uint64_t)peak);
    else if (!cgroup_is_removed(target->fd))
        look_unknown(look, PEAK, why);
}

const struct collector collector_memory = {"memory", measurements, ARRAY_SIZE(measurements),
                                           read_memory, .prompt = true};
