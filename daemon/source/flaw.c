#include "daemon/source/flaw.h"

#include "daemon/base/numbers.h"

/* In the order of the bits. */
static const char *const names[] = {
    "attach-race", "not-permitted", "privileged-exec", "not-scheduled", "unreadable",
    "cpu-added",   "late-attach",   "not-attached",    "no-cgroup",     "restart",
    "paused",      "shared-socket", "map-full",        "lost-switches", "missed-work",
    "disturbed",   "mixed-slices",  "withdrawn",       "lost-program",  "failed-selftest",
    NULL,
};

const char *flaw_name(enum flaw flaw)
{
    return names[__builtin_ctz(flaw)];
}

json_t *flaws_describe(unsigned flaws)
{
    return bits_describe(names, flaws);
}

unsigned flaws_restore(const json_t *list)
{
    /* One from a later release still means that something is missing. */
    return bits_restore(names, list, FLAW_RESTART);
}
