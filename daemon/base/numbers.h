/* Numbers, and the forms that they have in records and in the saved state. */
#pragma once

#include "util/json.h"

/* A watch starts anew once a total has passed 2^62, so a saved number beyond this is damage. */
#define NUMBER_MAX (UINT64_C(5) << 60)

/* By how much `a` is above `b`, or 0. */
static inline uint64_t excess(uint64_t a, uint64_t b)
{
    return a - MIN(a, b);
}

/* Runs of 64-bit words are written by hand: a job on a large node has thousands. Each follows a
 * comma, and loses its top bit, since JSON readers stop there. */
void numbers_add(struct buffer *out, const void *words, size_t size);
/* Moves `index` on, and returns whether the array had them all. */
bool numbers_read(const json_t *array, size_t *index, void *words, size_t size);

/* A bit mask as an array of names. `names` is in the order of the bits, and ends with NULL. */
json_t *bits_describe(const char *const *names, unsigned bits);
/* A name that is not among them sets `unknown`. */
unsigned bits_restore(const char *const *names, const json_t *array, unsigned unknown);
