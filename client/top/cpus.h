/* The rows for the CPUs: counts from a per-CPU watch, and busy time from /proc/stat. No event gives
 * the latter, since a CPU's clocks run while it idles too. */
#pragma once

#include "client/top/rows.h"

struct top_cpus {
    struct top_rows rows;
    json_t *sums;  /* by CPU: the samples since the last update, added up */
    json_t *times; /* by CPU: its busy and total time at the last update */
};

/* By CPU: its busy, total and idle ticks. NULL if they cannot be read. */
json_t *top_cpu_times(void);

void top_cpus_free(struct top_cpus *cpus);
/* Any record of the watch. */
void top_cpus_take(struct top_cpus *cpus, const json_t *record);
/* Makes rows of what has been taken. With nothing taken, the rows stay as they are. */
void top_cpus_update(struct top_cpus *cpus);
