/* The metrics endpoint, for Prometheus: see docs/reference/metrics.md.
 *
 * It takes no records and has no part in a tick. A scrape copies the totals that the node's watch
 * and the jobs have reached, and the history tells it of each run that ends. So its counters are
 * the streams' totals: they outlast whatever a stream does, and start again only from 0. */
#pragma once

#include "daemon/prometheus/finished.h"
#include "daemon/prometheus/port.h"
#include "daemon/state/context.h"

struct endpoint {
    struct daemon *daemon;
    uint64_t started_us;
    bool resumed; /* the history has been read back, so a run that joins it has just ended */

    struct port port;
    struct http_site site;
    struct http *http;
    sd_event_source *retry;
    struct error failure; /* why it does not listen, while it retries */

    struct node_marks marks;
    struct finished finished;
    uint64_t lead_in_ns;
    int64_t lead_in_since_ns; /* runs from before it have been shown as they are */
};

int endpoint_init(struct endpoint *endpoint, struct daemon *daemon);
/* It can be called twice. */
void endpoint_destroy(struct endpoint *endpoint);
/* Follows the daemon's configuration. An address that cannot be had is reported and tried again:
 * any user can take a port, and that must not stop the counting. */
void endpoint_configure(struct endpoint *endpoint);
/* For `status`; NULL if it is off. */
json_t *endpoint_describe(const struct endpoint *endpoint);
