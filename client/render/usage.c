#include "client/render/usage.h"

static bool lists(const json_t *summary, const char *key, const char *word)
{
    return json_has_text(json_object_get(summary, key), word);
}

bool usage_has_reason(const json_t *summary, const char *reason)
{
    return lists(summary, "incomplete", reason);
}

const char *measured_mark(const json_t *summary, const char *name)
{
    return lists(summary, "measured_estimates", name)  ? "~"
           : lists(summary, "measured_at_least", name) ? ">="
                                                       : "";
}

static bool has_box(const json_t *event)
{
    return !skip_prefix(json_get_string(event, "pmu") ?: "cpu", "cpu");
}

/* A reason that is not known here may cost any event its counts. */
static bool shortens(const char *reason, const json_t *event)
{
    if (streq(reason, "shared-socket"))
        return has_box(event);
    if (streq(reason, "paused") || streq(reason, "not-scheduled") || streq(reason, "disturbed"))
        return json_object_get(event, "group") || json_object_get(event, "pmu");
    return true;
}

/* With `made_up`, the reasons whose CPU time is in missed_cpu_ns do not count. */
static bool is_short(const json_t *summary, const json_t *event, bool made_up)
{
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(summary, "incomplete"), i, item) {
        const char *reason = json_string_value(item) ?: "";
        bool measured = streq(reason, "late-attach") || streq(reason, "missed-work");
        if (shortens(reason, event) && !(made_up && measured))
            return true;
    }
    return false;
}

bool usage_is_short(const json_t *summary, const json_t *event)
{
    return is_short(summary, event, false);
}

static const json_t *find_clock(const json_t *summary, const char *clock)
{
    const json_t *totals = json_object_get(summary, "totals"), *event;
    size_t i;
    json_array_foreach(json_object_get(summary, "events"), i, event) {
        const char *name = json_get_text(event, "name"), *rest = skip_prefix(name, clock);
        if (rest && (!*rest || *rest == ':') && streq(json_get_text(event, "mode"), "all") &&
            json_is_integer(json_object_get(totals, name)))
            return event;
    }
    return NULL;
}

struct cpu_time usage_cpu_time(const json_t *summary)
{
    const json_t *usage = json_object_get(summary, "usage");
    bool exact = json_get_bool(usage, "exact");
    struct cpu_time accounted = {json_get_u64(usage, "cpu_ns"), .at_least = !exact,
                                 .from_usage = true};
    /* Older summaries have an inexact 0 where nothing was read. */
    accounted.known =
        accounted.ns > 0 || (exact && json_is_integer(json_object_get(usage, "cpu_ns")));

    /* For the system a clock runs on idle CPUs too. */
    const json_t *clock = find_clock(summary, "task-clock") ?: find_clock(summary, "cpu-clock");
    if (!clock || json_get_bool(summary, "system"))
        return accounted;
    uint64_t missed_ns = json_get_u64(summary, "missed_cpu_ns");
    /* What a pid watch has missed is itself a lower bound. */
    bool made_up = missed_ns > 0 && !json_object_get(summary, "pid");
    struct cpu_time counted = {
        .ns = json_get_u64(json_object_get(summary, "totals"), json_get_text(clock, "name")) +
              missed_ns,
        .known = true,
        .at_least = is_short(summary, clock, made_up) || json_object_get(summary, "counted_cpus"),
    };
    return counted.at_least && accounted.known && accounted.ns > counted.ns ? accounted : counted;
}

size_t usage_cpus_given(const json_t *summary)
{
    struct cpuset cpus;
    uint64_t allocated = json_get_u64(json_object_get(summary, "allocated"), "cpus");
    if (allocated > 0 || !json_get_bool(summary, "confined"))
        return allocated;
    return cpuset_parse(json_get_text(summary, "cpus"), &cpus) < 0 ? 0 : cpuset_count(&cpus);
}

uint64_t usage_active_ns(const json_t *summary)
{
    uint64_t elapsed_ns = json_get_u64(summary, "elapsed_ns");
    uint64_t held_ns = json_get_u64(summary, "waiting_ns") + json_get_u64(summary, "suspended_ns");
    return elapsed_ns - MIN(held_ns, elapsed_ns);
}

bool usage_has_length(const json_t *summary)
{
    return json_get_u64(summary, "elapsed_ns") > 0 || !usage_has_reason(summary, "not-attached");
}
