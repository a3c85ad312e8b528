/* What every unit test includes: cmocka, a few assertions, and repeatable random numbers. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "util/json.h"

#define TEST(name) static void name(UNUSED void **state)

/* Ends the test in a way that the compiler and the analyzer can see. */
#define require(condition)              \
    do {                                \
        if (!(condition)) {             \
            fail_msg("%s", #condition); \
            abort();                    \
        }                               \
    } while (0)

#define assert_ok(call) require((call) == 0)

#define assert_contains(text, part)                          \
    do {                                                     \
        if (!strstr(text, part))                             \
            fail_msg("\"%s\" lacks \"%s\"", (text), (part)); \
    } while (0)

/* Every member of the object `expected` must be in `actual`, and equal. It is JSON text with
 * apostrophes for quotes. */
#define assert_fields(actual, expected) assert_true(has_fields(actual, expected))
bool has_fields(const json_t *actual, const char *expected);
/* From JSON text with apostrophes for quotes. */
json_t *json_literal(const char *text);

/* Each test seeds its own, so that a failure repeats. */
struct rng {
    uint64_t seed;
};

uint64_t rng_next(struct rng *rng);
uint64_t rng_below(struct rng *rng, uint64_t limit);
/* Every bit length is as likely as any other, up to `bits`. */
uint64_t rng_magnitude(struct rng *rng, unsigned bits);
