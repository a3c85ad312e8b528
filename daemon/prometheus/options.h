/* What hpcd.conf says of the metrics endpoint, and the readers of its two special kinds of value.
 */
#pragma once

#include <netinet/in.h>

#include "daemon/config_value.h"

#define EXPORTED_LABELS_MAX 8
#define EXPORTED_LABEL_SIZE 65

union address {
    struct sockaddr_in6 v6;
    struct sockaddr_in v4;
    struct sockaddr any;
};

struct address_text {
    char text[INET6_ADDRSTRLEN + sizeof("[]:65535")];
};

struct label_keys {
    size_t n;
    char keys[EXPORTED_LABELS_MAX][EXPORTED_LABEL_SIZE];
};

struct metrics_options {
    bool on;
    union address listen;
    uint64_t timeout_ns;
    bool jobs;
    struct label_keys labels;
    uint64_t keep_ns;
    uint64_t lead_in_ns;
    struct http_library *library; /* loaded if `on` */
};

config_reader read_address;    /* union address */
config_reader read_label_keys; /* struct label_keys */

struct address_text address_format(const union address *address);
