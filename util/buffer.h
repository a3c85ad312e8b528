/* A growable run of bytes. All zeros is an empty buffer.
 *
 * A failed allocation sets `failed` and drops that append, so a caller can append many times and
 * check once. Clearing keeps the memory: a buffer in steady use allocates nothing. */
#pragma once

#include "util/macro.h"

struct buffer {
    char *data;
    size_t size;
    size_t capacity;
    bool failed;
};

#define AUTO_BUFFER CLEANUP(buffer_free)

void buffer_free(struct buffer *buffer);
char *buffer_grow(struct buffer *buffer, size_t more);

/* Returns room for `more` bytes past the end, or NULL. Add what was used to `size`. */
static inline char *buffer_reserve(struct buffer *buffer, size_t more)
{
    if (buffer->capacity - buffer->size > more)
        return buffer->data + buffer->size;
    return buffer_grow(buffer, more);
}

static inline void buffer_add(struct buffer *buffer, const void *bytes, size_t n)
{
    char *end = buffer_reserve(buffer, n);
    if (!end || n == 0)
        return;
    memcpy(end, bytes, n);
    buffer->size += n;
}

static inline void buffer_add_text(struct buffer *buffer, const char *text)
{
    buffer_add(buffer, text, strlen(text));
}

static inline void buffer_clear(struct buffer *buffer)
{
    buffer->size = 0;
    buffer->failed = false;
}

void buffer_add_u64(struct buffer *buffer, uint64_t value);
void buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF(2, 3);
/* Drops the first n bytes. */
void buffer_consume(struct buffer *buffer, size_t n);
/* The contents as a C string, valid until the next append; "" if nothing could be allocated. */
const char *buffer_text(struct buffer *buffer);

#define U64_DIGITS_MAX 20
/* Writes the decimal digits, with no terminator, and returns their end. */
char *put_u64(char *out, uint64_t value);
