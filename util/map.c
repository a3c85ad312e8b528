/* Open addressing with linear probing. */
#include "util/map.h"

#include <sys/random.h>

#define CAPACITY_MIN 8

static uint64_t seed[2];

__attribute__((constructor)) static void choose_seed(void)
{
    (void)!getrandom(seed, sizeof(seed), GRND_NONBLOCK);
}

static uint64_t mix(uint64_t a, uint64_t b)
{
    unsigned __int128 product = (unsigned __int128)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static uint32_t hash_of(const char *key, size_t size)
{
    uint64_t hash = seed[0] ^ size;
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, key + at, MIN(size - at, sizeof(word)));
        hash = mix(hash ^ word, UINT64_C(0x9e3779b97f4a7c15)) + seed[1];
    }
    return (uint32_t)mix(hash, UINT64_C(0xd6e8feb86659fd93));
}

/* The entry with that key, or the free one where it would go. */
static struct map_entry *find(const struct map *map, const void *key, size_t size, uint32_t hash)
{
    for (size_t at = hash;; at++) {
        struct map_entry *entry = &map->entries[at & (map->capacity - 1)];
        if (!entry->value ||
            (entry->hash == hash && entry->key_size == size && memcmp(entry->key, key, size) == 0))
            return entry;
    }
}

static int resize(struct map *map, size_t capacity)
{
    struct map resized = {array_new(capacity, sizeof(struct map_entry)), capacity, map->n};
    if (!resized.entries)
        return -ENOMEM;
    for (size_t i = 0; i < map->capacity; i++) {
        const struct map_entry *entry = &map->entries[i];
        if (entry->value)
            *find(&resized, entry->key, entry->key_size, entry->hash) = *entry;
    }
    free(map->entries);
    *map = resized;
    return 0;
}

void *map_get(const struct map *map, const void *key, size_t size)
{
    return map->n > 0 ? find(map, key, size, hash_of(key, size))->value : NULL;
}

int map_put(struct map *map, const void *key, size_t size, void *value)
{
    if (map->n >= map->capacity / 4 * 3 && resize(map, MAX(map->capacity * 2, CAPACITY_MIN)) < 0)
        return -ENOMEM;
    uint32_t hash = hash_of(key, size);
    struct map_entry *entry = find(map, key, size, hash);
    map->n += !entry->value;
    *entry = (struct map_entry){key, value, (uint32_t)size, hash};
    return 0;
}

void *map_remove(struct map *map, const void *key, size_t size)
{
    struct map_entry *entry = map->n > 0 ? find(map, key, size, hash_of(key, size)) : NULL;
    void *value = entry ? entry->value : NULL;
    if (!value)
        return NULL;
    /* Later entries move up, unless that would put them before their own place. */
    size_t mask = map->capacity - 1, hole = (size_t)(entry - map->entries);
    for (size_t at = (hole + 1) & mask; map->entries[at].value; at = (at + 1) & mask) {
        if (((at - map->entries[at].hash) & mask) < ((at - hole) & mask))
            continue;
        map->entries[hole] = map->entries[at];
        hole = at;
    }
    map->entries[hole].value = NULL;
    if (--map->n == 0)
        map_free(map, NULL);
    else if (map->capacity > CAPACITY_MIN && map->n < map->capacity / 8)
        resize(map, map->capacity / 2);
    return value;
}

void *map_next(const struct map *map, size_t *at)
{
    void *value = NULL;
    while (!value && *at < map->capacity)
        value = map->entries[(*at)++].value;
    return value;
}

void map_free(struct map *map, void (*free_value)(void *value))
{
    struct map old = *map;
    *map = (struct map){0};
    void *value;
    if (free_value)
        MAP_FOREACH(value, &old)
            free_value(value);
    free(old.entries);
}
