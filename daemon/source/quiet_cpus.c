#include "daemon/source/quiet_cpus.h"

#include <fcntl.h>
#include <sched.h>

#include "daemon/source/scheduler.h"
#include "pmu/kernel.h"
#include "util/file.h"

#define STAT_BYTES_MAX (16 << 20)
/* One look serves all the watches of a tick. */
#define LOOK_LASTS_NS (NS_PER_S / 2)
/* A CPU that polls while it is idle counts far more often than this, and so does any clock. */
#define RARE_NS 100

/* A row, as of the last reading that was taken here. */
struct quiet_row {
    uint64_t read_ns;
    uint64_t work_ticks;
    bool counts_rarely;
};

static const char *path_of(struct buffer *path, const char *folder, const char *name)
{
    buffer_printf(path, "%s%s/%s", kernel_root(folder), folder, name);
    return buffer_text(path);
}

void quiet_cpus_init(struct quiet_cpus *quiet)
{
    AUTO_BUFFER struct buffer path = {0};
    struct cpuset cpus;
    if (cpuset_read(AT_FDCWD, path_of(&path, "/sys/devices/system/cpu", "nohz_full"), &cpus) == 0)
        quiet->tickless = cpus;
    quiet->has_tickless = cpuset_count(&quiet->tickless) > 0;
}

/* To a scraper, a total that stands still would be a rate of 0. */
void quiet_cpus_configure(struct quiet_cpus *quiet, const struct config *config)
{
    quiet->reads_idle = config->read_quiet_cpus;
    quiet->reads_tickless =
        config->read_quiet_cpus || config->sample_tickless || config->metrics.on;
}

void quiet_cpus_destroy(struct quiet_cpus *quiet)
{
    free(quiet->cpus);
}

/* A CPU's line has its user, nice, system, idle, iowait, irq and softirq times. */
static void note_work(struct quiet_cpus *quiet, const char *line)
{
    char *at;
    size_t cpu = strtoul(line, &at, 10);
    if (*line == ' ' || cpu >= CPUS_MAX)
        return;
    uint64_t ticks = 1;
    for (int column = 0; column < 7; column++)
        ticks += strtoull(at, &at, 10) * (column != 3 && column != 4);
    if (cpu >= quiet->n_cpus)
        quiet->cpus = reallocarray(quiet->cpus, cpu + 1, sizeof(*quiet->cpus));
    while (quiet->n_cpus <= cpu)
        quiet->cpus[quiet->n_cpus++] = (struct cpu_work){0};
    quiet->cpus[cpu] = (struct cpu_work){ticks, ticks == quiet->cpus[cpu].ticks};
}

static struct cpu_work work_of(struct quiet_cpus *quiet, int cpu)
{
    uint64_t now = monotonic_ns();
    if (now - quiet->looked_ns > LOOK_LASTS_NS) {
        AUTO_BUFFER struct buffer path = {0}, text = {0};
        quiet->looked_ns = now;
        if (file_read(AT_FDCWD, path_of(&path, "/proc", "stat"), STAT_BYTES_MAX, &text) < 0)
            quiet->n_cpus = text.size = 0;
        for (const char *line = buffer_text(&text); (line = strstr(line, "\ncpu"));)
            note_work(quiet, line += strlen("\ncpu"));
    }
    return (size_t)cpu < quiet->n_cpus ? quiet->cpus[cpu] : (struct cpu_work){0};
}

static bool spares_tickless(const struct quiet_cpus *quiet, int cpu)
{
    return !quiet->reads_tickless && cpuset_has(&quiet->tickless, cpu);
}

bool quiet_cpus_hold_back(struct quiet_cpus *quiet, const struct source *source)
{
    if (!quiet->has_tickless || part_is_uncore(source->part))
        return false;
    for (const struct source_row *row = source->rows; row < source->rows + source->n_rows; row++)
        if (!row->ended && spares_tickless(quiet, row->cpu) && !work_of(quiet, row->cpu).resting)
            return true;
    return false;
}

static struct quiet_row *quiet_row_of(struct source *source, size_t row)
{
    if (source->quiet_rows)
        return &source->quiet_rows[row];
    source->quiet_rows = array_new(source->n_rows, sizeof(struct quiet_row));
    for (size_t i = 0; i < source->n_rows; i++)
        source->quiet_rows[i].read_ns = source->read_ns;
    return &source->quiet_rows[row];
}

/* BOUND_STRETCH_NS is for the counters that can count the most. None waits longer than one of
 * instructions does, since /proc/stat can miss brief work for good. */
static bool is_overdue(struct source *source, size_t row)
{
    unsigned shift = BOUND_INSTRUCTIONS;
    for (size_t i = 0; i < source->part->n_counters; i++)
        shift = MAX(shift, part_bound(source->part, i).shift);
    uint64_t stretch_ns = monotonic_ns() - quiet_row_of(source, row)->read_ns;
    return stretch_ns > BOUND_STRETCH_NS << (BOUND_BOX - shift);
}

static bool has_idled(struct quiet_cpus *quiet, struct source *source, size_t row)
{
    uint64_t ticks = quiet->reads_idle ? 0 : work_of(quiet, source->rows[row].cpu).ticks;
    return ticks > 0 && ticks == quiet_row_of(source, row)->work_ticks;
}

static void read_row(struct quiet_cpus *quiet, struct source *source, size_t row)
{
    struct quiet_row *own = quiet_row_of(source, row);
    own->read_ns = monotonic_ns();
    own->work_ticks = quiet->reads_idle ? 0 : work_of(quiet, source->rows[row].cpu).ticks;
    struct group_observer *observer;
    LIST_FOREACH(observer, &source->observers, link)
        if (observer->read(observer, row))
            return;
    source->ops->check_row(source, row);
}

/* A group that is off, or takes turns, must show that in every sample. */
static bool is_always_on(const struct cursor *cursor, size_t n_events, size_t row)
{
    const struct source *source = cursor->source;
    for (size_t e = 0; source->mux_states && e < n_events; e++) {
        size_t group = part_group_of(source->part, (size_t)MAX(cursor->counters[e], 0));
        const struct mux_state *mux = source_mux_state(source, row, group);
        if (group > 0 && (mux->state != MUX_ON || mux->rotation_ns > 0))
            return false;
    }
    return true;
}

static bool counted_rarely(const struct cursor *cursor, size_t n_events,
                           const struct reading *before, const struct reading *now)
{
    for (const int *c = cursor->counters; c < cursor->counters + n_events; c++)
        if (*c >= 0 &&
            now[*c].value > before[*c].value + (now->enabled - before->enabled) / RARE_NS)
            return false;
    return true;
}

static bool has_other_cursors(const struct source *source)
{
    unsigned users = 1;
    const struct group_observer *observer;
    LIST_FOREACH(observer, &source->observers, link)
        users++;
    for (size_t row = 0; row < source->n_rows; row++)
        if (source->rows[row].users > users)
            return true;
    return false;
}

void quiet_cpus_refresh(struct quiet_cpus *quiet, const struct cursor *cursor, size_t n_events)
{
    struct source *source = cursor->source;
    if (!source_is_wide(source) || has_other_cursors(source))
        return;
    size_t width = source->part->n_counters;
    int here = sched_getcpu();
    for (size_t row = 0; row < source->n_rows; row++) {
        const struct reading *readings = &source->readings[row * width];
        struct quiet_row *own = quiet_row_of(source, row);
        if (source->rows[row].ended ||
            (source->rows[row].cpu != here && own->counts_rarely && has_idled(quiet, source, row) &&
             is_always_on(cursor, n_events, row) && !is_overdue(source, row)))
            continue;
        struct reading before[COUNTERS_OF_PART_MAX];
        memcpy(before, readings, width * sizeof(*readings));
        read_row(quiet, source, row);
        /* The usual refresh is left to report a failure. */
        if (readings->enabled == before->enabled)
            return;
        own->counts_rarely = counted_rarely(cursor, n_events, before, readings);
    }
    source->read_ns = monotonic_ns();
    source->round = source->scheduler->round;
}

void quiet_cpus_check(struct quiet_cpus *quiet, struct source *source)
{
    for (size_t row = 0; row < source->n_rows; row++)
        if (is_overdue(source, row) ||
            !(spares_tickless(quiet, source->rows[row].cpu) || has_idled(quiet, source, row)))
            read_row(quiet, source, row);
}
