/* Looks where the threads of this node's processes are now, with the caller's own rights. */
#pragma once

#include <sys/types.h>

#include "util/error.h"
#include "util/json.h"

/* Each adds to the `groups` of groups.h, and fails if there is no such process. */
int look_at_tree(pid_t pid, json_t *groups, struct error *error);
/* Those of the job's owner in its cgroups. `summary` is from job.show. */
int look_at_job(const json_t *summary, json_t *groups, struct error *error);
