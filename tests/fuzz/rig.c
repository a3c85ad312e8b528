#include "tests/fuzz/rig.h"

#include <dirent.h>
#include <signal.h>
#include <sys/socket.h>

#include "daemon/server/connection.h"
#include "record/limits.h"
#include "tests/fuzz/audit.h"
#include "tests/fuzz/model.h"
#include "tests/fuzz/store.h"

static void take_reply(struct client *client, json_t *reply)
{
    const json_t *error = json_object_get(reply, "error"),
                 *result = json_object_get(reply, "result");
    expect(client->awaits && json_object_get(reply, "id") && !error != !result);
    expect(!client->id || json_equal(client->id, json_object_get(reply, "id")));
    expect(!error || (*json_get_text(error, "message") &&
                      *json_get_text(json_object_get(error, "data"), "name")));
    const char *watch = json_get_string(result, "watch");
    if (watch)
        snprintf(client->rig->watch, sizeof(client->rig->watch), "%s", watch);
    /* A stream may now go on from whatever totals the request claimed. */
    if (watch && json_object_size(result) == 1)
        json_object_del(client->streams, watch);
    if (json_object_get(result, "size") && client->fds.size > 0) {
        fd_close(&client->rig->memory);
        client->rig->memory = fd_take((int *)client->fds.data);
    }
    for (size_t at = 0; at < client->fds.size; at += sizeof(int))
        fd_close((int *)(client->fds.data + at));
    buffer_clear(&client->fds);
    client->awaits = false;
    json_decref(client->reply);
    client->reply = json_incref(reply);
}

/* Returns whether there may be more. */
static bool receive(struct client *client)
{
    int r = frame_receive(&client->reader, client->fd);
    const char *line;
    for (size_t size; frame_next(&client->reader, &line, &size) > 0;) {
        fuzz_trace(line, size + 1);
        json_auto_t *message = expect_json(line, size);
        const char *method = json_get_string(message, "method");
        if (!method)
            take_reply(client, message);
        else if (!streq(method, "progress") && !client->mixed)
            audit_record(client->streams, json_object_get(message, "params"));
    }
    return r > 0;
}

static int on_input(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                    void *data)
{
    struct client *client = data;
    receive(client);
    /* Whatever it is sent, the daemon does not hang up until it stops. */
    expect(!client->reader.ended || client->rig->service.daemon.stopping);
    return 0;
}

static void connect_client(struct client *client)
{
    struct daemon *daemon = &client->rig->service.daemon;
    struct sockaddr_un address;
    model_connect_as(client->admin);
    client->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    client->reader = (struct frame_reader){.limit = REPLY_SIZE_MAX, .fds = &client->fds};
    expect(frame_address(daemon->config->socket, &address) == 0);
    expect(connect(client->fd, (struct sockaddr *)&address, sizeof(address)) == 0);
    expect(sd_event_add_io(daemon->loop, &client->source, client->fd, EPOLLIN, on_input, client) >=
           0);
}

void rig_hang_up(struct client *client)
{
    client->source = sd_event_source_disable_unref(client->source);
    fd_close(&client->fd);
    frame_reader_free(&client->reader);
}

void rig_send(struct client *client, const char *line, size_t size)
{
    if (client->fd < 0)
        connect_client(client);
    json_auto_t *message = json_loadb(line, size, JSON_REJECT_DUPLICATES, NULL);
    CLEANUP(rpc_request_free) struct rpc_request request = {0};
    struct error error = {0};
    bool valid = accepted(rpc_request_parse(line, size, &request, &error), &error);
    const char *watch;
    const json_t *stream;
    if (valid && streq(request.method, "job.records"))
        json_object_foreach(client->streams, watch, stream)
            client->mixed |= !json_object_get(stream, "summary");
    size_t blanks = 0;
    while (blanks < size && line[blanks] && strchr(" \t\r\v\f", line[blanks]))
        blanks++;
    client->awaits = size > REQUEST_SIZE_MAX || (blanks < size && request.id);
    json_decref(client->id);
    client->id =
        valid && size <= REQUEST_SIZE_MAX ? json_incref(json_object_get(message, "id")) : NULL;
    expect(send(client->fd, line, size, MSG_NOSIGNAL) == (ssize_t)size);
    expect(send(client->fd, "\n", 1, MSG_NOSIGNAL) == 1);
}

void rig_call(struct client *client, const char *method, const char *params)
{
    AUTO_BUFFER struct buffer line = {0};
    buffer_printf(&line, "{'jsonrpc':'2.0','id':1,'method':'%s','params':{%s}}", method, params);
    for (char *quote = (char *)buffer_text(&line); (quote = strchr(quote, '\''));)
        *quote = '"';
    rig_send(client, line.data, line.size);
}

static int on_waited(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *data)
{
    struct rig *rig = data;
    rig->timer = sd_event_source_disable_unref(rig->timer);
    return 0;
}

void rig_wait(struct rig *rig, uint64_t ns)
{
    expect(sd_event_add_time(rig->service.daemon.loop, &rig->timer, CLOCK_MONOTONIC,
                             (monotonic_ns() + ns) / NS_PER_US, 1, on_waited, rig) >= 0);
}

void rig_count(struct rig *rig)
{
    for (int cpu = -1; cpu < MODEL_CPUS; cpu++) {
        script_elapse(cpu, NS_PER_MS, cpu % 2 ? NS_PER_MS : NS_PER_MS / 3);
        script_count(cpu, "faults", 7);
        script_count(cpu, "cycles", 1000);
    }
    rig_wait(rig, 3 * NS_PER_MS / 2);
}

/* A daemon that stops leaves a look behind after a second, with its counters. Here none hangs, but
 * a busy machine can hold one up for that long. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
WRAPPED(looks_busy);
bool __wrap_looks_busy(const struct looks *looks)
{
    for (size_t c = 0; c < collectors.n; c++)
        if (looks->queues[c].batch)
            return true;
    return false;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static bool is_busy(const struct rig *rig)
{
    const struct connection *connection;
    LIST_FOREACH(connection, &rig->service.listener.connections, link)
        if (connection->request)
            return true;
    return rig->admin.awaits || rig->user.awaits || rig->timer ||
           scheduler_busy(&rig->service.daemon.scheduler) ||
           worker_busy(rig->service.daemon.state_writer.worker);
}

static int on_idle(sd_event_source *source, void *data)
{
    struct rig *rig = data;
    if (rig->service.daemon.stopping || is_busy(rig))
        return sd_event_source_set_enabled(source, SD_EVENT_OFF);
    rig->service.daemon.stopping = !rig->step(rig);
    return 0;
}

/* After anything else has happened. */
static int on_activity(UNUSED sd_event_source *source, void *data)
{
    struct rig *rig = data;
    return is_busy(rig) ? 0 : sd_event_source_set_enabled(rig->idle, SD_EVENT_ON);
}

static void serve(struct rig *rig)
{
    sd_event_source *activity;
    struct error error;
    expect(sd_event_add_defer(rig->service.daemon.loop, &rig->idle, on_idle, rig) >= 0);
    expect(sd_event_add_post(rig->service.daemon.loop, &activity, on_activity, rig) >= 0);
    sd_event_source_set_priority(rig->idle, SD_EVENT_PRIORITY_IDLE);
    sd_event_source_set_enabled(rig->idle, SD_EVENT_ON);
    expect(service_run(&rig->service, &error) == 0);
    sd_event_source_disable_unref(activity);
    sd_event_source_disable_unref(rig->idle);
}

static void client_destroy(struct client *client)
{
    while (client->fd >= 0 && receive(client))
        continue;
    rig_hang_up(client);
    buffer_free(&client->fds);
    json_decref(client->id);
    json_decref(client->reply);
    json_decref(client->streams);
}

void rig_end(void)
{
    AUTO_BUFFER struct buffer stored = {0};
    store_describe(&stored);
    fuzz_trace(stored.data, stored.size);
    store_reset(false);
    expect(script_open_counters() == 0);
}

void rig_begin(bool has_store)
{
    model_begin();
    store_reset(has_store);
    scratch_remove("state");
    scratch_remove("log");
}

static int is_log(const struct dirent *entry)
{
    return strstr(entry->d_name, ".jsonl") != NULL;
}

json_t *rig_check_files(void)
{
    AUTO_BUFFER struct buffer text = {0};
    AUTO_FREE struct dirent **entries = NULL;
    json_t *streams = json_object();
    int n = scandir(scratch_path("log").text, &entries, is_log, alphasort);
    for (int i = 0; i < n; i++) {
        char name[sizeof("log/") + sizeof(entries[i]->d_name)];
        snprintf(name, sizeof(name), "log/%s", entries[i]->d_name);
        free(entries[i]);
        scratch_read(name, &text);
        fuzz_trace(text.data, text.size);
        audit_log(streams, &text);
    }
    scratch_read(RIG_STATE, &text);
    fuzz_trace(text.data, text.size);
    expect_json_lines(buffer_text(&text), text.size);
    return streams;
}

bool rig_run(struct rig *rig)
{
    struct scratch_path file = scratch_path("hpcd.conf"), socket = scratch_path("socket");
    struct scratch_path state = scratch_path("state"), log = scratch_path("log");
    struct flags flags = {.config = file.text,
                          .socket = socket.text,
                          .state_dir = state.text,
                          .log_dir = log.text,
                          .engine = "perf",
                          .private_fd = -1};
    struct config *config;
    struct error error = {0};
    scratch_write("hpcd.conf", rig->config, strlen(rig->config));
    if (settings_load(&flags, &config, &error) < 0)
        fuzz_fail("%s", error.text);
    config->log.compress = false;

    sigset_t mask;
    sigprocmask(SIG_SETMASK, NULL, &mask);
    rig->service = (struct service){0};
    rig->admin = (struct client){.rig = rig, .admin = true, .fd = -1, .streams = json_object()};
    rig->user = (struct client){.rig = rig, .fd = -1, .streams = json_object()};
    rig->memory = -1;
    bool started = accepted(service_init(&rig->service, &flags, config, &error), &error);
    /* Its threads have the daemon's mask. This one is to end at a signal, as any program does. */
    sigprocmask(SIG_SETMASK, &mask, NULL);
    if (started)
        serve(rig);
    client_destroy(&rig->admin);
    client_destroy(&rig->user);
    fd_close(&rig->memory);
    service_destroy(&rig->service);
    store_take_over();
    return started;
}
