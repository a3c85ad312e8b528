#include "client/report/topdown.h"

#include "client/report/figures.h"

#define UNLISTED "there are no top-down figures; @topdown gives them on CPUs that have the events"
/* How far from 1 the first level may add up to. Beyond that, a counter or an estimate is wrong. */
#define SUM_SLACK 0.15

static const struct {
    const char *key; /* the metric's name has topdown_ before it */
    const char *words;
    const char *label; /* of a bar, which those of the second level do not have */
} shares[TOPDOWN_SHARES] = {
    [TOPDOWN_RETIRING] = {"retiring", "useful work", "Retiring"},
    [TOPDOWN_FRONTEND] = {"frontend_bound", "no instructions at hand", "Front end"},
    [TOPDOWN_SPECULATION] = {"bad_speculation", "work thrown away", "Discarded"},
    [TOPDOWN_BACKEND] = {"backend_bound", "stalled", "Back end"},
    [TOPDOWN_SMT] = {"smt_contention", "taken by the core's other thread", "SMT"},
    [TOPDOWN_LIGHT] = {"light_operations", "light operations"},
    [TOPDOWN_HEAVY] = {"heavy_operations", "heavy"},
    [TOPDOWN_FETCH_LATENCY] = {"fetch_latency", "fetch latency"},
    [TOPDOWN_FETCH_BANDWIDTH] = {"fetch_bandwidth", "bandwidth"},
    [TOPDOWN_MISPREDICTS] = {"branch_mispredicts", "wrong branches"},
    [TOPDOWN_CLEARS] = {"machine_clears", "other restarts"},
    [TOPDOWN_MEMORY] = {"memory_bound", "on memory"},
    [TOPDOWN_CORE] = {"core_bound", "in the core"},
    [TOPDOWN_FRONTEND_STALLS] = {"frontend_stalls", "cycles with no instructions at hand",
                                 "Front end"},
    [TOPDOWN_BACKEND_STALLS] = {"backend_stalls", "cycles stalled", "Back end"},
};

bool topdown_was_asked_for(const struct nodes *nodes)
{
    return nodes_list(nodes, "topdown_backend_bound") ||
           nodes_list(nodes, "topdown_backend_stalls") || nodes_list(nodes, "@topdown");
}

struct topdown node_topdown(const struct node *node, const struct thresholds *thresholds)
{
    struct topdown topdown = {0};
    const char *why = UNLISTED;
    double sum = 0, highest = 0;
    for (size_t i = 0; i < TOPDOWN_SHARES; i++) {
        struct node_metric metric =
            node_metric(node, thresholds, label_printf("topdown_%s", shares[i].key).text, UNLISTED);
        topdown.shares[i] = metric.value;
        topdown.estimate |= metric.estimate;
        why = streq(why, UNLISTED) ? metric.why ?: "the CPUs did nothing that was counted" : why;
        sum += i == TOPDOWN_SMT ? known_or_zero(metric.value) : i < TOPDOWN_SMT ? metric.value : 0;
        highest = fmax(highest, metric.value);
    }
    if (isnan(sum) && isnan(topdown.shares[TOPDOWN_BACKEND_STALLS]))
        topdown.why = why;
    else if (fabs(sum - 1) > SUM_SLACK || highest > 1 + SUM_SLACK)
        topdown.why = "the top-down shares do not add up, so some of the counts are wrong";
    for (size_t i = 0; topdown.why && i < TOPDOWN_SHARES; i++)
        topdown.shares[i] = NAN;
    return topdown;
}

/* Each node weighs as its CPU time. A share that some of them lack is unknown. */
void topdown_add(json_t *report, const struct nodes *nodes, const struct thresholds *thresholds)
{
    if (!topdown_was_asked_for(nodes))
        return;
    struct topdown sum = {0};
    double weights = 0;
    size_t n = 0;
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++) {
        struct topdown own = node_topdown(node, thresholds);
        double weight = node->cpu_ns > 0 ? node->cpu_ns : node->active_ns;
        sum.why = sum.why ?: own.why;
        if (own.why)
            continue;
        for (size_t i = 0; i < TOPDOWN_SHARES; i++)
            sum.shares[i] += weight * own.shares[i];
        sum.estimate |= own.estimate;
        weights += weight;
        n++;
    }
    json_t *topdown = json_pack("{s:o, s:b, s:o?}", "nodes", json_u64(n), "estimate", sum.estimate,
                                "unknown", sum.why ? json_text(sum.why) : NULL);
    for (size_t i = 0; i < TOPDOWN_SHARES; i++)
        json_object_set_new(topdown, shares[i].key,
                            json_figure(n > 0 ? sum.shares[i] / weights : NAN));
    json_object_set_new(report, "topdown", topdown);
}

void layout_topdown(struct layout *layout, const json_t *report)
{
    const json_t *topdown = json_object_get(report, "topdown");
    if (!topdown)
        return;
    layout->type->section(layout, "What the cores did", true);
    AUTO_BUFFER struct buffer text = {0};
    for (size_t i = 0; i < TOPDOWN_SHARES; i++) {
        double share = json_get_figure(topdown, shares[i].key);
        if (!shares[i].label || isnan(share))
            continue;
        buffer_clear(&text);
        for (size_t k = TOPDOWN_LIGHT + 2 * i; i < TOPDOWN_SMT && k < TOPDOWN_LIGHT + 2 * i + 2;
             k++)
            if (!isnan(json_get_figure(topdown, shares[k].key)))
                buffer_printf(&text, "%s%s %s", text.size > 0 ? ", " : "",
                              label_percent(json_get_figure(topdown, shares[k].key)).text,
                              shares[k].words);
        layout->type->bar(layout, shares[i].label, share,
                          text.size > 0 ? buffer_text(&text) : shares[i].words);
    }
    layout_basis(layout, report, topdown);
}
