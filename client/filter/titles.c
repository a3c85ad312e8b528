#include "client/filter/titles.h"

#include "record/record.h"

json_t *titles_stand_in(const json_t *record)
{
    static const char *const inherited[] = {"watch", TARGET_KEYS, "target_pid"};
    json_t *events = json_array(), *count;
    const char *name;
    json_object_foreach(json_object_get(record, "counts"), name, count)
        json_array_append_new(events, json_pack("{s:s}", "name", name));
    json_t *header =
        json_pack("{s:s, s:s, s:o, s:o, s:b, s:b}", "type", "header", "host", "an unknown host",
                  "events", events, "interval_ns", json_u64(json_get_u64(record, "dt_ns")),
                  "per_cpu", json_object_get(record, "cpu") != NULL, "per_thread",
                  json_object_get(record, "tid") != NULL);
    for (size_t i = 0; i < ARRAY_SIZE(inherited); i++)
        json_object_set(header, inherited[i], json_object_get(record, inherited[i]));
    if (json_object_get(record, "socket"))
        json_object_set_new(header, "rows", json_pack("[{s:i}]", "socket", 0));
    return header;
}

/* Returns whether they fit. */
static bool add_columns(json_t *titles, json_t *known, const json_t *header, const char *key)
{
    json_t *columns = json_object_get(titles, key), *places = json_object_get(known, key), *item;
    size_t i;
    json_array_foreach(json_object_get(header, key), i, item) {
        const char *name = json_get_text(item, "name");
        if (!json_object_get(places, name)) {
            json_object_set_new(places, name, json_u64(json_array_size(columns)));
            json_array_append(columns, item);
        } else if (!json_object_get(item, "unavailable")) { /* only if it is so in every stream */
            json_array_set(columns, json_get_u64(places, name), item);
        }
    }
    return json_array_size(columns) <= TITLES_MAX;
}

int titles_add(json_t **titles, json_t **known, const json_t *record, struct error *error)
{
    if (!*titles) {
        *titles = json_pack("{s:s, s:[], s:[], s:[]}", "type", "header", "events", "formulas",
                            "measurements");
        *known = json_pack("{s:{}, s:{}, s:{}}", "events", "formulas", "measurements");
    }
    json_auto_t *made = json_object_get(record, "counts") ? titles_stand_in(record) : NULL;
    const json_t *header = made ?: record;
    if (!add_columns(*titles, *known, header, "events") ||
        !add_columns(*titles, *known, header, "formulas") ||
        !add_columns(*titles, *known, header, "measurements"))
        return error_set(error, ERROR_FAILED,
                         "the streams have more than %d events or metrics between them; choose "
                         "some with -e",
                         TITLES_MAX);
    if (json_get_bool(header, "per_thread"))
        json_object_set_new(*titles, "per_thread", json_true());
    if (json_get_bool(header, "per_step"))
        json_object_set_new(*titles, "per_step", json_true());
    const json_t *rows = json_object_get(header, "rows");
    json_t *last = json_array_get(rows, json_array_size(rows) - 1);
    if (last && !json_object_get(last, "cpu"))
        json_object_set_new(*titles, "rows", json_pack("[O]", last));
    return 0;
}

json_t *titles_sockets(const json_t *header)
{
    json_t *sockets = NULL, *row;
    size_t i;
    json_array_foreach(json_object_get(header, "rows"), i, row) {
        uint64_t cpu = json_get_u64(row, "cpu");
        if (!json_object_get(row, "cpu") || cpu >= CPUS_MAX)
            continue;
        sockets = sockets ?: json_array();
        while (json_array_size(sockets) <= cpu)
            json_array_append_new(sockets, json_null());
        json_array_set(sockets, cpu, json_object_get(row, "socket"));
    }
    return sockets;
}
