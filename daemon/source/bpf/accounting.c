#include "daemon/source/bpf/accounting_private.h"

#include <fcntl.h>
#include <linux/perf_event.h>

/* Unbound ranks, one for each CPU and each in its own cgroup, take as many as there are CPUs. */
#define CELLS_PER_CPU 512
#define DEFAULT_CELLS_MIN 32768
#define DEFAULT_BYTES_MAX ((size_t)32 << 20)
#define CACHE_LINE 64
#define NAP_US 200
#define NAPS_MAX 4000

/* Kernel memory that the daemon cannot see: a cell's entry in the index, with up to two buckets,
 * and a CPU's private state. */
#define INDEX_ENTRY_BYTES 96
#define CPU_LOCAL_BYTES 7168

/* Either x86 interrupt empties the same queue of calls. */
#if defined(__x86_64__)
#define WEAK_ORDERING false
#define CALL_TRACEPOINTS "call_function_single_exit", "call_function_exit"
#else
#define WEAK_ORDERING true
#define CALL_TRACEPOINTS "ipi_exit"
#endif

/* A kernel may lack the last. */
static const char *const move_tracepoints[] = {"cgroup_attach_task", CALL_TRACEPOINTS,
                                               "sched_exit_tp"};

static struct accounting *accounting_allocate(void)
{
    struct accounting *accounting = calloc(1, sizeof(*accounting));
    for (size_t i = 0; i < ACCOUNTING_FDS_MAX; i++)
        accounting->fds[i] = -1;
    accounting->switch_program = accounting->move_program = -1;
    return accounting;
}

void accounting_free(struct accounting *accounting)
{
    if (!accounting)
        return;
    mapping_close(&accounting->cells);
    mapping_close(&accounting->cpus);
    mapping_close(&accounting->pool);
    mapping_close(&accounting->ring);
    for (size_t i = ACCOUNTING_FDS_MAX; i > 0; i--)
        fd_close(&accounting->fds[i - 1]);
    fd_close(&accounting->switch_program);
    fd_close(&accounting->move_program);
    free(accounting->inherited);
    free(accounting);
}

/* Whole cache lines, because neighbouring cells belong to different CPUs. */
static size_t cell_size(const struct accounting_settings *settings)
{
    size_t n_words = (size_t)settings->n_groups + settings->n_counters;
    size_t size = sizeof(struct accounting_cell) + n_words * sizeof(uint64_t);
    return (size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
}

static enum accounting_timing timing(const struct event_code *code)
{
    if (code->in_slots)
        return ACCOUNTING_WITH_LEADER;
    if (code->type != PERF_TYPE_SOFTWARE)
        return ACCOUNTING_PROMPT;
    if (code->config == PERF_COUNT_SW_TASK_CLOCK || code->config == PERF_COUNT_SW_CPU_CLOCK)
        return ACCOUNTING_CLOCK;
    if (!(code->mode & MODE_KERNEL))
        return ACCOUNTING_PROMPT;
    if (code->config == PERF_COUNT_SW_CONTEXT_SWITCHES)
        return ACCOUNTING_AFTER_SWITCH;
    return code->config == PERF_COUNT_SW_CGROUP_SWITCHES ? ACCOUNTING_AFTER_CGROUP_SWITCH
                                                         : ACCOUNTING_PROMPT;
}

static int set_shape(struct accounting_settings *settings, const struct part *part,
                     struct error *error)
{
    if (part->n_counters > ACCOUNTING_COUNTERS_MAX || part->n_groups > ACCOUNTING_GROUPS_MAX)
        return error_set(error, ERROR_TOO_LARGE,
                         "the BPF engine takes at most %d counters in %d groups, not %zu in %zu; "
                         "count fewer events",
                         ACCOUNTING_COUNTERS_MAX, ACCOUNTING_GROUPS_MAX, part->n_counters,
                         part->n_groups);
    bool sound = part->n_groups > 0 && part->groups[0].kind == GROUP_SOFTWARE;
    size_t end = 0;
    for (size_t g = 0; sound && g < part->n_groups; g++) {
        sound = part->groups[g].first == end && part->groups[g].n > 0;
        end += part->groups[g].n;
        settings->group_start[g + 1] = (uint8_t)end;
    }
    if (!sound || end != part->n_counters)
        return error_set(error, ERROR_PARAMS,
                         "a BPF program's groups must cover its counters in order, software first");

    settings->n_counters = part->n_counters;
    settings->n_groups = part->n_groups;
    settings->weak_ordering = WEAK_ORDERING;
    for (size_t i = 0; i < part->n_counters; i++) {
        settings->timing[i] = timing(&part->counters[i]);
        settings->counts_cgroup_switches |= settings->timing[i] == ACCOUNTING_AFTER_CGROUP_SWITCH;
        settings->has_topdown |= settings->timing[i] == ACCOUNTING_WITH_LEADER;
    }
    while (settings->timing[settings->timed] == ACCOUNTING_CLOCK &&
           settings->timed + 1 < part->groups[0].n)
        settings->timed++;
    return 0;
}

static int set_sizes(struct accounting *accounting, size_t n_cells, struct error *error)
{
    if (n_cells > ACCOUNTING_CELLS_MAX)
        return error_set(error, ERROR_TOO_LARGE, "a BPF program has at most %u cells, not %zu",
                         ACCOUNTING_CELLS_MAX, n_cells);
    struct cpuset cpus;
    int r = cpuset_read(AT_FDCWD, "/sys/devices/system/cpu/possible", &cpus);
    if (r < 0)
        return error_system(error, r, "cannot read the list of possible CPUs");
    CPUSET_FOREACH(cpu, &cpus)
        accounting->n_cpus = cpu + 1;

    /* Firmware may declare hundreds of possible CPUs that will never be there. */
    r = cpuset_read(AT_FDCWD, "/sys/devices/system/cpu/present", &cpus);
    if (r < 0)
        return error_system(error, r, "cannot read the list of CPUs");
    accounting->cell_size = cell_size(&accounting->settings);
    size_t wanted = MAX(DEFAULT_CELLS_MIN, CELLS_PER_CPU * cpuset_count(&cpus));
    size_t fitting =
        DEFAULT_BYTES_MAX / (accounting->cell_size + sizeof(uint64_t) + INDEX_ENTRY_BYTES);
    accounting->settings.n_cells = n_cells > 0 ? n_cells : MIN(wanted, fitting);
    return 0;
}

static int load(struct accounting *accounting, struct error *error)
{
    uint32_t n_cells = accounting->settings.n_cells;
    int *fds = accounting->fds;
    const struct object_map maps[] = {
        {"hpcd_cells", n_cells, accounting->cell_size, &fds[FD_CELLS]},
        {"hpcd_cpus", accounting->n_cpus, 0, &fds[FD_CPUS]},
        {"hpcd_pool", 0, 0, &fds[FD_POOL]},
        {"hpcd_ring", n_cells, 0, &fds[FD_RING]},
        {"hpcd_index", n_cells, 0, NULL},
        {"hpcd_events", accounting->n_cpus * accounting->settings.n_counters, 0, &fds[FD_EVENTS]},
    };
    const struct object_program programs[] = {
        {"hpcd_switch", &accounting->switch_program},
        {"hpcd_move", &accounting->move_program},
        {"hpcd_order", &fds[FD_ORDER]},
    };
    const struct object object = {
        .image = OBJECT_ACCOUNTING,
        .constants = &accounting->settings,
        .constants_size = sizeof(accounting->settings),
        .maps = maps,
        .n_maps = ARRAY_SIZE(maps),
        .programs = programs,
        .n_programs = ARRAY_SIZE(programs),
    };
    return object_load(&object, error);
}

static int map_arrays(struct accounting *accounting, const int *fds, bool to_fill)
{
    size_t n_cells = accounting->settings.n_cells;
    int r = mapping_open_array(&accounting->cells, fds[FD_CELLS], n_cells, accounting->cell_size,
                               false);
    if (r == 0)
        r = mapping_open_array(&accounting->cpus, fds[FD_CPUS], accounting->n_cpus,
                               sizeof(struct accounting_cpu), true);
    if (r == 0)
        r = mapping_open_array(&accounting->pool, fds[FD_POOL], 1, sizeof(struct accounting_pool),
                               to_fill);
    if (r == 0)
        r = mapping_open_array(&accounting->ring, fds[FD_RING], n_cells, sizeof(uint64_t), to_fill);
    return r;
}

static void fill_pool(struct accounting *accounting)
{
    struct accounting_pool *pool = accounting->pool.start;
    uint64_t *ring = accounting->ring.start;
    for (uint32_t i = 0; i < accounting->settings.n_cells; i++)
        ring[i] = i;
    pool->returned = pool->available = accounting->settings.n_cells;
}

int accounting_new(const struct part *part, size_t n_cells, struct accounting **accounting,
                   struct error *error)
{
    CLEANUP(accounting_free_indirect) struct accounting *made = accounting_allocate();
    made->has_shares = true;
    int r = set_shape(&made->settings, part, error);
    if (r == 0)
        r = set_sizes(made, n_cells, error);
    if (r == 0)
        r = load(made, error);
    if (r < 0)
        return r;
    r = map_arrays(made, made->fds, true);
    if (r < 0)
        return error_system(error, r, "cannot map the BPF engine's totals");
    fill_pool(made);
    *accounting = TAKE(made);
    return 0;
}

/* A tracepoint calls its users in the order in which they came. This is put off until the counters
 * are open, so that one on sched_switch itself has counted by the time the program reads it. */
static int attach(struct accounting *accounting, struct error *error)
{
    if (accounting->n_links > 0)
        return 0;
    int *links = &accounting->fds[FD_LINKS];
    size_t n = 1 + ARRAY_SIZE(move_tracepoints);
    for (size_t i = 0; i < n; i++) {
        const char *name = i == 0 ? NULL : move_tracepoints[i - 1];
        int r = object_attach(i == 0 ? accounting->switch_program : accounting->move_program, name);
        if (r >= 0) {
            links[i] = r;
            continue;
        }
        if (r == -ENOENT && i == n - 1) {
            n--;
            break;
        }
        while (i > 0)
            fd_close(&links[--i]);
        return error_system(error, r, "cannot attach a BPF program to the tracepoint %s",
                            name ?: "sched_switch");
    }
    accounting->n_links = n;
    return 0;
}

/* Runs the program on `cpu`, or on this one if that is -1. Returns its answer. */
static int run_order(const struct accounting *accounting, int cpu, enum accounting_order order,
                     uint64_t argument)
{
    const uint64_t arguments[] = {order, argument};
    union bpf_attr attr;
    memset(&attr, 0, sizeof(attr));
    attr.test.prog_fd = accounting->fds[FD_ORDER];
    attr.test.ctx_in = (uintptr_t)arguments;
    attr.test.ctx_size_in = sizeof(arguments);
    attr.test.flags = cpu < 0 ? 0 : BPF_F_TEST_RUN_ON_CPU;
    attr.test.cpu = MAX(cpu, 0);
    int r = object_call(BPF_PROG_TEST_RUN, &attr);
    return r < 0 ? r : (int)attr.test.retval;
}

/* A kernel may run no program while certain tasks are on the CPU. A flush need not wait for such a
 * task to leave, since the one before it was charged at the switch. */
static int give_order(const struct accounting *accounting, int cpu, enum accounting_order order,
                      uint64_t argument)
{
    for (int naps = 0; naps < NAPS_MAX;) {
        int answer = run_order(accounting, cpu, order, argument);
        if (answer < 0)
            return answer;
        if (answer == ACCOUNTING_DONE ||
            (answer == ACCOUNTING_NOT_RUN && order == ACCOUNTING_FLUSH))
            return 0;
        if (answer == ACCOUNTING_NOT_RUN) {
            usleep(NAP_US);
            naps++;
        } else if (answer != ACCOUNTING_BUSY) {
            return answer == ACCOUNTING_UNREADABLE ? -ENODATA : -EINVAL;
        }
    }
    return -EAGAIN;
}

/* `fd` is -1 to empty the entry. */
static int set_event(struct accounting *accounting, int cpu, size_t counter, int fd)
{
    uint32_t key = (size_t)cpu * accounting->settings.n_counters + counter;
    union bpf_attr attr;
    memset(&attr, 0, sizeof(attr));
    attr.map_fd = accounting->fds[FD_EVENTS];
    attr.key = (uintptr_t)&key;
    attr.value = fd < 0 ? 0 : (uintptr_t)&fd;
    return object_call(fd < 0 ? BPF_MAP_DELETE_ELEM : BPF_MAP_UPDATE_ELEM, &attr);
}

void accounting_drop_cpu(struct accounting *accounting, int cpu)
{
    volatile struct accounting_cpu *state = accounting_cpu(accounting, cpu);
    if (!state)
        return;
    if (state->active && give_order(accounting, cpu, ACCOUNTING_STOP, 0) < 0)
        state->active = false;
    for (size_t i = 0; i < accounting->settings.n_counters; i++)
        set_event(accounting, cpu, i, -1);
}

int accounting_add_cpu(struct accounting *accounting, int cpu, const int *fds, struct error *error)
{
    if (!accounting_cpu(accounting, cpu))
        return error_set(error, ERROR_PARAMS, "this machine can have no CPU %d", cpu);
    int r = attach(accounting, error);
    if (r < 0)
        return r;
    if (accounting_has_cpu(accounting, cpu))
        accounting_drop_cpu(accounting, cpu);
    for (size_t i = 0; r == 0 && i < accounting->settings.n_counters; i++)
        r = fds[i] < 0 ? -EBADF : set_event(accounting, cpu, i, fds[i]);
    if (r == 0)
        r = give_order(accounting, cpu, ACCOUNTING_START, 0);
    if (r == 0)
        return 0;
    accounting_drop_cpu(accounting, cpu);
    return error_system(error, r, "the BPF engine cannot read the counters of CPU %d", cpu);
}

bool accounting_has_cpu(const struct accounting *accounting, int cpu)
{
    const volatile struct accounting_cpu *state = accounting_cpu(accounting, cpu);
    return state && state->active;
}

int accounting_disturb(struct accounting *accounting, int cpu, bool disturbed)
{
    volatile struct accounting_cpu *state = accounting_cpu(accounting, cpu);
    if (!state)
        return -EINVAL;
    int r = give_order(accounting, cpu, ACCOUNTING_DISTURB, disturbed);
    if (r != -ENXIO)
        return r;
    state->disturbed = disturbed;
    return 0;
}

bool accounting_is_disturbed(const struct accounting *accounting, int cpu)
{
    const volatile struct accounting_cpu *state = accounting_cpu(accounting, cpu);
    return state && state->disturbed;
}

int accounting_flush(const struct accounting *accounting, int cpu)
{
    return accounting_has_cpu(accounting, cpu) ? give_order(accounting, cpu, ACCOUNTING_FLUSH, 0)
                                               : 0;
}

int accounting_release(struct accounting *accounting, uint32_t cell)
{
    if (cell >= accounting->settings.n_cells)
        return -EINVAL;
    int cpu = (int)accounting_cell(accounting, cell)->cpu;
    int r = give_order(accounting, cpu, ACCOUNTING_RELEASE, cell);
    if (r != -ENXIO)
        return r;
    /* If it is still offline after being dropped, no program can be at work on its cells. */
    accounting_drop_cpu(accounting, cpu);
    r = give_order(accounting, cpu, ACCOUNTING_RELEASE, cell);
    return r == -ENXIO ? give_order(accounting, -1, ACCOUNTING_RELEASE, cell) : r;
}

bool accounting_reset(struct accounting *accounting)
{
    if (accounting->switch_program < 0)
        return false;
    /* The order waits for any program that is at work there. No other then touches anything. */
    for (int cpu = 0; (size_t)cpu < accounting->n_cpus; cpu++) {
        if (accounting_has_cpu(accounting, cpu) &&
            give_order(accounting, cpu, ACCOUNTING_STOP, 0) < 0)
            return false;
        accounting_drop_cpu(accounting, cpu);
    }
    while (accounting->n_links > 0)
        fd_close(&accounting->fds[FD_LINKS + --accounting->n_links]);

    /* Cells are first taken in the order of their numbers. */
    struct accounting_pool *pool = accounting->pool.start;
    uint32_t n_cells = accounting->settings.n_cells;
    for (uint32_t i = 0; i < MIN(pool->taken, n_cells); i++) {
        const struct accounting_cell *cell = accounting_cell(accounting, i);
        if (cell->id != 0 && !(cell->flags & ACCOUNTING_CELL_RELEASED) &&
            give_order(accounting, -1, ACCOUNTING_RELEASE, i) < 0)
            return false;
    }
    if (pool->available != n_cells)
        return false;
    memset(accounting->cpus.start, 0, accounting->cpus.size);
    memset(pool, 0, sizeof(*pool));
    fill_pool(accounting);
    accounting->reported = accounting->complete = 0;
    return true;
}

static bool may_be_on_sched_switch(const struct event_code *code)
{
    if (code->type != PERF_TYPE_TRACEPOINT)
        return false;
    struct event event = {0};
    struct error error;
    int r = event_parse("sched:sched_switch", MODE_ALL, &event, &error);
    bool same = r < 0 || event.code.config == code->config;
    event_clear(&event);
    return same;
}

bool accounting_fits(const struct accounting *accounting, const struct part *part)
{
    /* The store lets go of the old links in its own time, and until then they would come before a
     * counter on sched_switch: see attach(). */
    for (size_t i = 0; i < part->n_counters; i++)
        if (may_be_on_sched_switch(&part->counters[i]))
            return false;
    const struct accounting_settings *has = &accounting->settings;
    struct accounting_settings wanted = {0};
    struct error error;
    return set_shape(&wanted, part, &error) == 0 &&
           memcmp(wanted.group_start, has->group_start, sizeof(has->group_start)) == 0 &&
           memcmp(wanted.timing, has->timing, sizeof(has->timing)) == 0;
}

bool accounting_has_shares(const struct accounting *accounting)
{
    return accounting->has_shares;
}

void accounting_usage(const struct accounting *accounting, struct accounting_usage *usage)
{
    const volatile struct accounting_pool *pool = accounting->pool.start;
    size_t n_cells = accounting->settings.n_cells;
    int64_t available = pool->available;
    size_t mapped = accounting->cells.size + accounting->cpus.size + accounting->pool.size +
                    accounting->ring.size;
    *usage = (struct accounting_usage){
        .n_cells = n_cells,
        .n_used = n_cells - MAX(available, 0),
        .bytes = mapped + n_cells * INDEX_ENTRY_BYTES + accounting->n_cpus * CPU_LOCAL_BYTES +
                 ACCOUNTING_SHARES * sizeof(int64_t),
    };
    for (int cpu = 0; (size_t)cpu < accounting->n_cpus; cpu++) {
        const volatile struct accounting_cpu *state = accounting_cpu(accounting, cpu);
        uint64_t loss_time = state->loss_time;
        usage->switches += state->switches;
        usage->moves += state->moves;
        usage->lost_ns += state->lost_ns;
        usage->loss_time = MAX(usage->loss_time, loss_time);
        usage->failed_reads += state->failed_reads;
        usage->root_refused |= state->root_refused;
        usage->refusing |= state->active && state->owner == ACCOUNTING_NO_CELL;
    }
}

int accounting_descriptors(struct accounting *accounting, int fds[static ACCOUNTING_FDS_MAX],
                           json_t **note, struct error *error)
{
    int r = attach(accounting, error);
    if (r < 0)
        return r;
    const struct accounting_settings *settings = &accounting->settings;
    json_t *ends = json_array();
    for (size_t g = 0; g < settings->n_groups; g++)
        json_array_append_new(ends, json_integer(settings->group_start[g + 1]));
    *note =
        json_pack("{si si si si so sb}", "layout", ACCOUNTING_LAYOUT, "cells",
                  (int)settings->n_cells, "cpus", (int)accounting->n_cpus, "links",
                  (int)accounting->n_links, "group_ends", ends, "shares", accounting->has_shares);
    size_t n = FD_LINKS + accounting->n_links;
    memcpy(fds, accounting->fds, n * sizeof(*fds));
    return (int)n;
}

static bool read_note(struct accounting *accounting, const json_t *note)
{
    struct accounting_settings *settings = &accounting->settings;
    const json_t *ends = json_object_get(note, "group_ends");
    if (json_array_size(ends) == 0 || json_array_size(ends) > ACCOUNTING_GROUPS_MAX)
        return false;
    settings->n_groups = json_array_size(ends);
    for (size_t g = 0; g < settings->n_groups; g++) {
        int64_t end = json_at(ends, g);
        if (end <= settings->n_counters || end > ACCOUNTING_COUNTERS_MAX)
            return false;
        settings->n_counters = settings->group_start[g + 1] = (uint8_t)end;
    }
    settings->n_cells = json_get_u64(note, "cells");
    accounting->n_cpus = json_get_u64(note, "cpus");
    accounting->n_links = json_get_u64(note, "links");
    accounting->cell_size = cell_size(settings);
    accounting->has_shares = json_get_bool(note, "shares");
    return accounting->n_links > 0 && accounting->n_links <= ACCOUNTING_FDS_MAX - FD_LINKS;
}

int accounting_adopt(const json_t *note, int *fds, size_t n, struct accounting **accounting,
                     struct error *error)
{
    if (json_get_u64(note, "layout") != ACCOUNTING_LAYOUT)
        return error_set(error, ERROR_UNAVAILABLE,
                         "the stored BPF program is of another release of hpcd");
    CLEANUP(accounting_free_indirect) struct accounting *made = accounting_allocate();
    struct bpf_map_info events;
    int r = read_note(made, note) && n == FD_LINKS + made->n_links ? 0 : -EINVAL;
    if (r == 0)
        r = object_map_info(fds[FD_EVENTS], BPF_MAP_TYPE_PERF_EVENT_ARRAY, &events);
    if (r == 0 && events.max_entries != made->n_cpus * made->settings.n_counters)
        r = -EINVAL;
    if (r == 0)
        r = map_arrays(made, fds, false);
    if (r < 0)
        return error_system(error, r, "cannot take over the stored BPF program");
    accounting_inherit_cells(made);
    for (size_t i = 0; i < n; i++)
        made->fds[i] = fd_take(&fds[i]);
    *accounting = TAKE(made);
    return 0;
}
