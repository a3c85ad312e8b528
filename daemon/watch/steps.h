/* A breakdown of an accumulator's cgroups by their children, which under Slurm are a job's steps.
 * It needs the BPF engine, where the children have cells anyway.
 *
 * Children of one name add up. Past STEPS_MAX names, the rest are added up under OTHER_STEPS. */
#pragma once

#include "daemon/watch/accumulator.h"
#include "daemon/watch/attachment.h"

/* Every job keeps its steps' totals, and few watches send a record for each at every tick. So those
 * are two types, and the first costs a tick nothing. */
extern const struct attachment_type attachment_steps, attachment_step_records;

/* For a cursor that has just been collected, if its source can read children. With `skip`, what its
 * children have counted so far is left out. */
void steps_collect(struct steps *steps, const struct accumulator *accumulator,
                   const struct cursor *cursor, bool skip);
/* In place of that, for a cursor that was disturbed: the hardware counts since the last call are
 * unknown. */
void steps_distrust(struct steps *steps, const struct accumulator *accumulator,
                    const struct cursor *cursor);
