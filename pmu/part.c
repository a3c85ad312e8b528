#include "pmu/part.h"

#include <linux/perf_event.h>

#include "pmu/group.h"

void part_free(struct part *part)
{
    free(part->counters);
    free(part->groups);
    free(part->counter_of);
    free(part->cpus);
    pmus_free(&part->boxes);
    *part = (struct part){0};
}

int part_find(const struct part *part, const struct event_code *code)
{
    for (size_t i = 0; i < part->n_counters; i++)
        if (event_code_equal(&part->counters[i], code))
            return (int)i;
    return -1;
}

size_t part_group_of(const struct part *part, size_t counter)
{
    size_t g = 0;
    while (counter >= part->groups[g].first + part->groups[g].n)
        g++;
    return g;
}

/* Of boxes, only Intel's and AMD's have registers that a program can write. Software events beside
 * hardware ones are triggers. */
struct bound part_bound(const struct part *part, size_t counter)
{
    const struct event_code *code = &part->counters[counter];
    if (part_is_uncore(part)) {
        const char *name = part->boxes.items->name;
        bool writable = skip_prefix(name, "uncore_") || skip_prefix(name, "amd_");
        return (struct bound){writable ? BOUND_BOX : 0, false};
    }
    if (part->groups[part_group_of(part, counter)].kind != GROUP_CORE ||
        code->type == PERF_TYPE_SOFTWARE)
        return (struct bound){0};
    if (code->type == PERF_TYPE_HARDWARE && (uint32_t)code->config == PERF_COUNT_HW_CPU_CYCLES)
        return (struct bound){BOUND_CYCLES, code->mode == MODE_ALL};
    if (code->type == PERF_TYPE_HARDWARE && (uint32_t)code->config == PERF_COUNT_HW_INSTRUCTIONS)
        return (struct bound){BOUND_INSTRUCTIONS, code->mode == MODE_ALL};
    return (struct bound){BOUND_CORE, false};
}

bool part_covers(const struct part *part, const struct part *other)
{
    if (part == other)
        return true;
    if (!pmus_equal(&part->boxes, &other->boxes) ||
        (part_has(other, GROUP_CORE) && part->core != other->core))
        return false;
    for (size_t i = 0; i < other->n_counters; i++)
        if (part_find(part, &other->counters[i]) < 0 &&
            !event_code_equal(&other->counters[i], &clock_code))
            return false;
    return true;
}

bool part_serves(const struct part *part, const struct part *other)
{
    if (!part_covers(part, other))
        return false;
    for (const struct part_group *g = other->groups; g < other->groups + other->n_groups; g++) {
        const struct event_code *codes = &other->counters[g->first];
        for (size_t i = 1; g->kind != GROUP_SOFTWARE && i < g->n; i++)
            if (part_group_of(part, (size_t)part_find(part, &codes[i])) !=
                part_group_of(part, (size_t)part_find(part, &codes[0])))
                return false;
    }
    return true;
}

bool part_has(const struct part *part, enum group_kind kind)
{
    for (size_t g = 0; g < part->n_groups; g++)
        if (part->groups[g].kind == kind)
            return true;
    return false;
}
