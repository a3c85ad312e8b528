#include "daemon/base/numbers.h"

#include "util/digits.h"

void numbers_add(struct buffer *out, const void *words, size_t size)
{
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t word;
        memcpy(&word, (const char *)words + at, sizeof(word));
        char *end = buffer_reserve(out, 1 + U64_DIGITS_MAX);
        *end = ',';
        out->size = (size_t)(digits_put(end + 1, word & INT64_MAX) - out->data);
    }
}

bool numbers_read(const json_t *array, size_t *index, void *words, size_t size)
{
    bool possible = true;
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t word = (uint64_t)json_at(array, (*index)++);
        memcpy((char *)words + at, &word, sizeof(word));
        possible &= word <= NUMBER_MAX;
    }
    return possible && *index <= json_array_size(array);
}

json_t *bits_describe(const char *const *names, unsigned bits)
{
    json_t *array = json_array();
    for (size_t i = 0; names[i]; i++)
        if (bits >> i & 1)
            json_array_append_new(array, json_string(names[i]));
    return array;
}

unsigned bits_restore(const char *const *names, const json_t *array, unsigned unknown)
{
    unsigned bits = 0;
    for (size_t at = 0; at < json_array_size(array); at++) {
        size_t i = 0;
        while (names[i] && !streq(names[i], json_string_value(json_array_get(array, at)) ?: ""))
            i++;
        bits |= names[i] ? 1U << i : unknown;
    }
    return bits;
}
