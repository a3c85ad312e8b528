/* The events that the logs name, each with a number, and the lists that streams have of them. A
 * thousand nodes that count the same share one list. */
#pragma once

#include "record/metrics.h"
#include "record/reader.h"

#define CATALOG_EVENTS_MAX 1024
#define NO_EVENT SIZE_MAX

struct catalog_event {
    json_t *name;
    char *key; /* as records spell it */
    size_t size;
    size_t next;   /* the one that came after it last time */
    bool is_clock; /* it counts CPU time */
};

/* A stream's `events` and `formulas`. */
struct event_list {
    char *text;
    json_t *about; /* an object with those two */
    /* These are made by event_list_prepare(). Inputs of formulas are places in the list. */
    struct metrics *metrics;
    size_t n;
    size_t *numbers;
    double *scales;
};

/* All zeros to begin with. */
struct catalog {
    struct catalog_event events[CATALOG_EVENTS_MAX];
    size_t n;
    size_t last;
    bool full;   /* some events have been left out */
    bool failed; /* for want of memory */
    void *lists;
    struct buffer key;
};

size_t catalog_search(struct catalog *catalog, struct span key);

/* Finds or adds it. NO_EVENT if there is no room. */
static inline size_t catalog_number(struct catalog *catalog, struct span key)
{
    size_t guess = catalog->events[catalog->last].next;
    if (!span_equal((struct span){catalog->events[guess].key, catalog->events[guess].size}, key))
        return catalog_search(catalog, key);
    return catalog->last = guess;
}

/* The list in a header or summary, or NULL for want of memory. */
struct event_list *catalog_list(struct catalog *catalog, const struct log_record *record);
int event_list_prepare(struct event_list *list, const struct catalog *catalog);
/* The list's description of an event or formula, by `kind`, or NULL. `list` may be NULL. */
json_t *event_list_find(const struct event_list *list, const char *kind, const char *name);
/* A prepared list's formula with this description, or NULL. */
const struct formula *event_list_formula(const struct event_list *list, const json_t *description);
void catalog_free(struct catalog *catalog);

/* Whether `name` is that event, with or without a mode. */
bool event_is(const char *name, const char *plain);
/* A new reference to a value, or NULL if it is absent. */
json_t *span_json(struct span value);
