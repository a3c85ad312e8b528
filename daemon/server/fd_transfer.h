/* Descriptors on their way to a client, with a reply.
 *
 * Until the client has read them the kernel counts them against hpcd's own limit, even after the
 * connection has closed. So they stay on the client's quota for that long, and keep its connection.
 */
#pragma once

#include <systemd/sd-event.h>

#include "util/buffer.h"
#include "util/error.h"

struct connection;
struct request;
struct worker;

/* All zeros is empty. */
struct fd_transfer {
    struct buffer fds; /* of int: open until the subscriber has sent them */
    size_t charged;
    sd_event_source *timer;
};

/* They go with the request's reply, which must come next. Takes them, unless it fails. The daemon
 * takes none from a client, since closing one can block for good. */
int fd_transfer_attach(struct request *request, struct buffer *fds, struct error *error);
/* After each flush. Returns whether the connection must stay for their sake. */
bool fd_transfer_settle(struct connection *connection);
void fd_transfer_destroy(struct connection *connection);

/* Empties the buffer, and closes what it held off the loop. */
void close_later(struct worker *closer, struct buffer *fds);
