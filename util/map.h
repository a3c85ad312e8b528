/* A hash table from keys of any bytes to pointers. All zeros is an empty map.
 *
 * It borrows each key, which usually lies within its value. The hash differs from run to run, so
 * nobody can choose keys that collide, and the order of a walk must not show in any output. */
#pragma once

#include "util/macro.h"

struct map_entry {
    const void *key;
    void *value; /* NULL if the entry is free */
    uint32_t key_size;
    uint32_t hash;
};

struct map {
    struct map_entry *entries;
    size_t capacity; /* 0 or a power of two */
    size_t n;
};

/* Each gives the two arguments for a key: a string, or an object with no padding. */
#define TEXT_KEY(text) (text), strlen(text)
#define OBJECT_KEY(object) &(object), sizeof(object)

/* `value` is a variable. The body must not add to the map or remove from it. */
#define MAP_FOREACH(value, map) for (size_t value##_at = 0; ((value) = map_next(map, &value##_at));)

/* NULL if there is none. */
void *map_get(const struct map *map, const void *key, size_t size);
/* Replaces any entry with that key. `value` is not NULL. */
int map_put(struct map *map, const void *key, size_t size, void *value);
/* Returns the value that it had, or NULL. A map that this leaves empty holds no memory. */
void *map_remove(struct map *map, const void *key, size_t size);
void *map_next(const struct map *map, size_t *at);
/* Calls `free_value`, unless that is NULL, on each value, and leaves the map empty. */
void map_free(struct map *map, void (*free_value)(void *value));
