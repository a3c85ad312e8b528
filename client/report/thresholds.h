/* Where findings begin, which is the site's to set. NaN is off. */
#pragma once

#include "util/buffer.h"
#include "util/error.h"

#define THRESHOLDS_PATH SYSCONFDIR "/hpcd/report.conf"

struct thresholds {
    double min_elapsed; /* ns */
    double min_coverage;
    double unused_nodes;
    double idle_cpus;
    double excess_cpus;
    double one_busy_cpu;
    double uneven_nodes;
    double oversubscription;
    double contention;
    double out_of_memory;
    double memory_growth;
    double memory_growth_time; /* ns */
    double memory_unused;
    double paging_wait;
    double paging_faults;
    double low_ipc;
    double idle_gpu;
    double time_unused;
    double time_unused_saving; /* ns */
};

/* NULL is the site's file, which need not exist. */
int thresholds_load(const char *path, struct thresholds *thresholds, struct error *error);
/* Appends them as the file would have them. */
void thresholds_format(const struct thresholds *thresholds, struct buffer *out);
