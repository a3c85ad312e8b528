/* A report's numbers, as JSON and in words. NaN is unknown. */
#pragma once

#include "util/json.h"
#include "util/units.h"

/* Null if it is unknown. A count is an integer, unless it needs more than 63 bits. */
json_t *json_count(long double value);
json_t *json_figure(double value);
/* NaN if the key holds no number. */
double json_get_figure(const json_t *object, const char *key);

/* "?" if it is unknown. */
struct label label_percent(double share);
/* A time that may be centuries of CPUs. */
struct label label_time(double ns);
/* Three digits or so, with no zeros at the end of a fraction. */
struct label label_figure(double value);
/* A number of CPUs that were busy: 0.07, 10.5 or 1,329. */
struct label label_busy(double cpus);
/* "1 node", "1,000 nodes". */
struct label label_many(uint64_t n, const char *noun);
