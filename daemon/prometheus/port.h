/* The endpoint's listening socket: the one that systemd passes, if it does, or else hpcd's own.
 * Callers with nobody to serve them are hung up on. */
#pragma once

#include "daemon/prometheus/http.h"

struct port {
    sd_event *loop;
    struct http *http; /* borrowed; or NULL */
    sd_event_source *source;
    sd_event_source *rest; /* ends a pause for lack of descriptors */
    bool inherited;
    union address address; /* while there is a source */
};

int port_init(struct port *port, sd_event *loop);
void port_destroy(struct port *port);

/* An inherited socket stands for any address. */
bool port_is_at(const struct port *port, const union address *address);
/* These two leave an inherited socket as it is. After a failure the port is closed. */
int port_open(struct port *port, const union address *address, struct error *error);
void port_close(struct port *port);

struct address_text {
    char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

struct address_text address_format(const union address *address);
