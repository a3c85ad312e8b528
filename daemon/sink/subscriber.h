/* A client's socket as a sink: a bounded queue of record notifications, which replies share. */
#pragma once

#include "daemon/sink/sink.h"
#include "util/buffer.h"

struct subscriber {
    struct sink sink;
    int fd; /* borrowed */
    size_t limit;
    struct buffer output;
    /* At most MESSAGE_FDS_MAX borrowed ints, to go with the next bytes that are sent. Until they
     * have gone the subscriber is full. */
    struct buffer fds;
    bool blocked; /* the socket was full, so wait until it is writable */
    bool broken;  /* nothing more can be sent */
    /* After each flush. It may free the subscriber. */
    void (*flushed)(struct subscriber *subscriber);
};

void subscriber_init(struct subscriber *subscriber, int fd, size_t limit,
                     struct sink_list *unflushed);
/* Its feeds must have gone. */
void subscriber_destroy(struct subscriber *subscriber);
bool subscriber_is_full(const struct subscriber *subscriber);
