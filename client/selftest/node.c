#include "client/selftest/node.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include "util/clock.h"
#include "util/file.h"
#include "util/text.h"
#include "util/units.h"

#define CPU_FOLDER "/sys/devices/system/cpu"
#define CACHE_INDEXES 8

/* As much of a file's start as fits, or "". */
static char *read_start(const char *path, char *text, size_t size)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t n = fd < 0 ? 0 : read(fd, text, size - 1);
    text[MAX(n, 0)] = '\0';
    return text;
}

int node_learn(struct node *node, struct error *error)
{
    *node = (struct node){0};
    cgroupfs_open(&node->cgroups);
    struct cpuset online;
    if (sched_getaffinity(0, sizeof(node->cpus), (cpu_set_t *)&node->cpus) < 0)
        return error_errno(error, "cannot find this process's CPUs");
    node->whole = sysfs_online(&online) == 0 && cpuset_count(&online) == cpuset_count(&node->cpus);
    node->cpu = sched_getcpu();
    if (!cpuset_has(&node->cpus, node->cpu))
        node->cpu = cpuset_next(&node->cpus, -1);
    topology_learn(&node->topology, &node->cpus);

    AUTO_BUFFER struct buffer file = {0};
    file_read(AT_FDCWD, "/proc/self/cgroup", 1 << 20, &file);
    const char *text = buffer_text(&file);
    const char *name =
        skip_prefix(text, "0::") ?: skip_prefix(strstr(text, "\n0::") ?: "", "\n0::");
    if (name)
        snprintf(node->cgroup, sizeof(node->cgroup), "%.*s", (int)strcspn(name, "\n"), name);
    return 0;
}

void node_free(struct node *node)
{
    cgroupfs_close(&node->cgroups);
}

int node_pin(int cpu)
{
    struct cpuset one = {0};
    cpuset_add(&one, cpu);
    return sched_setaffinity(0, sizeof(one), (cpu_set_t *)&one) < 0 ? negative_errno() : 0;
}

uint64_t node_cache_bytes(const struct cpuset *cpus)
{
    struct cpuset left = *cpus;
    uint64_t total = 0;
    CPUSET_FOREACH(cpu, &left) {
        for (int index = CACHE_INDEXES; index-- > 0;) {
            char path[128], text[32];
            uint64_t size;
            struct cpuset sharing;
            snprintf(path, sizeof(path), CPU_FOLDER "/cpu%d/cache/index%d/size", cpu, index);
            if (parse_size(text_trim(read_start(path, text, sizeof(text))), &size) < 0)
                continue;
            total += size;
            snprintf(path, sizeof(path), CPU_FOLDER "/cpu%d/cache/index%d/shared_cpu_list", cpu,
                     index);
            if (cpuset_read(AT_FDCWD, path, &sharing) == 0)
                cpuset_subtract(&left, &sharing);
            break;
        }
    }
    return total;
}

int node_check_memory(const struct node *node, uint64_t bytes, struct error *error)
{
    char text[512];
    const char *field =
        file_field(read_start("/proc/meminfo", text, sizeof(text)), "MemAvailable:");
    uint64_t left = field ? strtoull(field, NULL, 10) << 10 : UINT64_MAX;
    for (size_t n = strlen(node->cgroup); n > 0; n--) {
        if (node->cgroup[n] && node->cgroup[n] != '/')
            continue;
        char path[PATH_MAX + 32];
        int64_t limit;
        snprintf(path, sizeof(path), ".%.*s/memory.max", (int)n, node->cgroup);
        if (file_read_number(node->cgroups.fd, path, &limit) == 0)
            left = MIN(left, (uint64_t)limit);
    }
    return bytes <= left / 2
               ? 0
               : error_set(error, ERROR_RESOURCES,
                           "%s of memory is needed, which is over half of what is available",
                           label_size(bytes).text);
}

static int64_t used_ns(int who)
{
    struct rusage usage = {0};
    getrusage(who, &usage);
    return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * (int64_t)NS_PER_S +
           (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * (int64_t)NS_PER_US;
}

struct load load_now(void)
{
    enum {
        IDLE = 3,
        IOWAIT = 4,
        STEAL = 7
    };
    char text[256] = "", *at = read_start("/proc/stat", text, sizeof(text)) + strlen("cpu");
    int64_t ticks = 0;
    for (int column = 0; column <= STEAL; column++) {
        int64_t value = strtoll(at, &at, 10);
        ticks += column == IDLE || column == IOWAIT ? 0 : value;
    }
    int64_t all_ns = ticks * ((int64_t)NS_PER_S / sysconf(_SC_CLK_TCK));
    return (struct load){monotonic_ns(), all_ns - used_ns(RUSAGE_SELF) - used_ns(RUSAGE_CHILDREN)};
}

bool load_was_busy(struct load since)
{
    struct load now = load_now();
    return now.others_ns - since.others_ns > (int64_t)(now.time_ns - since.time_ns) / 5;
}

static json_t *cpuinfo_text(const char *cpuinfo, const char *key)
{
    const char *value = strchr(strstr(cpuinfo, key) ?: "", ':');
    AUTO_FREE char *line = value ? strndup(value + 1, strcspn(value + 1, "\n")) : NULL;
    return line ? json_text(text_trim(line)) : json_null();
}

static json_t *file_number(const char *path)
{
    int64_t number;
    return file_read_number(AT_FDCWD, path, &number) == 0 ? json_integer(number) : json_null();
}

json_t *node_describe(const struct node *node, const json_t *status)
{
    char cpuinfo[4096];
    read_start("/proc/cpuinfo", cpuinfo, sizeof(cpuinfo));
    struct utsname system = {0};
    uname(&system);
    int64_t smt = 0;
    file_read_number(AT_FDCWD, CPU_FOLDER "/smt/active", &smt);
    json_t *described = json_pack(
        "{s:s, s:o, s:o, s:o, s:o, s:o, s:b, s:b, s:b, s:o, s:o, s:o}", "cpu", sysfs_cpu_id().text,
        "model", cpuinfo_text(cpuinfo, "\nmodel name"), "microcode",
        cpuinfo_text(cpuinfo, "\nmicrocode"), "revision", cpuinfo_text(cpuinfo, "\nCPU revision"),
        "architecture", json_text(system.machine), "kernel", json_text(system.release), "smt",
        smt != 0, "watchdog", sysfs_has_watchdog(), "hypervisor",
        strstr(cpuinfo, " hypervisor") != NULL, "paranoid",
        file_number("/proc/sys/kernel/perf_event_paranoid"), "cpus_used", json_cpuset(&node->cpus),
        "uid", json_u64(geteuid()));
    static const char *const told[] = {"version", "cpus", "pmu", "counters", "engine"};
    for (size_t i = 0; i < ARRAY_SIZE(told); i++)
        json_object_set(described, told[i], json_object_get(status, told[i]));
    return described;
}
