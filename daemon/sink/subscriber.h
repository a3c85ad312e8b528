/* A client's socket as a sink: a bounded queue of record notifications, which replies share. */
#pragma once

#include "daemon/sink/sink.h"
#include "util/buffer.h"

struct subscriber {
    struct sink sink;
    int fd; /* borrowed */
    size_t limit;
    struct buffer output;
    struct buffer fds; /* ints, to go with the next bytes that are sent */
    bool blocked;      /* the socket was full, so wait until it is writable */
    bool broken;       /* nothing more can be sent */
    /* After each flush. It may free the subscriber. */
    void (*flushed)(struct subscriber *subscriber);
};

void subscriber_init(struct subscriber *subscriber, int fd, size_t limit,
                     struct sink_list *unflushed);
/* Its feeds must have gone. */
void subscriber_destroy(struct subscriber *subscriber);
bool subscriber_is_full(const struct subscriber *subscriber);
/* Sends copies of at most MESSAGE_FDS_MAX descriptors, no later than what is added to the output
 * next. Until they have gone the subscriber is full. */
int subscriber_pass(struct subscriber *subscriber, const int *fds, size_t n);
