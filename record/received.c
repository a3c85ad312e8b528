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
    return r ?: sums_take(&received->sums, &received->events, record);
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
                                                  false, "incomplete", end)) < 0) {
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
    gaps_free(&received->gaps);
}
