/* CPUs that the site keeps free of the kernel's tick (nohz_full). A sample there costs an interrupt
 * that the program would not otherwise have had, so none is taken unless the site asks. Safe on any
 * thread. */
#pragma once

#include "daemon/collect/time/reading.h"

void tickless_allow_sampling(bool allowed);
/* Whether the node has some that are to be sampled, which takes a clock. */
bool tickless_needs_clocks(void);
bool tickless_forbids_sampling(int cpu);
/* Sets `unchecked` if a thread has worked on one and has no sample. The threads have their gains.
 */
void tickless_check(struct time_reading *reading);
