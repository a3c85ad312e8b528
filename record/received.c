#include "record/received.h"

int received_take(struct received *received, const struct log_record *record)
{
    if (record->type == LOG_HEADER) {
        received_free(received);
        if (!(received->header = log_record_json(record)))
            return -ENOMEM;
    }
    received->seq = or_zero(record->seq);
    received->time_us = or_zero(record->time_us);
    int r = record->type == LOG_GAP ? gaps_take(&received->gaps, record) : 0;
    return r ?: sums_take(&received->sums, &received->events, record)
                    ?: sums_take_measured(&received->measured, &received->measurements, record);
}

/* What was measured after the last record is missing, so each is a lower bound. */
static int add_measured(const struct received *received, json_t *summary)
{
    json_t *descriptors = json_object_get(received->header, "measurements"), *descriptor;
    json_auto_t *values = json_object(), *names = json_array();
    size_t i;
    uint64_t total;
    json_array_foreach(descriptors, i, descriptor)
        if (sums_get_measured(&received->measured, &received->measurements, descriptor, &total) &&
            (json_object_set_new(values, json_get_text(descriptor, "name"), json_u64(total)) < 0 ||
             json_array_append(names, json_object_get(descriptor, "name")) < 0))
            return -ENOMEM;
    return !descriptors
               ? 0
               : json_object_update_new(
                     summary, json_pack("{s:O, s:o, s:O, s:O}", "measurements", descriptors,
                                        "measured_ns", json_u64(received->measured.elapsed_ns),
                                        "measured", values, "measured_at_least", names));
}

json_t *received_summary(const struct received *received, const char *end)
{
    static const char *const inherited[] = {TARGET_KEYS, "run", "host", "start_us", "events"};
    const json_t *header = received->header, *event;
    json_auto_t *wanted = json_pack("{s:{}}", "totals");
    size_t i;
    json_array_foreach(json_object_get(header, "events"), i, event)
        json_object_set(json_object_get(wanted, "totals"), json_get_text(event, "name"),
                        json_null());
    json_t *summary = json_pack(
        "{s:s, s:O, s:o, s:o}", "type", "summary", "watch", json_object_get(header, "watch"), "seq",
        json_u64(received->seq + 1), "time_us", json_u64(received->time_us));
    if (json_object_update_new(summary, sums_describe(&received->sums, &received->events, wanted)) <
            0 ||
        json_object_update_new(summary, json_pack("{s:s, s:b, s:[s]}", "end", end, "complete",
                                                  false, "incomplete", end)) < 0 ||
        add_measured(received, summary) < 0) {
        json_decref(summary);
        return NULL;
    }
    gaps_list_flaws(&received->gaps, received->sums.ticks, json_object_get(summary, "incomplete"));
    for (i = 0; i < ARRAY_SIZE(inherited); i++)
        json_object_set(summary, inherited[i], json_object_get(header, inherited[i]));
    return summary;
}

void received_free(struct received *received)
{
    json_decref(TAKE(received->header));
    event_table_free(&received->events);
    sums_free(&received->sums);
    event_table_free(&received->measurements);
    sums_free(&received->measured);
    gaps_free(&received->gaps);
}
