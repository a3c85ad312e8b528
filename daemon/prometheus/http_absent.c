/* http.h, for a build without libmicrohttpd. */
#include "daemon/prometheus/http.h"

int http_library_open(UNUSED struct http_library **result, struct error *error)
{
    return error_set(error, ERROR_UNAVAILABLE,
                     "this hpcd was built without libmicrohttpd; install libmicrohttpd-dev "
                     "(Debian) or libmicrohttpd-devel (RHEL) and build again, or set metrics = no");
}

void http_library_close(UNUSED struct http_library *library)
{
}

int http_new(UNUSED sd_event *loop, UNUSED struct http_site *site, UNUSED struct http **result,
             struct error *error)
{
    return http_library_open(NULL, error);
}

void http_free(UNUSED struct http *http)
{
}

void http_serve(UNUSED struct http *http, int fd, UNUSED const union address *peer,
                UNUSED socklen_t size)
{
    close(fd);
}
