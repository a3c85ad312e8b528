#include "client/report/figures.h"

#include <math.h>
#include <stdio.h>

#include "util/clock.h"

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

struct label label_percent(double share)
{
    struct label label = {"?"};
    if (share > 0 && share < 0.005)
        return (struct label){"<1%"};
    if (isfinite(share))
        snprintf(label.text, sizeof(label.text), "%.0f%%", MIN(100 * share, 1e9));
    return label;
}

struct label label_time(double ns)
{
    struct label label = {"?"};
    double hours = ns / 3600 / (double)NS_PER_S;
    if (hours >= 1000 && hours < 1e18)
        snprintf(label.text, sizeof(label.text), "%.40s h",
                 label_exact((uint64_t)(hours + 0.5)).text);
    else if (hours >= 0 && hours < 1000)
        label = ns < 1 ? (struct label){"0 s"} : label_duration((uint64_t)ns);
    return label;
}

struct label label_figure(double value)
{
    struct label label = {"?"};
    if (value >= 999.5 && value < 1e18)
        return label_rounded(value);
    if (isfinite(value))
        snprintf(label.text, sizeof(label.text), "%.3g", value);
    return label;
}

struct label label_busy(double cpus)
{
    struct label label = {"?"};
    if (cpus >= 99.95 && cpus < 1e18)
        return label_exact((uint64_t)(cpus + 0.5));
    if (cpus >= 0 && cpus < 99.95)
        snprintf(label.text, sizeof(label.text), "%.*f", cpus < 9.995 ? 2 : 1, cpus);
    return label;
}

struct label label_many(uint64_t n, const char *noun)
{
    struct label label;
    snprintf(label.text, sizeof(label.text), "%.26s %.19s%s", label_exact(n).text, noun,
             n == 1 ? "" : "s");
    return label;
}
