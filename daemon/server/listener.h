/* The socket that clients connect to, and the list of their connections. */
#pragma once

#include "daemon/regions/programs.h"
#include "daemon/state/context.h"

struct listener {
    /* These four are set before it is opened. */
    int private_fd; /* the one connection of a private daemon, or -1 */
    struct programs *programs;
    json_t *(*describe_metrics)(const struct listener *listener); /* for `status` */
    int (*apply_selftest)(struct listener *listener, const json_t *results, struct error *error);

    struct daemon *daemon;
    sd_event_source *source;
    sd_event_source *rest; /* while even the spare descriptor is not to be had */
    char *bound;           /* the path, if this process made it and must remove it */
    int spare_fd;          /* given up for a moment to tell a client that none is left */
    bool had_turn;         /* the loop's last */
    size_t freed;          /* of their queues, since the heap was trimmed */
    LIST_HEAD(, connection) connections;
};

/* Takes systemd's socket if there is one. A private daemon gets its one connection instead. */
int listener_open(struct listener *listener, struct daemon *daemon, struct error *error);
/* Takes no more connections. */
void listener_close(struct listener *listener);
bool listener_has_output(const struct listener *listener);
void listener_drop_connections(struct listener *listener);
