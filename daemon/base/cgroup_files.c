#include "daemon/base/cgroup_files.h"

#include <sched.h>

#include "daemon/base/proc.h"
#include "util/clock.h"
#include "util/file.h"

#define FILE_SIZE_MAX 65536
/* These keep a look at a job's threads to a few milliseconds. */
#define THREADS_SIZE_MAX 16384
#define AFFINITY_READS_MAX 512

static uint64_t microseconds(const char *text, const char *key)
{
    return strtoull(file_field(text, key) ?: "0", NULL, 10) * NS_PER_US;
}

int usage_read_cpu(int cgroup_fd, struct usage *usage)
{
    AUTO_BUFFER struct buffer contents = {0};
    int r = file_read(cgroup_fd, "cpu.stat", FILE_SIZE_MAX, &contents);
    const char *text = buffer_text(&contents);
    if (r < 0 || !file_field(text, "usage_usec"))
        return r ?: -ENODATA;
    usage->cpu_ns = microseconds(text, "usage_usec");
    usage->user_ns = microseconds(text, "user_usec");
    usage->system_ns = microseconds(text, "system_usec");
    return 0;
}

static uint64_t stall_ns(const char *text, const char *kind)
{
    const char *total = strstr(file_field(text, kind) ?: "", "total=");
    return total ? strtoull(total + strlen("total="), NULL, 10) * NS_PER_US : 0;
}

static void read_pressure(int cgroup_fd, struct usage *usage)
{
    AUTO_BUFFER struct buffer cpu = {0}, memory = {0};
    if (file_read(cgroup_fd, "cpu.pressure", FILE_SIZE_MAX, &cpu) < 0 ||
        !file_field(buffer_text(&cpu), "full") ||
        file_read(cgroup_fd, "memory.pressure", FILE_SIZE_MAX, &memory) < 0)
        return;
    usage->cpu_some_ns = stall_ns(buffer_text(&cpu), "some");
    usage->cpu_full_ns = stall_ns(buffer_text(&cpu), "full");
    usage->memory_some_ns = stall_ns(buffer_text(&memory), "some");
    usage->has_pressure = true;
}

static void read_major_faults(int cgroup_fd, struct usage *usage)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *count = file_read(cgroup_fd, "memory.stat", FILE_SIZE_MAX, &text) < 0
                            ? NULL
                            : file_field(buffer_text(&text), "pgmajfault");
    if (count)
        usage->major_faults = strtoull(count, NULL, 10);
    usage->has_major_faults |= count != NULL;
}

int usage_read(int cgroup_fd, struct usage *usage)
{
    read_pressure(cgroup_fd, usage);
    read_major_faults(cgroup_fd, usage);
    int64_t peak;
    if (file_read_number(cgroup_fd, "memory.peak", &peak) == 0)
        usage->memory_peak = (uint64_t)peak;
    return usage_read_cpu(cgroup_fd, usage);
}

bool usage_populated(int cgroup_fd)
{
    AUTO_BUFFER struct buffer text = {0};
    return file_read(cgroup_fd, "cgroup.events", FILE_SIZE_MAX, &text) < 0 ||
           *(file_field(buffer_text(&text), "populated") ?: "1") != '0';
}

bool usage_frozen(int dirfd, const char *path)
{
    AUTO_BUFFER struct buffer file = {0}, text = {0};
    buffer_printf(&file, "%s/cgroup.events", path);
    return file_read(dirfd, buffer_text(&file), FILE_SIZE_MAX, &text) == 0 &&
           *(file_field(buffer_text(&text), "populated") ?: "0") == '1' &&
           *(file_field(buffer_text(&text), "frozen") ?: "0") == '1';
}

int usage_read_cpuset(int cgroup_fd, struct cpuset *cpus, bool *own)
{
    struct cpuset asked;
    int r = cpuset_read(cgroup_fd, "cpuset.cpus.effective", cpus)
                ?: cpuset_read(cgroup_fd, "cpuset.cpus", &asked);
    if (r < 0)
        return r;
    *own = cpuset_count(&asked) > 0;
    return cpuset_count(cpus) == 0 ? -ENOENT : 0;
}

/* Each directory and each question to /proc takes 1 from `budget`. */
/* NOLINTNEXTLINE(misc-no-recursion): bounded by the budget */
static int add_affinities(int parent_fd, const char *name, struct cpuset *cpus, int *budget)
{
    AUTO_DIR DIR *directory = directory_open(parent_fd, name);
    AUTO_BUFFER struct buffer threads = {0};
    if (!directory)
        return errno == ENOENT ? 0 : -errno;
    int r = file_read(dirfd(directory), "cgroup.threads", THREADS_SIZE_MAX, &threads);
    if (r < 0)
        return r == -ENOENT || r == -ENODEV ? 0 : r;
    char *next = (char *)buffer_text(&threads);
    for (pid_t tid; *budget >= 0 && (tid = (pid_t)strtol(next, &next, 10)) > 0;) {
        struct cpuset more = {0};
        if (sched_getaffinity(tid, sizeof(more.words), (cpu_set_t *)more.words) < 0)
            continue;
        cpuset_subtract(&more, cpus);
        if (cpuset_next(&more, -1) >= 0 && --*budget >= 0 && proc_busy_ns(tid))
            cpuset_unite(cpus, &more);
    }
    r = --*budget < 0 ? -E2BIG : 0;
    for (struct dirent *entry; r == 0 && (entry = readdir(directory));)
        if (entry->d_type == DT_DIR && !streq(entry->d_name, ".") && !streq(entry->d_name, ".."))
            r = add_affinities(dirfd(directory), entry->d_name, cpus, budget);
    return r;
}

int usage_read_affinity(int cgroup_fd, struct cpuset *cpus)
{
    return add_affinities(cgroup_fd, ".", cpus, &(int){AFFINITY_READS_MAX});
}
