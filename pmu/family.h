/* A family is one way of spelling events. Parsing asks each in turn, and the catalogue behind
 * `hpcctl events` and the spelling suggestions walks them all. */
#pragma once

#include "pmu/event.h"
#include "util/text.h"

struct catalog_entry {
    const char *name;
    const char *alias; /* or NULL */
    const char *description;
    enum event_kind kind;
    bool generic; /* the name exists on every machine, whether or not it counts there */
};

typedef void catalog_visitor(const struct catalog_entry *entry, void *context);

struct event_family {
    /* Returns 1 and fills the event, 0 if the name is not this family's, or an error. `name` has
     * lost its :u or :k, and the event's mode is already set. NULL for the tables, whose names a
     * list rewrites beforehand: see table_event.h. */
    int (*parse)(const char *name, struct event *event, struct error *error);
    /* NULL where names are made of numbers. */
    void (*list)(catalog_visitor *visit, void *context);
};

extern const struct event_family generic_family;
extern const struct event_family time_family;
extern const struct event_family cache_family;
extern const struct event_family raw_family;
extern const struct event_family breakpoint_family;
extern const struct event_family terms_family;
extern const struct event_family table_family;
extern const struct event_family pfm_family;
extern const struct event_family alias_family;
extern const struct event_family hex_family;
extern const struct event_family tracepoint_family;

/* Visits every event that has a name on this machine. */
void catalog_walk(catalog_visitor *visit, void *context);
void catalog_suggest(struct suggestions *nearest);

/* Appends a line for each tracepoint that a pattern matches, in order. Does nothing for other text.
 */
void tracepoints_list_matches(const char *pattern, struct buffer *lines);

/* The rule for the software event with that number. */
enum mode_rule software_mode_rule(uint64_t config);

/* Whether that name before a slash stands for the core's PMU, whatever sysfs calls it. */
bool means_any_core(const char *name);

/* Whether a raw core code also counts the other hardware thread of its core. */
bool raw_counts_sibling(uint64_t config);
