/* A report's numbers, as JSON. NaN is unknown. */
#pragma once

#include <math.h>

#include "util/json.h"
#include "util/units.h"

/* Null if it is unknown. A count is an integer, unless it needs more than 63 bits. */
json_t *json_count(long double value);
json_t *json_figure(double value);
/* NaN if the key holds no number. */
double json_get_figure(const json_t *object, const char *key);

static inline double known_or_zero(double value)
{
    return isnan(value) ? 0 : value;
}

/* What goes before a figure that may be a lower bound. */
static inline const char *at_least(bool low)
{
    return low ? "at least " : "";
}
