/* Linked with all of hpcd, this makes a daemon that takes the host for a node of many CPUs: see
 * wide.py. Counters and the accounting program's work are scripted. Cgroups, processes, the other
 * BPF programs and the sizes of all maps are real.
 *
 * $HPCD_WIDE has the node's sysfs, `shared` (a struct shared) and the pipe `hotplug`. A cgroup's
 * cpuset is its attribute user.cpus. */
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <sys/xattr.h>

#include "daemon/base/cgroup_files.h"
#include "daemon/source/bpf/accounting_private.h"
#include "daemon/source/hotplug.h"
#include "pmu/kernel.h"
#include "util/clock.h"

#define WRAPPED(name) __typeof__(name) __real_##name, __wrap_##name
#define FDS_MAX 65536
#define GENERAL_COUNTERS 8
#define LEVELS 8

struct shared {
    uint64_t n_cpus;
    uint64_t call_ns;       /* what a call to another CPU is taken to cost */
    _Atomic uint64_t calls; /* reads, switches and orders that would each be such a call */
    uint64_t longest_ns;    /* of the loop's turns, in CPU time */
    uint64_t longest_with_calls_ns;
    uint64_t generation;        /* of what follows */
    uint64_t running[][LEVELS]; /* by CPU: the cgroup there, from the root down, and then 0 */
};

static struct shared *shared;
static _Thread_local uint64_t own_calls;

static int open_file(const char *name)
{
    AUTO_CLOSE int folder = open(kernel_root(""), O_PATH | O_CLOEXEC);
    return openat(folder, name, O_RDWR | O_CLOEXEC);
}

__attribute__((constructor)) static void map_shared(void)
{
    AUTO_CLOSE int fd = open_file("shared");
    shared = mmap(NULL, (size_t)lseek(fd, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
}

static void count_call(void)
{
    own_calls++;
    shared->calls++;
}

/* Counters. Each counts nanoseconds. Those on other processes are real, and have no members. */

static struct group {
    uint32_t members, hardware;
    uint64_t enabled_ns, since_ns; /* the second is 0 while it is off */
} groups[FDS_MAX];

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
WRAPPED(kernel_root);
const char *__wrap_kernel_root(UNUSED const char *folder)
{
    return getenv("HPCD_WIDE");
}

WRAPPED(kernel_open);
int __wrap_kernel_open(struct perf_event_attr *attr, int pid, int cpu, int leader,
                       unsigned long flags)
{
    bool real = pid > 0 && !(flags & PERF_FLAG_PID_CGROUP);
    bool hardware = attr->type != PERF_TYPE_SOFTWARE;
    if (!real && hardware && leader >= 0 && groups[leader].hardware == GENERAL_COUNTERS)
        return -EINVAL;
    int fd = real ? __real_kernel_open(attr, pid, cpu, leader, flags)
                  : open("/dev/null", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return real ? fd : negative_errno();
    groups[fd] = (struct group){.since_ns = attr->disabled ? 0 : monotonic_ns()};
    groups[leader < 0 ? fd : leader].members += !real;
    groups[leader < 0 ? fd : leader].hardware += hardware;
    return fd;
}

static uint64_t time_enabled(const struct group *group)
{
    return group->enabled_ns + (group->since_ns ? monotonic_ns() - group->since_ns : 0);
}

static int switch_group(struct group *group, bool on)
{
    count_call();
    group->enabled_ns = time_enabled(group);
    group->since_ns = on ? monotonic_ns() : 0;
    return 0;
}

WRAPPED(kernel_enable);
int __wrap_kernel_enable(int fd)
{
    return groups[fd].members ? switch_group(&groups[fd], true) : __real_kernel_enable(fd);
}

WRAPPED(kernel_disable);
int __wrap_kernel_disable(int fd)
{
    return groups[fd].members ? switch_group(&groups[fd], false) : __real_kernel_disable(fd);
}

WRAPPED(kernel_read);
ssize_t __wrap_kernel_read(int fd, void *data, size_t size)
{
    const struct group *group = &groups[fd];
    if (!group->members)
        return __real_kernel_read(fd, data, size);
    if (group->since_ns)
        count_call();
    uint64_t *words = data, ns = time_enabled(group);
    words[0] = group->members;
    for (size_t i = 1; i < size / sizeof(*words); i++)
        words[i] = ns;
    return (ssize_t)size;
}

WRAPPED(ioctl);
int __wrap_ioctl(int fd, unsigned long request, ...)
{
    va_list args;
    va_start(args, request);
    void *argument = va_arg(args, void *);
    va_end(args);
    return request == PERF_EVENT_IOC_SET_BPF ? 0 : __real_ioctl(fd, request, argument);
}

/* The one accounting program. The kernel's copy finds no CPU active, and so does nothing. */

static struct {
    pthread_mutex_t lock;
    struct accounting *accounting;
    uint64_t generation;
    uint64_t charged_ns[CPUS_MAX];
    uint32_t cells[CPUS_MAX][LEVELS]; /* each plus one */
} script = {.lock = PTHREAD_MUTEX_INITIALIZER};

static struct accounting_cell *cell_at(uint32_t number)
{
    return (struct accounting_cell *)accounting_cell(script.accounting, number);
}

static uint32_t make_cell(int cpu, uint16_t depth, uint32_t parent)
{
    struct accounting_pool *pool = script.accounting->pool.start;
    uint32_t number = (uint32_t)pool->taken;
    *cell_at(number) = (struct accounting_cell){
        .id = shared->running[cpu][depth], .parent = parent, .cpu = (uint32_t)cpu, .depth = depth};
    pool->available--;
    pool->made = ++pool->taken;
    return number;
}

/* Charges the CPU's owner, and takes the next. */
static void settle(int cpu)
{
    const struct accounting_settings *settings = &script.accounting->settings;
    volatile struct accounting_cpu *state = accounting_cpu(script.accounting, cpu);
    uint64_t now = monotonic_ns(), ns = now - script.charged_ns[cpu];
    script.charged_ns[cpu] = now;
    for (uint32_t number = state->active ? state->owner : ACCOUNTING_NO_CELL;
         number != ACCOUNTING_NO_CELL; number = cell_at(number)->parent) {
        cell_at(number)->words[0] += ns;
        for (size_t i = 0; i < settings->n_counters; i++)
            cell_at(number)->words[settings->n_groups + i] += ns;
    }
    uint32_t owner = ACCOUNTING_NO_CELL;
    for (uint16_t depth = 0; depth < LEVELS && shared->running[cpu][depth]; depth++) {
        uint32_t *known = &script.cells[cpu][depth];
        if (!*known || cell_at(*known - 1)->id != shared->running[cpu][depth])
            *known = 1 + make_cell(cpu, depth, owner);
        owner = *known - 1;
    }
    state->owner = owner;
    state->owner_id = cell_at(owner)->id;
}

static void follow_order(int cpu, enum accounting_order order, uint64_t argument)
{
    volatile struct accounting_cpu *state = accounting_cpu(script.accounting, cpu);
    count_call();
    pthread_mutex_lock(&script.lock);
    settle(cpu);
    if (order == ACCOUNTING_START || order == ACCOUNTING_STOP)
        state->active = order == ACCOUNTING_START;
    else if (order == ACCOUNTING_DISTURB)
        state->disturbed = argument != 0;
    else if (order == ACCOUNTING_RELEASE)
        cell_at((uint32_t)argument)->flags |= ACCOUNTING_CELL_RELEASED;
    pthread_mutex_unlock(&script.lock);
}

WRAPPED(object_call);
int __wrap_object_call(enum bpf_cmd command, union bpf_attr *attr)
{
    if (command == BPF_PROG_TEST_RUN) {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): as the kernel is given it */
        const uint64_t *arguments = (const uint64_t *)(uintptr_t)attr->test.ctx_in;
        follow_order((int)attr->test.cpu, (enum accounting_order)arguments[0], arguments[1]);
        attr->test.retval = ACCOUNTING_DONE;
        return 0;
    }
    bool sets_event = (command == BPF_MAP_UPDATE_ELEM || command == BPF_MAP_DELETE_ELEM) &&
                      script.accounting && (int)attr->map_fd == script.accounting->fds[FD_EVENTS];
    return sets_event ? 0 : __real_object_call(command, attr);
}

static void make_private(const struct mapping *mapping)
{
    if (mmap(mapping->start, mapping->size, PROT_READ | PROT_WRITE,
             MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED)
        abort();
}

WRAPPED(accounting_new);
int __wrap_accounting_new(const struct part *part, size_t n_cells, struct accounting **accounting,
                          struct error *error)
{
    int r = __real_accounting_new(part, n_cells, accounting, error);
    if (r < 0)
        return r;
    make_private(&(*accounting)->cells);
    make_private(&(*accounting)->cpus);
    pthread_mutex_lock(&script.lock);
    script.accounting = *accounting;
    pthread_mutex_unlock(&script.lock);
    return 0;
}

WRAPPED(accounting_self_check);
int __wrap_accounting_self_check(UNUSED struct error *error)
{
    return 0;
}

static void switch_cgroups(void)
{
    pthread_mutex_lock(&script.lock);
    script.generation = shared->generation;
    for (int cpu = 0; script.accounting && (uint64_t)cpu < shared->n_cpus; cpu++)
        settle(cpu);
    pthread_mutex_unlock(&script.lock);
}

/* The loop */

WRAPPED(sd_event_run);
int __wrap_sd_event_run(sd_event *loop, uint64_t timeout_us)
{
    static uint64_t began_ns;
    uint64_t now = thread_cpu_ns(), ns = now - began_ns;
    shared->longest_ns = MAX(shared->longest_ns, ns);
    shared->longest_with_calls_ns =
        MAX(shared->longest_with_calls_ns, ns + own_calls * shared->call_ns);
    own_calls = 0;
    began_ns = now;
    if (script.generation != shared->generation) {
        switch_cgroups();
        began_ns = thread_cpu_ns();
    }
    return __real_sd_event_run(loop, timeout_us);
}

/* The CPUs */

WRAPPED(get_nprocs);
int __wrap_get_nprocs(void)
{
    return (int)shared->n_cpus;
}

WRAPPED(get_nprocs_conf);
int __wrap_get_nprocs_conf(void)
{
    return (int)shared->n_cpus;
}

WRAPPED(cpuset_read);
int __wrap_cpuset_read(int dirfd, const char *path, struct cpuset *set)
{
    AUTO_BUFFER struct buffer whole = {0};
    buffer_printf(&whole, "%s%s", skip_prefix(path, "/sys/") ? kernel_root(path) : "", path);
    return __real_cpuset_read(dirfd, buffer_text(&whole), set);
}

WRAPPED(cgroup_read_cpuset);
int __wrap_cgroup_read_cpuset(int cgroup_fd, struct cpuset *cpus, bool *own)
{
    char list[32] = {0};
    *own = fgetxattr(cgroup_fd, "user.cpus", list, sizeof(list) - 1) > 0;
    return *own ? cpuset_parse(list, cpus) : -ENOENT;
}

static int on_hotplug(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *data)
{
    int offline;
    if (read(fd, &offline, sizeof(offline)) == sizeof(offline))
        ((struct hotplug *)data)->changed(data, offline);
    return 0;
}

WRAPPED(hotplug_listen);
int __wrap_hotplug_listen(struct hotplug *hotplug, sd_event *loop)
{
    int r =
        sd_event_add_io(loop, &hotplug->source, open_file("hotplug"), EPOLLIN, on_hotplug, hotplug);
    return r < 0 ? r : sd_event_source_set_io_fd_own(hotplug->source, true);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
