/* Stands in for the PMU drivers of a modelled machine, preloaded into the real hpcd by machine.py.
 *
 * perf_event_open() is refused where those drivers would refuse it. Otherwise the request is noted
 * in $HPCD_MODEL/opens, and a software event is opened in its place, so that the kernel still does
 * the counting, the enabling and the keeping of time:
 *
 *   cycles and instructions, in all modes   count nanoseconds, since hpcd knows that they are never
 * 0 any other core event                    counts page faults any other event counts nanoseconds
 *
 * Each line of $HPCD_MODEL/offsets has the kernel's id of a group's leader, and a number that reads
 * add to each of its counts. Once that file exists, enabling a group also enables its members.
 *
 * Each line of $HPCD_MODEL/answers has a process's name, a type, a config and a count. Once that
 * file exists, a core event on a process reads the count for its code and that process's name, or
 * 0.
 *
 * Every modelled CPU lies on one of the host's. The first on each has all that happens there, and
 * the rest are idle. A cgroup's cpuset is $HPCD_MODEL/cpusets/INODE. */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define CPUS_MAX 64
#define DRIVERS_MAX 128
#define FDS_MAX 65536
#define MEMBERS_MAX 16
#define UNCORE_FIXED 0xff
#define SLOTS 0x400
#define TOPDOWN 0x8000
#define TOPDOWN_KINDS 0x700ULL

enum kind {
    CORE = 'c',
    UNCORE = 'u',
    OTHER = 'o'
};

struct driver {
    uint32_t type;
    char kind;
    unsigned general; /* counters */
    unsigned fixed;
    uint64_t cpus;  /* those that a core PMU serves */
    uint64_t stuck; /* those on which it reads 0 */
};

struct group {
    const struct driver *driver;
    unsigned general;
    unsigned fixed; /* a bit for each that is taken */
    bool led_by_slots;
    int host_cpu;
    int pid;
    unsigned n;
    struct {
        uint32_t type;
        uint64_t config;
    } members[MEMBERS_MAX];
};

struct request {
    struct perf_event_attr attr;
    int pid;
    int cpu;
    int leader;
    unsigned long flags;
};

static const char *folder;
static struct driver drivers[DRIVERS_MAX];
static size_t n_drivers;
static int host_cpus[CPUS_MAX];
static int n_cpus;
static struct group groups[FDS_MAX]; /* by leader */
static int opens = -1;
static long (*real_syscall)(long number, ...);

static int open_in_model(const char *name, int flags)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/%s", folder, name);
    return (int)real_syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, 0644);
}

static uint64_t next_number(char **text)
{
    return strtoull(*text, text, 0);
}

/* The first line has each CPU's place on the host, and each other line a struct driver. */
__attribute__((constructor)) static void load(void)
{
    if (real_syscall)
        return;
    real_syscall = (long (*)(long, ...))dlsym(RTLD_NEXT, "syscall");
    folder = getenv("HPCD_MODEL");
    FILE *file = fdopen(open_in_model("drivers", O_RDONLY), "r");
    char line[1024];
    if (!file || !fgets(line, sizeof(line), file))
        abort();
    for (char *at = line; *at != '\n' && n_cpus < CPUS_MAX;)
        host_cpus[n_cpus++] = (int)next_number(&at);
    while (n_drivers < DRIVERS_MAX && fgets(line, sizeof(line), file)) {
        struct driver *driver = &drivers[n_drivers++];
        char *at = line + 1;
        driver->kind = line[0];
        driver->type = (uint32_t)next_number(&at);
        driver->general = (unsigned)next_number(&at);
        driver->fixed = (unsigned)next_number(&at);
        driver->cpus = next_number(&at);
        driver->stuck = next_number(&at);
    }
    fclose(file);
    opens = open_in_model("opens", O_WRONLY | O_CREAT | O_TRUNC | O_APPEND);
}

static int first_cpu_on(int host_cpu)
{
    for (int cpu = 0; cpu < n_cpus; cpu++)
        if (host_cpus[cpu] == host_cpu)
            return cpu;
    return 0;
}

static bool is_generic(const struct perf_event_attr *attr)
{
    return attr->type == PERF_TYPE_HARDWARE || attr->type == PERF_TYPE_HW_CACHE;
}

static bool is_modelled(const struct perf_event_attr *attr)
{
    return attr->type != PERF_TYPE_SOFTWARE && attr->type != PERF_TYPE_TRACEPOINT &&
           attr->type != PERF_TYPE_BREAKPOINT;
}

static const struct driver *find_driver(const struct perf_event_attr *attr)
{
    uint64_t type = is_generic(attr) ? (attr->config >> 32 ?: PERF_TYPE_RAW) : attr->type;
    for (size_t i = 0; i < n_drivers; i++)
        if (drivers[i].type == type)
            return &drivers[i];
    return NULL;
}

/* The fixed counter that can take the event, as a bit, or 0. */
static unsigned fixed_counter(const struct driver *driver, const struct perf_event_attr *attr)
{
    static const uint64_t generic[] = {PERF_COUNT_HW_INSTRUCTIONS, PERF_COUNT_HW_CPU_CYCLES,
                                       PERF_COUNT_HW_REF_CPU_CYCLES};
    static const uint64_t raw[] = {0xc0, 0x3c, 0x300};
    if (driver->kind != CORE)
        return driver->fixed && attr->config == UNCORE_FIXED;
    for (unsigned i = 0; i < driver->fixed && i < 3; i++)
        if (is_generic(attr)
                ? attr->type == PERF_TYPE_HARDWARE && (uint32_t)attr->config == generic[i]
                : attr->config == raw[i])
            return 1U << i;
    return 0;
}

/* Adds the event to the group, or returns the error that the driver would give. */
static int admit(const struct request *request, const struct driver *driver, struct group *group)
{
    const struct perf_event_attr *attr = &request->attr;
    if (!driver ||
        (driver->kind == CORE && request->cpu >= 0 && !(driver->cpus >> request->cpu & 1)))
        return ENOENT;
    if (driver->kind == UNCORE && attr->config == UNCORE_FIXED && !driver->fixed)
        return EINVAL;
    if (attr->precise_ip > 1) /* the level of the oldest PEBS */
        return EOPNOTSUPP;
    bool excludes = attr->exclude_user || attr->exclude_kernel || attr->exclude_hv ||
                    attr->exclude_idle || attr->exclude_host || attr->exclude_guest;
    if (driver->kind != CORE && excludes)
        return EINVAL;
    if (driver->kind == UNCORE && request->pid != -1)
        return EINVAL;
    if (driver->kind == OTHER)
        return 0;
    if (group->driver && group->driver != driver)
        return EINVAL;
    group->driver = driver;
    /* From Ice Lake on, slots has a counter of its own, which the topdown events divide up. */
    bool has_slots = driver->kind == CORE && driver->fixed && driver->general >= 8;
    if (has_slots && (attr->config & ~TOPDOWN_KINDS) == TOPDOWN)
        return group->led_by_slots ? 0 : EINVAL;
    if (has_slots && attr->config == SLOTS && request->leader < 0) {
        group->led_by_slots = true;
        return 0;
    }
    unsigned fixed = fixed_counter(driver, attr) & ~group->fixed;
    group->fixed |= fixed;
    group->general += !fixed;
    return group->general > driver->general ? EINVAL : 0;
}

/* A task's event on one core type runs only while the task is on such a core. */
static int host_cpu_for(const struct request *request, const struct driver *driver)
{
    if (request->cpu >= 0)
        return host_cpus[request->cpu];
    if (driver && driver->kind == CORE && __builtin_popcountll(driver->cpus) < n_cpus)
        return host_cpus[__builtin_ctzll(driver->cpus)];
    return -1;
}

static bool is_steady(const struct perf_event_attr *attr)
{
    return attr->type == PERF_TYPE_HARDWARE &&
           (uint32_t)attr->config <= PERF_COUNT_HW_INSTRUCTIONS && !attr->exclude_user &&
           !attr->exclude_kernel;
}

static struct perf_event_attr stand_in(const struct request *request, const struct driver *driver)
{
    struct perf_event_attr attr = request->attr;
    int cpu = request->cpu;
    bool idle = cpu >= 0 && first_cpu_on(host_cpus[cpu]) != cpu;
    if (driver && driver->kind == UNCORE)
        idle = driver->stuck >> cpu & 1;
    /* Time passes on an idle CPU too. */
    if (request->pid < 0 &&
        (driver ? driver->kind == OTHER
                : attr.type == PERF_TYPE_SOFTWARE && attr.config == PERF_COUNT_SW_CPU_CLOCK))
        idle = false;
    idle &= !is_steady(&attr);
    if (!driver && !idle)
        return attr;
    attr.type = PERF_TYPE_SOFTWARE;
    attr.config1 = attr.config2 = attr.bp_type = 0;
    if (idle)
        attr.config = PERF_COUNT_SW_DUMMY;
    else
        attr.config = driver->kind == CORE && !is_steady(&request->attr) ? PERF_COUNT_SW_PAGE_FAULTS
                                                                         : PERF_COUNT_SW_CPU_CLOCK;
    return attr;
}

static void note(const struct request *request, long fd)
{
    const struct perf_event_attr *attr = &request->attr;
    dprintf(opens, "%ld %d %u %llu %llu %llu %d %d %d %d %d %d\n", fd, request->leader, attr->type,
            attr->config, attr->config1, attr->config2, (int)attr->exclude_user,
            (int)attr->exclude_kernel, (int)attr->exclude_hv, request->pid, request->cpu,
            (request->flags & PERF_FLAG_PID_CGROUP) != 0);
}

static long open_event(const struct request *request)
{
    const struct driver *driver = is_modelled(&request->attr) ? find_driver(&request->attr) : NULL;
    int refusal = 0;
    struct group group = {0};
    if (request->cpu >= n_cpus || request->leader >= FDS_MAX ||
        (request->cpu < 0 && request->pid < 0))
        refusal = EINVAL;
    else if (request->leader >= 0)
        group = groups[request->leader];
    else
        group.host_cpu = host_cpu_for(request, driver);
    if (!refusal && is_modelled(&request->attr))
        refusal = admit(request, driver, &group);
    if (refusal) {
        errno = refusal;
        return -1;
    }

    struct perf_event_attr attr = stand_in(request, driver);
    long fd = real_syscall(SYS_perf_event_open, &attr, request->pid, group.host_cpu,
                           request->leader, request->flags);
    if (fd < 0 || fd >= FDS_MAX)
        return fd;
    group.pid = request->flags & PERF_FLAG_PID_CGROUP ? -1 : request->pid;
    if (group.n < MEMBERS_MAX) {
        group.members[group.n].type = request->attr.type;
        group.members[group.n++].config = request->attr.config;
    }
    groups[request->leader >= 0 ? request->leader : fd] = group;
    note(request, fd);
    return fd;
}

static void add_offsets(int leader, uint64_t *words)
{
    uint64_t id;
    FILE *file = fdopen(open_in_model("offsets", O_RDONLY), "r");
    if (!file)
        return;
    char line[64];
    bool known = real_syscall(SYS_ioctl, leader, PERF_EVENT_IOC_ID, &id) == 0;
    while (known && fgets(line, sizeof(line), file)) {
        char *at = line;
        uint64_t offset = next_number(&at) == id ? next_number(&at) : 0;
        for (uint64_t i = 0; i < words[0]; i++)
            words[3 + i] += offset;
    }
    fclose(file);
}

static void give_answers(int leader, uint64_t *words)
{
    const struct group *group = &groups[leader % FDS_MAX];
    FILE *file =
        group->driver && group->pid > 0 ? fdopen(open_in_model("answers", O_RDONLY), "r") : NULL;
    if (!file)
        return;
    char line[128], name[32] = "";
    snprintf(line, sizeof(line), "/proc/%d/comm", group->pid);
    long fd = real_syscall(SYS_openat, AT_FDCWD, line, O_RDONLY | O_CLOEXEC);
    long length = real_syscall(SYS_read, fd, name, sizeof(name)) - 1;
    real_syscall(SYS_close, fd);
    memset(&words[3], 0, words[0] * sizeof(*words));
    while (length > 0 && fgets(line, sizeof(line), file)) {
        if (strncmp(line, name, (size_t)length) != 0 || line[length] != ' ')
            continue;
        char *at = line + length;
        uint64_t type = next_number(&at), config = next_number(&at), count = next_number(&at);
        for (uint64_t i = 0; i < words[0] && i < group->n; i++)
            if (group->members[i].type == type && group->members[i].config == config)
                words[3 + i] = count;
    }
    fclose(file);
}

int ioctl(int fd, unsigned long request, ...)
{
    load();
    va_list list;
    va_start(list, request);
    long argument = va_arg(list, long);
    va_end(list);
    int offsets = request == PERF_EVENT_IOC_ENABLE ? open_in_model("offsets", O_RDONLY) : -1;
    /* The leader comes last, or some kernels would leave the members out. */
    if (offsets >= 0) {
        real_syscall(SYS_close, offsets);
        real_syscall(SYS_ioctl, fd, PERF_EVENT_IOC_ENABLE, PERF_IOC_FLAG_GROUP);
        real_syscall(SYS_ioctl, fd, PERF_EVENT_IOC_DISABLE, 0);
    }
    return (int)real_syscall(SYS_ioctl, fd, request, argument);
}

long syscall(long number, ...)
{
    load();
    va_list list;
    va_start(list, number);
    long result;
    if (number == SYS_perf_event_open) {
        struct request request = {.attr = *va_arg(list, const struct perf_event_attr *)};
        request.pid = va_arg(list, int);
        request.cpu = va_arg(list, int);
        request.leader = va_arg(list, int);
        request.flags = va_arg(list, unsigned long);
        result = open_event(&request);
    } else {
        long a[6];
        for (size_t i = 0; i < 6; i++)
            a[i] = va_arg(list, long);
        result = real_syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
        uint64_t *words = (uint64_t *)a[1]; /* NOLINT(performance-no-int-to-ptr) */
        if (number == SYS_read && result > 0) {
            give_answers((int)a[0], words);
            add_offsets((int)a[0], words);
        }
    }
    va_end(list);
    return result;
}

int sched_getcpu(void)
{
    unsigned cpu = 0;
    real_syscall(SYS_getcpu, &cpu, NULL, NULL);
    return first_cpu_on((int)cpu);
}

static int open_at(int parent, const char *name, int flags, mode_t mode)
{
    load();
    struct stat status;
    bool is_cpuset = strcmp(name, "cpuset.cpus.effective") == 0 || strcmp(name, "cpuset.cpus") == 0;
    if (!is_cpuset || fstat(parent, &status) < 0)
        return (int)real_syscall(SYS_openat, parent, name, flags, mode);
    char path[64];
    snprintf(path, sizeof(path), "cpusets/%ju", (uintmax_t)status.st_ino);
    return open_in_model(path, flags);
}

int openat(int fd, const char *file, int oflag, ...)
{
    va_list list;
    va_start(list, oflag);
    bool creates = oflag & O_CREAT || (oflag & O_TMPFILE) == O_TMPFILE;
    mode_t mode = creates ? va_arg(list, mode_t) : 0;
    va_end(list);
    return open_at(fd, file, oflag, mode);
}

int openat64(int fd, const char *file, int oflag, ...) __attribute__((alias("openat")));
