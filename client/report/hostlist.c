#include "client/report/hostlist.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>

#define DIGITS_MAX 9

static const char *read_number(const char *text, unsigned long *number)
{
    char *end;
    *number = strtoul(text, &end, 10);
    return isdigit((unsigned char)*text) && end - text <= DIGITS_MAX ? end : NULL;
}

/* Adds each name that starts with the first `size` bytes of `name` and goes on as `rest` says.
 * Returns the end of that item of the list, or NULL. */
/* NOLINTNEXTLINE(misc-no-recursion): each level makes the name longer, and that is limited */
static const char *expand(char *name, size_t size, const char *rest, json_t *names)
{
    size_t plain = strcspn(rest, "[,");
    if (size + plain > NAME_MAX || json_array_size(names) == HOSTLIST_MAX)
        return NULL;
    *(char *)mempcpy(name + size, rest, plain) = '\0';
    size += plain;
    rest += plain;
    if (*rest != '[')
        return json_array_append_new(names, json_text(name)) == 0 ? rest : NULL;
    const char *close = strchr(rest, ']'), *end = NULL;
    while (close && rest < close) {
        unsigned long first, last;
        const char *after = read_number(++rest, &first);
        int width = after ? (int)(after - rest) : 0;
        last = first;
        rest = after && *after == '-' ? read_number(after + 1, &last) : after;
        if (!rest || last < first || (*rest != ',' && *rest != ']'))
            return NULL;
        for (; first <= last; first++) {
            int n = snprintf(name + size, DIGITS_MAX + 1, "%0*lu", width, first);
            if (!(end = expand(name, size + (size_t)n, close + 1, names)))
                return NULL;
        }
    }
    return end;
}

json_t *hostlist_expand(const char *list)
{
    json_auto_t *names = json_array();
    char name[NAME_MAX + DIGITS_MAX + 1];
    while (list && *list)
        if ((list = expand(name, 0, list, names)) && *list)
            list++;
    return list ? TAKE(names) : NULL;
}
