#include "client/report/measures.h"

#include "client/report/figures.h"

static double scale_of(const json_t *event)
{
    return json_number_value(json_object_get(event, "scale")) ?: 1;
}

/* The event as the first node that counted it describes it, or else as any does. NULL if no stream
 * has it. */
static json_t *describe_event(const struct nodes *nodes, size_t e)
{
    json_t *name = nodes->catalog->table.events[e].name;
    const struct stream_totals *chosen = NULL;
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++)
        for (struct stream_totals **stream = node->streams; stream < counted_end(node); stream++)
            if (sums_get(&(*stream)->totals, e)->present &&
                (!chosen || (stream_totals_sum(*stream, e) &&
                             (!stream_totals_sum(chosen, e) || !chosen->list))))
                chosen = *stream;
    if (!chosen)
        return NULL;
    return json_copy(event_list_find(chosen->list, "events", json_string_value(name)))
               ?: json_pack("{s:O, s:s*}", "name", name, "unit",
                            nodes->catalog->table.events[e].is_clock ? "ns" : NULL);
}

static void add_event(json_t *report, const struct nodes *nodes, size_t e)
{
    json_auto_t *event = describe_event(nodes, e);
    if (!event)
        return;
    const char *name = json_get_text(event, "name");
    long double total = 0; /* exact for as long as it fits an integer */
    struct sum whole = {0};
    size_t n = 0;
    const struct event_list *list = NULL;
    double factor = 1;
    bool low = nodes_are_missing(nodes);
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++) {
        bool counted = false;
        for (struct stream_totals **stream = node->streams; stream < counted_end(node); stream++) {
            const struct sum *sum = stream_totals_sum(*stream, e);
            low = low || stream_totals_lacks_counts(*stream, nodes->catalog, e);
            if (!sum)
                continue;
            if ((*stream)->list != list) {
                list = (*stream)->list;
                factor =
                    list ? scale_of(event_list_find(list, "events", name)) / scale_of(event) : 1;
            }
            total += (long double)sum->count * factor;
            whole.span_ns += sum->span_ns;
            whole.missed_ns += sum->missed_ns;
            counted = true;
        }
        n += counted;
    }
    json_object_set_new(event, "nodes", json_u64(n));
    json_object_set_new(event, "at_least", json_boolean(n > 0 && low));
    json_array_append(json_object_get(report, "events"), event);
    json_object_set_new(json_object_get(report, "totals"), name,
                        n > 0 ? json_count(total) : json_null());
    if (whole.missed_ns > 0)
        json_object_set_new(json_object_get(report, "coverage"), name,
                            json_figure(sum_coverage(&whole)));
}

/* A summary's null says that its inputs do not go together. */
static bool has_inputs(const struct stream_totals *stream, const struct formula *formula,
                       const char *name)
{
    FORMULA_FOREACH_INPUT(step, formula) {
        const struct sum *sum = stream_totals_sum(stream, stream->list->numbers[step->input]);
        if (!sum || (sum->partial && !stream->summary_stands))
            return false;
    }
    const json_t *own = json_object_get(stream_totals_detail(stream, "metrics"), name);
    json_auto_t *flaws = json_is_null(own) ? stream_totals_flaws(stream) : NULL;
    return json_array_size(flaws) == 0;
}

/* A metric is its formula over the sums of the nodes that have all its inputs. */
static void add_metric(json_t *report, const struct nodes *nodes, const struct event_list *first,
                       json_t *description)
{
    const char *name = json_get_text(description, "name");
    const struct formula *model = event_list_formula(first, description), *formula = NULL;
    const struct event_list *list = NULL;
    double by_number[CATALOG_EVENTS_MAX] = {0}, inputs[EVENTS_MAX];
    size_t n = 0;
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++) {
        bool counted = false;
        for (struct stream_totals **stream = node->streams; stream < counted_end(node); stream++) {
            if ((*stream)->list != list) {
                list = (*stream)->list;
                formula = event_list_formula(list, description);
            }
            if (!model || !formula || !has_inputs(*stream, formula, name))
                continue;
            for (size_t i = 0; i < list->n; i++)
                if (stream_totals_sum(*stream, list->numbers[i]))
                    by_number[list->numbers[i]] +=
                        (double)stream_totals_sum(*stream, list->numbers[i])->count *
                        list->scales[i];
            counted = true;
        }
        n += counted;
    }
    for (size_t i = 0; i < first->n; i++)
        inputs[i] = first->numbers[i] == NO_EVENT ? NAN : by_number[first->numbers[i]];
    double value = n > 0 ? formula_evaluate(model, inputs, nodes->elapsed_ns / 1e9) : NAN;
    json_auto_t *copy = json_copy(description);
    json_object_set_new(copy, "nodes", json_u64(n));
    json_array_append(json_object_get(report, "formulas"), copy);
    json_object_set_new(json_object_get(report, "metrics"), name, json_figure(value));
}

void measures_add(json_t *report, const struct nodes *nodes)
{
    json_object_update_new(report, json_pack("{s:[], s:[], s:{}, s:{}, s:{}}", "events", "formulas",
                                             "totals", "coverage", "metrics"));
    for (size_t e = 0; e < nodes->catalog->table.n; e++)
        add_event(report, nodes, e);
    const json_t *metrics = json_object_get(report, "metrics");
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++)
        for (struct stream_totals **stream = node->streams; stream < counted_end(node); stream++) {
            const struct event_list *list = (*stream)->list;
            size_t i;
            json_t *item;
            json_array_foreach(json_object_get(list ? list->about : NULL, "formulas"), i, item)
                if (json_get_string(item, "name") &&
                    json_object_size(metrics) < CATALOG_EVENTS_MAX &&
                    !json_object_get(metrics, json_get_text(item, "name")))
                    add_metric(report, nodes, list, item);
        }
}
