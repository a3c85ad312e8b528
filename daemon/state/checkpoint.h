/* A watch as one line of saved state.
 *
 * It holds the totals and the positions of the same instant. So however old it is, while the
 * counters live the true totals are the saved ones plus what the counters have advanced since. */
#pragma once

#include "daemon/watch/watch.h"

void checkpoint_write(const struct watch *watch, struct buffer *out);

/* Gives the watch as it was, unlisted and with no bindings. It is `interrupted` unless all its
 * sources were found. */
int checkpoint_read(struct watches *watches, const json_t *saved, source_finder *find,
                    void *context, struct watch **result, struct error *error);

/* Whether text that was read back has the form of a watch's id, and so needs no escapes. */
bool checkpoint_is_id(const char *text);
