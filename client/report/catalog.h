/* The events that the logs name, each with a number, and the lists that streams have of them. A
 * thousand nodes that count the same share one list. */
#pragma once

#include "record/event_table.h"
#include "record/metrics.h"
#include "util/map.h"

#define CATALOG_EVENTS_MAX 1024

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

/* Set the table's limit, and zero the rest. */
struct catalog {
    struct event_table table;
    struct map lists; /* by their text */
    struct buffer key;
    struct event_table measurements;
    json_t *descriptors;        /* of those, by name; or NULL */
    struct buffer described[2]; /* the latest that a header gave, and a summary */
    /* Optional, and borrowed. An object in which one catalog leaves what it has parsed to the next.
     */
    json_t *parsed;
};

/* The list in a header or summary. */
struct event_list *catalog_list(struct catalog *catalog, const struct log_record *record);
void catalog_take_descriptors(struct catalog *catalog, const struct log_record *record);
void event_list_prepare(struct event_list *list, const struct catalog *catalog);
/* The list's description of an event or formula, by `kind`, or NULL. `list` may be NULL. */
json_t *event_list_find(const struct event_list *list, const char *kind, const char *name);
/* A prepared list's formula with this description, or NULL. */
const struct formula *event_list_formula(const struct event_list *list, const json_t *description);
void catalog_free(struct catalog *catalog);
