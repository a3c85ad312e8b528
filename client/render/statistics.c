#include "client/render/statistics.h"

#include <math.h>

const char *const statistic_names[STATISTICS] = {"mean", "stderr", "stddev", "min", "max", "runs"};

/* In the sums, an array of these stands for each number. */
enum {
    N,
    MEAN,
    SQUARES, /* of the distances from the mean */
    LEAST,
    MOST
};

static double part(const json_t *sum, size_t index)
{
    return json_number_value(json_array_get(sum, index));
}

/* Welford's method, which loses no digits where the values are large and close together. */
static json_t *add_number(const json_t *sum, double value)
{
    double n = part(sum, N) + 1, distance = value - part(sum, MEAN);
    double mean = part(sum, MEAN) + distance / n;
    return json_pack("[f, f, f, f, f]", n, mean, part(sum, SQUARES) + distance * (value - mean),
                     n > 1 ? MIN(value, part(sum, LEAST)) : value,
                     n > 1 ? MAX(value, part(sum, MOST)) : value);
}

/* NOLINTNEXTLINE(misc-no-recursion): jansson limits the depth of what it parses */
void statistics_add(json_t *sums, const json_t *values)
{
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)values, key, value) {
        if (!json_object_get(sums, key) && (json_is_object(value) || json_is_null(value)))
            json_object_set_new(sums, key, json_is_object(value) ? json_object() : json_array());
        json_t *sum = json_object_get(sums, key);
        if (json_is_object(value))
            statistics_add(sum, value);
        else if (json_is_number(value))
            json_object_set_new(sums, key, add_number(sum, json_number_value(value)));
    }
}

static json_t *get_number(const json_t *sum, enum statistic which)
{
    double n = part(sum, N), stddev = n > 1 ? sqrt(part(sum, SQUARES) / (n - 1)) : NAN;
    const double all[STATISTICS] = {
        part(sum, MEAN), stddev / sqrt(n), stddev, part(sum, LEAST), part(sum, MOST), n,
    };
    double value = all[which];
    if (isnan(value) || (n == 0 && which != STATISTIC_RUNS))
        return json_null();
    return fabs(value) < 0x1p63 && value == floor(value) ? json_integer((json_int_t)value)
                                                         : json_real(value);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as those values */
json_t *statistics_get(const json_t *sums, enum statistic which)
{
    json_t *values = json_object(), *sum;
    const char *key;
    json_object_foreach((json_t *)sums, key, sum)
        json_object_set_new(
            values, key,
            json_is_object(sum)
                ? statistics_get(sum, streq(key, "coverage") ? STATISTIC_MIN : which)
                : get_number(sum, which));
    return values;
}
