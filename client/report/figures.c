#include "client/report/figures.h"

#include <stdio.h>

json_t *json_count(long double value)
{
    if (value >= 0 && value + 0.5L < 0x1p63L)
        return json_u64((uint64_t)(value + 0.5L));
    return json_figure((double)value);
}

json_t *json_figure(double value)
{
    if (!isfinite(value))
        return json_null();
    char text[32];
    snprintf(text, sizeof(text), "%.7g", value);
    return json_real(strtod(text, NULL));
}

double json_get_figure(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}
