#include "daemon/prometheus/port.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <systemd/sd-daemon.h>

#include "daemon/base/fdstore.h"
#include "daemon/base/priority.h"
#include "util/clock.h"

#define REST_NS (250 * NS_PER_MS)
#define BACKLOG 128

static int on_rested(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *data)
{
    struct port *port = data;
    if (port->source)
        sd_event_source_set_enabled(port->source, SD_EVENT_ON);
    return 0;
}

static int on_connect(sd_event_source *source, int socket, UNUSED uint32_t events, void *data)
{
    struct port *port = data;
    union address peer;
    socklen_t size = sizeof(peer);
    AUTO_CLOSE int fd = accept4(socket, &peer.any, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0 && port->http) {
        http_serve(port->http, fd_take(&fd), &peer, size);
    } else if (fd < 0 && errno != EAGAIN && errno != ECONNABORTED) {
        /* The caller still waits, and would keep the loop spinning. */
        port->rest = sd_event_source_disable_unref(port->rest);
        if (sd_event_add_time_relative(port->loop, &port->rest, CLOCK_MONOTONIC,
                                       REST_NS / NS_PER_US, 0, on_rested, port) >= 0)
            sd_event_source_set_enabled(source, SD_EVENT_OFF);
    }
    return 0;
}

static int listen_on(struct port *port, int *fd)
{
    port->address = (union address){0};
    if (getsockname(*fd, &port->address.any, &(socklen_t){sizeof(port->address)}) < 0)
        return negative_errno();
    int r = sd_event_add_io(port->loop, &port->source, *fd, EPOLLIN, on_connect, port);
    if (r < 0)
        return r;
    sd_event_source_set_priority(port->source, PRIORITY_USER);
    sd_event_source_set_io_fd_own(port->source, true);
    fd_take(fd);
    return 0;
}

int port_init(struct port *port, sd_event *loop)
{
    *port = (struct port){.loop = loop};
    int end = SD_LISTEN_FDS_START + fdstore_count_passed();
    for (int fd = SD_LISTEN_FDS_START; fd < end; fd++) {
        if (sd_is_socket_inet(fd, AF_UNSPEC, SOCK_STREAM, 1, 0) <= 0)
            continue;
        port->inherited = true;
        return fcntl(fd, F_SETFL, O_NONBLOCK) < 0 ? negative_errno() : listen_on(port, &fd);
    }
    return 0;
}

void port_destroy(struct port *port)
{
    port->source = sd_event_source_disable_unref(port->source);
    port->rest = sd_event_source_disable_unref(port->rest);
}

void port_close(struct port *port)
{
    if (!port->inherited)
        port_destroy(port);
}

static int explain(int r, const union address *address, struct error *error)
{
    /* hpcd.service forbids such sockets. */
    const char *remedy = r == -EAFNOSUPPORT ? "under systemd, run 'systemctl enable "
                                              "hpcd-metrics.socket' and restart hpcd"
                         : r == -EADDRINUSE ? "stop what listens there, or change metrics_listen"
                                            : "check metrics_listen";
    return error_set(error, ERROR_FAILED, "cannot listen on %s: %s; %s",
                     address_format(address).text, strerror(-r), remedy);
}

bool port_is_at(const struct port *port, const union address *address)
{
    return port->inherited || (port->source && streq(address_format(address).text,
                                                     address_format(&port->address).text));
}

int port_open(struct port *port, const union address *address, struct error *error)
{
    if (port_is_at(port, address))
        return 0;
    port_close(port);
    sa_family_t family = address->any.sa_family;
    socklen_t size = family == AF_INET6 ? sizeof(address->v6) : sizeof(address->v4);
    AUTO_CLOSE int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    bool bound = fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
                 bind(fd, &address->any, size) == 0 && listen(fd, BACKLOG) == 0;
    int r = bound ? listen_on(port, &fd) : negative_errno();
    return r < 0 ? explain(r, address, error) : 0;
}

struct address_text address_format(const union address *address)
{
    struct address_text result;
    char host[INET6_ADDRSTRLEN] = "";
    if (address->any.sa_family == AF_INET6) {
        inet_ntop(AF_INET6, &address->v6.sin6_addr, host, sizeof(host));
        snprintf(result.text, sizeof(result.text), "[%s]:%u", host, ntohs(address->v6.sin6_port));
    } else {
        inet_ntop(AF_INET, &address->v4.sin_addr, host, sizeof(host));
        snprintf(result.text, sizeof(result.text), "%s:%u", host, ntohs(address->v4.sin_port));
    }
    return result;
}
