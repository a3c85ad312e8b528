/* One client.
 *
 * It is served one request a turn of the loop, and its next request waits until the last has been
 * answered and its queue has room: replies come in order, and a flood slows only its sender. The
 * end of its input cancels nothing. Its hang-up ends the watches that it holds, but the requests
 * that it had already sent are still carried out. */
#pragma once

#include <systemd/sd-event.h>

#include "daemon/server/fd_transfer.h"
#include "daemon/server/listener.h"
#include "daemon/server/policy.h"
#include "daemon/sink/subscriber.h"
#include "proto/frame.h"
#include "proto/rpc.h"

struct connection {
    struct listener *listener;
    struct peer peer;
    struct quota *quota; /* NULL if it connected as an admin */
    int fd;
    sd_event_source *source;
    struct frame_reader reader;
    bool is_owner;           /* of a private daemon, which ends with it */
    bool more_lines;         /* the reader may hold a whole request */
    struct request *request; /* being served */
    struct subscriber subscriber;
    size_t queue_peak; /* the most memory that its output has had */
    struct fd_transfer fd_transfer;
    LIST_ENTRY(connection) link;
};

/* Takes the descriptor on success. */
int connection_new(struct listener *listener, int fd, struct error *error);
void connection_free(struct connection *connection);

/* A request is answered exactly once, now or later, which frees it. */
struct request {
    struct daemon *daemon;
    struct connection *connection; /* NULL only once the daemon is stopping */
    struct user user;
    struct rpc_request rpc;
    struct relay *relay; /* of the records that come before its reply, or NULL */
};

/* Takes the result. NULL, as json_pack() gives for text that is not UTF-8, becomes an error. */
void request_reply(struct request *request, json_t *result);
void request_reply_encoded(struct request *request, const struct buffer *result);
void request_fail(struct request *request, const struct error *error);
/* The quota that the request is charged to, or NULL. */
struct quota *request_quota(const struct request *request);
