/* Events spelled with numbers: raw core codes (r00c4, or 00c4) and breakpoints (mem:0x404028/8:w).
 */
#include <ctype.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>

#include "pmu/family.h"

bool raw_counts_sibling(UNUSED uint64_t config)
{
#if defined(__x86_64__)
    return config >> 21 & 1; /* Intel's AnyThread bit */
#else
    return false;
#endif
}

static int parse_digits(const char *name, const char *digits, struct event *event,
                        struct error *error)
{
    if (!digits || !*digits || digits[strspn(digits, "0123456789abcdefABCDEF")])
        return 0;
    if (strlen(digits) > 16)
        return error_set(error, ERROR_EVENT, "raw event '%s' has more than 16 hex digits", name);
    event->kind = EVENT_HARDWARE;
    event->code.type = PERF_TYPE_RAW;
    event->code.config = strtoull(digits, NULL, 16);
    event->beyond_core = raw_counts_sibling(event->code.config);
    return 1;
}

static int parse_raw(const char *name, struct event *event, struct error *error)
{
    return parse_digits(name, skip_prefix(name, "r0x") ?: skip_prefix(name, "r"), event, error);
}

const struct event_family raw_family = {parse_raw, NULL};

/* K-LEB's: a unit mask and an event, two digits each. A word such as "face" is a mistake. */
static int parse_hex(const char *name, struct event *event, struct error *error)
{
    bool bare = strlen(name) == 4 && strpbrk(name, "0123456789");
    return parse_digits(name, skip_prefix(name, "0x") ?: bare ? name : NULL, event, error);
}

const struct event_family hex_family = {parse_hex, NULL};

static bool take_number(const char **text, uint64_t *number)
{
    char *end;
    errno = 0;
    *number = strtoull(*text, &end, skip_prefix(*text, "0x") ? 16 : 10);
    bool valid = isdigit((unsigned char)**text) && errno == 0;
    *text = end;
    return valid;
}

static uint32_t parse_access(const char *text)
{
    if (!*text || streq(text, ":rw") || streq(text, ":wr"))
        return HW_BREAKPOINT_RW;
    if (streq(text, ":r"))
        return HW_BREAKPOINT_R;
    if (streq(text, ":w"))
        return HW_BREAKPOINT_W;
    return streq(text, ":x") ? HW_BREAKPOINT_X : HW_BREAKPOINT_EMPTY;
}

static int parse_breakpoint(const char *name, struct event *event, struct error *error)
{
    const char *rest = skip_prefix(name, "mem:");
    if (!rest)
        return 0;
    uint64_t address, length = 0;
    bool valid = take_number(&rest, &address);
    if (valid && *rest == '/') {
        rest++;
        valid = take_number(&rest, &length) && length <= 8 && __builtin_popcountll(length) == 1;
    }
    uint32_t access = parse_access(rest);
    if (!valid || access == HW_BREAKPOINT_EMPTY)
        return error_set(error, ERROR_EVENT,
                         "bad breakpoint '%s'; write mem:ADDRESS[/1|2|4|8][:r|w|rw|x], "
                         "as in mem:0x404028:w",
                         name);
    if (length == 0)
        length = access == HW_BREAKPOINT_X ? sizeof(long) : HW_BREAKPOINT_LEN_4;
    if (access != HW_BREAKPOINT_X && address % length)
        return error_set(error, ERROR_EVENT,
                         "the address in '%s' is not a multiple of its length, %u; "
                         "give a shorter length, as in mem:ADDRESS/1:w",
                         name, (unsigned)length);

    event->kind = EVENT_BREAKPOINT;
    event->code.type = PERF_TYPE_BREAKPOINT;
    event->code.breakpoint_type = access;
    event->code.config1 = address;
    event->code.config2 = length;
    return 1;
}

const struct event_family breakpoint_family = {parse_breakpoint, NULL};
