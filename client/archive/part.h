/* Makes a finished job's part: one header, the stream whole if that fits and else thinned, and the
 * summary as it is. */
#pragma once

#include "client/lib/client.h"

/* Asks hpcd for the records of that run, and puts the part in `out`. After a failure the client
 * must be closed. */
int part_make(struct client *client, const char *job, const char *watch, struct buffer *out,
              struct error *error);
