/* A stream's events and metrics as people read them: in their units, with three digits or so. */
#pragma once

#include "util/json.h"
#include "util/units.h"

/* An event or a metric. It borrows from the header. */
struct series {
    const char *name;
    enum {
        SERIES_COUNT,
        SERIES_TIME,     /* nanoseconds */
        SERIES_QUANTITY, /* a count that stands for Joules, MiB or the like */
        SERIES_METRIC,
    } kind;
    const char *unit; /* of a quantity or a metric; may be "" */
    double scale;
    const json_t *inputs; /* of a metric; NULL if the header does not say */
    bool unavailable;     /* it is, or one of its inputs is */
    bool whole_node;      /* a metric that has a value only for all of one node */
    bool is_short;        /* it or an input: the summary's total lacks some counts */
};

struct series_list {
    struct series *items;
    size_t n;
};

/* The header's events and then its metrics, and then any other metric that `record` has. */
void series_list_make(const json_t *header, const json_t *record, struct series_list *list);
void series_list_free(struct series_list *list);
#define AUTO_SERIES CLEANUP(series_list_free)

/* NULL if it does not apply to the record, and JSON's null if it is unknown. */
const json_t *series_value(const struct series *series, const json_t *record);
bool series_is_estimate(const struct series *series, const json_t *record);
/* What stands before the number: ">=" for a lower bound, "~" for an estimate, or nothing. */
const char *series_mark(const struct series *series, const json_t *record);
bool series_has_input(const struct series *metric, const char *name);
const char *series_title(const struct series *series);
/* Appends the mark and what `label` makes of the value, or "?" if that is no number. */
void series_add_marked(const struct series *series, const json_t *record,
                       struct label (*label)(const struct series *, const json_t *),
                       struct buffer *out);

/* These take a record in which the value is a number. */
/* An event's rate over the record's span, or a metric as it is: "12.3 k". */
struct label series_rate(const struct series *series, const json_t *record);
/* The total or the metric, with its unit: "1,234,567", "41.20 Joules", "12.3 GFLOP/s". */
struct label series_total(const struct series *series, const json_t *record);
/* What series_rate() is in: "/s", "CPUs", "W", "FLOP/s". */
struct label series_rate_unit(const struct series *series);
