#include "daemon/config_value.h"

#include <arpa/inet.h>
#include <limits.h>
#include <stdio.h>
#include <strings.h>

#include "daemon/base/config.h"
#include "daemon/jobs/pattern.h"
#include "pmu/capacity.h"
#include "util/text.h"
#include "util/units.h"

static int find_word(const char *const *words, const char *text)
{
    for (int i = 0; words[i]; i++)
        if (strcasecmp(words[i], text) == 0)
            return i;
    return -1;
}

static int bad_word(const char *const *words, const char *text, struct error *error)
{
    AUTO_BUFFER struct buffer choices = {0};
    for (size_t i = 0; words[i]; i++)
        buffer_printf(&choices, "%s%s", i == 0 ? "" : words[i + 1] ? ", " : " or ", words[i]);
    return error_set(error, ERROR_PARAMS, "'%.80s' is not %s", text, buffer_text(&choices));
}

int read_bool(UNUSED const struct config_key *key, const char *text, void *field,
              struct error *error)
{
    static const char *const words[] = {"no", "yes", "false", "true", "off", "on", "0", "1", NULL};
    int index = find_word(words, text);
    if (index < 0)
        return bad_word((const char *[]){"yes", "no", NULL}, text, error);
    *(bool *)field = index % 2;
    return 0;
}

static int read_number(const struct config_key *key, const char *text, uint64_t *field,
                       int (*parse)(const char *, uint64_t *), struct label (*show)(uint64_t),
                       const char *expected, struct error *error)
{
    uint64_t value;
    int r = parse(text, &value);
    if (r == -EINVAL)
        return error_set(error, ERROR_PARAMS, "'%.80s' is not %s", text, expected);
    if (r < 0 || value < key->min || value > key->max)
        return error_set(error, ERROR_PARAMS, "'%.80s' is not between %s and %s", text,
                         show(key->min).text, show(key->max).text);
    *field = value;
    return 0;
}

int read_count(const struct config_key *key, const char *text, void *field, struct error *error)
{
    return read_number(key, text, field, parse_count, label_exact,
                       "a whole number in plain digits, such as 1000", error);
}

int read_size(const struct config_key *key, const char *text, void *field, struct error *error)
{
    return read_number(key, text, field, parse_size, label_size,
                       "a size, such as 512K, 64M or 1.5G", error);
}

int read_duration(const struct config_key *key, const char *text, void *field, struct error *error)
{
    return read_number(key, text, field, parse_duration, label_interval,
                       "a time with its unit, such as 100ms, 2.5s, 5m, 12h or 30d", error);
}

int read_lifetime(const struct config_key *key, const char *text, void *field, struct error *error)
{
    *(uint64_t *)field = 0;
    return strcasecmp(text, "forever") == 0
               ? 0
               : read_number(key, text, field, parse_duration, label_interval,
                             "a time with its unit, such as 90d, nor 'forever'", error);
}

int read_choice(const struct config_key *key, const char *text, void *field, struct error *error)
{
    int index = find_word(key->words, text);
    if (index < 0)
        return bad_word(key->words, text, error);
    *(unsigned *)field = (unsigned)index;
    return 0;
}

int read_set(const struct config_key *key, const char *text, void *field, struct error *error)
{
    AUTO_FREE char *copy = strdup(strcasecmp(text, "none") == 0 ? "" : text);
    unsigned bits = 0;
    for (char *rest = copy, *word; (word = strsep(&rest, ", \t"));) {
        int index = find_word(key->words, word);
        if (index < 0 && *word)
            return bad_word(key->words, word, error);
        bits |= index < 0 ? 0 : 1U << index;
    }
    *(unsigned *)field = bits;
    return 0;
}

int read_text(UNUSED const struct config_key *key, const char *text, void *field,
              UNUSED struct error *error)
{
    free(*(char **)field);
    *(char **)field = strdup(text);
    return 0;
}

int read_path(const struct config_key *key, const char *text, void *field, struct error *error)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof(host));
    AUTO_BUFFER struct buffer path = {0};
    for (const char *mark; (mark = strstr(text, "%H")); text = mark + strlen("%H"))
        buffer_printf(&path, "%.*s%s", (int)(mark - text), text, host);
    buffer_add_text(&path, text);
    if (path.size == 0 || path.size > key->max)
        return error_set(error, ERROR_PARAMS, "the path must be 1 to %u bytes long",
                         (unsigned)key->max);
    return read_text(key, buffer_text(&path), field, error);
}

int read_shared_path(const struct config_key *key, const char *text, void *field,
                     struct error *error)
{
    if ((*text && *text != '/') || strlen(text) > key->max || strstr(text, "%H"))
        return error_set(error, ERROR_PARAMS,
                         "the path must be absolute, of at most %u bytes, and without %%H, since "
                         "all nodes share it",
                         (unsigned)key->max);
    return read_text(key, text, field, error);
}

int read_budget(UNUSED const struct config_key *key, const char *text, void *field,
                struct error *error)
{
    char number[16];
    size_t n = strlen(text);
    struct budget budget = {.percent = n > 0 && text[n - 1] == '%'};
    snprintf(number, sizeof(number), "%.*s", (int)(n - budget.percent), text);
    uint64_t amount;
    if (n >= sizeof(number) || parse_count(text_trim(number), &amount) < 0 || amount < 1 ||
        amount > (budget.percent ? 100 : COUNTERS_MAX))
        return error_set(error, ERROR_PARAMS,
                         "'%.80s' is not a share from 1%% to 100%%, nor a number of counters from "
                         "1 to %d",
                         text, COUNTERS_MAX);
    budget.amount = (unsigned)amount;
    *(struct budget *)field = budget;
    return 0;
}

int read_share(UNUSED const struct config_key *key, const char *text, void *field,
               struct error *error)
{
    char *end;
    double percent = strtod(text, &end);
    bool plain = (size_t)(end - text) == strspn(text, "0123456789.");
    if (strcasecmp(text, "none") == 0)
        percent = 0;
    else if (!plain || !streq(end + strspn(end, " \t"), "%") || percent < 0.01 || percent > 100)
        return error_set(error, ERROR_PARAMS,
                         "'%.80s' is not a share of one CPU from 0.01%% to 100%%, such as 0.5%%, "
                         "nor 'none'",
                         text);
    *(double *)field = percent / 100;
    return 0;
}

int read_patterns(UNUSED const struct config_key *key, const char *text, void *field,
                  struct error *error)
{
    enum {
        PATTERNS_MAX = 64
    };
    AUTO_FREE char **patterns = calloc(1, (PATTERNS_MAX + 1) * sizeof(char *) + strlen(text) + 1);
    char *rest = memcpy(patterns + PATTERNS_MAX + 1, text, strlen(text) + 1);
    size_t n = 0;
    for (char *pattern; (pattern = strsep(&rest, ", \t"));) {
        if (!*pattern)
            continue;
        if (n == PATTERNS_MAX)
            return error_set(error, ERROR_PARAMS, "there may be %d patterns", PATTERNS_MAX);
        for (size_t end = strlen(pattern); end > 1 && pattern[end - 1] == '/';)
            pattern[--end] = '\0';
        int r = pattern_check(pattern, error);
        if (r < 0)
            return r;
        patterns[n++] = pattern;
    }
    free(*(char ***)field);
    *(char ***)field = TAKE(patterns);
    return 0;
}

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
    struct label_keys keys = {0};
    int r = 0;
    for (char *rest = copy, *word; r == 0 && (word = strsep(&rest, ", \t"));)
        r = *word ? add_key(&keys, word, error) : 0;
    if (r == 0)
        *(struct label_keys *)field = keys;
    return r;
}
