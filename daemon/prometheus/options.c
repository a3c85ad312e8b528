#include "daemon/prometheus/options.h"

#include <arpa/inet.h>
#include <stdio.h>

#include "util/units.h"

static bool parse_host(char *host, uint16_t port, union address *address)
{
    size_t n = strlen(host);
    if (n > 2 && host[0] == '[' && host[n - 1] == ']') {
        host[n - 1] = '\0';
        address->v6.sin6_family = AF_INET6;
        address->v6.sin6_port = htons(port);
        return inet_pton(AF_INET6, host + 1, &address->v6.sin6_addr) == 1;
    }
    address->v4.sin_family = AF_INET;
    address->v4.sin_port = htons(port);
    return inet_pton(AF_INET, streq(host, "localhost") ? "127.0.0.1" : host,
                     &address->v4.sin_addr) == 1;
}

/* No name is looked up: what it stands for could change, and with it who reaches the endpoint. */
int read_address(UNUSED const struct config_key *key, const char *text, void *field,
                 struct error *error)
{
    const char *colon = strrchr(text, ':');
    AUTO_FREE char *host = colon ? strndup(text, (size_t)(colon - text)) : strdup("localhost");
    if (!host)
        return error_memory(error);
    uint64_t port;
    union address address = {0};
    if (parse_count(colon ? colon + 1 : text, &port) < 0 || port < 1 || port > UINT16_MAX ||
        !parse_host(host, (uint16_t)port, &address))
        return error_set(error, ERROR_PARAMS,
                         "'%.80s' is not a numeric address and a port from 1 to 65535, such as "
                         "127.0.0.1:14723, [::1]:14723 or, for every interface, 0.0.0.0:14723",
                         text);
    *(union address *)field = address;
    return 0;
}

struct address_text address_format(const union address *address)
{
    struct address_text result;
    char host[INET6_ADDRSTRLEN] = "";
    if (address->any.sa_family == AF_INET6) {
        inet_ntop(AF_INET6, &address->v6.sin6_addr, host, sizeof(host));
        snprintf(result.text, sizeof(result.text), "[%s]:%u", host, ntohs(address->v6.sin6_port));
    } else {
        inet_ntop(AF_INET, &address->v4.sin_addr, host, sizeof(host));
        snprintf(result.text, sizeof(result.text), "%s:%u", host, ntohs(address->v4.sin_port));
    }
    return result;
}

static int add_key(struct label_keys *keys, const char *key, struct error *error)
{
    static const char allowed[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    size_t n = strlen(key);
    if (strspn(key, allowed) < n || n >= EXPORTED_LABEL_SIZE)
        return error_set(error, ERROR_PARAMS,
                         "'%.80s' cannot name a label in Prometheus; use up to %d letters, digits "
                         "and underscores",
                         key, EXPORTED_LABEL_SIZE - 1);
    for (size_t i = 0; i < keys->n; i++)
        if (streq(keys->keys[i], key))
            return error_set(error, ERROR_PARAMS, "'%s' is there twice; keep one", key);
    if (keys->n == EXPORTED_LABELS_MAX)
        return error_set(error, ERROR_PARAMS, "there may be %d labels", EXPORTED_LABELS_MAX);
    memcpy(keys->keys[keys->n++], key, n + 1);
    return 0;
}

int read_label_keys(UNUSED const struct config_key *key, const char *text, void *field,
                    struct error *error)
{
    AUTO_FREE char *copy = strdup(text);
    if (!copy)
        return error_memory(error);
    struct label_keys keys = {0};
    int r = 0;
    for (char *rest = copy, *word; r == 0 && (word = strsep(&rest, ", \t"));)
        r = *word ? add_key(&keys, word, error) : 0;
    if (r == 0)
        *(struct label_keys *)field = keys;
    return r;
}
