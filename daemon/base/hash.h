/* A hash that is the same in every run, for what is saved. Tables use util/map.h. */
#pragma once

#include <stdint.h>
#include <string.h>

/* FNV-1a. The saved state holds these, so it cannot change. */
static inline uint32_t bytes_hash(const char *bytes, size_t size)
{
    uint32_t hash = 2166136261U;
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ (unsigned char)bytes[i]) * 16777619U;
    return hash;
}

static inline uint32_t name_hash(const char *name)
{
    return bytes_hash(name, strlen(name));
}
