#include "client/render/series.h"

#include "client/render/usage.h"
#include "util/clock.h"

static struct series from_event(const json_t *event, const json_t *record)
{
    const char *unit = json_get_text(event, "unit");
    struct series series = {
        .name = json_get_text(event, "name"),
        .unit = streq(unit, "count") ? "" : unit,
        .scale = json_number_value(json_object_get(event, "scale")) ?: 1,
        .unavailable = json_get_string(event, "unavailable"),
        .is_short = usage_is_short(record, event),
    };
    series.kind = streq(unit, "ns")                   ? SERIES_TIME
                  : *series.unit || series.scale != 1 ? SERIES_QUANTITY
                                                      : SERIES_COUNT;
    return series;
}

static bool has_metric(const struct series_list *list, const char *name)
{
    for (size_t i = list->n; i-- > 0 && list->items[i].kind == SERIES_METRIC;)
        if (streq(list->items[i].name, name))
            return true;
    return false;
}

static void add_metric(struct series_list *list, const char *name, const json_t *formula)
{
    struct series metric = {
        .name = name,
        .kind = SERIES_METRIC,
        .unit = json_get_text(formula, "unit"),
        .scale = 1,
        .inputs = json_object_get(formula, "inputs"),
        .whole_node = strstr(json_get_text(formula, "formula"), "whole_node("),
    };
    for (const struct series *s = list->items; s < list->items + list->n; s++) {
        metric.unavailable |= s->unavailable && series_has_input(&metric, s->name);
        metric.is_short |= s->is_short && series_has_input(&metric, s->name);
    }
    list->items[list->n++] = metric;
}

void series_list_make(const json_t *header, const json_t *record, struct series_list *list)
{
    const json_t *events = json_object_get(header, "events");
    const json_t *formulas = json_object_get(header, "formulas");
    json_t *metrics = json_object_get(record, "metrics"), *item;
    size_t i, n = json_array_size(events) + json_array_size(formulas) + json_object_size(metrics);
    *list = (struct series_list){.items = calloc(n + 1, sizeof(*list->items))};
    json_array_foreach(events, i, item)
        list->items[list->n++] = from_event(item, record);
    json_array_foreach(formulas, i, item)
        add_metric(list, json_get_text(item, "name"), item);
    const char *name;
    json_object_foreach(metrics, name, item)
        if (!has_metric(list, name))
            add_metric(list, name, NULL);
}

void series_list_free(struct series_list *list)
{
    free(TAKE(list->items));
    list->n = 0;
}

const json_t *series_value(const struct series *series, const json_t *record)
{
    const json_t *values = series->kind == SERIES_METRIC
                               ? json_object_get(record, "metrics")
                               : json_object_get(record, "counts") ?: json_object_get(record, "totals");
    return json_object_get(values, series->name);
}

const char *series_title(const struct series *series)
{
    return series->kind == SERIES_METRIC && streq(series->name, "ipc") ? "IPC" : series->name;
}

bool series_has_input(const struct series *metric, const char *name)
{
    return json_has_text(metric->inputs, name);
}

bool series_is_estimate(const struct series *series, const json_t *record)
{
    const json_t *coverage = json_object_get(record, "coverage");
    if (series->kind != SERIES_METRIC)
        return json_object_get(coverage, series->name);
    for (size_t i = 0; i < json_array_size(series->inputs); i++)
        if (json_object_get(coverage, json_string_value(json_array_get(series->inputs, i)) ?: ""))
            return true;
    return !series->inputs && json_object_size(coverage) > 0;
}

const char *series_mark(const struct series *series, const json_t *record)
{
    bool is_short = series->is_short && json_object_get(record, "totals");
    if (is_short && series->kind != SERIES_METRIC)
        return ">=";
    return is_short || series_is_estimate(series, record) ? "~" : "";
}

/* GHz and MiB/s have one already, and a percentage takes none. */
static bool takes_prefix(const char *unit)
{
    bool prefixed = unit[0] && unit[1] && strchr("kKMGT", unit[0]) &&
                    (unit[1] == 'i' || (unit[1] >= 'A' && unit[1] <= 'Z'));
    return !prefixed && unit[0] != '%';
}

struct label series_rate(const struct series *series, const json_t *record)
{
    double value = json_number_value(series_value(series, record)) * series->scale;
    uint64_t span = json_get_u64(record, "dt_ns") ?: json_get_u64(record, "elapsed_ns");
    double per_ns = value / (double)MAX(span, 1);
    if (series->kind == SERIES_METRIC)
        return label_significant(value, takes_prefix(series->unit));
    if (series->kind == SERIES_QUANTITY)
        return label_significant(per_ns * (double)NS_PER_S, takes_prefix(series->unit));
    if (series->kind == SERIES_COUNT)
        return label_rounded(per_ns * (double)NS_PER_S);
    return label_printf("%.*f", per_ns < 100 ? 3 : 1, per_ns);
}

struct label series_total(const struct series *series, const json_t *record)
{
    const json_t *value = series_value(series, record);
    double scaled = json_number_value(value) * series->scale;
    if (series->kind == SERIES_COUNT)
        return label_exact((uint64_t)json_integer_value(value));
    if (series->kind == SERIES_TIME && scaled >= 0 && scaled < 1e19)
        return label_duration((uint64_t)scaled);

    struct label number = label_significant(scaled, takes_prefix(series->unit));
    if (series->kind == SERIES_QUANTITY && scaled >= 1 && scaled < 1e17) {
        uint64_t hundredths = (uint64_t)(scaled * 100 + 0.5);
        number = label_printf("%s.%02u", label_exact(hundredths / 100).text,
                              (unsigned)(hundredths % 100));
    }
    /* A prefix joins its unit, unless that is no word: "12.3 GFLOP/s", but "12.3 G /s". */
    bool joined = !*series->unit || (strchr(number.text, ' ') && *series->unit != '/');
    return label_printf("%s%s%.20s", number.text, joined ? "" : " ", series->unit);
}

struct label series_rate_unit(const struct series *series)
{
    if (series->kind == SERIES_QUANTITY && streq(series->unit, "Joules"))
        return (struct label){"W"};
    if (series->kind == SERIES_TIME)
        return label_printf("%s", skip_prefix(series->name, "duration_time") ? "s/s" : "CPUs");
    return label_printf("%.20s%s", series->unit, series->kind == SERIES_METRIC ? "" : "/s");
}

void series_add_marked(const struct series *series, const json_t *record,
                       struct label (*label)(const struct series *, const json_t *),
                       struct buffer *out)
{
    if (json_is_number(series_value(series, record)))
        buffer_printf(out, "%s%s", series_mark(series, record), label(series, record).text);
    else
        buffer_add_text(out, "?");
}
