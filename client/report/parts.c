/* Steps and regions. Those of one name add up, and a sum to which one node adds an unknown is
 * unknown. */
#include "client/report/figures.h"
#include "client/report/measures.h"

struct kind {
    const char *name;    /* the member that names one */
    const char *plural;  /* and that holds them */
    const char *sums[6]; /* each list ends with NULL */
    const char *longest;
    const char *order;
};

static const struct kind steps = {"step", "steps", {"cpu_ns"}, "elapsed_ns", "cpu_ns"};
static const struct kind regions = {"region",
                                    "regions",
                                    {"calls", "open", "threads", "wall_ns", "cpu_ns"},
                                    "max_wall_ns",
                                    "wall_ns"};

static long double exact(const json_t *value)
{
    return json_is_integer(value) ? (long double)json_integer_value(value)
           : json_is_real(value)  ? json_real_value(value)
                                  : NAN;
}

static void add_to(json_t *sums, const char *key, const json_t *more, bool first)
{
    long double sum = (first ? 0 : exact(json_object_get(sums, key))) + exact(more);
    json_object_set_new(sums, key, json_count(sum));
}

static json_t *total_named(const json_t *item, const char *plain)
{
    const char *name;
    json_t *value;
    json_object_foreach(json_object_get(item, "totals"), name, value)
        if (event_is(name, plain))
            return value;
    return NULL;
}

static void merge(json_t *all, const struct kind *kind, json_t *item, size_t node)
{
    const char *name = json_get_string(item, kind->name), *event;
    json_t *sums = name ? json_object_get(all, name) : NULL, *value;
    bool first = !sums;
    if (!name)
        return;
    if (first) {
        sums = json_pack("{s:s, s:{}, s:{}}", kind->name, name, "totals", "coverage");
        json_object_set_new(all, name, sums);
    }
    if (json_get_u64(sums, "last") != node) {
        json_object_set_new(sums, "nodes", json_u64(json_get_u64(sums, "nodes") + 1));
        json_object_set_new(sums, "last", json_u64(node));
    }
    if (kind == &steps)
        json_object_set(item, "cpu_ns",
                        total_named(item, "task-clock") ?: total_named(item, "cpu-clock"));
    for (const char *const *key = kind->sums; *key; key++)
        add_to(sums, *key, json_object_get(item, *key), first);
    long double longest = exact(json_object_get(item, kind->longest));
    long double before = first ? 0 : exact(json_object_get(sums, kind->longest));

    json_object_set_new(sums, kind->longest,
                        json_count(isnan(before) || before > longest ? before : longest));

    json_t *totals = json_object_get(sums, "totals"), *coverage = json_object_get(sums, "coverage");
    json_object_foreach(totals, event, value)
        if (!json_object_get(json_object_get(item, "totals"), event))
            json_object_set_new(totals, event, json_null());
    json_object_foreach(json_object_get(item, "totals"), event, value)
        add_to(totals, event, value, first);
    json_object_foreach(json_object_get(item, "coverage"), event, value)
        if (!(json_get_figure(coverage, event) < json_number_value(value)))
            json_object_set(coverage, event, value);
}

static json_t *items_of(const struct stream_totals *stream, const struct kind *kind)
{
    const char *text = kind == &steps ? stream->steps : stream->regions, *name;
    /* A filter leaves steps as they were, and no longer part of what is left. */
    if (text && stream->summary_stands &&
        (kind != &steps || !json_object_get(stream->about, "unfiltered")))
        return json_loads(text, 0, NULL);
    json_t *items = json_array(), *latest;
    json_object_foreach(kind == &regions ? stream->live_regions : NULL, name, latest)
        json_array_append_new(items,
                              json_loads(json_string_value(json_array_get(latest, 1)), 0, NULL));
    return items;
}

static int by_cost(const void *left, const void *right, void *context)
{
    const struct kind *kind = context;
    const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;
    double x = json_number_value(json_object_get(a, kind->order));
    double y = json_number_value(json_object_get(b, kind->order));
    return (x < y) - (x > y)
               ?: strverscmp(json_get_text(a, kind->name), json_get_text(b, kind->name));
}

/* Whether any part may lack some of its calls or CPU time. A step is counted as its job is, but
 * regions are the programs' own. */
static bool may_lack(const struct nodes *nodes, const struct kind *kind)
{
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++)
        for (struct stream_totals **stream = node->streams; stream < counted_end(node); stream++)
            if (!(*stream)->summary_stands || stream_totals_is_cut_short(*stream) ||
                (kind == &steps ? node->time_is_low || node->early_ns > 0
                                : json_array_size(
                                      json_object_get((*stream)->about, "regions_incomplete")) > 0))
                return true;
    return nodes_are_missing(nodes);
}

static json_t *describe_kind(const struct nodes *nodes, const struct kind *kind)
{
    json_auto_t *all = json_object();
    json_t *sorted = json_array(), *item;
    size_t i, n = 0;
    bool low = may_lack(nodes, kind);
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++)
        for (struct stream_totals **stream = node->streams; stream < counted_end(node); stream++) {
            json_auto_t *items = items_of(*stream, kind);
            json_array_foreach(items, i, item)
                merge(all, kind, item, (size_t)(node - nodes->items) + 1);
        }
    AUTO_FREE json_t **order = array_new(json_object_size(all), sizeof(json_t *));
    const char *name;
    json_object_foreach(all, name, item) {
        json_object_del(item, "last");
        long double ipc =
            exact(total_named(item, "instructions")) / exact(total_named(item, "cycles"));
        json_object_set_new(item, "ipc", json_figure((double)ipc));
        json_object_set_new(item, "at_least", json_boolean(low));
        order[n++] = item;
    }
    qsort_r(order, n, sizeof(json_t *), by_cost, (void *)kind);
    for (i = 0; i < n; i++)
        json_array_append(sorted, order[i]);
    return sorted;
}

json_t *parts_regions(const struct nodes *nodes)
{
    return describe_kind(nodes, &regions);
}

void parts_add(json_t *report, const struct nodes *nodes)
{
    json_object_set_new(report, steps.plural, describe_kind(nodes, &steps));
    json_object_set_new(report, regions.plural, parts_regions(nodes));
}
