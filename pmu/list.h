/* A list of events as -e takes it: names with commas between them, {groups}, @sets and metrics.
 *
 * A set is for many machines, and so is a list that starts with LIST_FOR_ANY_MACHINE. In those, a
 * name that means nothing here is an unavailable event, and no error. */
#pragma once

#include "pmu/event.h"
#include "pmu/sets.h"
#include "pmu/tables.h"
#include "util/json.h"

#define EVENT_LIST_MAX 16384
/* With each repeat. A short name can stand for hundreds of events, each of them read from sysfs. */
#define EVENT_LOOKUPS_MAX 4096
#define LIST_FOR_ANY_MACHINE "?"

struct event_list {
    struct event *events;
    size_t n;
    struct metric *metrics; /* whose inputs are those events */
    size_t n_metrics;
    size_t n_lookups;
    bool in_tables; /* the names being parsed are the tables' own, and so no slips of the user's */
    bool implied_ipc; /* the last metric, which nobody asked for */
    /* The sets, extra names and entries of the tables that it used, from which sets_restore() gives
     * the same list again. */
    struct buffer definitions;
    /* For each such name, the "reason", and in a set "where" it is. NULL if there is none. */
    json_t *faults;
    struct tables tables;  /* loaded when a name needs them, and held only while it is parsed */
    json_t *table_metrics; /* likewise, from table_metrics_read() */
};

/* `mode` applies to the names that carry none. A name given twice is kept once. `sets` may be NULL.
 */
int event_list_parse(const char *text, enum event_mode mode, const struct sets *sets,
                     struct event_list *list, struct error *error);
/* The same for one of many lists, which then load the tables only once. */
int event_list_parse_with(struct tables *tables, const char *text, enum event_mode mode,
                          const struct sets *sets, struct event_list *list, struct error *error);
void event_list_free(struct event_list *list);

/* For the list of a watch that writes to the daemon's log. */
int event_list_check_logged(const struct event_list *list, struct error *error);

/* Adds the faults of the site's own sets and names to an array, as a list would have them. */
int event_sets_check(const struct sets *sets, json_t *faults, struct error *error);

/* For list.c: expand.c. Each adds to a list with room for EVENTS_MAX events and METRICS_MAX
 * metrics. */

/* Returns the index of the last event that it added or found there. */
int event_list_add(struct event_list *list, const char *text, enum event_mode mode,
                   const struct sets *sets, bool for_any_machine, struct error *error);
int event_list_add_set(struct event_list *list, const struct event_set *set, enum event_mode mode,
                       const struct sets *sets, struct error *error);
/* Adds an unavailable event in place of one that has just been refused with `error`. */
int event_list_add_unknown(struct event_list *list, const char *text, struct error *error);
/* Refuses what was such an event when the list was first parsed. */
int event_check_was_known(const struct sets *sets, const char *text, struct error *error);
/* Adds ipc, if the list has its inputs and room, and no metric of that name. */
int event_list_add_ipc(struct event_list *list, struct error *error);
