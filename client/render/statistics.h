/* The mean and the spread of each number in a series of objects, such as the summaries of runs. */
#pragma once

#include "util/json.h"

enum statistic {
    STATISTIC_MEAN,
    STATISTIC_STDERR, /* of the mean, which is what perf stat shows */
    STATISTIC_STDDEV, /* of the sample */
    STATISTIC_MIN,
    STATISTIC_MAX,
    STATISTIC_RUNS, /* in which the number was known; the others are of those */
    STATISTICS
};

/* Each is also the type of a record. */
extern const char *const statistic_names[STATISTICS];

/* `sums` starts as an empty object. It takes numbers and nulls, also in objects within `values`. */
void statistics_add(json_t *sums, const json_t *values);
/* A new object in the shape of the values, with null where too few are known. A `coverage` marks
 * estimates, and so is the least of all whatever is asked for. */
json_t *statistics_get(const json_t *sums, enum statistic which);
