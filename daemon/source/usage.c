#include "daemon/source/usage.h"

#include "util/clock.h"
#include "util/file.h"

#define FILE_SIZE_MAX 65536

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

int usage_read_cpuset(int cgroup_fd, struct cpuset *cpus)
{
    int r = cpuset_read(cgroup_fd, "cpuset.cpus.effective", cpus);
    return r == 0 && cpuset_count(cpus) == 0 ? -ENOENT : r;
}
