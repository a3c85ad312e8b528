/* Turns what sacct and squeue print into the facts that slurm.h describes. Both are asked, because
 * a site may have no database, and the controller forgets a job minutes after its end. */
#pragma once

#include "client/slurm/slurm.h"

struct question {
    const char *job;     /* as both take it: "8" or "8_1" */
    unsigned days;       /* or else the caller's jobs of this many days */
    const char *cluster; /* or NULL */
};

/* Replaces `facts`, `answered`, `has_history` and `trouble`. */
void facts_ask(const struct question *question, struct slurm_jobs *jobs);
