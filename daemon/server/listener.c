#include "daemon/server/listener.h"

#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include "daemon/base/fdstore.h"
#include "daemon/base/priority.h"
#include "daemon/server/connection.h"
#include "util/file.h"

#define ACCEPTS_MAX 64 /* in one turn of the loop */
/* In a flood an admin waits for all of these to be refused. Those who find no room wait in
 * connect(). */
#define BACKLOG 256
#define REST_US 50000

static void refuse(int fd, const struct error *error)
{
    AUTO_BUFFER struct buffer reply = {0};
    rpc_add_error(&reply, NULL, error);
    send(fd, reply.data, reply.size, MSG_NOSIGNAL | MSG_DONTWAIT);
}

/* Nothing keeps other users from an abstract socket. */
static bool is_other_user(const struct listener *listener, int fd)
{
    CLEANUP(peer_free) struct peer peer = {0};
    return listener->private_fd >= 0 && (peer_read(&peer, fd) < 0 || peer.uid != geteuid());
}

static int on_rested(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *data)
{
    struct listener *listener = data;
    listener->rest = sd_event_source_disable_unref(listener->rest);
    sd_event_source_set_enabled(listener->source, SD_EVENT_ON);
    return 0;
}

/* A connection that can be neither taken nor refused would keep the loop spinning. */
static void rest(struct listener *listener)
{
    if (sd_event_add_time_relative(listener->daemon->loop, &listener->rest, CLOCK_MONOTONIC,
                                   REST_US, 1000, on_rested, listener) >= 0)
        sd_event_source_set_enabled(listener->source, SD_EVENT_OFF);
}

static void keep_spare(struct listener *listener)
{
    if (listener->spare_fd < 0)
        listener->spare_fd = eventfd(0, EFD_CLOEXEC);
}

/* Returns whether to go on. An admin's request is served before the next connection is taken, so
 * that hooks which have queued up take effect in the order in which they came. */
static bool take_connection(struct listener *listener, int socket)
{
    struct error error;
    keep_spare(listener); /* another thread may have had its number for a moment */
    int fd = accept4(socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 && (errno == EMFILE || errno == ENFILE)) {
        error_errno(&error, "hpcd cannot take another connection");
        fd_close(&listener->spare_fd);
        fd = accept4(socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    } else if (fd >= 0 && is_other_user(listener, fd)) {
        error_set(&error, ERROR_DENIED, "this hpcd is somebody's private one; use the node's");
    } else if (fd >= 0 && connection_new(listener, fd, &error) == 0) {
        return LIST_FIRST(&listener->connections)->quota != NULL;
    }
    if (fd < 0 && is_shortage(-errno))
        rest(listener);
    bool refused = fd >= 0;
    if (refused)
        refuse(fd, &error);
    fd_close(&fd);
    keep_spare(listener);
    return refused;
}

static int on_connect(UNUSED sd_event_source *source, int socket, UNUSED uint32_t events,
                      void *data)
{
    struct listener *listener = data;
    listener->had_turn = true;
    for (int n = 0; n < ACCEPTS_MAX && take_connection(listener, socket); n++)
        continue;
    return 0;
}

/* An admin may be waiting behind a flood of connections, so the socket ranks with admins'
 * requests. But it does so only every other turn, or that flood would shut them out. */
static int on_prepare(sd_event_source *source, void *data)
{
    struct listener *listener = data;
    sd_event_source_set_priority(source, listener->had_turn ? PRIORITY_LAST : PRIORITY_ADMIN);
    listener->had_turn = false;
    return 0;
}

/* A socket that a killed daemon left behind is replaced. Nothing else is. */
static int clear_path(const struct sockaddr_un *address, struct error *error)
{
    const char *path = address->sun_path;
    struct stat status;
    if (lstat(path, &status) < 0)
        return 0;
    if (!S_ISSOCK(status.st_mode))
        return error_set(error, ERROR_FAILED,
                         "%s exists and is not a socket; remove it or give another --socket", path);
    AUTO_CLOSE int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int r = connect(probe, (const struct sockaddr *)address, sizeof(*address)) < 0 ? -errno : 0;
    /* A daemon that has just been killed listens on while its counters are being closed. */
    if (r == 0 && poll(&(struct pollfd){.fd = probe}, 1, DYING_PATIENCE_MS) > 0)
        r = -ECONNREFUSED;
    if (r == 0 || r == -EAGAIN)
        return error_set(error, ERROR_FAILED,
                         "another daemon listens on %s; stop it or give another --socket", path);
    if (r == -ECONNREFUSED)
        unlink(path);
    return 0;
}

static int bind_path(struct listener *listener, const char *path, struct error *error)
{
    struct sockaddr_un address;
    AUTO_FREE char *parent = strdup(path);
    int r = frame_address(path, &address);
    r = r < 0 ? error_system(error, r, "cannot listen on %s", path) : clear_path(&address, error);
    if (r < 0)
        return r;

    /* Anyone may connect: what they may then do depends on who they are. */
    mode_t mask = umask(0022);
    r = directory_make(dirname(parent), 0755);
    umask(0111);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (r == 0 && (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
                   listen(fd, BACKLOG) < 0))
        r = negative_errno();
    umask(mask);
    if (r < 0)
        return error_set(error, ERROR_FAILED,
                         "cannot listen on %s: %s; run hpcd as root, or name a path that you may "
                         "write with --socket",
                         path, strerror(-r));
    listener->bound = strdup(path);
    return fd_take(&fd);
}

static bool is_listening(int fd)
{
    return sd_is_socket_unix(fd, SOCK_STREAM, 1, NULL, 0) > 0 &&
           fcntl(fd, F_SETFL, O_NONBLOCK) == 0;
}

static int inherited_socket(void)
{
    int end = SD_LISTEN_FDS_START + fdstore_count_passed();
    for (int fd = SD_LISTEN_FDS_START; fd < end; fd++)
        if (is_listening(fd))
            return fd;
    return -1;
}

/* The descriptor after a private daemon's connection may be a socket for programs with regions. */
int listener_open(struct listener *listener, struct daemon *daemon, struct error *error)
{
    listener->daemon = daemon;
    listener->spare_fd = eventfd(0, EFD_CLOEXEC);
    int private_fd = listener->private_fd;
    if (private_fd >= 0 && fcntl(private_fd, F_SETFL, O_NONBLOCK) < 0)
        return error_errno(error, "cannot use descriptor %d", private_fd);
    int owned = private_fd >= 0 ? connection_new(listener, private_fd, error) : 0;
    if (owned < 0 || (private_fd >= 0 && !is_listening(private_fd + 1)))
        return owned;

    AUTO_CLOSE int fd = private_fd >= 0 ? private_fd + 1 : inherited_socket();
    if (fd < 0)
        fd = bind_path(listener, daemon->config->socket, error);
    if (fd < 0)
        return fd;
    listen(fd, BACKLOG); /* systemd's is longer */
    int r = sd_event_add_io(daemon->loop, &listener->source, fd, EPOLLIN, on_connect, listener);
    if (r >= 0)
        r = sd_event_source_set_prepare(listener->source, on_prepare);
    if (r < 0)
        return error_system(error, r, "cannot listen");
    sd_event_source_set_io_fd_own(listener->source, true);
    fd_take(&fd);
    return 0;
}

void listener_close(struct listener *listener)
{
    if (!listener->daemon)
        return;
    if (listener->bound)
        unlink(listener->bound);
    free(TAKE(listener->bound));
    listener->source = sd_event_source_disable_unref(listener->source);
    listener->rest = sd_event_source_disable_unref(listener->rest);
    fd_close(&listener->spare_fd);
}

bool listener_has_output(const struct listener *listener)
{
    const struct connection *connection;
    LIST_FOREACH(connection, &listener->connections, link)
        if (connection->subscriber.output.size > 0)
            return true;
    return false;
}

void listener_drop_connections(struct listener *listener)
{
    struct connection *connection;
    LIST_FOREACH_SAFE(connection, &listener->connections, link)
        connection_free(connection);
}
