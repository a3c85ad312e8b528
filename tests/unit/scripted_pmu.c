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
    size_t cycles;   /* how many of those count cycles */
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

static bool has_room(size_t members, size_t cycles, size_t taken)
{
    return members + taken <= script.counters + (script.cycle_counter && cycles > 0);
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
    if (leader >= 0 && is_hardware(attr) && script.checks_group &&
        !has_room(counters[leader].members + 1, counters[leader].cycles + is_cycles(attr), 0))
        return -EINVAL;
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
    counters[counters[fd].leader].cycles += is_cycles(attr);
    return fd;
}

static void elapse(struct counter *counter, uint64_t ns, uint64_t hardware_ns)
{
    const struct counter *leader = &counters[counter->leader];
    bool fits = has_room(leader->members + watchdog, leader->cycles + watchdog, script.taken);
    counter->reading.enabled += ns;
    if (!is_hardware(&counter->opened.attr))
        counter->reading.running += ns;
    else if (fits)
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
