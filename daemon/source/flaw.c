#include "daemon/source/flaw.h"

/* In the order of the bits. */
static const char *const names[] = {
    "attach-race", "not-permitted", "privileged-exec", "not-scheduled", "unreadable",
    "cpu-added",   "late-attach",   "not-attached",    "no-cgroup",     "restart",
    "paused",      "shared-socket", "map-full",        "lost-switches", "missed-work",
    "disturbed",   "mixed-slices",  "withdrawn",       "lost-program",
};

const char *flaw_name(enum flaw flaw)
{
    return names[__builtin_ctz(flaw)];
}

json_t *flaws_describe(unsigned flaws)
{
    json_t *list = json_array();
    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (flaws >> i & 1)
            json_array_append_new(list, json_string(names[i]));
    return list;
}

unsigned flaws_restore(const json_t *list)
{
    unsigned flaws = 0;
    for (size_t at = 0; at < json_array_size(list); at++) {
        size_t i = 0;
        while (i < ARRAY_SIZE(names) &&
               !streq(names[i], json_string_value(json_array_get(list, at)) ?: ""))
            i++;
        /* One from a later release still means that something is missing. */
        flaws |= i < ARRAY_SIZE(names) ? 1U << i : FLAW_RESTART;
    }
    return flaws;
}
