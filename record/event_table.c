#include "record/event_table.h"

bool event_is(const char *name, const char *plain)
{
    const char *rest = skip_prefix(name, plain);
    return rest && (!*rest || *rest == ':');
}

bool event_is_clock(const char *name)
{
    return event_is(name, "task-clock") || event_is(name, "cpu-clock");
}

static bool append(struct event_table *table, struct span key)
{
    struct event_name *events = reallocarray(table->events, table->n + 1, sizeof(*events));
    if (!events)
        return false;
    table->events = events;
    struct span quoted = {key.text - 1, key.size + 2};
    json_auto_t *name = span_json(quoted);
    char *copy = name ? strndup(quoted.text, quoted.size) : NULL;
    if (!copy)
        return false;
    events[table->n++] = (struct event_name){
        .name = json_incref(name),
        .key = {copy + 1, key.size},
        .is_clock = event_is_clock(json_string_value(name)),
    };
    return true;
}

size_t event_table_search(struct event_table *table, struct span key)
{
    size_t e = 0;
    while (e < table->n && !span_equal(table->events[e].key, key))
        e++;
    if (e == (table->limit ?: EVENTS_MAX)) {
        table->full = true;
        return NO_EVENT;
    }
    if (e == table->n && !append(table, key)) {
        table->failed = true;
        return NO_EVENT;
    }
    table->events[table->last].next = e;
    return table->last = e;
}

size_t event_table_find(const struct event_table *table, const char *name)
{
    for (size_t e = 0; e < table->n; e++)
        if (streq(event_table_name(table, e), name))
            return e;
    return NO_EVENT;
}

void event_table_free(struct event_table *table)
{
    for (size_t e = 0; e < table->n; e++) {
        json_decref(table->events[e].name);
        free((char *)table->events[e].key.text - 1);
    }
    free(table->events);
    *table = (struct event_table){0};
}
