/* The machine that hpcd's code is fuzzed on: the scripted PMU, with a sysfs and cgroups made of
 * files in the scratch directory.
 *
 * The linker sends each call that could reach beyond those to a wrapper here. The only process that
 * can be watched is this one, and no input can name a group, a mount or a directory of sets. */
#pragma once

#include "tests/unit/scripted_pmu.h"
#include "util/buffer.h"

#define MODEL_CPUS 4
#define MODEL_USER 1000
/* Those of jobs 1 and 2, with CPUs 0-1 and 2-3. The second is the user's if this is root. */
#define MODEL_JOB_CGROUP "system.slice/slurmstepd.scope/job_"
#define MODEL_TABLES "pmu-events" /* in the scratch directory */

/* Before each input. */
void model_begin(void);
/* Who the next connection seems to be from. */
void model_connect_as(bool admin);
/* Whether a daemon has found fault with its saved state since the last call. */
bool model_state_was_refused(void);
/* Copies an input, with what differs from run to run in place of the numbers that stand for it:
 * 7000001 is the pid, 7000002 its start time, 7000003 and 7000004 the jobs' cgroups' inodes, and
 * 7000005 the boot's id. */
void model_expand(const char *text, size_t size, struct buffer *out);
