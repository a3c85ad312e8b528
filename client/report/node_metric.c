#include "client/report/node_metric.h"

#include "client/render/usage.h"

/* Groups that were on for this share of each other's time, and of all the time between them, have
 * had their turns. */
#define TURNS_SHARE_MIN 0.9

static bool counts_sockets(const json_t *event)
{
    json_auto_t *shared = json_pack("{s:[s]}", "incomplete", "shared-socket");
    return usage_is_short(shared, event);
}

/* A job whose first interval has only a moment's work leaves some groups no turn in it. That loses
 * next to nothing, whereas a group that was kept from its counters has less coverage to show. */
static bool had_all_turns(const struct stream_totals *stream)
{
    bool seen[EVENTS_MAX] = {false};
    double all = 0, least = 1, most = 0;
    for (size_t i = 0; stream->list && i < stream->list->n; i++) {
        const json_t *event = json_array_get(json_object_get(stream->list->about, "events"), i);
        uint64_t group = json_get_u64(event, "group");
        double coverage = sum_coverage(sums_get(&stream->totals, stream->list->numbers[i]));
        if (!json_object_get(event, "group") || group >= EVENTS_MAX || seen[group] ||
            coverage >= TURNS_SHARE_MIN || counts_sockets(event))
            continue;
        seen[group] = true;
        all += coverage;
        least = MIN(least, coverage);
        most = MAX(most, coverage);
    }
    return all >= TURNS_SHARE_MIN && least >= TURNS_SHARE_MIN * most;
}

bool stream_is_unbroken(const struct stream_totals *stream)
{
    json_auto_t *flaws = stream_totals_flaws(stream);
    size_t i;
    const json_t *flaw;
    json_array_foreach(flaws, i, flaw) {
        const char *name = json_string_value(flaw) ?: "";
        if (!streq(name, "late-attach") && !streq(name, "cpu-added") &&
            !streq(name, "shared-socket") &&
            !(streq(name, "not-scheduled") && had_all_turns(stream)))
            return false;
    }
    return true;
}

bool sum_is_enough(const struct sum *sum, const struct stream_totals *stream,
                   const struct thresholds *thresholds)
{
    return sum_coverage(sum) >= thresholds->min_coverage ||
           sum_coverage(sum) * (double)stream->active_ns >= thresholds->min_counted;
}

static const char *why_unsound(const struct stream_totals *stream, size_t input,
                               const struct thresholds *thresholds)
{
    const json_t *event = json_array_get(json_object_get(stream->list->about, "events"), input);
    const struct sum *sum = stream_totals_sum(stream, stream->list->numbers[input]);
    if (json_get_string(event, "unavailable"))
        return json_get_string(event, "unavailable");
    if (counts_sockets(event) &&
        (!sum || sum->partial || stream_totals_has_flaw(stream, "shared-socket")))
        return "it did not have its sockets to itself throughout";
    if (!sum || sum->partial || !stream_is_unbroken(stream))
        return "the hardware's counts lack a part of the run";
    return sum_is_enough(sum, stream, thresholds)
               ? NULL
               : "the counters took turns, and each had too little time";
}

static struct node_metric stream_metric(const struct stream_totals *stream,
                                        const struct thresholds *thresholds, const char *name,
                                        const char *unlisted)
{
    const json_t *description = event_list_find(stream->list, "formulas", name);
    const struct formula *formula =
        description ? event_list_formula(stream->list, description) : NULL;
    if (!formula)
        return (struct node_metric){NAN, .why = unlisted};
    double inputs[EVENTS_MAX];
    bool estimate = false;
    FORMULA_FOREACH_INPUT(step, formula) {
        const char *why = why_unsound(stream, step->input, thresholds);
        if (why)
            return (struct node_metric){NAN, .why = why};
        const struct sum *sum = stream_totals_sum(stream, stream->list->numbers[step->input]);
        inputs[step->input] = (double)sum->count * stream->list->scales[step->input];
        estimate |= sum_coverage(sum) < 1;
    }
    return (struct node_metric){formula_evaluate(formula, inputs, (double)stream->active_ns / 1e9),
                                estimate, NULL};
}

struct node_metric node_metric(const struct node *node, const struct thresholds *thresholds,
                               const char *name, const char *unlisted)
{
    struct node_metric mean = {0};
    if (node->active_ns <= 0)
        return (struct node_metric){NAN, .why = "nothing was counted"};
    for (struct stream_totals **stream = node->streams; stream < counted_end(node); stream++) {
        if ((*stream)->active_ns == 0)
            continue;
        struct node_metric part = stream_metric(*stream, thresholds, name, unlisted);
        if (part.why)
            return part;
        mean.value += part.value * (double)(*stream)->active_ns / node->active_ns;
        mean.estimate |= part.estimate;
    }
    return mean;
}

bool nodes_list(const struct nodes *nodes, const char *name)
{
    const struct event_list *last = NULL;
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++)
        for (struct stream_totals **stream = node->streams; stream < counted_end(node); stream++) {
            const struct event_list *list = (*stream)->list;
            if (list != last &&
                (event_list_find(list, "formulas", name) || event_list_find(list, "events", name)))
                return true;
            last = list;
        }
    return false;
}
