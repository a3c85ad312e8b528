/* How a job ended, as far as its nodes can tell.
 *
 * They never say "completed". Slurm tells the epilog of exit code 0 also for a job that it has
 * cancelled, requeued or stopped at its time limit, since it does not wait for the real code. */
#pragma once

#include "util/json.h"

/* The highest real one. Slurm has some of its own above it. */
#define SIGNAL_MAX 64

/* "failed", "timeout", "out-of-memory" or NULL, from a summary's `end`, `exit_code`, `exit_signal`,
 * times, time limit and OOM kills. */
const char *outcome_of(const json_t *summary);
/* Appends such as "failed, with exit code 3", or nothing if nothing is known. `outcome` may be any
 * of a report's, or NULL, and `job` is a summary or a report. */
void render_outcome(const char *outcome, const json_t *job, struct buffer *out);
