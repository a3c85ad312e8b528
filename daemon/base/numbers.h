/* Runs of 64-bit words in the saved state, written by hand: a job on a large node has thousands. */
#pragma once

#include "util/json.h"

/* A watch starts anew once a total has passed 2^62, so a saved number beyond this is damage. */
#define NUMBER_MAX (UINT64_C(5) << 60)

/* Each follows a comma, and loses its top bit, since JSON readers stop there. */
void numbers_add(struct buffer *out, const void *words, size_t size);
/* Moves `index` on, and returns whether the array had them all. */
bool numbers_read(const json_t *array, size_t *index, void *words, size_t size);
