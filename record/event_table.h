/* The events that records name, each with a number, in the order in which they first came. */
#pragma once

#include "record/limits.h"
#include "record/parse.h"

#define NO_EVENT SIZE_MAX

struct event_name {
    json_t *name;
    struct span key; /* as records spell it, and likewise between quotes */
    size_t next;     /* the one that came after it last time */
    bool is_clock;   /* it counts CPU time */
};

/* All zeros is empty. */
struct event_table {
    size_t limit; /* 0 for EVENTS_MAX */
    struct event_name *events;
    size_t n;
    size_t last;
    bool full;   /* some events have been left out */
    bool failed; /* for want of memory */
};

size_t event_table_search(struct event_table *table, struct span key);

/* Finds or adds the event with this key, which lies between quotes. NO_EVENT if there is no room.
 */
static inline size_t event_table_number(struct event_table *table, struct span key)
{
    size_t guess = table->n > 0 ? table->events[table->last].next : NO_EVENT;
    if (guess == NO_EVENT || !span_equal(table->events[guess].key, key))
        return event_table_search(table, key);
    return table->last = guess;
}

/* By a name that is not escaped. NO_EVENT if it has none such. */
size_t event_table_find(const struct event_table *table, const char *name);
void event_table_free(struct event_table *table);

static inline const char *event_table_name(const struct event_table *table, size_t event)
{
    return json_string_value(table->events[event].name);
}

/* Whether `name` is that event, with or without a mode. */
bool event_is(const char *name, const char *plain);
bool event_is_clock(const char *name);
