/* What /proc says of tasks that the kernel has not announced: their names and executable mappings.
 *
 * Reading a process's mappings waits for its lock on them, so all this is for workers. No mapped
 * file is ever opened. */
#pragma once

#include "daemon/source/proc.h"
#include "daemon/source/scope.h"
#include "daemon/stacks/roster.h"

/* Zero is an empty one. */
struct survey {
    struct buffer entries;
};

/* The threads of those processes or cgroups, and of all below them, that the user may watch. */
int survey_list(struct scope *const *scopes, size_t n, const struct user *user,
                struct task_list *tasks);
/* Each adds what it can read, and may show to the user. */
void survey_process(struct survey *survey, pid_t pid, const struct user *user);
void survey_tasks(struct survey *survey, const struct task_list *tasks, const struct user *user);
/* On the loop. */
void survey_apply(const struct survey *survey, struct roster *roster);
void survey_free(struct survey *survey);
