#include "tests/fuzz/audit.h"

static void add_counts(json_t *sums, const json_t *counts)
{
    const char *name;
    const json_t *count;
    json_object_foreach((json_t *)counts, name, count) {
        expect(json_is_null(count) || (json_is_integer(count) && json_integer_value(count) >= 0));
        json_object_set_new(sums, name,
                            json_u64(json_get_u64(sums, name) + json_get_u64(counts, name)));
    }
}

static void check_totals(const json_t *sums, const json_t *summary)
{
    json_t *totals = json_object_get(summary, "totals");
    const char *name;
    const json_t *total;
    json_object_foreach(totals, name, total)
        if (json_get_u64(totals, name) != json_get_u64(sums, name))
            fuzz_fail("the records of %s add up to %ju, and the summary is %s", name,
                      (uintmax_t)json_get_u64(sums, name), json_dumps(summary, JSON_COMPACT));
}

void audit_record(json_t *streams, json_t *record)
{
    const char *type = json_get_string(record, "type"), *id = json_get_string(record, "watch");
    expect(type && id);
    if (streq(type, "header")) {
        json_t *sums = json_object();
        add_counts(sums, json_object_get(record, "totals"));
        json_object_set_new(streams, id, json_pack("{s:o}", "sums", sums));
    }
    json_t *stream = json_object_get(streams, id), *sums = json_object_get(stream, "sums");
    if (!stream)
        return;
    expect(!json_object_get(stream, "summary"));
    expect(streq(type, "header") || json_get_u64(record, "seq") > json_get_u64(stream, "seq"));
    json_object_set(stream, "seq", json_object_get(record, "seq"));
    if (streq(type, "sample") || streq(type, "gap"))
        add_counts(sums, json_object_get(record, "counts"));
    if (streq(type, "summary")) {
        check_totals(sums, record);
        json_object_set(stream, "summary", record);
    }
}

void audit_log(json_t *streams, const struct buffer *log)
{
    for (size_t at = 0, size; at < log->size; at += size + 1) {
        const char *newline = memchr(log->data + at, '\n', log->size - at);
        expect(newline);
        size = (size_t)(newline - log->data) - at;
        json_auto_t *record = expect_json(log->data + at, size);
        audit_record(streams, record);
    }
}
