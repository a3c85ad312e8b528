#include "client/cmd/follow.h"

#include <poll.h>

#include "client/report/unwind.h"
#include "proto/rpc.h"
#include "util/clock.h"

#define STOP_TIMEOUT_NS (5 * NS_PER_S)
#define END_TIMEOUT_NS (10 * NS_PER_S)
#define RECONNECT_TIMEOUT_NS (20 * NS_PER_S)
#define RECONNECT_PAUSE_MS 50
/* A tick's rows are sent together, so after this much silence no more of them will come. */
#define SETTLE_MS 100

void follow_free(struct follow *follow)
{
    if (follow->space)
        address_space_free(follow->space);
    free(follow->space);
    log_parser_free(&follow->parser);
    received_free(&follow->received);
}

/* Returns whether it has written the record. Only JSON has stacks. */
static bool unwind(struct follow *follow, const struct log_record *record)
{
    if (record->type != LOG_STACK) {
        address_space_take(follow->space, record);
        address_space_prune(follow->space, record);
        return false;
    }
    unwind_record(follow->space, record, &follow->output->renderer.out);
    buffer_add_text(&follow->output->renderer.out, "\n");
    return true;
}

/* Adds up a record, and returns whether the format has shown it too. */
static bool take_line(const char *line, size_t size, void *context)
{
    struct follow *follow = context;
    struct output *output = follow->output;
    if (follow->session->client->link.reader.ended) /* the line may lack its newline */
        return false;
    const char *text = skip_prefix(line, RECORD_ENVELOPE);
    if (!text && span_equal(scan_text(line, SPAN("method")), SPAN("record")))
        text = scan_member(line, SPAN("params")).text;
    const struct log_record *record = text ? log_parse(&follow->parser, text) : NULL;
    if (record)
        received_take(&follow->received, record);
    if (record && follow->space && unwind(follow, record))
        return true;
    return record && follow->parser.end + 1 == line + size && output->format->scanned &&
           (record->type == LOG_SAMPLE || record->type == LOG_GAP) &&
           output->format->scanned(&output->renderer, record);
}

/* The next message that needs a tree. The others are shown on the way. */
static int next_message(struct follow *follow, struct message *message, struct error *error)
{
    struct client *client = &follow->session->client->link;
    client->intercept = take_line;
    client->context = follow;
    int r = client_next(client, message, error);
    client->intercept = NULL;
    return r;
}

static void show(struct follow *follow, json_t *record)
{
    bool is_summary = streq(json_get_text(record, "type"), "summary");
    json_object_del(record, "copy"); /* as of the last line of a daemon that died */
    if (is_summary && follow->amend)
        follow->amend(record, follow->context);
    output_record(follow->output, record);
    if (!is_summary)
        return;
    const char *end = json_get_text(record, "end");
    follow->ended = !streq(end, "renewed");
    follow->interrupted = streq(end, "shutdown");
}

static void conclude(struct follow *follow, const char *end)
{
    json_auto_t *summary =
        follow->received.header ? received_summary(&follow->received, end) : NULL;
    if (summary)
        show(follow, summary);
    follow->ended = true;
}

void follow_expect_end(struct follow *follow)
{
    follow->record_deadline_ns =
        monotonic_ns() + MIN(follow->session->client->link.timeout_ns, END_TIMEOUT_NS);
}

static int send_stop(struct follow *follow, struct error *error)
{
    follow->stop_deadline_ns = monotonic_ns() + STOP_TIMEOUT_NS;
    json_auto_t *params =
        json_pack("{s:s}", "watch", json_get_text(follow->received.header, "watch"));
    /* If this fails, what the daemon sent before it went is still to be read. */
    int r = client_send(&follow->session->client->link, "watch.stop", params, error);
    return r == -ECONNRESET ? 0 : r;
}

static int request_stop(struct follow *follow, struct error *error)
{
    if (follow->subscriber)
        conclude(follow, "unsubscribed");
    return follow->subscriber || follow->stop_deadline_ns ? 0 : send_stop(follow, error);
}

static bool take_signal(struct follow *follow)
{
    struct signalfd_siginfo info;
    return read(follow->signal_fd, &info, sizeof(info)) == sizeof(info) &&
           (!follow->signalled || follow->signalled(&info, follow->context));
}

/* Tells a restarted daemon how far the stream had got. The answer comes in among the records. */
static int resubscribe(struct follow *follow, struct error *error)
{
    const struct received *received = &follow->received;
    json_auto_t *so_far = received_summary(received, "");
    json_auto_t *position =
        json_pack("{s:O, s:o, s:O, s:o, s:b}", "watch", json_object_get(so_far, "watch"), "seq",
                  json_u64(received->seq), "totals", json_object_get(so_far, "totals"),
                  "elapsed_ns", json_u64(received->sums.elapsed_ns), "hold", !follow->subscriber);
    json_object_set_new(position, "samples", json_u64(received->sums.ticks));
    json_object_set(position, "measured", json_object_get(so_far, "measured"));
    json_object_set(position, "measured_ns", json_object_get(so_far, "measured_ns"));
    int r = client_send(&follow->session->client->link, "watch.subscribe", position, error);
    return r == 0 && follow->stop_deadline_ns ? send_stop(follow, error) : r;
}

/* `error` comes with the loss of the connection, and stays as it is if the daemon does not return.
 */
static int reconnect(struct follow *follow, struct error *error)
{
    struct client *client = &follow->session->client->link;
    if (!follow->resume_deadline_ns)
        follow->resume_deadline_ns = monotonic_ns() + MIN(client->timeout_ns, RECONNECT_TIMEOUT_NS);
    while (monotonic_ns() < follow->resume_deadline_ns) {
        struct error ignored;
        client_close(client);
        struct pollfd signals = {.fd = follow->signal_fd, .events = POLLIN};
        if (poll(&signals, 1, RECONNECT_PAUSE_MS) > 0 && take_signal(follow)) {
            /* Whoever interrupts does not want to wait for a daemon that may never come. */
            follow->resume_deadline_ns = MIN(follow->resume_deadline_ns, monotonic_ns() + NS_PER_S);
            follow->stop_deadline_ns = follow->subscriber ? 0 : monotonic_ns() + STOP_TIMEOUT_NS;
            if (follow->subscriber)
                break;
        }
        if (client_connect(client, follow->session->path, &ignored) == 0 &&
            resubscribe(follow, &ignored) == 0)
            return 0;
    }
    return error_set(error, ERROR_FAILED,
                     "hpcd went away and did not come back; see 'systemctl status hpcd'");
}

/* The only answer that matters is the one to a resumption: a stop ends in a summary either way. */
static int take_message(struct follow *follow, const struct message *message, struct error *error)
{
    json_auto_t *body = message->body;
    if (message->kind == MESSAGE_RECORD) {
        show(follow, body);
        return 0;
    }
    bool resuming = follow->resume_deadline_ns;
    follow->resume_deadline_ns = 0;
    if (follow->record_deadline_ns)
        follow_expect_end(follow);
    if (!resuming || message->kind != MESSAGE_ERROR)
        return 0;
    int r = rpc_error_parse(body, error);
    error_prefix(error, "hpcd was restarted and cannot go on");
    return r;
}

static int await_input(struct follow *follow, struct error *error)
{
    struct client *client = &follow->session->client->link;
    struct pollfd fds[] = {
        {.fd = client->fd, .events = POLLIN},
        {.fd = follow->received.header ? follow->signal_fd : -1, .events = POLLIN},
    };
    uint64_t deadline = follow->stop_deadline_ns ?: follow->resume_deadline_ns ?: follow->record_deadline_ns;
    struct timespec left = timespec_from_ns(deadline - MIN(monotonic_ns(), deadline));
    int n = ppoll(fds, ARRAY_SIZE(fds), deadline ? &left : NULL, NULL);
    if (n < 0)
        return errno == EINTR ? 0 : error_errno(error, "cannot wait for hpcd");
    if (n == 0)
        return error_set(error, ERROR_FAILED, "hpcd does not answer; see 'systemctl status hpcd'");

    if (fds[1].revents && take_signal(follow))
        return request_stop(follow, error);
    int r = fds[0].revents ? client_fill(client, error) : 0;
    bool can_resume = follow->received.header && follow->session->private_pid == 0;
    return r == -ECONNRESET && can_resume ? reconnect(follow, error) : r;
}

static void settle(struct follow *follow)
{
    struct output *output = follow->output;
    const struct client *client = &follow->session->client->link;
    if (output->renderer.unsettled && !client_is_midway(client) &&
        poll(&(struct pollfd){.fd = client->fd, .events = POLLIN}, 1, SETTLE_MS) == 0)
        output->format->settle(&output->renderer);
}

static int pump(struct follow *follow, bool header_only, struct error *error)
{
    int r = 0;
    while (r >= 0 && !follow->ended && !(header_only && follow->received.header)) {
        struct message message;
        r = next_message(follow, &message, error);
        if (r > 0) {
            r = take_message(follow, &message, error);
            continue;
        }
        if (r == 0)
            settle(follow);
        if (r == 0 && follow->received.header && output_flush(follow->output, error) < 0)
            return -EIO;
        if (r == 0)
            r = await_input(follow, error);
    }
    if (header_only)
        return MIN(r, 0);
    if (r < 0)
        conclude(follow, "disconnected");
    struct error unwritten;
    if (output_flush(follow->output, r < 0 ? &unwritten : error) < 0)
        return -EIO;
    return MIN(r, 0);
}

int follow_start(struct follow *follow, const json_t *params, struct error *error)
{
    follow->subscriber = json_object_get(params, "watch");
    struct client *client = &follow->session->client->link;
    json_auto_t *request = json_deep_copy(params);
    if (json_object_del(request, "no_unwind") < 0 && json_object_get(params, "stacks") &&
        frame_rules_available) {
        json_object_set(request, "stack_copies", json_true());
        follow->space = calloc(1, sizeof(*follow->space));
    }
    int r = session_request(follow->session, follow->subscriber ? "watch.subscribe" : "watch.start",
                            request, NULL, error);
    follow->record_deadline_ns = monotonic_ns() + client->timeout_ns;
    r = r ?: pump(follow, true, error);
    follow->record_deadline_ns = 0;
    if (r == 0 && follow->space && follow->output->fd != STDERR_FILENO &&
        !json_object_get(json_object_get(follow->received.header, "stacks"), "copy_bytes"))
        say("these stacks are not unwound, so callers need frame pointers; unwinding takes a rate "
            "that hpcd has the memory for, and processes of your own");
    const struct format *format = follow->output->format;
    const char *why = r == 0 && format->refuses ? format->refuses(follow->received.header) : NULL;
    return why ? error_set(error, ERROR_FAILED, "%s", why) : r;
}

int follow_to_end(struct follow *follow, struct error *error)
{
    int r = pump(follow, false, error);
    if (r == 0 && follow->interrupted)
        return error_set(error, ERROR_FAILED,
                         "hpcd stopped before the watch was over; see 'systemctl status hpcd'");
    return r;
}
