/* What a summary says that its target used and was given. Every output takes these from here, so
 * that a job has one CPU time and one number of CPUs. */
#pragma once

#include "util/json.h"

struct cpu_time {
    uint64_t ns;
    bool known;
    bool at_least;
    bool from_usage; /* it is the cgroups' own accounting, and not a clock among the events */
};

/* The total of task-clock or cpu-clock, plus missed_cpu_ns. Where no such clock counted all modes
 * and CPUs, or it lacks a stretch that the cgroups' accounting has, it is usage.cpu_ns. */
struct cpu_time usage_cpu_time(const json_t *summary);
/* The job's allocation, or else the CPUs of its cpuset; 0 if it has neither. */
size_t usage_cpus_given(const json_t *summary);
/* The time elapsed, less that in which the job had no cgroup or was suspended. */
uint64_t usage_active_ns(const json_t *summary);

/* What stands before one of a summary's measurements: "~", ">=" or nothing. */
const char *measured_mark(const json_t *summary, const char *name);

/* False for a job that came and went uncounted. */
bool usage_has_length(const json_t *summary);
bool usage_has_reason(const json_t *summary, const char *reason);
/* Whether the summary is incomplete for a reason that leaves the total of this event short. `event`
 * is one of its `events`. */
bool usage_is_short(const json_t *summary, const json_t *event);
