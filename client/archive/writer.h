/* Takes a node's finished jobs from hpcd to the spool, and from there to the archive.
 *
 * This process never touches the archive, so it goes on staging while that hangs. Each part is
 * written by a child. An owner has one at a time, and owners do not wait for each other. */
#pragma once

#include "util/error.h"

struct writer_options {
    const char *socket;  /* hpcd's */
    const char *dir;     /* or NULL, for the one that archive_find() gives */
    uint64_t timeout_ns; /* for hpcd, and for each step in the archive */
    /* -1 for one pass. Or else the socket on which hpcd says that there is work. The writer then
     * tries again until nothing is left, and has no archive but the one that hpcd names. */
    int wake_fd;
};

/* Says what it did. Returns 0, or 1 if some of the work is left. */
int writer_run(const struct writer_options *options, struct error *error);
