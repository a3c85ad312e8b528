/* A cgroup's CPU time, by the kernel's own accounting. A task's current time slice is missing.
 * The collector of tasks gives a process tree's. */
#include "daemon/base/cgroup_files.h"
#include "daemon/collect/collector.h"
#include "util/clock.h"
#include "util/file.h"

#define FILE_SIZE_MAX 65536
/* Fewer than these cost little to search. */
#define SIBLINGS_MIN 32

enum {
    USER,
    SYSTEM
};

static const struct measurement measurements[] = {
    [USER] = {"cpu.user_ns", MEASUREMENT_SUM, .title = "CPU time in user mode"},
    [SYSTEM] = {"cpu.system_ns", MEASUREMENT_SUM, .title = "CPU time in the kernel"},
};

/* As the kernel divides it: by the ticks, and so that neither part shrinks. */
static void take_last(struct look *look, const struct last_usage *last)
{
    uint64_t user_ns = look->values[USER].before, system_ns = look->values[SYSTEM].before;
    if (last->cpu_ns < user_ns + system_ns)
        return;
    uint64_t ticks_ns = last->user_ticks_ns + last->system_ticks_ns;
    double share = ticks_ns > 0 ? (double)last->system_ticks_ns / (double)ticks_ns : 0;
    system_ns = MAX((uint64_t)(share * (double)last->cpu_ns), system_ns);
    system_ns = MIN(system_ns, last->cpu_ns - user_ns);
    look_set(look, USER, last->cpu_ns - system_ns);
    look_set(look, SYSTEM, system_ns);
}

static void read_cpu(struct look *look)
{
    AUTO_BUFFER struct buffer text = {0};
    uint64_t user_us, system_us;
    if (look->target.is_process)
        return;
    if (look->target.has_last) {
        take_last(look, &look->target.last);
    } else if (cgroup_read(look->target.fd, "cpu.stat", &text) &&
               cgroup_field(&text, "user_usec", &user_us) &&
               cgroup_field(&text, "system_usec", &system_us)) {
        look_set(look, USER, user_us * NS_PER_US);
        look_set(look, SYSTEM, system_us * NS_PER_US);
    }
}

/* To bring a cgroup's figures up to date, the kernel searches a list of its siblings that have run
 * on each CPU. A reading of their parent empties those lists in one pass. */
static void prepare(const struct look *looks, size_t n)
{
    AUTO_BUFFER struct buffer text = {0};
    if (n >= SIBLINGS_MIN && !looks->target.is_process)
        file_read(looks->target.fd, "../cpu.stat", FILE_SIZE_MAX, &text);
}

const struct collector collector_cpu = {
    "cpu",          measurements,       ARRAY_SIZE(measurements), read_cpu, .of_processes = true,
    .prompt = true, .prepare = prepare,
};
