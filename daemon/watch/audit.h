/* Checks a pid watch against the kernel's own accounting of its processes.
 *
 * The kernel's CPU time for the tree is read as the watch starts, from time to time, and at its
 * end. What it has gained beyond the time for which the counters ran was missed, for whatever
 * reason. Every error is taken on the low side: the counters' time includes steal and interrupts,
 * and the accounting loses orphans. So the difference is a lower bound, and the largest is
 * kept.
 *
 * Counters never see the middle of a context switch, nor the end of an exit. A difference that
 * those could explain is no reason to call a watch incomplete. */
#pragma once

#include "daemon/watch/watch.h"

struct audit;

/* For a watch whose counters are open. Returns whether it is ready. If not, and the watch is
 * settling, watch_settle() is called when it is. */
bool audit_start(struct watch *watch, struct scope *target);
/* Before a sample, which becomes a gap while work is being missed. */
void audit_tick(struct audit *audit);
json_t *audit_save(const struct audit *audit);
void audit_restore(struct watch *watch, const json_t *saved);

/* The rest take NULL. */

void audit_free(struct audit *audit);
/* The watch's totals have started again from nothing. */
void audit_renew(struct audit *audit);
/* The last check: the first comes before a last sample between ticks, and the second always. */
void audit_stop(struct audit *audit);
void audit_finish(struct audit *audit);
/* Appends members to a summary. */
void audit_conclude(const struct audit *audit, struct buffer *out);
