/* BPF programs that keep, for every cgroup, exact totals of what its tasks have done.
 *
 * They run when a task begins, execs, changes its cgroup or ends, and in a *walk* over all tasks;
 * never at a context switch or an I/O call. The totals are in the kernel and only grow. They go on
 * while no daemon runs, and are kept for a while after their cgroup has been removed. A walk also
 * tells what each thread and process is like at that moment.
 *
 * There is one tracker for the process. */
#pragma once

#include "daemon/collect/tasks/reading.h"

/* Takes over the one in the descriptor store, or loads one. If that fails or it is not `wanted`,
 * there is none. It blocks, and comes before the first look. */
void tracker_start(bool wanted, int cgroup_root);
/* Why there is none: "" if it was not wanted. NULL if there is one. */
const char *tracker_absence(void);

/* The tracker also keeps the programs of a process tree, from its root's next exec until that is
 * reaped. These two are safe on any thread. The second is for a tree's last look, after /proc has
 * been read. It returns false if it does not know the tree, and otherwise replaces its programs. */
void tracker_expect_tree(pid_t pid, uint64_t start_ticks);
bool tracker_read_tree(struct task_reading *reading);

/* These are for one thread. The walk serves those looks, and lasts until it is forgotten. */
void tracker_walk(const struct look *looks, size_t n);
void tracker_forget_walk(void);
/* Returns false if it does not know that cgroup. */
bool tracker_read(struct task_reading *reading);
