#include "daemon/server/relay.h"

#include <sys/socket.h>

#include "daemon/base/priority.h"
#include "daemon/base/worker.h"

#define PIECE_SIZE ((size_t)64 << 10)
#define STOP_TIMEOUT_NS (2 * NS_PER_S)
#define PROGRESS "{\"jsonrpc\":\"2.0\",\"method\":\"progress\"}\n"

int relay_send(struct relay *relay, struct buffer *lines, bool all)
{
    if (relay->cancelled)
        return -ECANCELED;
    bool overdue = monotonic_ns() - relay->sent_ns >= NS_PER_S;
    if (!all && !overdue && lines->size < PIECE_SIZE)
        return 0;
    if (lines->size == 0)
        buffer_add_text(lines, PROGRESS);
    for (size_t sent = 0; sent < lines->size;) {
        ssize_t n = TEMP_FAILURE_RETRY(
            send(relay->fd, lines->data + sent, lines->size - sent, MSG_NOSIGNAL));
        if (n < 0)
            return negative_errno();
        sent += (size_t)n;
    }
    buffer_clear(lines);
    relay->sent_ns = monotonic_ns();
    return 0;
}

static void *work(void *argument)
{
    struct relay *relay = argument;
    relay->result = relay->run(relay);
    fd_close(&relay->fd);
    return NULL;
}

static void finish(struct relay *relay)
{
    sd_event_source_disable_unref(relay->source);
    buffer_free(&relay->input);
    relay->done(relay, relay->result);
}

/* Once the thread has closed its end this is called whatever the mask, and takes the rest. */
static int on_input(sd_event_source *source, int fd, UNUSED uint32_t events, void *data)
{
    struct relay *relay = data;
    struct buffer *input = &relay->input;
    ssize_t n = recv(fd, buffer_reserve(input, 2 * PIECE_SIZE), 2 * PIECE_SIZE, MSG_DONTWAIT);
    if (n == 0) {
        pthread_join(relay->thread, NULL);
        finish(relay);
    }
    if (n <= 0)
        return 0;
    const char *newline = memrchr(input->data + input->size, '\n', (size_t)n);
    input->size += (size_t)n;
    size_t whole = newline ? (size_t)(newline + 1 - input->data) : 0;
    struct subscriber *subscriber = &relay->request->connection->subscriber;
    buffer_add(&subscriber->output, input->data, whole);
    buffer_consume(input, whole);
    sink_touch(&subscriber->sink);
    sd_event_source_set_io_events(source, 0);
    return 0;
}

void relay_resume(struct relay *relay)
{
    const struct subscriber *subscriber = &relay->request->connection->subscriber;
    relay->cancelled = subscriber->broken;
    if (subscriber->output.size == 0)
        sd_event_source_set_io_events(relay->source, EPOLLIN);
}

void relay_abandon(struct relay *relay)
{
    relay->cancelled = true;
    shutdown(sd_event_source_get_io_fd(relay->source), SHUT_RDWR);
    relay->source = sd_event_source_disable_unref(relay->source);
    struct timespec deadline = timespec_from_ns(monotonic_ns() + STOP_TIMEOUT_NS);
    if (pthread_clockjoin_np(relay->thread, NULL, CLOCK_MONOTONIC, &deadline) == 0)
        finish(relay);
}

int relay_start(struct relay *relay, struct request *request, const char *thread_name)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return negative_errno();
    AUTO_CLOSE int ours = pair[0];
    relay->fd = pair[1];
    relay->request = request;
    relay->sent_ns = monotonic_ns();
    struct timeval patience = {.tv_sec = RELAY_PATIENCE_S};
    setsockopt(relay->fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
    int r = sd_event_add_io(request->daemon->loop, &relay->source, ours, EPOLLIN, on_input, relay);
    if (r >= 0)
        r = sd_event_source_set_priority(relay->source,
                                         request->user.admin ? PRIORITY_ADMIN : PRIORITY_USER);
    if (r >= 0)
        r = thread_start(&relay->thread, thread_name, work, relay);
    if (r < 0) {
        sd_event_source_disable_unref(relay->source);
        fd_close(&relay->fd);
        return r;
    }
    sd_event_source_set_io_fd_own(relay->source, true);
    fd_take(&ours);
    request->relay = relay;
    return 0;
}
