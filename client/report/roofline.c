#include "client/report/roofline.h"

#include "client/report/check.h"
#include "record/ceilings.h"

#define UNCOUNTED "only some of its work is in the data"

/* A job whose CPUs are not known may have run on any socket. */
static void scale_ceilings(const struct node *node, struct roofline *roofline)
{
    struct ceilings whole;
    if (!ceilings_read(counted_end(node)[-1]->about, &whole))
        return;
    double share =
        node->assumed || isnan(node->given) ? 1 : MIN(node_cores(node) / (double)whole.cores, 1);
    double sockets = (double)whole.sockets;
    roofline->max_flops_dp = share * whole.flops_dp;
    roofline->max_flops_sp = share * whole.flops_sp;
    roofline->max_bandwidth =
        whole.memory_bandwidth * (node->cpus ? ceil(share * sockets - 1e-6) / sockets : 1);
    roofline->ceilings_are_low = whole.at_least;
}

struct roofline node_roofline(const struct node *node, const struct thresholds *thresholds)
{
    struct node_metric flops = node_metric(node, thresholds, "flops", "FLOP/s were not counted");
    struct node_metric traffic = node_metric(
        node, thresholds, "memory_bandwidth",
        "DRAM traffic was not counted; @roofline gives it on CPUs that have the events");
    for (struct stream_totals **stream = node->streams; stream < counted_end(node); stream++)
        if (stream_totals_is_partial(*stream))
            flops = traffic = (struct node_metric){NAN, .why = UNCOUNTED};
    struct roofline roofline = {.flops = flops.value,
                                .bandwidth = traffic.value,
                                .max_flops_dp = NAN,
                                .max_flops_sp = NAN,
                                .max_bandwidth = NAN,
                                .estimate = flops.estimate || traffic.estimate,
                                .why_no_flops = flops.why,
                                .why_no_bandwidth = traffic.why};
    scale_ceilings(node, &roofline);
    return roofline;
}

static void add_up_node(struct roofline *sum, const struct roofline *node)
{
    sum->flops += node->flops;
    sum->bandwidth += node->bandwidth;
    sum->max_flops_dp += node->max_flops_dp;
    sum->max_flops_sp += node->max_flops_sp;
    sum->max_bandwidth += node->max_bandwidth;
    sum->ceilings_are_low |= node->ceilings_are_low;
    sum->estimate |= node->estimate;
    sum->why_no_bandwidth = sum->why_no_bandwidth ?: node->why_no_bandwidth;
}

static json_t *text_or_null(const char *text)
{
    return text ? json_text(text) : json_null();
}

/* The counts do not tell the precision. It is taken to be double, unless that cannot be. */
static json_t *describe_ceilings(const struct roofline *sum)
{
    if (!(sum->max_bandwidth > 0))
        return json_null();
    bool single = sum->flops > sum->max_flops_dp;
    double peak = single ? sum->max_flops_sp : sum->max_flops_dp;
    double of_peak = sum->flops / peak, of_memory = sum->bandwidth / sum->max_bandwidth;
    const char *limit = isnan(of_memory) ? NULL : of_memory > of_peak ? "memory" : "arithmetic";
    return json_pack("{s:o, s:o, s:o, s:b, s:s, s:o, s:o, s:s?}", "flops_dp",
                     json_figure(sum->max_flops_dp), "flops_sp", json_figure(sum->max_flops_sp),
                     "memory_bandwidth", json_figure(sum->max_bandwidth), "at_least",
                     sum->ceilings_are_low, "precision", single ? "single" : "double", "flops_use",
                     json_figure(of_peak), "memory_use", json_figure(of_memory), "limit", limit);
}

void roofline_add(json_t *report, const struct nodes *nodes, const struct thresholds *thresholds)
{
    if (!nodes_list(nodes, "flops"))
        return;
    struct roofline sum = {0};
    json_t *points = json_array();
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++) {
        struct roofline own = node_roofline(node, thresholds);
        sum.why_no_flops = sum.why_no_flops ?: own.why_no_flops;
        if (own.why_no_flops)
            continue;
        add_up_node(&sum, &own);
        json_array_append_new(points, json_pack("{s:o, s:o, s:o}", "node", node_name(node), "flops",
                                                json_figure(own.flops), "memory_bandwidth",
                                                json_figure(own.bandwidth)));
    }
    size_t n = json_array_size(points);
    if (n == 0)
        sum.flops = sum.bandwidth = NAN;
    json_object_set_new(report, "roofline",
                        json_pack("{s:o, s:b, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "nodes",
                                  json_u64(n), "estimate", sum.estimate, "unknown",
                                  text_or_null(sum.why_no_flops), "flops", json_figure(sum.flops),
                                  "memory_bandwidth", json_figure(sum.bandwidth), "memory_unknown",
                                  text_or_null(sum.why_no_bandwidth), "arithmetic_intensity",
                                  json_figure(sum.flops / sum.bandwidth), "ceilings",
                                  describe_ceilings(&sum), "by_node", points));
}

struct label label_per_second(double value, const char *unit)
{
    struct label number = label_figure(value);
    return label_printf("%.30s%s%.8s/s", number.text, strchr(number.text, ' ') ? "" : " ", unit);
}

static void show_rate(struct layout *layout, const char *label, const char *unit, double rate,
                      double use, const char *after)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_add_text(&text, label_per_second(rate, unit).text);
    if (!isnan(use))
        buffer_printf(&text, " of %s", after);
    layout->type->bar(layout, label, use, buffer_text(&text));
}

static void show_intensity(struct layout *layout, const json_t *roofline, struct buffer *text)
{
    const json_t *ceilings = json_object_get(roofline, "ceilings");
    double intensity = json_get_figure(roofline, "arithmetic_intensity");
    if (!(intensity > 0))
        return;
    buffer_printf(text, "%s FLOP a byte", label_figure(intensity).text);
    if (json_get_string(ceilings, "limit"))
        buffer_printf(text, ", at which %s sets the limit",
                      streq(json_get_text(ceilings, "limit"), "memory") ? "DRAM" : "arithmetic");
    layout->type->fact(layout, "Intensity", buffer_text(text));
}

void layout_roofline(struct layout *layout, const json_t *report)
{
    const json_t *roofline = json_object_get(report, "roofline");
    const json_t *ceilings = json_object_get(roofline, "ceilings");
    if (!roofline)
        return;
    layout->type->section(layout, "Roofline", true);
    AUTO_BUFFER struct buffer text = {0};
    if (json_get_u64(roofline, "nodes") > 0) {
        bool single = streq(json_get_text(ceilings, "precision"), "single");
        double peak = json_get_figure(ceilings, single ? "flops_sp" : "flops_dp");
        show_rate(layout, "Arithmetic", "FLOP", json_get_figure(roofline, "flops"),
                  json_get_figure(ceilings, "flops_use"),
                  label_printf("%.24s (%s)", label_per_second(peak, "FLOP").text,
                               single ? "single" : "double")
                      .text);
        if (json_get_string(roofline, "memory_unknown")) {
            buffer_printf(&text, "not known: %s", json_get_text(roofline, "memory_unknown"));
            layout->type->fact(layout, "DRAM", buffer_text(&text));
        } else {
            show_rate(layout, "DRAM", "B", json_get_figure(roofline, "memory_bandwidth"),
                      json_get_figure(ceilings, "memory_use"),
                      label_per_second(json_get_figure(ceilings, "memory_bandwidth"), "B").text);
            show_intensity(layout, roofline, &text);
        }
        if (!json_is_object(ceilings))
            layout->type->note(layout, "There are no ceilings to compare with. A node has them "
                                       "once an admin has run 'hpcctl selftest' on it.");
        if (json_get_bool(ceilings, "at_least"))
            layout->type->note(layout, "The ceilings were measured beside other work, so the true "
                                       "ones may be higher.");
    }
    layout_basis(layout, report, roofline);
}
