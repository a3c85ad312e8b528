/* What the scheduler knows of a job: what it answered just now, or else what it told the nodes. */
#pragma once

#include "client/report/nodes.h"

/* The member of `facts`, as client/slurm/slurm.h has them, that is of this very run; or NULL. */
const json_t *scheduler_match(const json_t *facts, const struct run *run);
/* Adds the name, the time limit, the outcome and the like to a job's report, which has its labels,
 * its state and its memory. */
void scheduler_add(json_t *report, const struct nodes *nodes);
