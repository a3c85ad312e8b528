/* Reads a target's tasks from /proc: any process tree, and a cgroup that the tracker does not know.
 *
 * A process's counts pass to the parent that waits for it. So the sum over the processes that exist
 * has each brief one once, and is exact for a tree in which every process is waited for. Of one
 * that leaves in another way, its last reading is kept. A cgroup's first process always does, so a
 * cgroup's sums are lower bounds. Programs are known only by the processes that a look finds.
 *
 * An ordinary user gets only what /proc would show to them. */
#pragma once

#include "daemon/collect/tasks/reading.h"

/* Why no task has counts of I/O, or NULL. */
const char *polling_lacks_io(void);
/* One thread may call it for trees while another does for cgroups. */
void polling_read(struct task_reading *reading);
