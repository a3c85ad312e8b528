#include "daemon/server/connection.h"

#include <malloc.h>

#include "daemon/base/priority.h"
#include "daemon/server/methods.h"
#include "daemon/server/relay.h"
#include "record/limits.h"

#define TRIM_SIZE ((size_t)4 << 20)

static void drop_feeds(struct connection *connection)
{
    for (struct feed *feed; (feed = TAILQ_FIRST(&connection->subscriber.sink.feeds));) {
        struct watch *held = feed->holds ? watch_of(feed) : NULL;
        feed_free(feed);
        if (held)
            watch_end(held, "hangup");
    }
}

/* The queues of slow readers lie all over the heap, and would stay resident for good. */
static void trim_heap(struct listener *listener, size_t freed)
{
    listener->freed += freed;
    if (listener->freed < TRIM_SIZE)
        return;
    listener->freed = 0;
    malloc_trim(0);
}

void connection_free(struct connection *connection)
{
    struct daemon *daemon = connection->listener->daemon;
    if (connection->request && connection->request->relay)
        relay_abandon(connection->request->relay);
    if (connection->request)
        connection->request->connection = NULL;
    drop_feeds(connection);
    subscriber_destroy(&connection->subscriber);
    trim_heap(connection->listener, connection->queue_peak);
    fd_transfer_destroy(connection);
    sd_event_source_disable_unref(connection->source);
    fd_close(&connection->fd);
    frame_reader_free(&connection->reader);
    quota_remove_connection(connection->quota);
    peer_free(&connection->peer);
    LIST_REMOVE(connection, link);
    daemon->n_connections--;
    daemon->stopping |= connection->is_owner;
    free(connection);
}

static bool can_serve(const struct connection *connection)
{
    return !connection->request && !connection->listener->daemon->stopping &&
           !subscriber_is_full(&connection->subscriber);
}

/* Every change to a connection touches its sink, so this runs after each. */
static void on_flushed(struct subscriber *subscriber)
{
    struct connection *connection = CONTAINER_OF(subscriber, struct connection, subscriber);
    connection->queue_peak = MAX(connection->queue_peak, subscriber->output.capacity);
    if (subscriber->broken)
        drop_feeds(connection);
    if (connection->request && connection->request->relay)
        relay_resume(connection->request->relay);
    bool has_input = !connection->reader.ended || connection->more_lines;
    bool awaited = fd_transfer_settle(connection);
    if (!has_input && !awaited && !connection->request && subscriber->output.size == 0 &&
        TAILQ_EMPTY(&subscriber->sink.feeds)) {
        connection_free(connection);
        return;
    }

    /* Asking to write is also how a request that has been read already gets its turn. */
    uint32_t events = subscriber->output.size > 0 ? EPOLLOUT : 0;
    if (has_input && can_serve(connection))
        events |= connection->more_lines ? EPOLLOUT : EPOLLIN;
    sd_event_source_set_io_events(connection->source, events);
    /* A hang-up is reported whatever the mask. */
    sd_event_source_set_enabled(connection->source,
                                events || !subscriber->broken ? SD_EVENT_ON : SD_EVENT_OFF);
}

static void serve(struct connection *connection, int status, const char *line, size_t size)
{
    struct error error;
    struct request *request = malloc(sizeof(*request));
    struct daemon *daemon = connection->listener->daemon;
    *request = (struct request){
        daemon, connection, peer_user(&connection->peer, daemon->config), {0}, NULL};
    /* Somebody who connected as an admin and is one no longer. */
    if (!request->user.admin && !connection->quota)
        status = quota_table_add_connection(&daemon->quota_table, request->user.uid,
                                            &connection->quota, &error)
                     ?: status;
    connection->request = request;
    struct error too_many;
    bool in_quota = quota_add_request(request_quota(request), &too_many) == 0;

    if (status == -EMSGSIZE)
        error_set(&error, ERROR_TOO_LARGE,
                  "a request may be %zu bytes long; end each one with a newline", REQUEST_SIZE_MAX);
    if (status < 0 || rpc_request_parse(line, size, &request->rpc, &error) < 0) {
        if (status < 0)
            request->rpc.id = json_null();
        request_fail(request, &error);
    } else if (!in_quota) {
        request_fail(request, &too_many);
    } else if (methods_call(request, &error) < 0) {
        request_fail(request, &error);
    }
}

static void take_input(struct connection *connection)
{
    if (!connection->more_lines && !connection->reader.ended) {
        int r = frame_receive(&connection->reader, connection->fd);
        if (r == -EAGAIN || r == -EINTR)
            return;
        connection->reader.ended |= r < 0;
        connection->subscriber.broken |= r < 0;
    }
    const char *line = NULL;
    size_t size = 0;
    int r = frame_next(&connection->reader, &line, &size);
    connection->more_lines = r != 0 && connection->reader.start < connection->reader.input.size;
    if (r != 0)
        serve(connection, r, line, size);
}

static int on_socket(UNUSED sd_event_source *source, UNUSED int fd, uint32_t events, void *data)
{
    struct connection *connection = data;
    connection->subscriber.broken |= (events & (EPOLLHUP | EPOLLERR)) != 0;
    connection->subscriber.blocked &= !(events & EPOLLOUT);
    if (can_serve(connection) && (connection->more_lines || events & ~(uint32_t)EPOLLOUT))
        take_input(connection);
    sink_touch(&connection->subscriber.sink);
    return 0;
}

/* The quota comes first, so that a refusal costs little. */
static int admit(struct connection *connection, int fd, struct error *error)
{
    struct daemon *daemon = connection->listener->daemon;
    int r = peer_read(&connection->peer, fd);
    bool admin = r >= 0 && peer_user(&connection->peer, daemon->config).admin;
    if (r >= 0 && !admin &&
        (r = quota_table_add_connection(&daemon->quota_table, connection->peer.uid,
                                        &connection->quota, error)) < 0)
        return r;
    if (r >= 0)
        r = sd_event_add_io(daemon->loop, &connection->source, fd, EPOLLIN, on_socket, connection);
    if (r >= 0)
        r = sd_event_source_set_priority(connection->source,
                                         admin ? PRIORITY_ADMIN : PRIORITY_USER);
    return r < 0 ? error_system(error, r, "hpcd cannot take another connection") : 0;
}

int connection_new(struct listener *listener, int fd, struct error *error)
{
    struct daemon *daemon = listener->daemon;
    struct connection *connection = malloc(sizeof(*connection));
    *connection =
        (struct connection){.listener = listener, .fd = -1, .reader.limit = REQUEST_SIZE_MAX};
    subscriber_init(&connection->subscriber, fd, daemon->config->subscriber_queue,
                    &daemon->unflushed);
    connection->subscriber.flushed = on_flushed;
    LIST_INSERT_HEAD(&listener->connections, connection, link);
    daemon->n_connections++;

    int r = admit(connection, fd, error);
    if (r < 0) {
        connection_free(connection);
        return r;
    }
    connection->fd = fd;
    connection->is_owner = fd == listener->private_fd && !listener->source;
    return 0;
}

struct quota *request_quota(const struct request *request)
{
    return request->user.admin || !request->connection ? NULL : request->connection->quota;
}

static void finish(struct request *request, const struct buffer *result, const struct error *error)
{
    struct connection *connection = request->connection;
    if (connection) {
        struct buffer *output = &connection->subscriber.output;
        if (request->rpc.id && error)
            rpc_add_error(output, request->rpc.id, error);
        else if (request->rpc.id)
            rpc_add_result(output, request->rpc.id, result->data, result->size);
        connection->request = NULL;
        sink_touch(&connection->subscriber.sink);
    }
    rpc_request_free(&request->rpc);
    free(request);
}

void request_fail(struct request *request, const struct error *error)
{
    finish(request, NULL, error);
}

void request_reply_encoded(struct request *request, const struct buffer *result)
{
    struct error error;
    if (result->failed)
        error_set(&error, ERROR_FAILED, "hpcd could not encode its reply; report this as a bug");
    finish(request, result, result->failed ? &error : NULL);
}

void request_reply(struct request *request, json_t *result)
{
    AUTO_BUFFER struct buffer encoded = {0};
    json_add(&encoded, result);
    json_decref(result);
    request_reply_encoded(request, &encoded);
}
