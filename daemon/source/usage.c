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

int usage_read(int cgroup_fd, struct usage *usage)
{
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
