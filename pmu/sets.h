/* The event sets and extra event names for one CPU; docs/reference/sets.md gives the format.
 *
 * Every section of every file is checked, whichever CPU it is for. Once loaded nothing changes, so
 * any thread may read; references are for one thread only. */
#pragma once

#include "pmu/sysfs.h"
#include "record/formula.h"

#define SETS_FILE_MAX ((size_t)1 << 20)
#define SETS_MAX 4096
#define SET_LABEL_MAX 127 /* a key's, a metric's or a unit's length */
/* A spelling that, like "none", is an unavailable event. */
#define SET_UNKNOWN_CONSTANT "unknown-constant"

struct metric {
    char *name;
    char *unit; /* "" for none */
    char *text;
    struct formula formula;
    bool from_tables;
};

struct set_event {
    char *name;
    char *spelling; /* alternatives, with | between them */
    unsigned line;
};

/* A set; or an extra name, which has one event and no metric. */
struct event_set {
    char *name;
    char *description; /* or NULL */
    char *origin;
    bool is_name;
    bool from_site;
    int rank; /* the highest is chosen; 0 if it is for other CPUs, and then it is empty */
    size_t n_events;
    struct set_event *events;
    size_t n_metrics;
    struct metric *metrics; /* whose inputs are this set's events */
};

struct sets {
    struct cpu_id cpu;
    size_t n;
    struct event_set *items;
    unsigned references;
};

/* The built-in files, and the *.sets in `directory` if that is not NULL and exists. */
int sets_load(const char *directory, struct sets **result, struct error *error);
/* From what event_set_write() wrote, and nothing else. */
int sets_restore(const char *text, struct sets **result, struct error *error);
struct sets *sets_ref(struct sets *sets);
void sets_unref(struct sets *sets);
DEFINE_CLEANUP(struct sets *, sets_unref)
#define AUTO_SETS CLEANUP(sets_unref_indirect)

/* Letter case does not matter. `sets` may be NULL. */
struct event_set *sets_find(const struct sets *sets, const char *name, bool is_name);
void event_set_write(const struct event_set *set, struct buffer *out);
void event_set_clear(struct event_set *set);
void metric_clear(struct metric *metric);

/* For sets.c: set_file.c. `text` is cut up. */
int set_file_parse(struct sets *sets, char *text, size_t size, const char *origin, bool from_site,
                   struct error *error);

/* The build makes this from etc/sets. It ends with a row that has no name. */
extern const struct shipped_file {
    const char *name;
    const char *text;
} shipped_sets[];
