#include "tests/unit/unit.h"

json_t *json_literal(const char *text)
{
    AUTO_FREE char *copy = strdup(text);
    require(copy);
    for (char *quote = copy; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_t *value = json_loads(copy, JSON_REJECT_DUPLICATES, NULL);
    require(value);
    return value;
}

bool has_fields(const json_t *actual, const char *expected)
{
    json_auto_t *wanted = json_literal(expected);
    const char *key;
    json_t *value;
    json_object_foreach(wanted, key, value) {
        if (json_equal(json_object_get(actual, key), value))
            continue;
        AUTO_FREE char *text = json_dumps(actual, JSON_COMPACT);
        print_error("\"%s\" differs\nexpected %s\n     got %s\n", key, expected, text ?: "nothing");
        return false;
    }
    return true;
}

/* The high halves of two steps of a linear congruential generator: its low bits are poor. */
uint64_t rng_next(struct rng *rng)
{
    uint64_t value = 0;
    for (int half = 0; half < 2; half++) {
        rng->seed = rng->seed * UINT64_C(6364136223846793005) + 1;
        value = value << 32 | rng->seed >> 32;
    }
    return value;
}

uint64_t rng_below(struct rng *rng, uint64_t limit)
{
    return rng_next(rng) % limit;
}

uint64_t rng_magnitude(struct rng *rng, unsigned bits)
{
    uint64_t shift = 63 - rng_below(rng, bits);
    return rng_next(rng) >> shift;
}
