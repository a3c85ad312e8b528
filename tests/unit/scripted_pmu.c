#include "tests/unit/scripted_pmu.h"

#include <ftw.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "pmu/group.h"
#include "tests/unit/unit.h"
#include "util/file.h"

#define FDS_MAX 1024
#define TRIAL_NS 1000

struct counter {
    ino_t inode; /* tells this counter from whatever gets its descriptor later */
    struct opened opened;
    int leader;
    size_t position; /* in its group */
    size_t members;  /* of the group that it leads */
    bool enabled;
    bool zeroed; /* the group that it leads */
    struct reading reading;
};

struct script script;
static struct counter counters[FDS_MAX]; /* by descriptor */
static char tree[PATH_MAX];
static bool watchdog;

static ino_t inode_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

static bool is_open(int fd)
{
    return fd >= 0 && fd < FDS_MAX && counters[fd].inode && counters[fd].inode == inode_of(fd);
}

static bool is_hardware(const struct perf_event_attr *attr)
{
    return attr->type == PERF_TYPE_HARDWARE || attr->type == PERF_TYPE_HW_CACHE ||
           attr->type == PERF_TYPE_RAW || attr->type >= SCRIPT_TYPE_MIN;
}

static bool is_cycles(const struct perf_event_attr *attr)
{
    return attr->type == PERF_TYPE_HARDWARE && (uint32_t)attr->config == PERF_COUNT_HW_CPU_CYCLES;
}

/* The events that are to be on the PMU at once. */
struct schedule {
    size_t n;
    uint64_t masks[FDS_MAX];
    size_t n_responses;
    uint64_t responses[FDS_MAX]; /* the different values for the offcore registers */
};

static uint64_t general_mask(void)
{
    return (UINT64_C(1) << MIN(script.counters, 32)) - 1;
}

static void schedule_add(struct schedule *schedule, const struct perf_event_attr *attr)
{
    if (!is_hardware(attr))
        return;
    require(schedule->n < FDS_MAX);
    uint64_t any = general_mask() | (script.cycle_counter && is_cycles(attr) ? SCRIPT_FIXED(1) : 0);
    schedule->masks[schedule->n++] = (script.mask_of ? script.mask_of(attr) : 0) ?: any;
    bool last_level =
        attr->type == PERF_TYPE_HW_CACHE && (uint8_t)attr->config == PERF_COUNT_HW_CACHE_LL;
    if (!script.mask_of || !(last_level || (attr->type == PERF_TYPE_RAW && attr->config == 0x01b7)))
        return;
    uint64_t response = last_level ? ~attr->config : attr->config1;
    for (size_t i = 0; i < schedule->n_responses; i++)
        if (schedule->responses[i] == response)
            return;
    schedule->responses[schedule->n_responses++] = response;
}

static bool schedule_fits(const struct schedule *schedule)
{
    uint64_t used = 0;
    size_t placed = 0;
    for (int weight = 0; placed < schedule->n; weight++) {
        for (size_t i = 0; i < schedule->n; i++) {
            if (__builtin_popcountll(schedule->masks[i]) != weight)
                continue;
            uint64_t spare = schedule->masks[i] & ~used;
            spare = spare >> 32 << 32 ?: spare; /* a fixed counter first */
            if (!spare)
                return false;
            used |= spare & -spare;
            placed++;
        }
    }
    return schedule->n_responses <= 2;
}

static void schedule_group(struct schedule *schedule, int leader)
{
    size_t found = 0;
    for (int fd = 0; fd < FDS_MAX && found < counters[leader].members; fd++) {
        if (counters[fd].leader != leader || !is_open(fd))
            continue;
        schedule_add(schedule, &counters[fd].opened.attr);
        found++;
    }
}

/* The driver's check, which sees no other group. */
static bool has_room(int leader, const struct perf_event_attr *attr)
{
    struct schedule schedule;
    schedule.n = schedule.n_responses = 0;
    schedule_group(&schedule, leader);
    schedule_add(&schedule, attr);
    return schedule_fits(&schedule);
}

static int rank_of(int fd)
{
    const struct opened *opened = &counters[fd].opened;
    return (opened->flags & PERF_FLAG_PID_CGROUP ? 1 : opened->pid < 0 ? 0 : 2) * FDS_MAX + fd;
}

bool script_runs(int fd, int cpu)
{
    int leader = counters[fd].leader;
    struct schedule schedule;
    schedule.n = schedule.n_responses = 0;
    if (watchdog)
        schedule_add(&schedule, &(struct perf_event_attr){.config = PERF_COUNT_HW_CPU_CYCLES});
    for (size_t i = 0; i < script.taken; i++)
        schedule.masks[schedule.n++] = general_mask();
    for (int other = 0; script.competes && other < FDS_MAX; other++) {
        const struct counter *counter = &counters[other];
        if (counter->leader == other && counter->enabled && rank_of(other) < rank_of(leader) &&
            (counter->opened.cpu == cpu || counter->opened.cpu < 0) && is_open(other))
            schedule_group(&schedule, other);
    }
    schedule_group(&schedule, leader);
    return counters[leader].enabled && schedule_fits(&schedule);
}

bool script_rival_runs(int cpu, const char *events)
{
    struct event_code codes[EVENTS_MAX];
    size_t n = 0;
    AUTO_FREE char *copy = strdup(events);
    for (char *rest = copy, *name; (name = strsep(&rest, ","));) {
        CLEANUP(event_clear) struct event event;
        struct error error;
        assert_ok(event_parse(name, MODE_ALL, &event, &error));
        codes[n++] = event.code;
    }
    int fds[EVENTS_MAX];
    struct group_place place = {.kind = PLACE_TASK, .id = 1, .cpu = cpu};
    if (group_open(codes, n, &place, fds, NULL) < 0)
        return false;
    bool runs = group_enable(fds) == 0 && script_runs(fds[0], cpu);
    group_close(fds, n);
    return runs;
}

static bool is_event(const struct perf_event_attr *attr, const char *name)
{
    CLEANUP(event_clear) struct event event;
    struct error error;
    assert_ok(event_parse(name, MODE_ALL, &event, &error));
    /* The upper half of a generic event's config names a type of core. */
    uint64_t config = attr->type == PERF_TYPE_HARDWARE ? (uint32_t)attr->config : attr->config;
    return attr->type == event.code.type && config == event.code.config;
}

static bool is_lacking(const struct perf_event_attr *attr, int cpu)
{
    struct cpuset cpus;
    assert_ok(cpuset_parse(script.lacks_on ?: "", &cpus));
    return script.lacks && is_event(attr, script.lacks) &&
           (!script.lacks_on || cpuset_has(&cpus, cpu));
}

static bool counts_on(int fd, int cpu)
{
    return is_open(fd) && counters[fd].opened.cpu == cpu && counters[counters[fd].leader].enabled;
}

static int refusal(const struct perf_event_attr *attr, int cpu, int leader)
{
    if (script.denies_all || (script.denies_kernel && !attr->exclude_kernel))
        return -EACCES;
    if (script.max_open > 0 && script_open_counters() >= script.max_open)
        return -EMFILE;
    if ((is_hardware(attr) && script.counters == 0) || is_lacking(attr, cpu))
        return -ENOENT;
    if (script.has_topdown && attr->type == PERF_TYPE_RAW && attr->config == 0x8000 &&
        (leader < 0 || counters[leader].opened.attr.config != 0x400))
        return -EINVAL;
    if (leader >= 0 && is_hardware(attr) && script.checks_group && !has_room(leader, attr))
        return -EINVAL;
    if (script.has_guest && is_hardware(attr) && !attr->exclude_guest)
        return -EOPNOTSUPP;
    return 0;
}

int kernel_open(struct perf_event_attr *attr, int pid, int cpu, int leader, unsigned long flags)
{
    int r = leader >= 0 && !is_open(leader) ? -EBADF : refusal(attr, cpu, leader);
    if (r < 0 || (script.task_exits && leader >= 0))
        return r ?: -ENODEV;
    int fd = memfd_create("counter", MFD_CLOEXEC);
    require(fd >= 0 && fd < FDS_MAX);
    counters[fd] = (struct counter){
        .inode = inode_of(fd),
        .opened = {*attr, pid, cpu, flags},
        .leader = leader < 0 ? fd : leader,
        .enabled = !attr->disabled,
    };
    counters[fd].position = counters[counters[fd].leader].members++;
    return fd;
}

static void elapse(struct counter *counter, uint64_t ns, uint64_t hardware_ns)
{
    counter->reading.enabled += ns;
    if (!is_hardware(&counter->opened.attr))
        counter->reading.running += ns;
    else if (script_runs(counter->leader, MAX(counter->opened.cpu, 0)))
        counter->reading.running += hardware_ns;
}

int kernel_enable(int leader)
{
    if (!is_open(leader))
        return -EBADF;
    counters[leader].zeroed &= counters[leader].enabled;
    counters[leader].enabled = true;
    /* The calling thread is on a CPU, so time passes for its own counters unasked, as for a box. */
    if (counters[leader].opened.pid == 0 || counters[leader].opened.attr.type >= SCRIPT_TYPE_MIN)
        elapse(&counters[leader], TRIAL_NS, TRIAL_NS);
    return 0;
}

int kernel_disable(int leader)
{
    if (!is_open(leader))
        return -EBADF;
    counters[leader].enabled = false;
    return 0;
}

/* The host's vendor and watchdog say nothing of this PMU, and would change how it is packed. */
const char *kernel_root(const char *folder)
{
    return script.root ?: skip_prefix(folder, "/proc") ? "/nonexistent" : "";
}

ssize_t kernel_read(int fd, void *data, size_t size)
{
    script.reads++;
    if (!is_open(fd))
        return -EBADF;
    if (script.failed_reads > 0) {
        script.failed_reads--;
        return -ECHILD;
    }
    const struct counter *leader = &counters[counters[fd].leader];
    size_t needed = (3 + leader->members) * sizeof(uint64_t);
    if (size < needed)
        return -ENOSPC;
    uint64_t *words = data;
    words[0] = leader->members;
    words[1] = leader->reading.enabled;
    words[2] = leader->reading.running;
    for (int member = 0; member < FDS_MAX; member++)
        if (counters[member].leader == counters[fd].leader && is_open(member))
            words[3 + counters[member].position] = counters[member].reading.value;
    return (ssize_t)needed;
}

int script_setup(UNUSED void **state)
{
    script = (struct script){.counters = 4};
    memset(counters, 0, sizeof(counters));
    watchdog = false;
    return 0;
}

void script_file(const char *path, const char *text)
{
    if (!script.root) {
        snprintf(tree, sizeof(tree), "%s/hpcd-unit-XXXXXX", getenv("TMPDIR") ?: "/tmp");
        script.root = mkdtemp(tree);
        require(script.root);
    }
    AUTO_BUFFER struct buffer whole = {0};
    buffer_printf(&whole, "%s/%s", script.root, path);
    AUTO_FREE char *folder = strdup(buffer_text(&whole));
    require(folder);
    *strrchr(folder, '/') = '\0';
    assert_ok(directory_make(folder, 0700));
    AUTO_FILE FILE *file = fopen(buffer_text(&whole), "we");
    require(file && fprintf(file, "%s\n", text) > 0);
}

void script_pmu_file(const char *path, const char *text)
{
    char whole[PATH_MAX];
    snprintf(whole, sizeof(whole), "sys/bus/event_source/devices/%s", path);
    script_file(whole, text);
}

void script_watchdog(void)
{
    watchdog = true;
    script_file("proc/sys/kernel/nmi_watchdog", "1");
}

void script_watchdog_off(void)
{
    watchdog = false;
    script_file("proc/sys/kernel/nmi_watchdog", "0");
}

static uint64_t ice_lake_mask(const struct perf_event_attr *attr)
{
    static const uint16_t generic[PERF_COUNT_HW_MAX] = {0x3c, 0xc0,  0x4f2e, 0x412e, 0xc4,
                                                        0xc5, 0x13c, 0xc4,   0xc4,   0x300};
    static const uint8_t low_four[][2] = {{0x03, 0x0a}, {0x1f, 0x28}, {0x48, 0x56}, {0x60, 0x8b},
                                          {0xa8, 0xb0}, {0xb7, 0xbd}, {0xd0, 0xe6}, {0xef, 0xf4}};
    uint64_t code = attr->config;
    if (attr->type == PERF_TYPE_HW_CACHE)
        return 0xf;
    if (attr->type == PERF_TYPE_HARDWARE)
        code = generic[(uint32_t)code % PERF_COUNT_HW_MAX];
    if (code == 0xc0 || code == 0x3c)
        return 0xff | SCRIPT_FIXED(code == 0x3c);
    if (code == 0x300 || code == 0x400)
        return SCRIPT_FIXED((code >> 8) - 1);
    if ((code & ~UINT64_C(0x700)) == 0x8000) /* each part of slots is like a counter of its own */
        return SCRIPT_FIXED(16 + (code >> 8 & 7));
    for (size_t i = 0; i < ARRAY_SIZE(low_four); i++)
        if ((uint8_t)code >= low_four[i][0] && (uint8_t)code <= low_four[i][1])
            return 0xf;
    return code == 0x04a4 ? 0x1 : 0xff;
}

void script_ice_lake(void)
{
    script.counters = 8;
    script.checks_group = script.has_topdown = script.competes = true;
    script.mask_of = ice_lake_mask;
    script_pmu_file("cpu/type", "4");
    script_pmu_file("cpu/format/event", "config:0-7");
    script_pmu_file("cpu/format/umask", "config:8-15");
    script_pmu_file("cpu/format/offcore_rsp", "config1:0-63");
    script_pmu_file("cpu/events/slots", "event=0x00,umask=0x4");
    script_pmu_file("cpu/events/topdown-retiring", "event=0x00,umask=0x80");
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int kind,
                        UNUSED struct FTW *place)
{
    return remove(path);
}

int script_teardown(UNUSED void **state)
{
    if (script.root == tree)
        assert_ok(nftw(tree, remove_entry, 8, FTW_DEPTH | FTW_PHYS));
    assert_int_equal(script_open_counters(), 0);
    return 0;
}

size_t script_open_counters(void)
{
    size_t n = 0;
    for (int fd = 0; fd < FDS_MAX; fd++)
        n += is_open(fd);
    return n;
}

size_t script_enabled_counters(int cpu)
{
    size_t n = 0;
    for (int fd = 0; fd < FDS_MAX; fd++)
        n += counts_on(fd, cpu) && is_hardware(&counters[fd].opened.attr);
    return n;
}

const struct opened *script_opened(int fd)
{
    require(is_open(fd));
    return &counters[fd].opened;
}

void script_elapse(int cpu, uint64_t ns, uint64_t hardware_ns)
{
    for (int fd = 0; fd < FDS_MAX; fd++)
        if (counts_on(fd, cpu))
            elapse(&counters[fd], ns, hardware_ns);
}

void script_count(int cpu, const char *event, uint64_t count)
{
    for (int fd = 0; fd < FDS_MAX; fd++)
        if (counts_on(fd, cpu) && !counters[counters[fd].leader].zeroed &&
            is_event(&counters[fd].opened.attr, event))
            counters[fd].reading.value += count;
}

void script_zero(int cpu, uint64_t jump)
{
    for (int fd = 0; fd < FDS_MAX; fd++) {
        if (!counts_on(fd, cpu) || !is_hardware(&counters[fd].opened.attr))
            continue;
        counters[fd].reading.value += jump;
        counters[counters[fd].leader].zeroed = true;
    }
}

void script_unplug(int cpu)
{
    for (int fd = 0; fd < FDS_MAX; fd++) {
        struct counter *counter = &counters[fd];
        if (!is_open(fd) || counter->opened.cpu != cpu)
            continue;
        counter->leader = fd;
        counter->position = 0;
        counter->members = 1;
        counter->enabled = false;
    }
}

void script_follow_copy(int copy)
{
    ino_t inode = inode_of(copy);
    for (int fd = 0; fd < FDS_MAX; fd++) {
        if (fd == copy || counters[fd].inode != inode)
            continue;
        require(copy < FDS_MAX);
        counters[copy] = counters[fd];
        counters[fd].inode = 0;
        for (struct counter *member = counters; member < counters + FDS_MAX; member++)
            member->leader = member->leader == fd ? copy : member->leader;
    }
}
