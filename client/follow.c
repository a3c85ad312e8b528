#include "client/follow.h"

#include <poll.h>

#include "util/clock.h"

#define STOP_PATIENCE_NS (5 * NS_PER_S)

int signals_divert(const int *signals, sigset_t *before, struct error *error)
{
    sigset_t set;
    sigemptyset(&set);
    for (; *signals; signals++)
        sigaddset(&set, *signals);
    sigprocmask(SIG_BLOCK, &set, before);
    int fd = signalfd(-1, &set, SFD_CLOEXEC);
    return fd < 0 ? error_errno(error, "cannot wait for signals") : fd;
}

void follow_free(struct follow *follow)
{
    digest_free(&follow->digest);
}

static void show(struct follow *follow, const json_t *record)
{
    output_record(follow->output, record);
    digest_add(&follow->digest, record);
    if (!streq(json_get_text(record, "type"), "summary"))
        return;
    const char *end = json_get_text(record, "end");
    follow->ended = !streq(end, "renewed");
    follow->interrupted = streq(end, "shutdown");
}

static void conclude(struct follow *follow, const char *end)
{
    json_auto_t *summary = follow->digest.header ? digest_summary(&follow->digest, end) : NULL;
    if (summary)
        output_record(follow->output, summary);
    follow->ended = true;
}

static int request_stop(struct follow *follow, struct error *error)
{
    if (follow->guest) {
        conclude(follow, "unsubscribed");
        return 0;
    }
    if (follow->stop_deadline_ns)
        return 0;
    follow->stop_deadline_ns = monotonic_ns() + STOP_PATIENCE_NS;
    json_auto_t *params =
        json_pack("{s:s}", "watch", json_get_text(follow->digest.header, "watch"));
    /* If this fails, what the daemon sent before it went is still to be read. */
    int r = client_send(&follow->session->client, "watch.stop", params, error);
    return r == -ECONNRESET ? 0 : r;
}

static int await_input(struct follow *follow, struct error *error)
{
    struct client *client = &follow->session->client;
    struct pollfd fds[] = {
        {.fd = client->fd, .events = POLLIN},
        {.fd = follow->digest.header ? follow->signal_fd : -1, .events = POLLIN},
    };
    uint64_t deadline = follow->stop_deadline_ns;
    struct timespec left = timespec_from_ns(deadline - MIN(monotonic_ns(), deadline));
    int n = ppoll(fds, ARRAY_SIZE(fds), deadline ? &left : NULL, NULL);
    if (n < 0)
        return errno == EINTR ? 0 : error_errno(error, "cannot wait for hpcd");
    if (n == 0)
        return error_set(error, ERROR_FAILED,
                         "hpcd did not stop the watch; see 'systemctl status hpcd'");

    struct signalfd_siginfo info;
    if (fds[1].revents && read(follow->signal_fd, &info, sizeof(info)) == sizeof(info) &&
        (!follow->signalled || follow->signalled(&info, follow->context)))
        return request_stop(follow, error);
    return fds[0].revents ? client_fill(client, error) : 0;
}

static int pump(struct follow *follow, bool header_only, struct error *error)
{
    int r = 0;
    while (r >= 0 && !follow->ended && !(header_only && follow->digest.header)) {
        struct message message;
        r = client_next(&follow->session->client, &message, error);
        if (r > 0 && message.kind == MESSAGE_RECORD)
            show(follow, message.body);
        if (r > 0)
            json_decref(message.body);
        if (r == 0 && follow->digest.header && output_flush(follow->output, error) < 0)
            return -EIO;
        if (r == 0)
            r = await_input(follow, error);
    }
    if (r < 0)
        conclude(follow, "disconnected");
    struct error unwritten;
    if (follow->digest.header && output_flush(follow->output, r < 0 ? &unwritten : error) < 0)
        return -EIO;
    return MIN(r, 0);
}

int follow_start(struct follow *follow, const json_t *params, struct error *error)
{
    json_auto_t *result = NULL;
    follow->guest = json_object_get(params, "watch");
    return client_call(&follow->session->client, follow->guest ? "watch.subscribe" : "watch.start",
                       params, &result, error)
               ?: pump(follow, true, error);
}

int follow_to_end(struct follow *follow, struct error *error)
{
    int r = pump(follow, false, error);
    if (r == 0 && follow->interrupted)
        return error_set(error, ERROR_FAILED,
                         "hpcd stopped before the watch was over; see 'systemctl status hpcd'");
    return r;
}
