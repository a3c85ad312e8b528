#include "client/report/measured.h"

#include "client/report/figures.h"

/* A group of which nothing is known is named in place of its measurements.
 */
static const char *why_unknown(const struct stream_totals *stream, const char *name)
{
    const json_t *reasons = stream_totals_detail(stream, "unmeasured");
    struct label group = label_printf("%.*s", (int)strcspn(name, "."), name);
    return json_get_string(reasons, name) ?: json_get_string(reasons, group.text);
}

/* A figure can be an estimate and a lower bound at once. */
static bool lists(const json_t *summary, const char *key, const char *name)
{
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(summary, key), i, item)
        if (streq(json_string_value(item) ?: "", name))
            return true;
    return false;
}

static void combine(struct measured_figure *whole, const struct measured_figure *part, bool adds)
{
    whole->at_least |= part->at_least || isnan(part->value);
    whole->estimate |= part->estimate;
    whole->why = whole->why ?: part->why;
    if (isnan(whole->value) || (!adds && part->value > whole->value))
        whole->value = part->value;
    else if (adds)
        whole->value += known_or_zero(part->value);
}

static struct measured_figure settle(struct measured_figure figure)
{
    figure.at_least &= !isnan(figure.value);
    figure.why = isnan(figure.value) ? figure.why : NULL;
    return figure;
}

struct measured_figure node_measured(const struct node *node, const struct catalog *catalog,
                                     const char *name)
{
    const json_t *descriptor = json_object_get(catalog->descriptors, name);
    struct measured_figure whole = {NAN, .node = node};
    for (struct stream_totals **at = node->streams; at < counted_end(node); at++) {
        const struct stream_totals *stream = *at;
        uint64_t total;
        bool known =
            sums_get_measured(&stream->measured, &catalog->measurements, descriptor, &total);
        struct measured_figure part = {
            .value = known ? (double)total : NAN,
            .at_least = lists(stream->about, "measured_at_least", name) ||
                        !stream->measured_is_summarys || stream_totals_is_cut_short(stream),
            .estimate = lists(stream->about, "measured_estimates", name),
            .why = known ? NULL : why_unknown(stream, name),
        };
        combine(&whole, &part, streq(json_get_text(descriptor, "kind"), "sum"));
    }
    return settle(whole);
}

struct measured_figure nodes_measured(const struct nodes *nodes, const char *name)
{
    bool adds = !json_get_bool(json_object_get(nodes->catalog->descriptors, name), "by_node");
    struct measured_figure whole = {NAN, .at_least = nodes_are_missing(nodes)};
    double highest = -1;
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++) {
        struct measured_figure part = node_measured(node, nodes->catalog, name);
        combine(&whole, &part, adds);
        whole.node = part.value > highest ? node : whole.node;
        highest = part.value > highest ? part.value : highest;
    }
    return settle(whole);
}

void measured_add_to(json_t *report, const struct nodes *nodes)
{
    json_t *items = json_array();
    const char *name;
    json_t *descriptor;
    json_object_foreach(nodes->catalog->descriptors, name, descriptor) {
        struct measured_figure figure = nodes_measured(nodes, name);
        if (isnan(figure.value) && !figure.why)
            continue;
        json_t *item =
            json_pack("{s:o, s:b, s:b, s:s*}", "value", json_count(figure.value), "at_least",
                      figure.at_least, "estimate", figure.estimate, "unknown", figure.why);
        json_object_update_missing(item, descriptor);
        json_array_append_new(items, item);
    }
    json_object_set_new(report, "measured", items);
}
