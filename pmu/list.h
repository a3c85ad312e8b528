/* A list of events as -e takes it: names with commas between them, {groups} and @sets. */
#pragma once

#include "pmu/event.h"
#include "pmu/sets.h"

#define EVENT_LIST_MAX 16384

struct event_list {
    struct event *events;
    size_t n;
    struct metric *metrics; /* whose inputs are those events */
    size_t n_metrics;
    bool implied_ipc; /* the last metric, which nobody asked for */
    /* The sets and extra names that it used, from which sets_restore() gives the same list again.
     */
    struct buffer definitions;
};

/* `mode` applies to the names that carry none. A name given twice is kept once. `sets` may be NULL.
 */
int event_list_parse(const char *text, enum event_mode mode, const struct sets *sets,
                     struct event_list *list, struct error *error);
void event_list_free(struct event_list *list);

/* Whether the site's own sets and names can be used on this machine. */
int event_sets_check(const struct sets *sets, struct error *error);

/* For list.c: expand.c. Each adds to a list with room for EVENTS_MAX events and METRICS_MAX
 * metrics. */

/* Returns the index of the last event that it added or found there. */
int event_list_add(struct event_list *list, const char *text, enum event_mode mode,
                   const struct sets *sets, struct error *error);
int event_list_add_set(struct event_list *list, const struct event_set *set, enum event_mode mode,
                       const struct sets *sets, struct error *error);
/* Adds ipc, if the list has its inputs and room, and no metric of that name. */
int event_list_add_ipc(struct event_list *list, struct error *error);
