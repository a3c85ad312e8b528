/* What /proc says of tasks that the kernel has not announced: their names and executable mappings.
 *
 * Reading a process's mappings waits for its lock on them, so all this is for workers. No mapped
 * file is ever opened. */
#pragma once

#include "daemon/base/proc.h"
#include "daemon/source/scope.h"
#include "daemon/stacks/task_cache.h"

/* The threads of those processes or cgroups, and of all below them, that the user may watch. */
int task_scan_list(struct scope *const *scopes, size_t n, const struct user *user,
                   struct task_list *tasks);
/* Each adds to `scan` what it can read, and may show to the user. */
void task_scan_process(struct buffer *scan, pid_t pid, const struct user *user);
void task_scan_tasks(struct buffer *scan, const struct task_list *tasks, const struct user *user);
/* On the loop. */
void task_scan_apply(const struct buffer *scan, struct task_cache *cache);
