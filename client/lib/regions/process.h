/* What the threads of a process share: the memory, the choice of events, and the daemon's word.
 *
 * A thread joins at its first region, and leaves as it exits. A forked child starts with no memory
 * and no thread, and pays nothing unless it uses a region. Failures set hpcd_last_error(). */
#pragma once

#include "client/lib/regions/timer.h"

/* The calling thread's, or NULL if it has not joined. */
extern __thread struct region_thread *region_thread;

int region_process_join(void);
/* In a forked child: whether the region had been begun in the parent, and has now been ended. */
bool region_process_end_inherited(size_t region);
/* `wall_only` is below 0 to accept whichever the name has. */
int region_process_define(const char *name, int wall_only);

size_t region_process_event_count(void);

/* Over all threads, past and present, and never less than before. Returns the number of events. */
int region_process_sum(size_t region, struct region_sum *sum);
