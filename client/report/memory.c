#include "client/report/memory.h"

#include "client/report/figures.h"

/* Slurm tells only of all the nodes together, and may divide that by node or by CPU. */
static double allocated_to(const struct nodes *nodes, const struct node *node)
{
    double bytes = json_get_figure(nodes->scheduler, "memory_bytes");
    for (size_t i = 0; bytes > 0 && i < nodes->n; i++)
        if (nodes->items + i != node && nodes->items[i].given != node->given)
            return NAN;
    return bytes / json_get_figure(nodes->scheduler, "nodes");
}

struct node_memory node_memory(const struct nodes *nodes, const struct node *node)
{
    struct node_memory memory = {
        .needed = node_measured(node, nodes->catalog, "memory.needed_bytes"),
        .limit = node_measured(node, nodes->catalog, "memory.limit_bytes"),
        .swap = node_measured(node, nodes->catalog, "memory.swap_bytes"),
        .kills = node_measured(node, nodes->catalog, "memory.oom_kills"),
        .limit_ooms = node_measured(node, nodes->catalog, "memory.limit_ooms"),
        .refaults = node_measured(node, nodes->catalog, "memory.refaults"),
    };
    for (struct stream_totals **stream = node->streams; stream < counted_end(node); stream++) {
        memory.facts = stream_totals_detail(*stream, "memory") ?: memory.facts;
        memory.running |= stream_totals_detail(*stream, "running") != NULL;
    }
    if (json_get_u64(memory.facts, "limit_bytes") > 0)
        memory.limit.value = (double)json_get_u64(memory.facts, "limit_bytes");
    memory.limit_from = json_get_text(memory.facts, "limit_from");
    double allocated = node_memory_is_given(&memory) ? NAN : allocated_to(nodes, node);
    if (allocated > 0 && isfinite(allocated) && !(memory.limit.value < allocated)) {
        memory.limit = (struct measured_figure){allocated, .node = node};
        memory.limit_from = "allocation";
    }
    return memory;
}

bool node_memory_is_given(const struct node_memory *memory)
{
    return memory->limit.value > 0 &&
           (streq(memory->limit_from, "allocation") || streq(memory->limit_from, "cgroup"));
}

/* The figures of a summary's `usage`, which the logs of every release have. */
static json_t *describe_usage(const struct nodes *nodes)
{
    const struct node *fullest = NULL;
    double faults = NAN, waited_ns = 0, active_ns = 0;
    bool peak_low = nodes_are_missing(nodes), faults_low = peak_low, wait_low = false;
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++) {
        if (node->memory_peak > (fullest ? fullest->memory_peak : 0))
            fullest = node;
        if (!isnan(node->major_faults))
            faults = known_or_zero(faults) + node->major_faults;
        if (!isnan(node->wait_memory * node->active_ns)) {
            waited_ns += node->wait_memory * node->active_ns;
            active_ns += node->active_ns;
        }
        peak_low |= node->usage_is_low || isnan(node->memory_peak);
        faults_low |= node->faults_are_low || isnan(node->major_faults);
        wait_low |= node->usage_is_low && !isnan(node->wait_memory);
    }
    /* A watch of a cgroup has no `usage`. */
    struct measured_figure peak = {fullest ? fullest->memory_peak : NAN, peak_low, .node = fullest};
    peak = fullest ? peak : nodes_measured(nodes, "memory.peak_bytes");
    return json_pack(
        "{s:o, s:o?, s:b, s:o, s:b, s:o, s:b}", "peak_bytes",
        json_count(peak.value > 0 ? peak.value : NAN), "peak_node",
        peak.value > 0 ? node_name(peak.node) : NULL, "at_least", peak.value > 0 && peak.at_least,
        "major_faults", json_count(faults), "faults_at_least", !isnan(faults) && faults_low, "wait",
        json_figure(active_ns > 0 ? waited_ns / active_ns : NAN), "wait_at_least", wait_low);
}

static const char *oom_cause(const struct nodes *nodes)
{
    const char *cause = NULL;
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++) {
        struct node_memory memory = node_memory(nodes, node);
        if (memory.kills.value > 0 && memory.limit_ooms.value > 0)
            return "limit";
        cause = memory.kills.value > 0 && memory.limit_ooms.value == 0 ? "node" : cause;
    }
    return cause;
}

static void put(json_t *memory, const char *key, struct measured_figure figure)
{
    json_object_set_new(memory, key, json_count(figure.value));
    if (isnan(figure.value))
        json_object_set_new(json_object_get(memory, "unknown"), key,
                            json_text(figure.why ?: "it is not in the data"));
}

json_t *memory_describe(const struct nodes *nodes)
{
    struct measured_figure needed = nodes_measured(nodes, "memory.needed_bytes"),
                           limit = nodes_measured(nodes, "memory.limit_bytes"),
                           kills = nodes_measured(nodes, "memory.oom_kills");
    struct node_memory neediest = node_memory(nodes, needed.node ?: limit.node ?: nodes->items);
    json_t *memory = describe_usage(nodes);
    json_object_update_new(
        memory, json_pack("{s:o?, s:b, s:b, s:s?, s:b, s:s?, s:{}}", "needed_node",
                          needed.node ? node_name(needed.node) : NULL, "needed_at_least",
                          needed.at_least, "needed_estimate", needed.estimate, "limit_from",
                          *neediest.limit_from ? neediest.limit_from : NULL, "oom_kills_at_least",
                          kills.at_least, "oom_cause", oom_cause(nodes), "unknown"));
    put(memory, "needed_bytes", needed);
    put(memory, "limit_bytes", neediest.limit);
    put(memory, "swap_bytes", nodes_measured(nodes, "memory.swap_bytes"));
    put(memory, "oom_kills", kills);
    put(memory, "refaults", nodes_measured(nodes, "memory.refaults"));
    if (json_is_null(json_object_get(memory, "peak_bytes")))
        put(memory, "peak_bytes",
            (struct measured_figure){NAN, .why = nodes_measured(nodes, "memory.peak_bytes").why});
    return memory;
}
