/* One job of an answer to job.counts. A thousand of them come for each screen, so they are read
 * from the text, and not through a tree. */
#pragma once

#include "record/scan.h"

enum top_measurement {
    TOP_MEMORY,
    TOP_READ,
    TOP_WRITE,
    TOP_GPU_BUSY,
    TOP_GPU_GIVEN,
    TOP_BLOCKED,
    TOP_MPI,
    TOP_OPENMP,
    TOP_STALLED,
    TOP_MEASUREMENTS
};

/* The daemon's latest look at a job. */
struct top_look {
    uint64_t ns;
    double values[TOP_MEASUREMENTS]; /* NaN if unknown */
};

struct top_event {
    char *name;
    uint64_t total; /* or NOT_WHOLE */
    bool doubted;
    uint64_t holes, off_ns;
    /* These two are the row's to set, for its latest stretch. */
    uint64_t count; /* or NOT_WHOLE */
    bool estimate;
};

/* No text is NULL. */
struct top_job {
    char *name, *watch, *state;
    struct buffer labels; /* keys and values in turn, each with its NUL */
    uint64_t owner;       /* or NOT_WHOLE */
    size_t n_cpus;        /* those that it was given, or else those that it can run on */
    bool whole_node;      /* it is known to have been given none */
    bool incomplete, uncounted;
    uint64_t elapsed_ns, waiting_ns, suspended_ns, missed_cpu_ns;
    uint64_t cpu_ns; /* or NOT_WHOLE */
    struct top_event *events;
    size_t n_events;
    struct top_look look;
    unsigned estimates, at_least; /* a bit for each measurement */
};

/* From an object that has been scanned. */
void top_job_read(const struct scan *scan, struct top_job *job);
void top_job_free(struct top_job *job);
/* NULL if it has none of that name. */
struct top_event *top_job_event(const struct top_job *job, const char *name);
