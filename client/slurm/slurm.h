/* Asks Slurm's own commands about jobs. They are looked for on PATH, and each has a time limit.
 *
 * `facts` is an object with a member for each raw job id, which is the id that the nodes know. The
 * member is an array with an object for each time that a job of that id has run, oldest first. A
 * job may have been requeued, and an id may have been used before. These have, where Slurm says:
 *
 *   job                    the raw id
 *   shown                  the id as squeue shows it: "8", "8_1", "8+1", or "8_[2-5]" if pending
 *   cluster, name, account, partition
 *   owner                  a uid
 *   state                  "pending", "running", or one of a report's outcomes
 *   submit_us, start_us, end_us        by the controller's clock, to the second
 *   time_limit_ns, restarts, suspended
 *   nodes, nodelist        how many, and which: "n[1-3]"
 *   memory_bytes           given, on all nodes together
 *   exit_code or exit_signal
 *   array                  {"job": "8", "task": 1}, or {"job": "8", "pending": 4} for that many
 *                          elements that wait under one raw id
 *   het_leader, het_offset "8" and 1
 *   local                  true if this cluster's controller has it
 */
#pragma once

#include "util/error.h"
#include "util/json.h"

struct slurm_jobs {
    /* The raw ids that were meant: one, or in order those of an array's elements or of a
     * heterogeneous job's components. */
    json_t *ids;
    bool is_array;
    json_t *facts; /* empty if Slurm is absent, or does not know the job */
    bool answered; /* the controller or the database did, even if it knows no such job */
    /* The database did. If not, `ids` lacks any elements that the controller has forgotten. */
    bool has_history;
    /* Why one of them is there but gave no answer, for a person; or empty. */
    struct error trouble;
};

#define AUTO_SLURM_JOBS CLEANUP(slurm_jobs_free)
void slurm_jobs_free(struct slurm_jobs *jobs);

/* `typed` is "8", "8_1", "8+1", any of those with a step such as ".batch", or NULL for the caller's
 * latest job that has started. An id of another form, and a plain one that Slurm does not know,
 * stands for itself. It fails if only Slurm could tell the raw id and does not; `jobs` must be
 * freed even so. `cluster` may be NULL. */
int slurm_find(const char *typed, const char *cluster, struct slurm_jobs *jobs,
               struct error *error);

/* The last of the facts of that raw id, which say whether it is pending or running now; or NULL. */
const json_t *slurm_latest(const json_t *facts, const char *id);

/* Appends to `log` a line for each node of a running job that answers: the one object that
 * 'hpcctl VERB ID -f json' prints there. `job` is from slurm_latest(). On failure, `log` still has
 * the nodes that did answer. */
int slurm_gather(const json_t *job, const char *verb, struct buffer *log, struct error *error);
