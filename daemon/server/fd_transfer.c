#include "daemon/server/fd_transfer.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "daemon/server/connection.h"
#include "util/file.h"

/* Nothing signals that a socket has been read. */
#define LOOK_AGAIN_US 1000000

struct close_task {
    struct task task;
    struct buffer fds;
};

static void close_now(struct buffer *fds)
{
    group_close((int *)fds->data, fds->size / sizeof(int));
    buffer_free(fds);
}

static void closing_run(struct task *task)
{
    close_now(&CONTAINER_OF(task, struct close_task, task)->fds);
}

void close_later(struct worker *closer, struct buffer *fds)
{
    if (fds->size == 0) {
        buffer_free(fds);
        return;
    }
    struct close_task *closing = malloc(sizeof(*closing));
    *closing = (struct close_task){{.run = closing_run, .done = task_free}, *fds};
    *fds = (struct buffer){0};
    worker_submit(closer, &closing->task);
}

static void discharge(struct connection *connection)
{
    quota_change_descriptors(connection->quota, connection->fd_transfer.charged, 0);
    connection->fd_transfer.charged = 0;
    connection->fd_transfer.timer = sd_event_source_disable_unref(connection->fd_transfer.timer);
}

static bool has_been_read(const struct connection *connection)
{
    int unread;
    return connection->fd_transfer.fds.size == 0 &&
           (ioctl(connection->fd, SIOCOUTQ, &unread) < 0 || unread == 0);
}

int fd_transfer_attach(struct request *request, struct buffer *fds, struct error *error)
{
    struct connection *connection = request->connection;
    size_t n = fds->size / sizeof(int);
    if (!connection || !request->rpc.id)
        return error_set(error, ERROR_REQUEST,
                         "descriptors go with a reply; give the request an id");
    if (n > MESSAGE_FDS_MAX)
        return error_set(
            error, ERROR_TOO_LARGE,
            "that takes %zu descriptors, and a reply carries at most %d; ask for fewer "
            "events at a time",
            n, MESSAGE_FDS_MAX);
    if (has_been_read(connection))
        discharge(connection);
    struct quota *quota = request_quota(request);
    if (n > quota_descriptors_left(quota))
        return error_set(error, ERROR_QUOTA,
                         "that takes %zu descriptors and your quota has %zu left; count fewer "
                         "events, stop a watch, or ask for a higher user_max_descriptors",
                         n, quota_descriptors_left(quota));
    buffer_add(&connection->subscriber.fds, fds->data, fds->size);
    quota_change_descriptors(quota, 0, n);
    connection->fd_transfer.charged += quota ? n : 0;
    close_later(connection->listener->daemon->scheduler.closer, &connection->fd_transfer.fds);
    connection->fd_transfer.fds = *fds;
    *fds = (struct buffer){0};
    return 0;
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t us, void *data)
{
    struct connection *connection = data;
    connection->fd_transfer.timer = sd_event_source_unref(connection->fd_transfer.timer);
    sink_touch(&connection->subscriber.sink);
    return 0;
}

bool fd_transfer_settle(struct connection *connection)
{
    struct fd_transfer *transfer = &connection->fd_transfer;
    if (transfer->fds.size > 0 && connection->subscriber.fds.size == 0)
        close_later(connection->listener->daemon->scheduler.closer, &transfer->fds);
    if (transfer->charged > 0 && has_been_read(connection))
        discharge(connection);
    return transfer->charged > 0 &&
           (transfer->timer || sd_event_add_time_relative(
                                   connection->listener->daemon->loop, &transfer->timer,
                                   CLOCK_MONOTONIC, LOOK_AGAIN_US, 0, on_timer, connection) >= 0);
}

void fd_transfer_destroy(struct connection *connection)
{
    close_now(&connection->fd_transfer.fds);
    discharge(connection);
}
