#include "client/lib/regions/names.h"

#define BUCKETS ((size_t)2 * REGIONS_MAX)

static struct {
    _Atomic size_t n;
    char *texts[REGIONS_MAX];
    bool wall_only[REGIONS_MAX];
    _Atomic uint16_t buckets[BUCKETS]; /* a number plus 1, or 0 */
} names;

size_t region_names_count(void)
{
    return names.n;
}

const char *region_names_text(size_t region)
{
    return names.texts[region];
}

bool region_names_is_wall_only(size_t region)
{
    return names.wall_only[region];
}

/* Where the name is, or else where it would go. */
static int probe(const char *name, size_t *bucket)
{
    size_t hash = 0;
    for (const char *c = name; *c; c++)
        hash = hash * 31 + (unsigned char)*c;
    for (*bucket = hash % BUCKETS;; *bucket = (*bucket + 1) % BUCKETS) {
        int entry = names.buckets[*bucket];
        if (entry == 0)
            return -ENOENT;
        if (streq(names.texts[entry - 1], name))
            return entry - 1;
    }
}

int region_names_find(const char *name)
{
    size_t bucket;
    return probe(name, &bucket);
}

int region_names_add(const char *name, bool wall_only)
{
    size_t region = names.n, bucket;
    if (region == REGIONS_MAX)
        return -ENOSPC;
    names.texts[region] = strdup(name);
    if (!names.texts[region])
        return -ENOMEM;
    names.wall_only[region] = wall_only;
    names.n = region + 1;
    probe(name, &bucket);
    names.buckets[bucket] = (uint16_t)(region + 1);
    return (int)region;
}
