#include "daemon/source/flaw.h"

/* In the order of the bits. */
static const char *const names[] = {
    "attach-race", "not-permitted", "privileged-exec", "not-scheduled", "unreadable", "cpu-added",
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
