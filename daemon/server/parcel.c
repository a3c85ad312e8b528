#include "daemon/server/parcel.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "daemon/daemon.h"
#include "daemon/server/connection.h"

/* Nothing signals that a socket has been read. */
#define LOOK_AGAIN_US 1000000

struct closing {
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
    close_now(&CONTAINER_OF(task, struct closing, task)->fds);
}

static void closing_done(struct task *task)
{
    free(CONTAINER_OF(task, struct closing, task));
}

void close_later(struct worker *closer, struct buffer *fds)
{
    struct closing *closing = fds->size > 0 ? malloc(sizeof(*closing)) : NULL;
    if (!closing) {
        close_now(fds);
        return;
    }
    *closing = (struct closing){{.run = closing_run, .done = closing_done}, *fds};
    *fds = (struct buffer){0};
    worker_submit(closer, &closing->task);
}

static void discharge(struct connection *connection)
{
    account_change_descriptors(connection->account, connection->parcel.charged, 0);
    connection->parcel.charged = 0;
    connection->parcel.timer = sd_event_source_disable_unref(connection->parcel.timer);
}

static bool has_been_read(const struct connection *connection)
{
    int unread;
    return connection->parcel.fds.size == 0 &&
           (ioctl(connection->fd, SIOCOUTQ, &unread) < 0 || unread == 0);
}

int parcel_attach(struct request *request, struct buffer *fds, struct error *error)
{
    struct connection *connection = request->connection;
    size_t n = fds->size / sizeof(int);
    if (!connection || !request->rpc.id)
        return error_set(error, ERROR_REQUEST,
                         "descriptors go with a reply; give the request an id");
    if (n > FRAME_FDS_MAX)
        return error_set(
            error, ERROR_TOO_LARGE,
            "that takes %zu descriptors, and a reply carries at most %d; ask for fewer "
            "events at a time",
            n, FRAME_FDS_MAX);
    if (has_been_read(connection))
        discharge(connection);
    struct account *account = request_account(request);
    if (n > account_descriptors_left(account))
        return error_set(error, ERROR_QUOTA,
                         "that takes %zu descriptors and your quota has %zu left; count fewer "
                         "events, stop a watch, or ask for a higher user_max_descriptors",
                         n, account_descriptors_left(account));
    int r = request_pass(request, (const int *)fds->data, n, error);
    if (r < 0)
        return r;
    account_change_descriptors(account, 0, n);
    connection->parcel.charged += account ? n : 0;
    close_later(connection->daemon->scheduler.closer, &connection->parcel.fds);
    connection->parcel.fds = *fds;
    *fds = (struct buffer){0};
    return 0;
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t us, void *data)
{
    struct connection *connection = data;
    connection->parcel.timer = sd_event_source_unref(connection->parcel.timer);
    sink_touch(&connection->subscriber.sink);
    return 0;
}

bool parcel_settle(struct connection *connection)
{
    struct parcel *parcel = &connection->parcel;
    if (parcel->fds.size > 0 && connection->subscriber.fds.size == 0)
        close_later(connection->daemon->scheduler.closer, &parcel->fds);
    if (parcel->charged > 0 && has_been_read(connection))
        discharge(connection);
    return parcel->charged > 0 &&
           (parcel->timer ||
            sd_event_add_time_relative(connection->daemon->loop, &parcel->timer, CLOCK_MONOTONIC,
                                       LOOK_AGAIN_US, 0, on_timer, connection) >= 0);
}

void parcel_destroy(struct connection *connection)
{
    close_now(&connection->parcel.fds);
    discharge(connection);
}
