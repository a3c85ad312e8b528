#include "client/lib/client.h"

#include <poll.h>
#include <sys/socket.h>

#include "proto/rpc.h"
#include "record/limits.h"
#include "util/file.h"
#include "util/units.h"

#define COPY_SIZE ((size_t)64 << 10)

const char *client_default_socket(void)
{
    const char *path = secure_getenv("HPCD_SOCKET");
    return path && *path ? path : DEFAULT_SOCKET;
}

void client_init(struct client *client, uint64_t timeout_ns)
{
    *client = (struct client){.fd = -1, .reader.limit = REPLY_SIZE_MAX, .timeout_ns = timeout_ns};
}

void client_close(struct client *client)
{
    fd_close(&client->fd);
    frame_reader_free(&client->reader);
    client_init(client, client->timeout_ns);
}

static int timed_out(const struct client *client, struct error *error)
{
    error_set(error, ERROR_FAILED, "hpcd did not answer within %s; see 'systemctl status hpcd'",
              label_interval(client->timeout_ns).text);
    return -ETIMEDOUT;
}

int client_connect(struct client *client, const char *path, struct error *error)
{
    struct sockaddr_un address;
    if (frame_address(path, &address) < 0)
        return error_set(error, ERROR_PARAMS,
                         "a socket's path may be %zu bytes long; use a shorter one",
                         sizeof(address.sun_path) - 1);
    /* This also bounds connect(), which waits while a stopped daemon's backlog is full. */
    struct timeval timeout = {(time_t)(client->timeout_ns / NS_PER_S),
                              (suseconds_t)(client->timeout_ns % NS_PER_S / NS_PER_US)};
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) < 0 ||
        TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof(address))) < 0) {
        int r = negative_errno();
        if (r == -EAGAIN)
            return timed_out(client, error);
        error_set(error, ERROR_FAILED,
                  "cannot reach hpcd at %s: %s; go to a node that runs it, start it (systemctl "
                  "start hpcd), or name its socket in HPCD_SOCKET",
                  path, strerror(-r));
        return r;
    }
    client->fd = fd_take(&fd);
    return 0;
}

static int connection_lost(struct error *error)
{
    error_set(error, ERROR_FAILED, "hpcd closed the connection; see 'systemctl status hpcd'");
    return -ECONNRESET;
}

int client_send(struct client *client, const char *method, const json_t *params,
                struct error *error)
{
    AUTO_BUFFER struct buffer line = {0};
    rpc_add_request(&line, ++client->last_id, method, params);
    if (line.failed)
        return error_memory(error);
    for (size_t sent = 0; sent < line.size;) {
        ssize_t n =
            TEMP_FAILURE_RETRY(send(client->fd, line.data + sent, line.size - sent, MSG_NOSIGNAL));
        if (n < 0) {
            int r = errno == EAGAIN ? timed_out(client, error) : connection_lost(error);
            /* The next request would run on from half of this one. */
            if (sent > 0)
                shutdown(client->fd, SHUT_WR);
            return r;
        }
        sent += (size_t)n;
    }
    return 0;
}

int client_fill(struct client *client, struct error *error)
{
    int r = frame_receive(&client->reader, client->fd);
    if (r == -ENOMEM)
        return error_memory(error);
    if (r == -EMFILE)
        return error_system(error, r, "cannot receive hpcd's descriptors");
    return r > 0 || r == -EINTR ? 0 : connection_lost(error);
}

int client_next(struct client *client, struct message *message, struct error *error)
{
    const char *line;
    size_t size;
    for (int r; (r = frame_next(&client->reader, &line, &size)) != 0;) {
        if (r > 0 && client->intercept && client->intercept(line, size, client->context))
            continue;
        json_auto_t *whole = r < 0 ? NULL : json_loadb(line, size, 0, NULL);
        if (!json_is_object(whole))
            return error_set(error, ERROR_FAILED,
                             "the answer is not JSON-RPC; check that the socket is hpcd's");
        uint64_t id = json_get_u64(whole, "id");
        if (streq(json_get_text(whole, "method"), "record"))
            *message = (struct message){MESSAGE_RECORD, json_object_get(whole, "params"), 0};
        else if (json_object_get(whole, "error"))
            *message = (struct message){MESSAGE_ERROR, json_object_get(whole, "error"), id};
        else
            *message = (struct message){MESSAGE_RESULT, json_object_get(whole, "result"), id};
        /* Anything else is a notification from a later release. */
        if (json_incref(message->body))
            return 1;
    }
    return 0;
}

bool client_is_midway(const struct client *client)
{
    return client->reader.start < client->reader.input.size;
}

bool client_has_line(const struct client *client)
{
    const struct frame_reader *reader = &client->reader;
    return client_is_midway(client) &&
           memchr(reader->input.data + reader->start, '\n', reader->input.size - reader->start);
}

static int wait_and_fill(struct client *client, uint64_t deadline_ns, struct error *error)
{
    struct timespec left = timespec_from_ns(deadline_ns - MIN(monotonic_ns(), deadline_ns));
    int r = ppoll(&(struct pollfd){.fd = client->fd, .events = POLLIN}, 1, &left, NULL);
    if (r < 0)
        return errno == EINTR ? 0 : error_errno(error, "cannot wait for hpcd");
    return r == 0 ? timed_out(client, error) : client_fill(client, error);
}

/* `intercept` may put the deadline off. */
static int call(struct client *client, const char *method, const json_t *params,
                const uint64_t *deadline_ns, json_t **result, struct error *error)
{
    int r = client_send(client, method, params, error);
    /* A daemon that turns a connection away says why before it closes it. */
    if (r == -ECONNRESET)
        r = 0;
    while (r >= 0) {
        struct message message;
        r = client_next(client, &message, error);
        if (r <= 0) {
            r = r ?: wait_and_fill(client, *deadline_ns, error);
            continue;
        }
        json_auto_t *body = message.body;
        /* The late answer to a call that timed out. */
        if (message.id != 0 && message.id != client->last_id)
            continue;
        if (message.kind == MESSAGE_ERROR)
            return rpc_error_parse(body, error);
        if (message.kind == MESSAGE_RESULT) {
            *result = TAKE(body);
            return 0;
        }
    }
    return r;
}

int client_call(struct client *client, const char *method, const json_t *params, json_t **result,
                struct error *error)
{
    uint64_t deadline_ns = monotonic_ns() + client->timeout_ns;
    return call(client, method, params, &deadline_ns, result, error);
}

struct stream_call {
    struct client *client;
    uint64_t deadline_ns;
    record_taker *take;
    void *context;
};

static bool pass_record(const char *line, size_t size, void *context)
{
    struct stream_call *stream = context;
    size_t envelope = strlen(RECORD_ENVELOPE);
    bool is_record = size > envelope && memcmp(line, RECORD_ENVELOPE, envelope) == 0;
    if (is_record && !stream->client->reader.ended)
        stream->take(line + envelope, size - envelope - 1, stream->context);
    stream->deadline_ns = monotonic_ns() + stream->client->timeout_ns;
    return is_record;
}

int client_job_records_each(struct client *client, const json_t *params, record_taker *take,
                            void *context, json_t **result, struct error *error)
{
    struct stream_call stream = {client, monotonic_ns() + client->timeout_ns, take, context};
    client->intercept = pass_record;
    client->context = &stream;
    int r = call(client, "job.records", params, &stream.deadline_ns, result, error);
    client->intercept = NULL;
    client->context = NULL;
    return r;
}

struct copy {
    int fd;
    int failure;
    struct buffer records;
};

static void flush_copy(struct copy *copy)
{
    struct buffer *records = &copy->records;
    if (copy->failure == 0)
        copy->failure =
            records->failed ? -ENOMEM : fd_write(copy->fd, records->data, records->size, NULL);
    buffer_clear(records);
}

static void copy_record(const char *text, size_t size, void *context)
{
    struct copy *copy = context;
    buffer_add(&copy->records, text, size);
    buffer_add_text(&copy->records, "\n");
    if (copy->records.size >= COPY_SIZE)
        flush_copy(copy);
}

int client_job_records(struct client *client, const json_t *params, int fd, json_t **result,
                       struct error *error)
{
    struct copy copy = {.fd = fd};
    json_auto_t *reply = NULL;
    int r = client_job_records_each(client, params, copy_record, &copy, &reply, error);
    flush_copy(&copy);
    buffer_free(&copy.records);
    if (copy.failure < 0)
        return error_system(error, copy.failure, "cannot write the job's records");
    if (r == 0)
        *result = TAKE(reply);
    return r;
}
