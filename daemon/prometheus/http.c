#include "daemon/prometheus/http.h"

#include <dlfcn.h>
#include <microhttpd.h>

#include "daemon/base/priority.h"
#include "daemon/prometheus/exposition.h"
#include "daemon/prometheus/page.h"
#include "util/clock.h"

#define LIBRARY "libmicrohttpd.so.12"
/* For a connection. It must hold the request, and it holds each piece of the reply. */
#define POOL_SIZE ((size_t)32 << 10)
/* No more text is begun in a turn of the loop that has taken this long. */
#define SLICE_NS (500 * NS_PER_US)

#define LIBRARY_FUNCTIONS(F)             \
    F(MHD_add_connection)                \
    F(MHD_add_response_header)           \
    F(MHD_create_response_from_buffer)   \
    F(MHD_create_response_from_callback) \
    F(MHD_destroy_response)              \
    F(MHD_get_connection_info)           \
    F(MHD_get_daemon_info)               \
    F(MHD_get_timeout)                   \
    F(MHD_lookup_connection_value)       \
    F(MHD_queue_response)                \
    F(MHD_run)                           \
    F(MHD_start_daemon)                  \
    F(MHD_stop_daemon)

struct http_library {
    void *handle;
#define DECLARE(name) __typeof__(name) *(name);
    LIBRARY_FUNCTIONS(DECLARE)
};

struct scraper {
    int fd; /* the library's */
    uint64_t deadline_ns;
    bool served; /* it has had a reply, and may only be waiting for its next scrape */
    bool replying;
    bool cut;
    TAILQ_ENTRY(scraper) link;
};

struct reply {
    struct http *http;
    struct scraper *scraper;
    struct page *page; /* NULL until there is time to make it */
};

struct http {
    struct http_library *library;
    struct http_site *site;
    struct MHD_Daemon *server;
    sd_event_source *io;
    sd_event_source *timer;
    uint64_t slice_end_ns;          /* 0 until this turn has made some text */
    TAILQ_HEAD(, scraper) scrapers; /* that are not cut; the one that has waited longest first */
};

void http_library_close(struct http_library *library)
{
    if (library && library->handle)
        dlclose(library->handle);
    free(library);
}

int http_library_open(struct http_library **result, struct error *error)
{
    struct http_library *library = calloc(1, sizeof(*library));
    library->handle = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    bool complete = library->handle != NULL;
#define FIND(name) complete = complete && (library->name = dlsym(library->handle, #name)) != NULL;
    LIBRARY_FUNCTIONS(FIND)
    if (complete) {
        *result = library;
        return 0;
    }
    int r = error_set(error, ERROR_UNAVAILABLE,
                      "cannot load libmicrohttpd (%s); install libmicrohttpd12 (Debian) or "
                      "libmicrohttpd (RHEL), or set metrics = no",
                      dlerror());
    http_library_close(library);
    return r;
}

/* The library sees the connection fail, and frees it. */
static void cut(struct http *http, struct scraper *scraper)
{
    shutdown(scraper->fd, SHUT_RDWR);
    /* Else the kernel would go on holding what a stalled scraper has not read. */
    if (scraper->replying)
        setsockopt(scraper->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                   sizeof(struct linger));
    http->site->dropped += scraper->replying || !scraper->served;
    scraper->cut = true;
    TAILQ_REMOVE(&http->scrapers, scraper, link);
}

/* Among those that are taking a reply, or among the others. */
static void make_room(struct http *http, bool replying, size_t most)
{
    struct scraper *scraper, *oldest = NULL;
    size_t n = 0;
    TAILQ_FOREACH(scraper, &http->scrapers, link)
        if (scraper->replying == replying && n++ == 0)
            oldest = scraper;
    if (n > most)
        cut(http, oldest);
}

static void enter(struct http *http, struct scraper *scraper, bool replying)
{
    scraper->replying = replying;
    scraper->deadline_ns = monotonic_ns() + http->site->timeout_ns;
    TAILQ_INSERT_TAIL(&http->scrapers, scraper, link);
    make_room(http, replying, replying ? HTTP_REPLIES_MAX : HTTP_CONNECTIONS_MAX);
}

static void move(struct http *http, struct scraper *scraper, bool replying)
{
    if (scraper->cut)
        return;
    TAILQ_REMOVE(&http->scrapers, scraper, link);
    enter(http, scraper, replying);
}

static void on_connection(void *data, struct MHD_Connection *connection, void **context,
                          enum MHD_ConnectionNotificationCode code)
{
    struct http *http = data;
    struct scraper *scraper = *context;
    if (code == MHD_CONNECTION_NOTIFY_CLOSED) {
        if (scraper && !scraper->cut)
            TAILQ_REMOVE(&http->scrapers, scraper, link);
        free(scraper);
        return;
    }
    int fd = http->library->MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)
                 ->connect_fd;
    *context = scraper = calloc(1, sizeof(*scraper));
    scraper->fd = fd;
    enter(http, scraper, false);
}

/* With 0 the library asks again in its next run. After an error it leaves the last chunk out, so
 * that the scraper does not take part of a page for the whole. */
static ssize_t read_reply(void *data, UNUSED uint64_t position, char *out, size_t size)
{
    struct reply *reply = data;
    struct http *http = reply->http;
    uint64_t now = monotonic_ns();
    if (reply->scraper->cut)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    http->slice_end_ns = http->slice_end_ns ?: now + SLICE_NS;
    if (now >= http->slice_end_ns)
        return 0;
    reply->page = reply->page ?: http->site->make_page(http->site);
    ssize_t n = page_read(reply->page, out, size);
    return n < 0 ? MHD_CONTENT_READER_END_OF_STREAM : n;
}

static void reply_free(void *data)
{
    struct reply *reply = data;
    page_free(reply->page);
    free(reply);
}

/* Takes the response. */
static enum MHD_Result respond(const struct http *http, struct MHD_Connection *connection,
                               unsigned status, struct MHD_Response *response)
{
    const struct http_library *library = http->library;
    if (!response)
        return MHD_NO;
    library->MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                                     status == MHD_HTTP_OK ? EXPOSITION_TYPE : "text/plain");
    library->MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    if (status == MHD_HTTP_METHOD_NOT_ALLOWED)
        library->MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    enum MHD_Result result = library->MHD_queue_response(connection, status, response);
    library->MHD_destroy_response(response);
    return result;
}

static enum MHD_Result refuse(const struct http *http, struct MHD_Connection *connection,
                              unsigned status)
{
    static const char advice[] = "hpcd answers only GET /metrics, with no body\n";
    return respond(http, connection, status,
                   http->library->MHD_create_response_from_buffer(strlen(advice), (void *)advice,
                                                                  MHD_RESPMEM_PERSISTENT));
}

static enum MHD_Result send_page(struct http *http, struct MHD_Connection *connection,
                                 struct scraper *scraper)
{
    struct reply *reply = malloc(sizeof(*reply));
    *reply = (struct reply){http, scraper, NULL};
    struct MHD_Response *response = http->library->MHD_create_response_from_callback(
        MHD_SIZE_UNKNOWN, POOL_SIZE, read_reply, reply, reply_free);
    if (response)
        move(http, scraper, true);
    else
        free(reply);
    return respond(http, connection, MHD_HTTP_OK, response);
}

static bool has_body(const struct http *http, struct MHD_Connection *connection)
{
    const struct http_library *library = http->library;
    const char *length = library->MHD_lookup_connection_value(connection, MHD_HEADER_KIND,
                                                              MHD_HTTP_HEADER_CONTENT_LENGTH);
    return (length && !streq(length, "0")) ||
           library->MHD_lookup_connection_value(connection, MHD_HEADER_KIND,
                                                MHD_HTTP_HEADER_TRANSFER_ENCODING);
}

/* It is called after the headers, and again at the request's end. A response that is given the
 * first time closes the connection. */
static enum MHD_Result on_request(void *data, struct MHD_Connection *connection, const char *url,
                                  const char *method, UNUSED const char *version,
                                  UNUSED const char *body, UNUSED size_t *body_size, void **context)
{
    struct http *http = data;
    if (*context)
        return send_page(http, connection, *context);
    if (!streq(method, MHD_HTTP_METHOD_GET) && !streq(method, MHD_HTTP_METHOD_HEAD))
        return refuse(http, connection, MHD_HTTP_METHOD_NOT_ALLOWED);
    if (!streq(url, "/metrics"))
        return refuse(http, connection, MHD_HTTP_NOT_FOUND);
    if (has_body(http, connection))
        return refuse(http, connection, MHD_HTTP_BAD_REQUEST);
    *context =
        http->library->MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)
            ->socket_context;
    return *context ? MHD_YES : MHD_NO;
}

static void on_completed(void *data, UNUSED struct MHD_Connection *connection, void **context,
                         enum MHD_RequestTerminationCode code)
{
    struct scraper *scraper = *context;
    if (!scraper || code != MHD_REQUEST_TERMINATED_COMPLETED_OK)
        return;
    scraper->served = true;
    move(data, scraper, false);
}

static void run(struct http *http)
{
    uint64_t now = monotonic_ns(), due_ns = UINT64_MAX;
    struct scraper *scraper;
    TAILQ_FOREACH_SAFE(scraper, &http->scrapers, link)
        if (scraper->deadline_ns <= now)
            cut(http, scraper);
    http->slice_end_ns = 0;
    http->library->MHD_run(http->server);

    TAILQ_FOREACH(scraper, &http->scrapers, link)
        due_ns = MIN(due_ns, scraper->deadline_ns);
    /* The library has no time limits of its own, so any wait that it names is none. */
    MHD_UNSIGNED_LONG_LONG wait_ms;
    if (http->library->MHD_get_timeout(http->server, &wait_ms) == MHD_YES)
        due_ns = now;
    sd_event_source_set_time(http->timer, due_ns / NS_PER_US);
    sd_event_source_set_enabled(http->timer,
                                due_ns == UINT64_MAX ? SD_EVENT_OFF : SD_EVENT_ONESHOT);
}

static int on_ready(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                    void *data)
{
    run(data);
    return 0;
}

static int on_due(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *data)
{
    run(data);
    return 0;
}

void http_serve(struct http *http, int fd, const union address *peer, socklen_t size)
{
    http->library->MHD_add_connection(http->server, fd, &peer->any, size);
    run(http);
}

static int start(struct http *http, sd_event *loop)
{
    const struct http_library *library = http->library;
    /* Beyond hpcd's own limits there is room for those that are cut and not yet freed. */
    http->server = library->MHD_start_daemon(
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET, 0, NULL, NULL, on_request, http,
        MHD_OPTION_CONNECTION_LIMIT, 2U * (HTTP_CONNECTIONS_MAX + HTTP_REPLIES_MAX),
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, POOL_SIZE, MHD_OPTION_NOTIFY_CONNECTION, on_connection,
        http, MHD_OPTION_NOTIFY_COMPLETED, on_completed, http, MHD_OPTION_END);
    if (!http->server)
        return negative_errno();
    int fd = library->MHD_get_daemon_info(http->server, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    int r = sd_event_add_io(loop, &http->io, fd, EPOLLIN, on_ready, http);
    if (r >= 0)
        r = sd_event_add_time(loop, &http->timer, CLOCK_MONOTONIC, UINT64_MAX, 1, on_due, http);
    if (r < 0)
        return r;
    sd_event_source_set_priority(http->io, PRIORITY_USER);
    sd_event_source_set_priority(http->timer, PRIORITY_USER);
    return 0;
}

int http_new(sd_event *loop, struct http_site *site, struct http **result, struct error *error)
{
    struct http *http = malloc(sizeof(*http));
    *http = (struct http){.site = site, .scrapers = TAILQ_HEAD_INITIALIZER(http->scrapers)};
    int r = http_library_open(&http->library, error);
    if (r == 0 && (r = start(http, loop)) < 0)
        error_describe(error, r, "cannot start the HTTP server");
    if (r < 0)
        http_free(http);
    else
        *result = http;
    return r;
}

void http_free(struct http *http)
{
    if (!http)
        return;
    sd_event_source_disable_unref(http->io);
    sd_event_source_disable_unref(http->timer);
    if (http->server)
        http->library->MHD_stop_daemon(http->server);
    http_library_close(http->library);
    free(http);
}
