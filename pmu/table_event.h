/* The events of the vendors' tables. Each is rewritten as PMU/TERMS/, so that the formats in sysfs
 * encode it, as they do for perf. */
#pragma once

#include "pmu/event.h"
#include "pmu/tables.h"

#define NO_TABLES "hpcd has no event tables for this CPU"

/* "PMU/TERMS/", and perhaps a blank and a ScaleUnit. It is safe as a spelling in a file of sets. */
struct table_meaning {
    char text[EVENT_NAME_MAX + 1];
};

/* False for a name that is spelled or known in some other way, and so needs no tables loaded. */
bool table_event_may_be(const char *name);
/* Loads the tables. `pmu` is what stood before the slash, or "". Returns 1 and the meaning, 0 if
 * they lack the name, or an error: -ENOTUNIQ if the types of core differ on it. */
int table_event_find(struct tables *tables, const char *pmu, const char *name,
                     struct table_meaning *meaning, struct error *error);
/* As event_parse(), but the event has no name unless it was given one. Each of the user's `terms`
 * follows a comma, and replaces the table's term of that key. */
int table_event_parse(const struct table_meaning *meaning, const char *pmu, const char *terms,
                      enum event_mode mode, struct event *event, struct error *error);
/* For NAME or NAME:MODIFIERS, appends a line that spells it for each PMU that has it. */
void table_event_list_each_core(const struct tables *tables, const char *text,
                                struct buffer *lines);
