/* The check of the metrics endpoint, which asks it as Prometheus would. */
#include <netdb.h>
#include <sys/socket.h>

#include "client/doctor/topics.h"
#include "util/clock.h"

DEFINE_CLEANUP(struct addrinfo *, freeaddrinfo)

/* `listen` is a numeric address and a port. Linux takes the address for all interfaces to mean
 * this machine. -EINPROGRESS if the connection is neither made nor refused. */
static int ask(const char *listen, uint64_t patience_ns)
{
    static const char request[] = "GET /metrics HTTP/1.0\r\n\r\n";
    const char *start = listen + (*listen == '['), *port = strrchr(listen, ':');
    AUTO_FREE char *host = port ? strndup(start, (size_t)(port - start) - (*listen == '[')) : NULL;
    CLEANUP(freeaddrinfo_indirect) struct addrinfo *address = NULL;
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV};
    if (!host || getaddrinfo(host, port + 1, &hints, &address) != 0)
        return -EINVAL;
    AUTO_CLOSE int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct timeval to_connect = {.tv_sec = 1};
    struct timeval to_answer = {.tv_sec = (time_t)(patience_ns / NS_PER_S) + 1};
    char reply[sizeof("HTTP/1.1 200")] = "";
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &to_connect, sizeof(to_connect)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &to_answer, sizeof(to_answer)) < 0 ||
        connect(fd, address->ai_addr, address->ai_addrlen) < 0 ||
        send(fd, request, strlen(request), MSG_NOSIGNAL) < 0 ||
        recv(fd, reply, sizeof(reply) - 1, MSG_WAITALL) < 0)
        return errno == EAGAIN ? -ETIMEDOUT : negative_errno();
    return strstr(reply, " 200") ? 0 : -EPROTO;
}

enum verdict check_endpoint(const struct node_facts *node, struct finding *finding)
{
    struct buffer *text = &finding->text;
    const json_t *metrics = json_object_get(node->status, "metrics");
    const char *listen = json_get_string(metrics, "listen");
    if (json_get_string(metrics, "error")) {
        buffer_add_text(text, json_get_text(metrics, "error"));
        return conclude(finding, VERDICT_WARNING, "mend that, or set metrics = no in hpcd.conf");
    }
    if (!listen) {
        buffer_add_text(text, node->status ? "off" : NOT_CHECKED);
        if (!node->status || !exists("/etc/systemd/system/hpcd.service.wants/hpcd-metrics.socket"))
            return VERDICT_OK;
        buffer_add_text(text, ", though hpcd-metrics.socket is enabled");
        return conclude(finding, VERDICT_WARNING, "set metrics = yes in hpcd.conf, and reload");
    }
    int r = ask(listen, node->patience_ns);
    buffer_printf(text, "http://%s/metrics", listen);
    if (r < 0 && r != -EINPROGRESS) {
        buffer_printf(text, " does not answer: %s", strerror(-r));
        return conclude(finding, VERDICT_WARNING,
                        "see 'systemctl status hpcd-metrics.socket', and restart hpcd");
    }
    buffer_add_text(text,
                    r == 0 ? " answers" : " is open, but a filter shuts this node itself out");
    buffer_add_text(text, json_get_bool(metrics, "jobs") ? ", with every job's series"
                                                         : ", with no jobs' series (metrics_jobs)");
    if (skip_prefix(listen, "127.") || skip_prefix(listen, "[::1]"))
        buffer_add_text(text, "; only this node can reach it");
    return VERDICT_OK;
}
