#include "client/lib/control.h"

#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "client/lib/failure.h"
#include "proto/rpc.h"
#include "record/limits.h"

#define DEFAULT_TIMEOUT_MS 30000

int control_adopt(int fd, uint64_t timeout_ns, struct hpcd_client **result)
{
    struct hpcd_client *client = malloc(sizeof(*client));
    if (!client) {
        close(fd);
        return failure_memory();
    }
    *client = (struct hpcd_client){
        .pid = getpid(), .lock = PTHREAD_MUTEX_INITIALIZER, .poller = -1, .waiting = -1};
    client_init(&client->link, timeout_ns);
    client->link.fd = fd;
    *result = client;
    return 0;
}

int hpcd_connect(const char *socket, int timeout_ms, struct hpcd_client **result)
{
    if (!result || timeout_ms < 0)
        return failure_set(-EINVAL, "hpcd_connect() needs a place for its result, and a timeout "
                                    "in milliseconds or 0 for the default");
    struct client link;
    struct error error;
    client_init(&link, (uint64_t)(timeout_ms ?: DEFAULT_TIMEOUT_MS) * NS_PER_MS);
    int r = client_connect(&link, socket ?: client_default_socket(), &error);
    return r < 0 ? failure_take(r, &error) : control_adopt(link.fd, link.timeout_ns, result);
}

void hpcd_disconnect(struct hpcd_client *client)
{
    if (!client)
        return;
    fd_close(&client->link.fd);
    fd_close(&client->poller);
    fd_close(&client->waiting);
    /* A fork in the middle of another thread's call leaves the buffers in no state to be freed. */
    if (pthread_mutex_trylock(&client->lock) != 0)
        return;
    pthread_mutex_unlock(&client->lock);
    client_close(&client->link);
    buffer_free(&client->records);
    free(client);
}

/* Holds a client's lock until it goes out of scope. */
struct held_lock {
    struct hpcd_client *client;
    int cancel_state;
};

static int hold_lock(struct held_lock *held, struct hpcd_client *client)
{
    if (!client)
        return failure_set(-EINVAL, "the client is NULL; check what hpcd_connect() returned");
    if (client->pid != getpid())
        return failure_set(-ECHILD, "the connection is the parent process's; call "
                                    "hpcd_disconnect(), and connect again");
    held->client = client;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &held->cancel_state);
    pthread_mutex_lock(&client->lock);
    return 0;
}

static void release_lock(struct held_lock *held)
{
    struct hpcd_client *client = held->client;
    if (!client)
        return;
    bool waiting = client->taken < client->records.size || client_has_line(&client->link);
    if (client->poller >= 0 && waiting != client->is_waiting) {
        if (waiting)
            eventfd_write(client->waiting, 1);
        else
            eventfd_read(client->waiting, &(eventfd_t){0});
        client->is_waiting = waiting;
    }
    pthread_mutex_unlock(&client->lock);
    pthread_setcancelstate(held->cancel_state, NULL);
}

#define AUTO_UNLOCK CLEANUP(release_lock)

/* A record is passed on as hpcd spelled it. */
static bool keep_record(const char *line, size_t size, void *context)
{
    struct hpcd_client *client = context;
    size_t envelope = strlen(RECORD_ENVELOPE);
    if (size <= envelope || memcmp(line, RECORD_ENVELOPE, envelope) != 0 || line[size - 1] != '}')
        return false;
    char *kept = buffer_reserve(&client->records, size - envelope);
    if (kept) {
        *(char *)mempcpy(kept, line + envelope, size - envelope - 1) = '\0';
        client->records.size += size - envelope;
    }
    return true;
}

static void keep_records(struct hpcd_client *client, bool on)
{
    client->link.intercept = on ? keep_record : NULL;
    client->link.context = client;
}

static int call(struct hpcd_client *client, const char *method, const json_t *params,
                json_t **result)
{
    AUTO_UNLOCK struct held_lock held = {0};
    int r = hold_lock(&held, client);
    if (r < 0)
        return r;
    if (client->records.size - client->taken > REPLY_SIZE_MAX)
        return failure_set(-ENOBUFS, "over 64 MiB of records are waiting; take them with "
                                     "hpcd_next_record() first");
    struct error error;
    keep_records(client, true);
    r = client_call(&client->link, method, params, result, &error);
    keep_records(client, false);
    return r < 0 ? failure_take(r, &error) : 0;
}

static int parse_params(const char *text, json_t **params)
{
    json_error_t fault;
    *params = text ? json_loads(text, JSON_REJECT_DUPLICATES, &fault) : json_object();
    if (!*params && (!text || json_error_code(&fault) == json_error_out_of_memory))
        return failure_memory();
    if (!*params)
        return failure_set(-EINVAL, "the parameters are not a JSON object: %s, at byte %d",
                           fault.text, fault.position);
    return json_is_object(*params)
               ? 0
               : failure_set(-EINVAL, "the parameters are an array; name them, in an object");
}

/* `value` goes in under `key` if that is not NULL, and is taken either way. */
static int request(struct hpcd_client *client, const char *method, const char *text,
                   const char *key, json_t *value, char **result)
{
    json_auto_t *member = value, *params = NULL, *reply = NULL;
    int r = parse_params(text, &params);
    if (r == 0 && key && json_object_set(params, key, member) < 0)
        return failure_memory();
    r = r ?: call(client, method, params, &reply);
    if (r < 0 || !result)
        return r;
    AUTO_BUFFER struct buffer encoded = {0};
    json_add(&encoded, reply);
    buffer_text(&encoded);
    if (encoded.failed)
        return failure_memory();
    *result = TAKE(encoded.data);
    return 0;
}

int hpcd_call(struct hpcd_client *client, const char *method, const char *params, char **result)
{
    return method ? request(client, method, params, NULL, NULL, result)
                  : failure_set(-EINVAL, "hpcd_call() needs a method, such as \"status\"");
}

static int request_for(struct hpcd_client *client, const char *method, const char *options,
                       const char *key, const char *name, char **result)
{
    return name ? request(client, method, options, key, json_text(name), result)
                : failure_set(-EINVAL, "the %s is NULL; name one", key);
}

int hpcd_register_pid(struct hpcd_client *client, pid_t pid, const char *options, char **result)
{
    return request(client, "watch.start", options, "pid", json_integer(pid), result);
}

int hpcd_register_cgroup(struct hpcd_client *client, const char *cgroup, const char *options,
                         char **result)
{
    return request_for(client, "watch.start", options, "cgroup", cgroup, result);
}

int hpcd_register_job(struct hpcd_client *client, const char *job, const char *options,
                      char **result)
{
    return request_for(client, "job.start", options, "job", job, result);
}

int hpcd_subscribe(struct hpcd_client *client, const char *watch, const char *options)
{
    return request_for(client, "watch.subscribe", options, "watch", watch, NULL);
}

int hpcd_watch_id(const char *json, char id[HPCD_WATCH_ID_SIZE])
{
    json_auto_t *object = json ? json_loads(json, 0, NULL) : NULL;
    const char *watch = json_get_string(object, "watch");
    if (!watch || !id || strlen(watch) >= HPCD_WATCH_ID_SIZE)
        return failure_set(-EINVAL, "that names no watch; pass a record, or what registering gave");
    memcpy(id, watch, strlen(watch) + 1);
    return 0;
}

int hpcd_fd(struct hpcd_client *client)
{
    AUTO_UNLOCK struct held_lock held = {0};
    int r = hold_lock(&held, client);
    if (r < 0 || client->poller >= 0)
        return r ?: client->poller;
    struct epoll_event readable = {.events = EPOLLIN};
    AUTO_CLOSE int poller = epoll_create1(EPOLL_CLOEXEC);
    AUTO_CLOSE int waiting = poller < 0 ? -1 : eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (waiting < 0 || epoll_ctl(poller, EPOLL_CTL_ADD, waiting, &readable) < 0 ||
        epoll_ctl(poller, EPOLL_CTL_ADD, client->link.fd, &readable) < 0) {
        struct error error;
        return failure_take(error_errno(&error, "cannot wait for hpcd"), &error);
    }
    client->waiting = fd_take(&waiting);
    return client->poller = fd_take(&poller);
}

/* Moves what has arrived into the queue, without waiting. */
static int gather(struct hpcd_client *client, struct error *error)
{
    struct client *link = &client->link;
    bool readable = poll(&(struct pollfd){.fd = link->fd, .events = POLLIN}, 1, 0) > 0;
    int r = readable && !client_has_line(link) ? client_fill(link, error) : 0;
    keep_records(client, true);
    /* Whatever else comes is the late answer to a call that has timed out. */
    for (struct message message; r >= 0 && (r = client_next(link, &message, error)) > 0;)
        json_decref(message.body);
    keep_records(client, false);
    return r;
}

static int take_record(struct hpcd_client *client, char **record)
{
    AUTO_UNLOCK struct held_lock held = {0};
    struct error error;
    int r = hold_lock(&held, client);
    if (r < 0)
        return r;
    if (client->taken == client->records.size)
        r = gather(client, &error);
    if (client->records.failed) {
        client->records.failed = false;
        return failure_set(-ENOMEM, "records were lost for want of memory; subscribe again");
    }
    if (client->taken == client->records.size)
        return r < 0 ? failure_take(r, &error) : 0;
    char *copy = strdup(client->records.data + client->taken);
    if (!copy)
        return failure_memory();
    client->taken += strlen(client->records.data + client->taken) + 1;
    if (client->taken > client->records.size / 2) {
        buffer_consume(&client->records, client->taken);
        client->taken = 0;
    }
    *record = copy;
    return 1;
}

int hpcd_next_record(struct hpcd_client *client, int timeout_ms, char **record)
{
    if (!record)
        return failure_set(-EINVAL, "hpcd_next_record() needs a place for the record");
    uint64_t deadline = monotonic_ns() + (uint64_t)MAX(timeout_ms, 0) * NS_PER_MS;
    for (;;) {
        int r = take_record(client, record);
        uint64_t now = monotonic_ns();
        if (r != 0 || (timeout_ms >= 0 && now >= deadline))
            return r;
        int fd = hpcd_fd(client);
        if (fd < 0)
            return fd;
        struct timespec left = timespec_from_ns(deadline - MIN(now, deadline));
        if (ppoll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms < 0 ? NULL : &left,
                  NULL) < 0) {
            struct error error;
            return failure_take(error_errno(&error, "stopped waiting for a record"), &error);
        }
    }
}
