/* libFuzzer's side: PROGRAM --TARGET [ITS OPTIONS]. It ignores arguments that start so.
 *
 * Most changes to the bytes of JSON only test jansson. So for those targets, most mutations parse a
 * line and change one of its values, or move whole lines. */
#include "tests/fuzz/fuzz.h"
#include "tests/unit/unit.h"

int LLVMFuzzerInitialize(const int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *one, size_t one_size, const uint8_t *other,
                                 size_t other_size, uint8_t *out, size_t room, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

static const struct target *target;

int LLVMFuzzerInitialize(const int *argc, char ***argv)
{
    target = fuzz_begin(*argc > 1 ? skip_prefix((*argv)[1], "--") ?: "" : "");
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_run(target, data, size);
    return 0;
}

struct stretch {
    size_t start;
    size_t end; /* past its newline, if it has one */
};

static struct stretch any_line(const uint8_t *data, size_t size, struct rng *rng)
{
    size_t start = rng_below(rng, size + 1), end = start;
    while (start > 0 && data[start - 1] != '\n')
        start--;
    while (end < size && data[end++] != '\n')
        continue;
    return (struct stretch){start, end};
}

/* Returns the new size, or 0 if it does not fit. */
static size_t replace(uint8_t *data, size_t size, size_t room, struct stretch old,
                      const struct buffer *new)
{
    size_t after = size - old.end, total = old.start + new->size + after;
    if (total > room)
        return 0;
    memmove(data + old.start + new->size, data + old.end, after);
    if (new->size > 0)
        memcpy(data + old.start, new->data, new->size);
    return total;
}

/* A member or an element. */
struct place {
    json_t *parent;
    const char *key;
    size_t index;
    json_t *value;
};

/* Chooses evenly among all that are below `value`. `seen` counts them. */
/* NOLINTNEXTLINE(misc-no-recursion): jansson limits the depth */
static void choose(json_t *value, struct rng *rng, size_t *seen, struct place *chosen)
{
    struct place place = {.parent = value};
    json_object_foreach(value, place.key, place.value) {
        *chosen = rng_below(rng, ++*seen) == 0 ? place : *chosen;
        choose(place.value, rng, seen, chosen);
    }
    json_array_foreach(value, place.index, place.value) {
        *chosen = rng_below(rng, ++*seen) == 0 ? place : *chosen;
        choose(place.value, rng, seen, chosen);
    }
}

static json_t *any_place(const uint8_t *data, struct stretch line, struct rng *rng,
                         struct place *place)
{
    json_t *root = json_loadb((const char *)data + line.start, line.end - line.start, 0, NULL);
    json_t *params = rng_below(rng, 8) > 0 ? json_object_get(root, "params") : NULL;
    *place = (struct place){0};
    choose(json_object_size(params) > 0 ? params : root, rng, &(size_t){0}, place);
    return root;
}

static json_t *changed_text(const char *text)
{
    char bytes[400] = {0};
    size_t n = MIN(strlen(text), sizeof(bytes) - 1);
    memcpy(bytes, text, n);
    bytes[LLVMFuzzerMutate((uint8_t *)bytes, n, MIN(n + 32, sizeof(bytes) - 1))] = '\0';
    return json_text(bytes);
}

static json_t *changed_integer(uint64_t old, struct rng *rng)
{
    uint64_t near = rng_below(rng, 3) - 1;
    uint64_t choices[] = {near,
                          old + near,
                          old * 2,
                          (UINT64_C(1) << rng_below(rng, 64)) + near,
                          rng_magnitude(rng, 63),
                          INT64_MAX};
    return json_integer((json_int_t)choices[rng_below(rng, ARRAY_SIZE(choices))]);
}

static json_t *changed(const json_t *old, struct rng *rng)
{
    static const char *const odd[] = {"null",
                                      "true",
                                      "false",
                                      "0",
                                      "-1",
                                      "9223372036854775807",
                                      "0.5",
                                      "1e308",
                                      "-1e308",
                                      "1e-320",
                                      "\"\"",
                                      "[]",
                                      "{}",
                                      "[null]",
                                      "[[]]",
                                      "{\"\":null}",
                                      "\"\\u001b[2J\\u009b\\u202e\\r\\n\"",
                                      "\"<x-raw>\\\"'&,= \\\\\"",
                                      "\"\\u4e16\\u0301%n\""};
    if (rng_below(rng, 4) > 0 && json_is_string(old))
        return changed_text(json_string_value(old));
    if (rng_below(rng, 4) > 0 && json_is_integer(old))
        return changed_integer((uint64_t)json_integer_value(old), rng);
    return json_loads(odd[rng_below(rng, ARRAY_SIZE(odd))], JSON_DECODE_ANY, NULL);
}

static void change(const struct place *place, const struct place *donor, struct rng *rng)
{
    uint64_t how = rng_below(rng, 10);
    json_auto_t *value = how < 2 ? json_deep_copy(donor->value) : changed(place->value, rng);
    json_auto_t *key = how == 2 && place->key ? changed_text(place->key) : NULL;
    if (key)
        json_object_set(place->parent, json_string_value(key), place->value);
    else if (how == 3 && place->key)
        json_object_del(place->parent, place->key);
    else if (how == 3)
        json_array_remove(place->parent, place->index);
    else if (place->key)
        json_object_set(place->parent, how == 0 && donor->key ? donor->key : place->key, value);
    else if (how == 0)
        json_array_insert(place->parent, place->index, value);
    else
        json_array_set(place->parent, place->index, value);
}

static size_t mutate_json(uint8_t *data, size_t size, size_t room, struct rng *rng)
{
    struct stretch line = any_line(data, size, rng), other = any_line(data, size, rng);
    struct place place, donor;
    json_auto_t *root = any_place(data, line, rng, &place);
    UNUSED json_auto_t *other_root = any_place(data, other, rng, &donor);
    AUTO_BUFFER struct buffer new = {0};
    uint64_t how = rng_below(rng, 12);
    if (how == 0) {
        buffer_add(&new, data + other.start, other.end - other.start);
        line.end = line.start;
    } else if (how > 1 && place.value) {
        change(&place, &donor, rng);
        json_add(&new, root);
        buffer_add_text(&new, "\n");
    } else if (how > 1) {
        return 0;
    }
    return replace(data, size, room, line, &new);
}

/* A long input is slow to run, so it gets several changes at once. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    struct rng rng = {seed};
    size_t n = 0;
    if (target->json_lines && rng_below(&rng, 8) > 0)
        for (uint64_t left = 1 + rng_below(&rng, 1 + size / 1024); left > 0; left--)
            n = mutate_json(data, n ?: size, room, &rng) ?: n;
    return n ?: LLVMFuzzerMutate(data, size, room);
}

/* Some lines of the other go in among those of the one. */
size_t LLVMFuzzerCustomCrossOver(const uint8_t *one, size_t one_size, const uint8_t *other,
                                 size_t other_size, uint8_t *out, size_t room, unsigned seed)
{
    struct rng rng = {seed};
    if (one_size > room)
        return 0;
    struct stretch at = any_line(one, one_size, &rng), a = any_line(other, other_size, &rng);
    struct stretch b = rng_below(&rng, 2) ? a : any_line(other, other_size, &rng);
    AUTO_BUFFER struct buffer new = {0};
    size_t start = MIN(a.start, b.start);
    buffer_add(&new, other + start, MAX(a.end, b.end) - start);
    memcpy(out, one, one_size);
    return replace(out, one_size, room, (struct stretch){at.start, at.start}, &new);
}
