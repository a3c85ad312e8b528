/* Where findings begin, which is the site's to set. NaN is off. */
#pragma once

#include "util/buffer.h"
#include "util/error.h"

#define THRESHOLDS_PATH SYSCONFDIR "/hpcd/report.conf"
#define THRESHOLD_KEYS_MAX 48
#define LINK_SIZE 256

struct thresholds {
    double min_elapsed;     /* ns */
    double min_job_elapsed; /* ns */
    double min_coverage;
    double min_counted; /* ns */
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
    double stalled;
    double stalled_time; /* ns */
    double serial_phase;
    double rank_imbalance;
    double mpi_wait;
    double openmp_wait;
    double io_wait;
    double io_wait_rate; /* MiB/s */
    double small_io;
    double small_io_bytes;
    double many_files;
    double low_ipc;
    double memory_bound;
    double memory_bound_traffic;
    double unvectorised;
    double unvectorised_scalar;
    double idle_gpu;
    double time_unused;
    double time_unused_saving; /* ns */
    /* The site's page on each finding, at the place of its key. Empty if it has none. */
    char links[THRESHOLD_KEYS_MAX][LINK_SIZE];
};

/* NULL is the site's file, which need not exist. */
int thresholds_load(const char *path, struct thresholds *thresholds, struct error *error);
/* For the finding whose threshold is at that offset. NULL if the site gives none. */
const char *thresholds_link(const struct thresholds *thresholds, size_t offset);
/* Appends them as the file would have them. */
void thresholds_format(const struct thresholds *thresholds, struct buffer *out);
