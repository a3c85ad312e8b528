#include "record/scan.h"

#include "util/text.h"

/* Any integer of this many digits fits in 63 bits. */
#define SAFE_DIGITS 18
/* The depth of the values whose members are listed. */
#define LISTED_DEPTH 1

/* The bytes that stand for themselves in a string. */
static const bool plain[256] = {[' ' ... '!'] = true, ['#' ... '['] = true, [']' ... 0x7f] = true};

static inline const char *blanks(const char *p)
{
    return __builtin_expect((unsigned char)*p > ' ', 1) ? p : scan_blanks(p);
}

static const char *multibyte(const char *p)
{
    size_t size = text_decode(p, &(uint32_t){0});
    return size > 0 ? p + size : NULL;
}

static const char *escape(struct scan *scan, const char *p)
{
    scan->unusual |= p[1] == 'u' || p[1] == '/';
    return p[1] && strchr("\"\\/bfnrtu", p[1]) ? p + 2 : NULL;
}

static inline const char *string(struct scan *scan, const char *p)
{
    for (p++; p;) {
        while (plain[(unsigned char)*p])
            p++;
        if (*p == '"')
            return p + 1;
        p = *p == '\\' ? escape(scan, p) : (unsigned char)*p < ' ' ? NULL : multibyte(p);
    }
    return NULL;
}

/* One or more. */
static inline const char *digits(const char *start)
{
    const char *p = start;
    while ((unsigned)*p - '0' <= 9)
        p++;
    return p > start ? p : NULL;
}

static inline __attribute__((always_inline)) const char *number(struct scan *scan, const char *text,
                                                                uint64_t *whole)
{
    const char *start = text + (*text == '-'), *p = start;
    uint64_t sum = 0;
    if (*p == '0')
        p++;
    else
        for (unsigned digit; (digit = (unsigned char)*p - (unsigned)'0') <= 9; p++)
            sum = sum * 10 + digit;
    if (p == start)
        return NULL;
    if (p - start > SAFE_DIGITS)
        scan->unusual = true;
    if (*p != '.' && (*p | 0x20) != 'e') {
        *whole = start == text ? sum : NOT_WHOLE;
        return p;
    }
    if (*p == '.')
        p = digits(p + 1);
    if (!p || (*p | 0x20) != 'e')
        return p;
    const char *exponent = p + 1 + (p[1] == '+' || p[1] == '-');
    p = digits(exponent);
    scan->unusual |= p && p - exponent > 2;
    return p;
}

static const char *object(struct scan *scan, const char *p, unsigned depth, bool listed);
static const char *array(struct scan *scan, const char *p, unsigned depth);

/* NOLINTBEGIN(misc-no-recursion): SCAN_DEPTH_MAX bounds it */
static inline __attribute__((always_inline)) const char *value(struct scan *scan, const char *p,
                                                               unsigned depth, uint64_t *whole)
{
    *whole = NOT_WHOLE;
    switch (*p) {
    case '"':
        return string(scan, p);
    case '{':
        return object(scan, p, depth, depth <= LISTED_DEPTH);
    case '[':
        return array(scan, p, depth);
    case 't':
        return skip_prefix(p, "true");
    case 'f':
        return skip_prefix(p, "false");
    case 'n':
        return skip_prefix(p, "null");
    default:
        return number(scan, p, whole);
    }
}

static const char *array(struct scan *scan, const char *p, unsigned depth)
{
    if (depth >= SCAN_DEPTH_MAX)
        return NULL;
    p = blanks(p + 1);
    if (*p == ']')
        return p + 1;
    while ((p = value(scan, p, depth + 1, &(uint64_t){0}))) {
        p = blanks(p);
        if (*p != ',')
            return *p == ']' ? p + 1 : NULL;
        p = blanks(p + 1);
    }
    return NULL;
}

static bool grow(struct scan *scan)
{
    size_t capacity = MAX(scan->capacity * 2, 64);
    struct member *members = reallocarray(scan->members, capacity, sizeof(*members));
    scan->failed = !members;
    if (members) {
        scan->members = members;
        scan->capacity = capacity;
    }
    return members;
}

static const char *object(struct scan *scan, const char *p, unsigned depth, bool listed)
{
    if (depth >= SCAN_DEPTH_MAX)
        return NULL;
    p = blanks(p + 1);
    if (*p == '}')
        return p + 1;
    for (;;) {
        const char *key = p, *key_end = *p == '"' ? string(scan, p) : NULL;
        if (!key_end || *(p = blanks(key_end)) != ':')
            return NULL;
        size_t at = scan->n;
        if (listed && at == scan->capacity && !grow(scan))
            return NULL;
        scan->n += listed;
        const char *start = blanks(p + 1);
        uint64_t whole;
        if (!(p = value(scan, start, depth + 1, &whole)))
            return NULL;
        if (listed)
            scan->members[at] = (struct member){{key + 1, (size_t)(key_end - key) - 2},
                                                {start, (size_t)(p - start)},
                                                whole,
                                                scan->n - at - 1};
        p = blanks(p);
        if (*p != ',')
            return *p == '}' ? p + 1 : NULL;
        p = blanks(p + 1);
    }
}
/* NOLINTEND(misc-no-recursion) */

const char *scan_object(struct scan *scan, const char *text)
{
    scan->n = 0;
    scan->unusual = false;
    return *text == '{' ? object(scan, text, 0, true) : NULL;
}

struct span scan_member(const char *text, struct span key)
{
    struct scan scan = {0};
    const char *p = scan_blanks(text);
    for (char before = '{'; *p == before; before = ',') {
        const char *name = blanks(p + 1), *name_end = *name == '"' ? string(&scan, name) : NULL;
        if (!name_end || *(p = blanks(name_end)) != ':')
            break;
        const char *start = blanks(p + 1);
        if (!(p = value(&scan, start, LISTED_DEPTH + 1, &(uint64_t){0})))
            break;
        if (span_equal((struct span){name + 1, (size_t)(name_end - name) - 2}, key))
            return (struct span){start, (size_t)(p - start)};
        p = blanks(p);
    }
    return (struct span){0};
}

void scan_free(struct scan *scan)
{
    free(scan->members);
    *scan = (struct scan){0};
}
