/* The kernel's stall times for a cgroup. Each is a mean over the CPUs where it had work. */
#include "daemon/base/cgroup_files.h"
#include "daemon/collect/collector.h"
#include "util/clock.h"
#include "util/file.h"

enum {
    CPU_SOME,
    CPU_FULL,
    MEMORY_SOME,
    IO_SOME,
};

static const struct measurement measurements[] = {
    [CPU_SOME] = {"pressure.cpu_some_ns", MEASUREMENT_SUM, .title = "Waiting for a CPU"},
    [CPU_FULL] = {"pressure.cpu_full_ns", MEASUREMENT_SUM,
                  .title = "Waiting for a CPU that other work had"},
    [MEMORY_SOME] = {"pressure.memory_some_ns", MEASUREMENT_SUM, .title = "Waiting for memory"},
    [IO_SOME] = {"pressure.io_some_ns", MEASUREMENT_SUM, .title = "Waiting for a disk"},
};

static void take(struct look *look, size_t index, struct buffer *text, const char *line)
{
    const char *total = strstr(file_field(buffer_text(text), line) ?: "", "total=");
    if (total)
        look_set(look, index, strtoull(total + strlen("total="), NULL, 10) * NS_PER_US);
    else if (!cgroup_is_removed(look->target.fd))
        look_unknown(look, index, "the kernel keeps no such stall times; it may need psi=1");
}

static void read_pressure(struct look *look)
{
    const struct last_usage *last = &look->target.last;
    if (look->target.has_last && last->has_pressure) {
        const uint64_t values[] = {last->cpu_some_ns, last->cpu_full_ns, last->memory_some_ns,
                                   last->io_some_ns};
        for (size_t i = 0; i < ARRAY_SIZE(values); i++)
            look_set(look, i, MAX(values[i], look->values[i].before));
        return;
    }
    AUTO_BUFFER struct buffer text = {0};
    cgroup_read(look->target.fd, "cpu.pressure", &text);
    take(look, CPU_SOME, &text, "some");
    take(look, CPU_FULL, &text, "full");
    cgroup_read(look->target.fd, "memory.pressure", &text);
    take(look, MEMORY_SOME, &text, "some");
    cgroup_read(look->target.fd, "io.pressure", &text);
    take(look, IO_SOME, &text, "some");
}

const struct collector collector_pressure = {"pressure", measurements, ARRAY_SIZE(measurements),
                                             read_pressure, .prompt = true};
