/* The vendors' tables of events and metrics for this CPU, in the format of perf's pmu-events
 * directory. docs/reference/events.md says where they are looked for.
 *
 * Loading only finds where each entry lies, which takes a few milliseconds; an entry is parsed when
 * it is read. Nothing is shared or cached, so any thread may load its own, and a change to the
 * files holds from the next load. */
#pragma once

#include "pmu/sysfs.h"
#include "util/error.h"
#include "util/json.h"

#define TABLES_FILES_MAX 256
#define TABLES_BYTES_MAX ((size_t)16 << 20) /* of all the files for one CPU */
#define TABLES_ENTRIES_MAX 65536
#define TABLE_ENTRY_MAX 65536 /* bytes */

/* A part of a file's text, with no terminator, and with JSON's escapes still in it. */
struct table_span {
    const char *text;
    size_t n;
};

struct table_entry {
    struct table_span name, unit, compat, description, standard;
    struct table_span whole;
    const struct table_file *file;
    enum table_role {
        TABLE_EVENT,
        TABLE_METRIC,
    } role;
};

/* All zeros is not yet loaded. */
struct tables {
    bool loaded;
    char *directory; /* this CPU's, or NULL if there are no tables for it */
    struct table_entry *entries;
    size_t n;
    struct buffer standard; /* of struct table_entry: what an ArchStdEvent can refer to */
    struct table_file *files;
};

/* Does nothing once it has succeeded. It is no failure that there are no tables. A malformed file
 * is an ERROR_EVENT that names the file and the line. */
int tables_load(struct tables *tables, struct error *error);
void tables_free(struct tables *tables);

/* The next entry of that name, in any letter case; the first if `after` is NULL. A name can have
 * one for each PMU. */
const struct table_entry *tables_find(const struct tables *tables, enum table_role role,
                                      const char *name, const struct table_entry *after);
/* Gives an object with the entry's fields, and those that it takes from its ArchStdEvent. */
int tables_read(const struct tables *tables, const struct table_entry *entry, json_t **fields,
                struct error *error);
/* Loads the tables, and gives an array of all the metrics, as tables_read() does. Those of system
 * PMUs that this machine lacks are left out. */
int tables_metrics(struct tables *tables, json_t **metrics, struct error *error);
/* An object with the descriptions of the metrics' groups, by their names; or NULL. */
json_t *tables_metric_groups(const struct tables *tables);

/* The name of the entry's PMU or family of boxes, or a pattern for them; "cpu" for any core. */
void table_entry_pmu(const struct table_entry *entry, char pmu[PMU_NAME_MAX + 1]);
/* Puts the entry's file and line in front of the error. */
void table_entry_blame(const struct table_entry *entry, struct error *error);

/* Whether this CPU is the one meant by the first column of a mapfile.csv, or by the argument of
 * strcmp_cpuid_str(). */
bool tables_cpu_matches(const char *pattern);

/* For tables.c: table_file.c */

struct table_file {
    struct table_file *next;
    char *path;
    struct buffer text;
};

/* Appends a struct table_entry for each event and each metric. One object can be both. */
int table_file_scan(const struct table_file *file, struct buffer *entries, struct error *error);
