/* A measurement is anything sampled that is not a perf event. Records carry them in `measured`,
 * apart from the counts, and headers describe them, so that no reader needs to know one by name. */
#pragma once

#include "util/json.h"

#define MEASUREMENTS_MAX 64

/* It tells what a record holds, and so how stretches of time combine. */
enum measurement_kind {
    MEASUREMENT_SUM,   /* the amount in the record's stretch. These add up */
    MEASUREMENT_LEVEL, /* the highest that was seen in that stretch */
    MEASUREMENT_PEAK,  /* the highest since the start */
};

struct measurement {
    /* A group, a dot, and words of a-z joined by underscores. An ending of _ns, _bytes or _uj gives
     * the unit, and any other makes it a count. */
    const char *name;
    enum measurement_kind kind;
    const char *title;
    enum {
        OF_TARGET,
        OF_DEVICE, /* that the target has, perhaps not to itself */
        OF_NODE,
    } of;
    bool by_node; /* a job's figure is that of its highest node, and not the sum over its nodes */
};

struct measurement_unit {
    const char *ending;
    const char *name;
    const char *base; /* the ending for Prometheus, whose unit is 10^places of these */
    unsigned places;
};

const struct measurement_unit *measurement_unit(const char *name);

struct measurement_table {
    size_t n;
    const struct measurement *rows[MEASUREMENTS_MAX];
};

/* A set of rows is a mask, with this bit for each. */
#define ROW_BIT(row) (UINT64_C(1) << (row))
#define MASK_FOREACH(row, mask)             \
    for (uint64_t row##_rest = (mask), row; \
         row##_rest && ((row) = __builtin_ctzll(row##_rest), true); row##_rest &= row##_rest - 1)

/* Values over some stretch, by row. One that is not known is 0. */
struct measured {
    uint64_t known;
    uint64_t span_ns;
    uint64_t values[MEASUREMENTS_MAX];
};

void measured_add(const struct measurement_table *table, struct measured *totals,
                  const struct measured *part);
/* What lies between two totals. Levels are not known. */
struct measured measured_since(const struct measurement_table *table, const struct measured *now,
                               const struct measured *before);

/* Each appends members, after a comma. */
/* `measurements`: the descriptors of those rows. */
void measurements_write(struct buffer *out, const struct measurement_table *table, uint64_t rows,
                        bool titles);
/* `measured_ns` and `measured`, if any is known. Those in `nulls` are then named even if unknown.
 */
void measured_write(struct buffer *out, const struct measurement_table *table,
                    const struct measured *measured, uint64_t nulls);
/* An array of their names, if there are any. */
void measurements_write_names(struct buffer *out, const char *key,
                              const struct measurement_table *table, uint64_t rows);

/* These read what those wrote. A name that the table lacks is left out. */
struct measured measured_read(const struct measurement_table *table, const json_t *record);
uint64_t measurements_read_names(const struct measurement_table *table, const json_t *names);
/* The bit of that row, or 0. */
uint64_t measurement_bit(const struct measurement_table *table, const char *name);
