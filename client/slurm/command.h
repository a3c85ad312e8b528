/* Runs Slurm's commands, from PATH, and keeps what they print.
 *
 * A command gets none of the caller's SLURM_*, SRUN_*, SQUEUE_* and SACCT_* variables but those
 * that say how to reach Slurm, since the rest change what it does. It prints times as seconds since
 * 1970, and lists in full. */
#pragma once

#include "util/buffer.h"
#include "util/clock.h"
#include "util/error.h"

/* For a question to the controller or the database. */
#define SLURM_QUERY_NS (2 * NS_PER_S)
#define SLURM_OUTPUT_MAX (256 << 20)

struct slurm_command {
    const char *const *argv;
    struct buffer out;
    /* 0; -ENOENT if it is not installed; or another negative errno, and then `error` says why. */
    int result;
    struct error error;
};

#define AUTO_SLURM_COMMAND CLEANUP(slurm_command_free)
void slurm_command_free(struct slurm_command *command);

/* Runs `n` of them side by side, and kills any that has not ended within `limit_ns`, or within
 * $HPCD_SLURM_TIMEOUT if that is set. */
void slurm_run(struct slurm_command *const *commands, size_t n, uint64_t limit_ns);
