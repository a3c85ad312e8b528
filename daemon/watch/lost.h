/* The programs of a pid watch whose counters the kernel has stopped: see execs.h.
 *
 * Each is named, and counted again from a moment later if the watch's user may be told its counts.
 * An admin may. An ordinary user may if it is still their own process, and every event is one that
 * /proc counts for them anyway. It is all events or none, so that ratios of the totals hold. */
#pragma once

#include "daemon/watch/watch.h"

struct lost;

/* Follows the watch's tasks, as far as descriptors and locked memory allow, and then calls `ready`
 * from the loop. `found` is called for each program that is lost; it must not end the watch. */
struct lost *lost_new(struct watch *watch, struct scope *target, void (*ready)(struct watch *watch),
                      void (*found)(struct watch *watch, const char *name));
void lost_free(struct lost *lost);
/* Takes in what has happened until now, for a watch that is ending. */
void lost_finish(struct lost *lost);
/* Whether it would have noticed any program that was lost after that time. */
bool lost_has_seen_all(struct lost *lost, uint64_t since_ns);
