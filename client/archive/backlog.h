/* What a node has yet to put into the site's archive. It asks hpcd and looks in the spool, and
 * never touches the archive. */
#pragma once

#include <limits.h>

#include "client/lib/client.h"

struct archive_backlog {
    char dir[PATH_MAX]; /* the daemon's archive_dir, or "" */
    uint64_t parts;
    uint64_t since_us; /* when the oldest one's job ended */
    char why[640];     /* the last failure, or "" */
};

/* It takes root, and fails with ERROR_DENIED. With no archive_dir there are no parts. */
int archive_backlog(struct client *client, struct archive_backlog *backlog, struct error *error);
