/* Puts one part into the archive. It appears whole or not at all, and is on the disk by the time
 * this succeeds. Doing it twice leaves one file. */
#pragma once

#include "client/archive/destination.h"
#include "util/buffer.h"

struct delivery {
    const struct destination *destination;
    uid_t owner;
    const char *job, *host, *watch;
    const struct buffer *data;
};

/* The work of a child, given a delivery. After a failure, the news' `only_this` says that the
 * owner's other parts may do better. */
child_work deliver;
