/* For tables of names. Names that are made to collide cost only the walk that a list would. */
#pragma once

#include <stdint.h>

/* FNV-1a. */
static inline uint32_t name_hash(const char *name)
{
    uint32_t hash = 2166136261U;
    for (; *name; name++)
        hash = (hash ^ (unsigned char)*name) * 16777619U;
    return hash;
}
