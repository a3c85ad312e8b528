/* The HTTP server: libmicrohttpd, driven by the loop, a millisecond or so at a time.
 *
 * It serves GET /metrics on connections that it is given. Whoever stalls is cut off at a deadline,
 * or sooner if a newcomer needs the room, so neither memory nor a place can be held for long.
 *
 * The library brings GnuTLS with it, which would add much to hpcd's size. It is therefore opened
 * only when a configuration turns the endpoint on. */
#pragma once

#include <systemd/sd-event.h>

#include "daemon/base/config.h"
#include "util/error.h"

#define HTTP_CONNECTIONS_MAX 16
#define HTTP_REPLIES_MAX 4

struct http;

struct http_site {
    struct page *(*make_page)(struct http_site *site);
    uint64_t timeout_ns; /* to send a request, and again to take the reply */
    uint64_t dropped;    /* connections that were cut off in either */
};

/* Blocks, unless it is open already. */
int http_library_open(struct http_library **result, struct error *error);
void http_library_close(struct http_library *library);

int http_new(sd_event *loop, struct http_site *site, struct http **result, struct error *error);
void http_free(struct http *http);
/* Takes the descriptor. */
void http_serve(struct http *http, int fd, const union address *peer, socklen_t size);
