/* Checks a pid watch against the kernel's own accounting of its processes.
 *
 * The kernel's CPU time for the tree is read as the watch starts, from time to time, and at its
 * end. What it has gained beyond the time for which the counters ran was missed, for whatever
 * reason. Every error is taken on the low side: the counters' time includes steal and interrupts,
 * and the accounting loses orphans. So the difference is a lower bound, and the largest is kept.
 *
 * Counters never see the middle of a context switch, nor the end of an exit. A difference that
 * those could explain is no reason to call a watch incomplete.
 *
 * If the accounting has less at the end, the measurements that come from it are lower bounds. */
#pragma once

#include "daemon/watch/attachment.h"

extern const struct attachment_type attachment_audit;
