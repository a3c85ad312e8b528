#include "util/cpuset.h"

#include <ctype.h>
#include <fcntl.h>

#include "util/file.h"

int cpuset_next(const struct cpuset *set, int after)
{
    for (int cpu = after + 1; cpu < CPUS_MAX; cpu = (cpu / 64 + 1) * 64) {
        uint64_t rest = set->words[cpu / 64] >> (cpu % 64);
        if (rest)
            return cpu + __builtin_ctzll(rest);
    }
    return -1;
}

size_t cpuset_count(const struct cpuset *set)
{
    size_t n = 0;
    for (size_t i = 0; i < ARRAY_SIZE(set->words); i++)
        if (set->words[i]) /* most are empty, and x86-64 counts bits with a call */
            n += (size_t)__builtin_popcountll(set->words[i]);
    return n;
}

void cpuset_intersect(struct cpuset *set, const struct cpuset *other)
{
    for (size_t i = 0; i < ARRAY_SIZE(set->words); i++)
        set->words[i] &= other->words[i];
}

void cpuset_subtract(struct cpuset *set, const struct cpuset *other)
{
    for (size_t i = 0; i < ARRAY_SIZE(set->words); i++)
        set->words[i] &= ~other->words[i];
}

void cpuset_unite(struct cpuset *set, const struct cpuset *other)
{
    for (size_t i = 0; i < ARRAY_SIZE(set->words); i++)
        set->words[i] |= other->words[i];
}

int cpuset_assign(struct cpuset **copy, const struct cpuset *set)
{
    if (!set) {
        free(TAKE(*copy));
        return 0;
    }
    *copy = *copy ?: malloc(sizeof(*set));
    if (!*copy)
        return -ENOMEM;
    memmove(*copy, set, sizeof(*set));
    return 0;
}

static int take_cpu(const char **text)
{
    const char *start = *text + strspn(*text, " \t\n");
    if (!isdigit((unsigned char)*start))
        return -EINVAL;
    char *end;
    unsigned long cpu = strtoul(start, &end, 10);
    *text = end + strspn(end, " \t\n");
    return cpu < CPUS_MAX ? (int)cpu : -ERANGE;
}

/* By the word, since a request has room for thousands of ranges. */
static void add_range(struct cpuset *set, int first, int last)
{
    for (int cpu = first; cpu <= last; cpu = (cpu / 64 + 1) * 64) {
        int n = MIN(last - cpu + 1, 64 - cpu % 64);
        set->words[cpu / 64] |= UINT64_MAX >> (64 - n) << (cpu % 64);
    }
}

int cpuset_parse(const char *text, struct cpuset *set)
{
    struct cpuset parsed = {0};
    for (bool more = text[strspn(text, " \t\n")]; more; more = *text++ == ',') {
        int first = take_cpu(&text), last = first;
        if (first >= 0 && *text == '-') {
            text++;
            last = take_cpu(&text);
        }
        if (last < 0)
            return last;
        if (last < first || (*text && *text != ','))
            return -EINVAL;
        add_range(&parsed, first, last);
    }
    *set = parsed;
    return 0;
}

int cpuset_read(int dirfd, const char *path, struct cpuset *set)
{
    AUTO_BUFFER struct buffer text = {0};
    int r = file_read(dirfd, path, (size_t)CPUS_MAX * 5, &text);
    return r < 0 ? r : cpuset_parse(buffer_text(&text), set);
}

void cpuset_format(const struct cpuset *set, struct buffer *out)
{
    const char *separator = "";
    for (int first = cpuset_next(set, -1), last; first >= 0; first = cpuset_next(set, last)) {
        for (last = first; cpuset_has(set, last + 1);)
            last++;
        buffer_printf(out, "%s%d", separator, first);
        if (last > first)
            buffer_printf(out, "-%d", last);
        separator = ",";
    }
}
