#include "client/cmd/run_cpus.h"

#include <sched.h>

#include "client/render/output.h"
#include "client/top/cpus.h"
#include "pmu/sysfs.h"
#include "util/clock.h"
#include "util/units.h"

static struct cpuset affinity_of(pid_t pid)
{
    struct cpuset set = {0};
    sched_getaffinity(pid, sizeof(set), (cpu_set_t *)&set);
    return set;
}

static int64_t count_idle_ticks(const struct cpuset *set)
{
    json_auto_t *times = top_cpu_times();
    int64_t ticks = 0;
    CPUSET_FOREACH(cpu, set) {
        const json_t *own = json_object_get(times, label_printf("%d", cpu).text);
        if (!own)
            return -1;
        ticks += json_at(own, 2);
    }
    return ticks;
}

/* The CPUs are the command's own only if they were chosen for it, as by taskset. Those of a login
 * node or a container are everybody's, and a launcher may bind several ranks to the same ones. */
void run_cpus_begin(struct run_cpus *cpus)
{
    struct cpuset parents = affinity_of(getppid());
    cpus->set = affinity_of(0);
    cpus->confined = !output_rank() && cpuset_count(&cpus->set) < cpuset_count(&parents);
    cpus->idle_ticks = count_idle_ticks(&cpus->set);
}

void run_cpus_describe(const struct run_cpus *cpus, json_t *summary)
{
    if (cpuset_count(&cpus->set) == 0)
        return;
    json_object_set_new(summary, "cpus", json_cpuset(&cpus->set));
    json_object_set_new(summary, "confined", json_boolean(cpus->confined));
    if (cpus->confined) {
        struct topology topology = {0};
        topology_learn(&topology, &cpus->set);
        json_object_set_new(summary, "cores",
                            json_u64(topology_count_cores(&topology, &cpus->set)));
    }
    int64_t ticks = cpus->idle_ticks < 0 ? -1 : count_idle_ticks(&cpus->set);
    if (ticks >= 0)
        json_object_set_new(summary, "idle_cpu_ns",
                            json_u64((uint64_t)MAX(ticks - cpus->idle_ticks, 0) *
                                     (NS_PER_S / (uint64_t)sysconf(_SC_CLK_TCK))));
}
