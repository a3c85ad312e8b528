#include "client/report/node_figures.h"

#include "client/report/figures.h"

static const struct {
    const char *name;
    const char *counters[4];
} kinds[] = {
    {"ethernet", {"received_bytes", "sent_bytes"}},
    {"infiniband", {"received_bytes", "sent_bytes"}},
    {"nfs", {"read_bytes", "write_bytes", "calls"}},
    {"lustre", {"read_bytes", "write_bytes", "calls"}},
};

static json_t *describe_kind(const struct nodes *nodes, size_t kind)
{
    json_auto_t *item = json_object();
    bool known = false, low = false;
    for (const char *const *counter = kinds[kind].counters; *counter; counter++) {
        struct measured_figure figure =
            nodes_measured(nodes, label_printf("network.%s_%s", kinds[kind].name, *counter).text);
        known |= !isnan(figure.value);
        low |= figure.at_least;
        json_object_set_new(item, *counter, json_count(figure.value));
    }
    json_object_set_new(item, "at_least", json_boolean(low));
    return known ? json_incref(item) : json_null();
}

static json_t *describe_network(const struct nodes *nodes)
{
    struct measured_figure alone = nodes_measured(nodes, "network.alone_ns");
    double time_ns = 0;
    bool is_job = false, known = false, low = false;
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++) {
        time_ns += node->elapsed_ns - known_or_zero(node->waiting_ns);
        is_job |= json_object_get(node->streams[0]->about, "job") != NULL;
    }
    json_auto_t *items = json_object();
    for (size_t kind = 0; kind < ARRAY_SIZE(kinds); kind++) {
        json_t *item = describe_kind(nodes, kind);
        known |= json_is_object(item);
        low |= json_get_bool(item, "at_least");
        json_object_set_new(items, kinds[kind].name, item);
    }
    const char *basis = is_job || !isnan(alone.value) ? "measured" : "node";
    const char *why = nodes_measured(nodes, "network.ethernet_sent_bytes").why;
    json_t *network = json_pack("{s:s?, s:o, s:b, s:s*}", "basis", known ? basis : NULL, "alone",
                                json_figure(alone.value > time_ns ? 1 : alone.value / time_ns),
                                "at_least", low, "unknown", known ? NULL : why);
    json_object_update(network, items);
    return network;
}

static const char *basis_of(double value, bool apportioned)
{
    return isnan(value) ? NULL : apportioned ? "apportioned" : "measured";
}

static const struct {
    const char *name, *measurement;
} energy_parts[] = {
    {"cpu", "energy.cpu_uj"}, {"memory", "energy.memory_uj"}, {"gpu", "gpu.energy_uj"}};

struct measured_figure nodes_energy(const struct nodes *nodes)
{
    struct measured_figure total = nodes_measured(nodes, energy_parts[0].measurement);
    bool lacks_cpus = isnan(total.value);
    for (size_t i = 1; i < ARRAY_SIZE(energy_parts); i++) {
        struct measured_figure part = nodes_measured(nodes, energy_parts[i].measurement);
        if (isnan(part.value))
            continue;
        total.value = known_or_zero(total.value) + part.value;
        /* The GPUs' alone is not the job's whole. */
        total.at_least |= part.at_least || lacks_cpus;
        total.estimate |= part.estimate;
    }
    return total;
}

static json_t *describe_energy(const struct nodes *nodes)
{
    struct measured_figure total = nodes_energy(nodes);
    bool any_apportioned = false;
    json_auto_t *items = json_object();
    for (size_t i = 0; i < ARRAY_SIZE(energy_parts); i++) {
        struct measured_figure part = nodes_measured(nodes, energy_parts[i].measurement);
        bool known = !isnan(part.value);
        /* A GPU's is never divided. It is an estimate if it is made up from readings of power. */
        bool apportioned = known && part.estimate && !streq(energy_parts[i].name, "gpu");
        any_apportioned |= apportioned;
        json_t *item =
            known ? json_pack("{s:o, s:s, s:b, s:b}", "joules", json_figure(part.value / 1e6),
                              "basis", basis_of(part.value, apportioned), "estimate", part.estimate,
                              "at_least", part.at_least)
                  : json_null();
        json_object_set_new(items, energy_parts[i].name, item);
    }
    json_t *energy =
        json_pack("{s:s?, s:o, s:b, s:s*}", "basis", basis_of(total.value, any_apportioned),
                  "total_j", json_figure(total.value / 1e6), "at_least", total.at_least, "unknown",
                  isnan(total.value) ? total.why : NULL);
    json_object_update(energy, items);
    return energy;
}

void node_figures_add(json_t *report, const struct nodes *nodes)
{
    json_object_set_new(report, "network", describe_network(nodes));
    json_object_set_new(report, "energy", describe_energy(nodes));
}
