#include "client/cmd/run_memory.h"

#define NEEDED "memory.needed_bytes"
#define SLACK_BYTES (4 << 20)

/* Leaves no empty list behind. */
static void unlist(json_t *summary, const char *key)
{
    json_t *names = json_object_get(summary, key);
    for (size_t i = json_array_size(names); i-- > 0;)
        if (streq(json_string_value(json_array_get(names, i)) ?: "", NEEDED))
            json_array_remove(names, i);
    if (json_array_size(names) == 0)
        json_object_del(summary, key);
}

void run_memory_refine(json_t *summary, const struct rusage *usage)
{
    const json_t *facts = json_object_get(summary, "memory");
    json_t *measured = json_object_get(summary, "measured");
    if (!json_object_get(facts, "mapped_bytes") || !json_object_get(measured, NEEDED))
        return;
    /* The largest process's peak has its mapped files in it, which take fewer faults than pages. */
    uint64_t peak = (uint64_t)usage->ru_maxrss << 10;
    uint64_t faults = (uint64_t)(usage->ru_minflt + usage->ru_majflt);
    uint64_t faulted = faults * (uint64_t)getpagesize() + json_get_u64(facts, "huge_bytes");
    peak = MIN(peak - MIN(json_get_u64(facts, "mapped_bytes"), peak), faulted);
    peak = MAX(peak, json_get_u64(measured, NEEDED));
    if (peak == 0)
        return;
    json_object_set_new(measured, NEEDED, json_u64(peak));
    json_object_del(json_object_get(summary, "unmeasured"), NEEDED);
    /* Several processes may have held all of that at one moment between two looks. */
    bool may_be_more =
        faults > json_get_u64(facts, "faults") && faulted > peak + MAX(peak / 20, SLACK_BYTES);
    if (!may_be_more && !json_get_bool(facts, "sharing_unknown"))
        unlist(summary, "measured_at_least");
    unlist(summary, "measured_estimates");
    if (!json_object_get(summary, "measured_estimates"))
        json_object_set_new(summary, "measured_estimates", json_array());
    json_array_append_new(json_object_get(summary, "measured_estimates"), json_string(NEEDED));
}
