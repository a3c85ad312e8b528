/* A job's `usage`: its cgroups' CPU time, and some of its measurements under other names. */
#include "daemon/jobs/job.h"
#include "daemon/watch/measurements.h"

static uint64_t clock_total(const struct accumulator *accumulator)
{
    for (size_t e = 0; e < accumulator->plan->list.n; e++)
        if (accumulator->plan->list.events[e].kind == EVENT_SOFTWARE &&
            accumulator->plan->list.events[e].mode_rule == MODE_IGNORED)
            return accumulator->totals[e].count;
    return 0;
}

/* With `read`, one that is at least 0 is 0. */
static json_t *figure(const struct measured_now *now, const char *name, bool read, bool *at_least)
{
    uint64_t value;
    return measured_get(now, name, &value, at_least) || read ? json_u64(value) : json_null();
}

json_t *job_describe_usage(const struct job *job, const struct accumulator *accumulator)
{
    struct measured_now now = measurements_now(job->watch);
    uint64_t cpu_ns, user_ns, system_ns, faults, some_ns;
    bool low = !job_cpu_time(job, &cpu_ns), faults_low = false;
    measured_get(&now, "cpu.user_ns", &user_ns, &low);
    measured_get(&now, "cpu.system_ns", &system_ns, &low);
    /* A reading from before anything had run says nothing. The counters outlast the files. */
    bool read = !low || user_ns + system_ns > 0;
    cpu_ns = MAX(cpu_ns, job->usage_stale ? MAX(clock_total(accumulator), user_ns + system_ns) : 0);
    bool stalled = measured_get(&now, "pressure.cpu_some_ns", &some_ns, &low);
    json_t *pressure =
        read && stalled
            ? json_pack("{s:o, s:o, s:o}", "cpu_some_ns", json_u64(some_ns), "cpu_full_ns",
                        figure(&now, "pressure.cpu_full_ns", low, NULL), "memory_some_ns",
                        figure(&now, "pressure.memory_some_ns", low, NULL))
            : NULL;
    json_t *peak = read ? figure(&now, "memory.peak_bytes", false, &low) : NULL;
    bool has_faults = measured_get(&now, "memory.major_faults", &faults, &faults_low);
    return json_pack("{s:o?, s:o?, s:o?, s:o?, s:o?, s:o?, s:b}", "cpu_ns",
                     read || cpu_ns > 0 ? json_u64(cpu_ns) : NULL, "user_ns",
                     read ? json_u64(user_ns) : NULL, "system_ns",
                     read ? json_u64(system_ns) : NULL, "memory_peak_bytes", peak, "major_faults",
                     read && has_faults && (low || !faults_low) ? json_u64(faults) : NULL,
                     "pressure", pressure, "exact", !low);
}

json_t *usage_save(uint64_t cpu_ns)
{
    return json_pack("[o]", json_u64(cpu_ns));
}

/* Release 0.1.0 saved more after the CPU time. Each is known if the number at `flag` is not 0. */
uint64_t job_restore_usage(struct job *job, const struct scope *scope, const json_t *saved)
{
    static const struct {
        const char *name;
        size_t flag;
    } rest[] = {
        {"cpu.user_ns", 0},          {"cpu.system_ns", 0},        {"memory.peak_bytes", 3},
        {"pressure.cpu_some_ns", 8}, {"pressure.cpu_full_ns", 8}, {"pressure.memory_some_ns", 8},
        {"memory.major_faults", 9},
    };
    for (size_t i = 0; i < ARRAY_SIZE(rest) && i + 1 < json_array_size(saved); i++)
        if (json_at(saved, rest[i].flag) != 0)
            measurements_import(job->watch, scope, rest[i].name, (uint64_t)json_at(saved, i + 1),
                                job->usage_stale);
    return (uint64_t)json_at(saved, 0);
}
