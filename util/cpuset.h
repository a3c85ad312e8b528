/* A set of CPU numbers, in the kernel's list notation: "0-3,8". Sets have holes, so a CPU's number
 * is never an index into an array of CPUs. */
#pragma once

#include "util/buffer.h"

#define CPUS_MAX 8192

struct cpuset {
    uint64_t words[CPUS_MAX / 64];
};

#define CPUSET_FOREACH(cpu, set) \
    for (int(cpu) = cpuset_next(set, -1); (cpu) >= 0; (cpu) = cpuset_next(set, cpu))

static inline bool cpuset_has(const struct cpuset *set, int cpu)
{
    return cpu >= 0 && cpu < CPUS_MAX && (set->words[cpu / 64] >> (cpu % 64) & 1);
}

static inline void cpuset_add(struct cpuset *set, int cpu)
{
    set->words[cpu / 64] |= UINT64_C(1) << (cpu % 64);
}

static inline void cpuset_remove(struct cpuset *set, int cpu)
{
    set->words[cpu / 64] &= ~(UINT64_C(1) << (cpu % 64));
}

/* The lowest member above `after`, or -1. */
int cpuset_next(const struct cpuset *set, int after);
size_t cpuset_count(const struct cpuset *set);
void cpuset_intersect(struct cpuset *set, const struct cpuset *other);
void cpuset_unite(struct cpuset *set, const struct cpuset *other);
void cpuset_subtract(struct cpuset *set, const struct cpuset *other);
/* Replaces `*copy`, which is NULL or allocated, with a copy of `set`, which may be NULL. */
int cpuset_assign(struct cpuset **copy, const struct cpuset *set);

/* An empty text is the empty set. */
int cpuset_parse(const char *text, struct cpuset *set);
int cpuset_read(int dirfd, const char *path, struct cpuset *set);
void cpuset_format(const struct cpuset *set, struct buffer *out);
