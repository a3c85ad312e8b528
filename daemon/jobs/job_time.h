/* The parts of a job's elapsed time in which it could not have run: before its first cgroup, after
 * its last, and while it was suspended.
 *
 * A scheduler suspends a job by freezing its cgroup, or as Slurm does, one below it for each step.
 * A job may also freeze a part of itself while the rest works on. So of the time in which anything
 * is frozen, as much as the job spent on a CPU is not counted as suspended. */
#pragma once

#include "util/json.h"

struct job;

struct job_time {
    bool has_begun;        /* it has had a cgroup */
    bool unknown;          /* the daemon that started it kept none of this */
    bool stopped;          /* its watch has taken its last reading */
    uint64_t first_ns;     /* the time elapsed when its first cgroup was made, */
    uint64_t last_ns;      /* and when the latest was removed */
    uint64_t suspended_ns; /* up to `frozen_ns` */
    uint64_t sent_ns;      /* the part of that which is in its stream */
    uint64_t frozen_ns;    /* when something of it was last seen frozen; 0 if nothing is */
    uint64_t frozen_cpu_ns;
    bool working; /* even so, in the stretch before that */
};

/* Each takes a monotonic time. */
void job_time_gain_cgroup(struct job *job, uint64_t ns);
void job_time_lose_cgroup(struct job *job, uint64_t ns);
/* Call it after each reading of the job's usage. */
void job_time_set_frozen(struct job *job, bool frozen);
void job_time_stop(struct job *job);
/* Sends a record, to its followers too, of any time suspended since the last one. */
void job_send_suspended(struct job *job);

bool job_is_suspended(const struct job *job);
/* Both are as of now, and together no more than the time elapsed. */
uint64_t job_waiting_ns(const struct job *job);
uint64_t job_suspended_ns(const struct job *job);

/* Appends a summary's members. */
void job_time_describe(const struct job *job, struct buffer *out);
json_t *job_time_save(const struct job_time *time);
void job_time_restore(struct job *job, const json_t *saved, bool same_boot);
