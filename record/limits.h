/* Defaults and limits that both ends of the socket know. The manual states each one. */
#pragma once

#include "util/clock.h"

#define DEFAULT_SOCKET "/run/hpcd/hpcd.sock"
#define DEFAULT_LOG_DIR "/var/log/hpcd"
/* Before 26.05 a job's cgroup is job_N, and from then on its SLUID: s and 13 more characters. */
#define SLURM_CGROUPS "*.slice/*slurmstepd.scope/job_%j, *.slice/*slurmstepd.scope/s?????????????"

#define REQUEST_SIZE_MAX ((size_t)64 << 10)
#define REPLY_SIZE_MAX ((size_t)64 << 20)

#define EVENTS_MAX 512
/* What a log that all its readers share may hold in one stream: those of 0.1.0 take no more. */
#define LOGGED_EVENTS_MAX 256
#define METRICS_MAX 64
/* In a list of events, it comes before the name of a metric or of a group of them. */
#define METRIC_PREFIX "metric:"

#define STACK_RATE_MAX 100000
#define BOOT_ID_PATH "/proc/sys/kernel/random/boot_id"

#define DEFAULT_INTERVAL_NS NS_PER_S
#define INTERVAL_MIN_NS (100 * NS_PER_US)
#define FAST_INTERVAL_MIN_NS (50 * NS_PER_US) /* for a watch of a pid or the system */
#define INTERVAL_MAX_NS NS_PER_DAY

/* The CPU time that counters may miss in an honest run: they never see the middle of a context
 * switch, nor the end of an exit. */
static inline uint64_t uncounted_slack_ns(uint64_t system_ns, uint64_t switches, uint64_t faults)
{
    return 20 * NS_PER_MS + system_ns / 4 * 3 + switches * 20 * NS_PER_US + faults * 2 * NS_PER_US;
}
