/* Decimal numbers for the hot path. All eight digits of a group are worked out in one word, since a
 * loop over digits spends its time on divisions that wait for each other and on branches that
 * cannot be predicted. */
#pragma once

#include <endian.h>

#include "util/buffer.h"

#define DIGITS_GROUP UINT64_C(100000000)
#define DIGITS_ZEROS UINT64_C(0x3030303030303030)

/* A byte for each digit of a value below DIGITS_GROUP, with the first digit lowest. */
static inline uint64_t digits_spread(uint64_t value)
{
    uint64_t fours = value / 10000 | value % 10000 << 32;
    uint64_t hundreds = (fours * 10486 >> 20) & UINT64_C(0x0000007f0000007f);
    uint64_t twos = hundreds | (fours - hundreds * 100) << 16;
    uint64_t tens = (twos * 103 >> 10) & UINT64_C(0x000f000f000f000f);
    return tens | (twos - tens * 10) << 8;
}

static inline char *digits_store(char *out, uint64_t digits, size_t n)
{
    uint64_t text = htole64(digits | DIGITS_ZEROS);
    memcpy(out, &text, sizeof(text));
    return out + n;
}

/* As put_u64(), but it may overwrite any of the U64_DIGITS_MAX bytes from `out`. */
static inline char *digits_put(char *out, uint64_t value)
{
    if (value < 10)
        return digits_store(out, value, 1);
    if (value >= DIGITS_GROUP * DIGITS_GROUP)
        return put_u64(out, value);
    bool long_one = value >= DIGITS_GROUP;
    uint64_t first = digits_spread(long_one ? value / DIGITS_GROUP : value);
    size_t zeros = (size_t)__builtin_ctzll(first | UINT64_C(1) << 56) / 8;
    out = digits_store(out, first >> 8 * zeros, 8 - zeros);
    return long_one ? digits_store(out, digits_spread(value % DIGITS_GROUP), 8) : out;
}

/* The latest number, for one that many records in a row have in common. Starts zeroed. */
struct digits_memo {
    uint64_t value;
    size_t size;
    char text[U64_DIGITS_MAX];
};

static inline char *digits_put_again(char *out, uint64_t value, struct digits_memo *memo)
{
    if (value != memo->value || memo->size == 0) {
        memo->value = value;
        memo->size = (size_t)(digits_put(memo->text, value) - memo->text);
    }
    memcpy(out, memo->text, sizeof(memo->text));
    return out + memo->size;
}
