/* Stands in for systemd's descriptor store, so that scripted counters outlive a daemon. */
#pragma once

#include "util/json.h"

/* Empties it. Without it, a daemon ends its watches when it stops. */
void store_reset(bool present);
/* Once a daemon has ended: its counters go on, in the store. */
void store_take_over(void);
/* Adds a source with new counters, from a line as store_describe() gives. */
void store_invent(const json_t *line);
void store_describe(struct buffer *out);
