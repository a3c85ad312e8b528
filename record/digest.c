#include "record/digest.h"

#include "record/record.h"

void digest_free(struct digest *digest)
{
    json_decref(digest->header);
    json_decref(digest->totals);
    json_decref(digest->missed_ns);
    json_decref(digest->span_ns);
    json_decref(digest->reasons);
    *digest = (struct digest){0};
}

static void add_real(json_t *sums, const char *name, double more)
{
    json_object_set_new(sums, name, json_real(json_real_value(json_object_get(sums, name)) + more));
}

static void add_counts(struct digest *digest, json_t *counts, const json_t *coverage, uint64_t ns)
{
    const char *name;
    json_t *count;
    json_object_foreach(counts, name, count) {
        const json_t *part = json_object_get(coverage, name);
        if (part)
            add_real(digest->missed_ns, name, (1 - json_number_value(part)) * (double)ns);
        if (part || json_is_integer(count))
            add_real(digest->span_ns, name, (double)ns);
        if (json_is_integer(count))
            json_object_set_new(
                digest->totals, name,
                json_u64(json_get_u64(digest->totals, name) + json_get_u64(counts, name)));
    }
}

void digest_add_count(struct digest *digest, const char *event, uint64_t count, uint64_t span_ns)
{
    add_real(digest->span_ns, event, (double)span_ns);
    json_object_set_new(digest->totals, event,
                        json_u64(json_get_u64(digest->totals, event) + count));
}

static void start(struct digest *digest, const json_t *header)
{
    digest_free(digest);
    digest->header = json_deep_copy(header);
    digest->totals = json_object();
    digest->missed_ns = json_object();
    digest->span_ns = json_object();
    digest->reasons = json_object();
    size_t i;
    const json_t *event;
    json_array_foreach(json_object_get(header, "events"), i, event)
        json_object_set_new(digest->totals, json_get_text(event, "name"), json_null());
    digest->elapsed_ns = json_get_u64(header, "elapsed_ns");
    add_counts(digest, json_object_get(header, "totals"), json_object_get(header, "coverage"),
               digest->elapsed_ns);
}

bool digest_has_counts(const json_t *record)
{
    const char *name;
    json_t *count;
    json_object_foreach(json_object_get(record, "counts"), name, count)
        if (json_is_integer(count))
            return true;
    return false;
}

bool digest_gap_is_short(const json_t *gap)
{
    static const char *const whole[] = {"",     "slow-reader", "slow-disk",
                                        "late", "throttled",   "offline"};
    const char *reason = json_get_text(gap, "reason");
    for (size_t i = 0; i < ARRAY_SIZE(whole); i++)
        if (streq(reason, whole[i]))
            return false;
    return !json_get_bool(gap, "stacks") && !(streq(reason, "restart") && digest_has_counts(gap));
}

void digest_add(struct digest *digest, const json_t *record)
{
    const char *type = json_get_text(record, "type");
    uint64_t time_us = json_get_u64(record, "time_us");
    if (streq(type, "header")) {
        start(digest, record);
    } else if (streq(type, "sample") || streq(type, "gap")) {
        add_counts(digest, json_object_get(record, "counts"), json_object_get(record, "coverage"),
                   json_get_u64(record, "dt_ns"));
        if (digest_gap_is_short(record))
            json_object_set_new(digest->reasons, json_get_text(record, "reason"), json_true());
        if (record_advances(record, digest->time_us))
            digest->elapsed_ns += json_get_u64(record, "dt_ns");
    }
    digest->seq = json_get_u64(record, "seq");
    digest->time_us = time_us;
}

static json_t *coverage_of(const struct digest *digest)
{
    json_t *coverage = json_object_size(digest->missed_ns) > 0 ? json_object() : NULL, *missed;
    const char *name;
    json_object_foreach(digest->missed_ns, name, missed) {
        double total = json_real_value(json_object_get(digest->span_ns, name));
        double part = total > 0 ? MIN(1 - json_real_value(missed) / total, 0.999999) : 0;
        json_object_set_new(coverage, name, json_real((double)(uint64_t)(part * 1e6) / 1e6));
    }
    return coverage;
}

json_t *digest_summary(const struct digest *digest, const char *end)
{
    static const char *const inherited[] = {"pid", "cgroup", "job",      "system",
                                            "run", "host",   "start_us", "events"};
    json_t *summary =
        json_pack("{s:s, s:O, s:o, s:o, s:o, s:O, s:o*, s:s, s:b, s:[s]}", "type", "summary",
                  "watch", json_object_get(digest->header, "watch"), "seq",
                  json_u64(digest->seq + 1), "time_us", json_u64(digest->time_us), "elapsed_ns",
                  json_u64(digest->elapsed_ns), "totals", digest->totals, "coverage",
                  coverage_of(digest), "end", end, "complete", false, "incomplete", end);
    const char *reason;
    json_t *seen;
    json_object_foreach(digest->reasons, reason, seen)
        json_array_append_new(json_object_get(summary, "incomplete"), json_string(reason));
    for (size_t i = 0; i < ARRAY_SIZE(inherited); i++)
        json_object_set(summary, inherited[i], json_object_get(digest->header, inherited[i]));
    return summary;
}
