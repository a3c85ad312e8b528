/* A request that a thread of its own answers with a stream of notifications.
 *
 * The thread writes them into a socket, and the loop moves them to the connection whenever its
 * queue is empty. So a client that does not read holds up only its own thread, and little memory.
 */
#pragma once

#include <stdatomic.h>

#include "daemon/server/connection.h"

#define RELAY_PATIENCE_S 60

/* Set the first two, and zero the rest. */
struct relay {
    /* On the thread. It may touch only what the request owns. */
    int (*run)(struct relay *relay);
    /* On the loop, with what run() returned. It answers the request and frees the relay. */
    void (*done)(struct relay *relay, int r);

    struct request *request;
    pthread_t thread;
    sd_event_source *source;
    struct buffer input; /* less than a line */
    atomic_bool cancelled;
    int fd; /* the thread's, like the next two */
    int result;
    uint64_t sent_ns;
};

/* On failure done() is not called. */
int relay_start(struct relay *relay, struct request *request, const char *thread_name);

/* For the thread, to call often: sends the buffer's lines once there are enough, or with `all`.
 * After a second with none it sends a sign of life. -ECANCELED if the client has gone, and -EAGAIN
 * if it has read nothing for RELAY_PATIENCE_S. */
int relay_send(struct relay *relay, struct buffer *lines, bool all);

/* For the connection, after each flush. */
void relay_resume(struct relay *relay);
/* For one that is closed as the daemon stops. A thread that hangs on the disk is left behind. */
void relay_abandon(struct relay *relay);
