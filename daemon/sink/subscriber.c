#include "daemon/sink/subscriber.h"

#include <sys/socket.h>

#include "proto/rpc.h"
#include "util/file.h"

static ssize_t send_some(struct subscriber *subscriber)
{
    const struct buffer *output = &subscriber->output, *fds = &subscriber->fds;
    if (fds->size == 0)
        return send(subscriber->fd, output->data, output->size, MSG_NOSIGNAL | MSG_DONTWAIT);
    ssize_t n = fd_send(subscriber->fd, output->data, output->size, (int *)fds->data,
                        fds->size / sizeof(int), MSG_DONTWAIT);
    if (n > 0)
        buffer_free(&subscriber->fds);
    return n;
}

static void send_output(struct subscriber *subscriber)
{
    struct buffer *output = &subscriber->output;
    if (output->size > 0 && !subscriber->blocked && !subscriber->broken) {
        ssize_t n = send_some(subscriber);
        subscriber->broken = n < 0 && errno != EAGAIN && errno != EINTR && errno != ENOBUFS;
        buffer_consume(output, (size_t)MAX(n, 0));
        subscriber->blocked = output->size > 0;
    }
    if (subscriber->broken || (output->size == 0 && output->capacity > 4 * subscriber->limit))
        buffer_free(output);
    /* A request that wants no reply leaves them nothing to go with. */
    if (output->size == 0 && subscriber->fds.size > 0)
        buffer_free(&subscriber->fds);
}

bool subscriber_is_full(const struct subscriber *subscriber)
{
    return subscriber->output.size >= subscriber->limit || subscriber->fds.size > 0;
}

static bool has_room(struct sink *sink)
{
    struct subscriber *subscriber = CONTAINER_OF(sink, struct subscriber, sink);
    if (subscriber_is_full(subscriber))
        send_output(subscriber);
    return !subscriber_is_full(subscriber);
}

static void put(struct sink *sink, const char *record, size_t size)
{
    rpc_add_record(&CONTAINER_OF(sink, struct subscriber, sink)->output, record, size);
}

static void flush(struct sink *sink)
{
    struct subscriber *subscriber = CONTAINER_OF(sink, struct subscriber, sink);
    send_output(subscriber);
    subscriber->flushed(subscriber);
}

void subscriber_init(struct subscriber *subscriber, int fd, size_t limit,
                     struct sink_list *unflushed)
{
    static const struct sink_type type = {has_room, put, flush, "slow-reader", NULL};
    *subscriber = (struct subscriber){.fd = fd, .limit = limit};
    sink_init(&subscriber->sink, &type, unflushed);
}

void subscriber_destroy(struct subscriber *subscriber)
{
    sink_untouch(&subscriber->sink);
    buffer_free(&subscriber->output);
    buffer_free(&subscriber->fds);
}
