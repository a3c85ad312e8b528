/* Checks a line of JSON and finds its members without building anything, which is where the time
 * of a parser would go. It never takes what jansson would refuse, unless it says `unusual`.
 *
 * The text must be followed, sooner or later, by a newline or a NUL. Nothing is read past that. */
#pragma once

#include "util/buffer.h"

#define SCAN_DEPTH_MAX 64
#define NOT_WHOLE UINT64_MAX

/* A stretch of the text. `text` is NULL for a member that is absent. */
struct span {
    const char *text;
    size_t size;
};

#define SPAN(literal) ((struct span){literal, sizeof(literal) - 1})

static inline struct span span_of_text(const char *text)
{
    return (struct span){text, strlen(text)};
}

static inline bool span_equal(struct span a, struct span b)
{
    return a.size == b.size && a.text && memcmp(a.text, b.text, a.size) == 0;
}

/* A string's text without its quotes, and still escaped. Absent if the value is no string. */
static inline struct span span_unquote(struct span value)
{
    return value.text && *value.text == '"' ? (struct span){value.text + 1, value.size - 2}
                                            : (struct span){0};
}

/* False unless the value is a whole number, and not negative. */
static inline bool span_u64(struct span value, uint64_t *number)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < value.size; i++) {
        unsigned digit = (unsigned)value.text[i] - '0';
        if (digit > 9)
            return false;
        sum = sum * 10 + digit;
    }
    *number = sum;
    return value.size > 0;
}

struct member {
    struct span key; /* without its quotes */
    struct span value;
    uint64_t number; /* if the value is a whole number, and not negative; or else NOT_WHOLE */
    size_t n_inner;  /* if the value is an object, its members; they follow this one */
};

/* All zeros to begin with. */
struct scan {
    /* Those of the object, and of the objects that are its values. */
    struct member *members;
    size_t n;
    size_t capacity;
    /* It has a \u or \/ escape, or a number that may be out of range. Where there is none, equal
     * strings are spelled alike, and as jansson writes them. */
    bool unusual;
    bool failed; /* for want of memory */
};

#define MEMBER_FOREACH(m, scan)                                                         \
    for (const struct member *(m) = (scan)->members; (m) < (scan)->members + (scan)->n; \
         (m) += 1 + (m)->n_inner)
#define INNER_FOREACH(m, outer) \
    for (const struct member *(m) = (outer) + 1; (m) <= (outer) + (outer)->n_inner; (m)++)

/* Returns the end of the object that starts at `text`, or NULL if none does. */
const char *scan_object(struct scan *scan, const char *text);
/* The value of one member of the object there, or an absent span. It reads no further than that
 * member, and allocates nothing. */
struct span scan_member(const char *text, struct span key);
void scan_free(struct scan *scan);

static inline struct span scan_text(const char *text, struct span key)
{
    return span_unquote(scan_member(text, key));
}

static inline const char *scan_blanks(const char *text)
{
    while (*text == ' ' || *text == '\t' || *text == '\r')
        text++;
    return text;
}
