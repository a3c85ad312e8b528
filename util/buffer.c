#include "util/buffer.h"

#include <stdarg.h>
#include <stdio.h>

void buffer_free(struct buffer *buffer)
{
    free(buffer->data);
    *buffer = (struct buffer){0};
}

char *buffer_grow(struct buffer *buffer, size_t more)
{
    /* One byte stays spare for buffer_text()'s terminator. */
    size_t capacity = MAX(buffer->capacity * 2, buffer->size + more + 1);
    capacity = MAX(capacity, 128);
    char *data = realloc(buffer->data, capacity);
    if (!data) {
        buffer->failed = true;
        return NULL;
    }
    buffer->data = data;
    buffer->capacity = capacity;
    return data + buffer->size;
}

/* Each division waits for the last, so there is one for four digits. */
char *put_u64(char *out, uint64_t value)
{
    size_t n = 1;
    for (uint64_t limit = 10; n < U64_DIGITS_MAX && value >= limit; limit *= 10)
        n++;
    char *at = out + n;
    for (; value >= 10000; value /= 10000) {
        unsigned high = (unsigned)(value % 10000) / 100, low = (unsigned)(value % 10000) % 100;
        *--at = (char)('0' + low % 10);
        *--at = (char)('0' + low / 10);
        *--at = (char)('0' + high % 10);
        *--at = (char)('0' + high / 10);
    }
    for (; at > out; value /= 10)
        *--at = (char)('0' + value % 10);
    return out + n;
}

void buffer_add_u64(struct buffer *buffer, uint64_t value)
{
    char *end = buffer_reserve(buffer, U64_DIGITS_MAX);
    if (end)
        buffer->size += (size_t)(put_u64(end, value) - end);
}

void buffer_printf(struct buffer *buffer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int n = vsnprintf(NULL, 0, format, args);
    va_end(args);

    char *end = n > 0 ? buffer_reserve(buffer, (size_t)n) : NULL;
    if (!end)
        return;
    va_start(args, format);
    vsnprintf(end, (size_t)n + 1, format, args);
    va_end(args);
    buffer->size += (size_t)n;
}

void buffer_consume(struct buffer *buffer, size_t n)
{
    buffer->size -= n;
    if (n > 0 && buffer->size > 0)
        memmove(buffer->data, buffer->data + n, buffer->size);
}

const char *buffer_text(struct buffer *buffer)
{
    char *end = buffer_reserve(buffer, 0);
    if (!end)
        return "";
    *end = '\0';
    return buffer->data;
}
