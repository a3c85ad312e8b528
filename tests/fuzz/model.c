#include "tests/fuzz/model.h"

#include <fcntl.h>
#include <grp.h>
#include <linux/magic.h>
#include <stdarg.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "daemon/base/journal.h"
#include "daemon/base/proc.h"
#include "daemon/source/hotplug.h"
#include "pmu/sets.h"
#include "record/limits.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/ring.h"
#include "util/cgroupfs.h"
#include "util/file.h"
#include "util/text.h"

#define OPEN_MAX 160
#define PMU "sys/bus/event_source/devices/"
#define CPU "sys/devices/system/cpu/"
#define JOB "cgroup/" MODEL_JOB_CGROUP

static const char *const files[][2] = {
    {"proc/cpuinfo", "vendor_id : GenuineIntel\ncpu family : 6\nmodel : 106\nstepping : 6"},
    {CPU "online", "0-3"},
    {CPU "present", "0-3"},
    {CPU "cpu0/topology/physical_package_id", "0"},
    {CPU "cpu1/topology/physical_package_id", "0"},
    {CPU "cpu2/topology/physical_package_id", "1"},
    {CPU "cpu3/topology/physical_package_id", "1"},
    {PMU "cpu/type", "4"},
    {PMU "cpu/format/event", "config:0-7,32-35"},
    {PMU "cpu/format/umask", "config:8-15"},
    {PMU "cpu/format/edge", "config:18"},
    {PMU "cpu/format/any", "config:21"},
    {PMU "cpu/format/inv", "config:23"},
    {PMU "cpu/format/cmask", "config:24-31"},
    {PMU "cpu/format/offcore_rsp", "config1:0-63"},
    {PMU "cpu/events/slots", "event=0,umask=4"},
    {PMU "cpu/events/topdown-retiring", "event=0,umask=0x80"},
    {PMU "msr/type", "9"},
    {PMU "msr/format/event", "config:0-63"},
    {PMU "msr/events/tsc", "event=0"},
    {PMU "power/type", "11"},
    {PMU "power/cpumask", "0,2"},
    {PMU "power/format/event", "config:0-7"},
    {PMU "power/events/energy-pkg", "event=2"},
    {PMU "power/events/energy-pkg.scale", "2.3283064365386962890625e-10"},
    {PMU "power/events/energy-pkg.unit", "Joules"},
    {PMU "uncore_cha_0/type", "12"},
    {PMU "uncore_cha_0/cpumask", "0,2"},
    {PMU "uncore_imc_0/type", "13"},
    {PMU "uncore_imc_0/cpumask", "0,2"},
    {PMU "uncore_imc_0/format/event", "config:0-7"},
    {PMU "uncore_imc_0/format/umask", "config:8-15"},
    {PMU "uncore_imc_0/events/cas_count_read", "event=4,umask=0xf"},
    {PMU "uncore_imc_1/type", "14"},
    {PMU "uncore_imc_1/cpumask", "0,2"},
    {"sys/kernel/tracing/events/sched/sched_switch/id", "300"},
    {"cgroup/cgroup.procs", ""},
    {JOB "1/cgroup.procs", ""},
    {JOB "1/cgroup.events", "populated 1"},
    {JOB "1/cpu.stat", "usage_usec 30\nuser_usec 20\nsystem_usec 10"},
    {JOB "1/cpuset.cpus", "0-1"},
    {JOB "1/cpuset.cpus.effective", "0-1"},
    {JOB "1/step_0/cgroup.procs", ""},
    {JOB "2/cgroup.procs", ""},
    {JOB "2/cgroup.events", "populated 1"},
    {JOB "2/cpu.stat", "usage_usec 5\nuser_usec 5\nsystem_usec 0"},
    {JOB "2/cpu.pressure", "some avg10=0.00 total=3\nfull avg10=0.00 total=1"},
    {JOB "2/memory.pressure", "some avg10=0.00 total=2"},
    {JOB "2/cpuset.cpus", "2-3"},
    {JOB "2/cpuset.cpus.effective", "2-3"},
    {"sets/site.sets", "[site]\nevent cs\nmetric rate [1/s] = cs / seconds"},
};

static struct model {
    struct scratch_path root;
    char values[5][40];
    bool as_user;
    bool state_refused;
    int inotify;
    struct sets *sets[2]; /* read once: without the site's, and with */
} model;

static void build(void)
{
    model.root = scratch_path("");
    script.root = model.root.text;
    setenv("HPCD_PMU_EVENTS", scratch_path(MODEL_TABLES).text, 1);
    for (size_t i = 0; i < ARRAY_SIZE(files); i++)
        script_file(files[i][0], files[i][1]);
    struct stat one, two;
    AUTO_BUFFER struct buffer boot = {0};
    expect(geteuid() != 0 || chown(scratch_path(JOB "2").text, MODEL_USER, MODEL_USER) == 0);
    expect(stat(scratch_path(JOB "1").text, &one) == 0);
    expect(stat(scratch_path(JOB "2").text, &two) == 0);
    expect(file_read(AT_FDCWD, BOOT_ID_PATH, 64, &boot) == 0);
    uintmax_t numbers[] = {(uintmax_t)getpid(), proc_start_time(getpid()), one.st_ino, two.st_ino};
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
        snprintf(model.values[i], sizeof(model.values[i]), "%ju", numbers[i]);
    snprintf(model.values[4], sizeof(model.values[4]), "%s", text_trim((char *)buffer_text(&boot)));
}

void model_begin(void)
{
    if (!*model.root.text)
        build();
    model.state_refused = false;
    ring_choose(-1, -1);
    script_setup(NULL);
    script = (struct script){
        .counters = 4, .checks_group = true, .root = model.root.text, .max_open = OPEN_MAX};
}

void model_connect_as(bool admin)
{
    model.as_user = !admin;
}

bool model_state_was_refused(void)
{
    bool refused = model.state_refused;
    model.state_refused = false;
    return refused;
}

void model_expand(const char *text, size_t size, struct buffer *out)
{
    const char *end = text + size;
    for (const char *at; (at = memmem(text, (size_t)(end - text), "700000", 6));) {
        size_t which = at + 6 < end ? (size_t)(at[6] - '1') : SIZE_MAX;
        bool stands_for = which < ARRAY_SIZE(model.values);
        buffer_add(out, text, (size_t)(at - text));
        buffer_add_text(out, stands_for ? model.values[which] : "700000");
        text = at + 6 + stands_for;
    }
    buffer_add(out, text, (size_t)(end - text));
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
WRAPPED(cgroupfs_open);
int __wrap_cgroupfs_open(struct cgroupfs *fs)
{
    *fs = (struct cgroupfs){
        .mount = strdup("/sys/fs/cgroup"),
        .fd = open(scratch_path("cgroup").text, O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    return 0;
}

WRAPPED(fstatfs);
int __wrap_fstatfs(int fd, struct statfs *status)
{
    int r = __real_fstatfs(fd, status);
    status->f_type = CGROUP2_SUPER_MAGIC;
    return r;
}

WRAPPED(sets_load);
int __wrap_sets_load(const char *directory, struct sets **result, struct error *error)
{
    struct sets **sets = &model.sets[directory != NULL];
    int r = *sets ? 0 : __real_sets_load(directory ? scratch_path("sets").text : NULL, sets, error);
    *result = sets_ref(*sets);
    return r;
}

WRAPPED(getgrnam_r);
int __wrap_getgrnam_r(const char *name, struct group *group, UNUSED char *strings,
                      UNUSED size_t size, struct group **found)
{
    *group = (struct group){.gr_gid = 10};
    *found = streq(name, "wheel") ? group : NULL;
    return 0;
}

WRAPPED(getsockopt);
int __wrap_getsockopt(int fd, int level, int name, void *value, socklen_t *size)
{
    int r = __real_getsockopt(fd, level, name, value, size);
    if (r == 0 && name == SO_PEERCRED && model.as_user)
        *(struct ucred *)value =
            (struct ucred){getpid(), MODEL_USER + (geteuid() == MODEL_USER), MODEL_USER};
    return r;
}

/* No mount, no BPF, no change of priority, and no other process. libFuzzer's calls come here too.
 * Like the real one, it takes six arguments however many there are. */
WRAPPED(syscall);
__attribute__((no_sanitize_address)) long __wrap_syscall(long number, ...)
{
    va_list args;
    va_start(args, number);
    long a = va_arg(args, long), b = va_arg(args, long), c = va_arg(args, long);
    long d = va_arg(args, long), e = va_arg(args, long), f = va_arg(args, long);
    va_end(args);
    errno = number == SYS_pidfd_open ? ESRCH : ENOSYS;
    if (number == SYS_pidfd_open ? (pid_t)a != getpid()
                                 : number == SYS_fsopen || number == SYS_bpf ||
                                       number == SYS_sched_setattr || number == SYS_perf_event_open)
        return -1;
    return __real_syscall(number, a, b, c, d, e, f);
}

/* The journal leaves out messages that come often, so they are looked at before it gets them. */
WRAPPED(journal_write);
PRINTF(3, 4) void __wrap_journal_write(int priority, const char *field, const char *format, ...)
{
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    if (strstr(format, "damaged") || strstr(format, "cannot resume"))
        model.state_refused = true;
    __real_journal_write(priority, field, "%s", text);
}

WRAPPED(proc_leader);
int __wrap_proc_leader(UNUSED pid_t tid)
{
    return -ENOENT;
}

WRAPPED(hotplug_listen);
int __wrap_hotplug_listen(UNUSED struct hotplug *hotplug, UNUSED sd_event *loop)
{
    return 0;
}

/* A counter has room for a ring. */
WRAPPED(kernel_open);
int __wrap_kernel_open(struct perf_event_attr *attr, int pid, int cpu, int leader,
                       unsigned long flags)
{
    int fd = __real_kernel_open(attr, pid, cpu, leader, flags);
    struct perf_event_mmap_page page = {.data_offset = 4096, .data_size = 4096};
    expect(fd < 0 || (ftruncate(fd, (off_t)1 << 30) == 0 && write(fd, &page, sizeof(page)) > 0));
    return fd;
}

WRAPPED(ioctl);
int __wrap_ioctl(int fd, unsigned long request, ...)
{
    va_list args;
    va_start(args, request);
    void *argument = va_arg(args, void *);
    va_end(args);
    if (request == PERF_EVENT_IOC_ID)
        *(uint64_t *)argument = (uint64_t)fd;
    if (request == PERF_EVENT_IOC_SET_OUTPUT &&
        script_opened(fd)->attr.sample_type & PERF_SAMPLE_CALLCHAIN)
        ring_choose((int)(intptr_t)argument, fd);
    return _IOC_TYPE(request) == '$' ? 0 : __real_ioctl(fd, request, argument);
}

/* These three only save time. The last close of an inotify descriptor takes milliseconds. */
WRAPPED(inotify_init1);
int __wrap_inotify_init1(int flags)
{
    model.inotify = model.inotify ?: __real_inotify_init1(flags);
    return fcntl(model.inotify, F_DUPFD_CLOEXEC, 0);
}

WRAPPED(fsync);
int __wrap_fsync(UNUSED int fd)
{
    return 0;
}

WRAPPED(fdatasync);
int __wrap_fdatasync(UNUSED int fd)
{
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
