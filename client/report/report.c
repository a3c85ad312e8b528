#include "client/report/report.h"

#include "client/report/figures.h"
#include "client/report/gpus.h"
#include "client/report/measured.h"
#include "client/report/measures.h"
#include "client/report/memory.h"
#include "client/report/node_figures.h"
#include "client/report/placement.h"
#include "client/report/programs.h"
#include "client/report/roofline.h"
#include "client/report/scheduler.h"
#include "client/report/spent.h"
#include "client/report/topdown.h"

/* A mean over the nodes that have the figure. */
struct mean {
    double sum, weight;
};

static void mean_add(struct mean *mean, double value, double weight)
{
    if (isnan(value * weight))
        return;
    mean->sum += value * weight;
    mean->weight += weight;
}

static json_t *mean_json(const struct mean *mean)
{
    return json_figure(mean->weight > 0 ? mean->sum / mean->weight : NAN);
}

/* Of a time that only some summaries have, and that the records may tell a part of. */
static double if_known(const struct node *node, double ns)
{
    return node->time_is_told || ns > 0 ? ns : NAN;
}

static double higher(double a, double b)
{
    return isnan(a) || b > a ? b : a;
}

static json_t *describe_cpu(const struct nodes *nodes)
{
    struct mean use = {0}, kernel = {0}, own = {0}, others = {0};
    long double time_ns = 0;
    double given = 0, cores = 0, waiting_ns = NAN, suspended_ns = NAN;
    size_t n_timed = 0, n_used = 0;
    bool low = nodes_are_missing(nodes), use_low = false, wait_low = false, assumed = false;
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++) {
        low |= node->time_is_low || isnan(node->cpu_ns);
        if (!isnan(node->cpu_ns)) {
            time_ns += (long double)node->cpu_ns + node->early_ns;
            n_timed++;
        }
        if (!isnan(node_use(node))) {
            given += node->given;
            cores += node->cores;
            n_used++;
            assumed |= node->assumed;
            use_low |= node_use_is_low(node);
        }
        double ns = node->user_ns + node->system_ns;
        mean_add(&use, node_use(node), node->given * node->active_ns);
        mean_add(&kernel, ns > 0 ? node->system_ns / ns : NAN, ns);
        mean_add(&own, node->wait_own, node->active_ns);
        mean_add(&others, node->wait_others, node->active_ns);
        wait_low |= node->usage_is_low && !(isnan(node->wait_own) && isnan(node->wait_others));
        waiting_ns = higher(waiting_ns, if_known(node, node->waiting_ns));
        suspended_ns = higher(suspended_ns, if_known(node, node->suspended_ns));
    }
    return json_pack("{s:o, s:b, s:o, s:o, s:b, s:o, s:b, s:o, s:o, s:o, s:o, s:b, s:o, s:o}",
                     "time_ns", json_count(n_timed > 0 ? time_ns : NAN), "at_least",
                     n_timed > 0 && low, "given", json_count(n_used > 0 ? given : NAN), "cores",
                     json_count(n_used > 0 ? cores : NAN), "assumed", assumed, "use",
                     mean_json(&use), "use_at_least", use_low, "nodes", json_u64(n_used), "kernel",
                     mean_json(&kernel), "wait_own", mean_json(&own), "wait_others",
                     mean_json(&others), "wait_at_least", wait_low, "waiting_ns",
                     json_count(waiting_ns), "suspended_ns", json_count(suspended_ns));
}

static json_t *describe_nodes(const struct nodes *nodes)
{
    json_t *items = json_array();
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++) {
        json_t *item =
            json_pack("{s:o, s:o, s:o, s:o, s:o, s:b, s:s?, s:o, s:o, s:b, s:o, s:o, s:s?}", "node",
                      node_name(node), "elapsed_ns", json_count(node->elapsed_ns), "waiting_ns",
                      json_count(if_known(node, node->waiting_ns)), "suspended_ns",
                      json_count(if_known(node, node->suspended_ns)), "cpu_ns",
                      json_count(node->cpu_ns + node->early_ns), "at_least",
                      node->time_is_low && !isnan(node->cpu_ns), "cpus", node->cpus, "given",
                      json_count(node->given), "use", json_figure(node_use(node)), "use_at_least",
                      node_use_is_low(node) && !isnan(node_use(node)), "least_cpu_use",
                      json_figure(node->cpu_use ? node->cpu_use[node->least] : NAN), "most_cpu_use",
                      json_figure(node->cpu_use ? node->cpu_use[node->most] : NAN), "affinity",
                      node->affinity);
        json_array_append_new(items, item);
    }
    return items;
}

static json_t *describe_cpus(const struct nodes *nodes)
{
    json_t *items = json_array();
    const struct node *node = nodes->items;
    for (size_t cpu = 0; nodes->n == 1 && node->cpu_use && cpu < node->n_cpus; cpu++)
        if (!isnan(node->cpu_use[cpu]))
            json_array_append_new(items, json_pack("{s:o, s:o}", "cpu", json_u64(cpu), "use",
                                                   json_figure(node->cpu_use[cpu])));
    return items;
}

static const char *state_of(const struct nodes *nodes)
{
    bool ended = false;
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++)
        for (struct stream_totals **stream = node->streams; stream < counted_end(node); stream++) {
            if (stream_totals_detail(*stream, "running"))
                return "running";
            ended |= stream_totals_detail(*stream, "end") != NULL;
        }
    return ended ? "ended" : "unknown";
}

/* What any of its streams says, since not all say all. */
static json_t *any_member(const struct run *run, const char *key)
{
    for (size_t i = 0; i < run->n; i++) {
        json_t *value = json_object_get(run->streams[i]->about, key);
        if (value && !json_is_null(value) &&
            (!json_is_object(value) || json_object_size(value) > 0))
            return value;
    }
    return NULL;
}

json_t *report_make_brief(const struct nodes *nodes, const struct thresholds *thresholds)
{
    const struct run *run = nodes->run;
    json_t *job = any_member(run, "job");
    json_t *report = json_pack(
        "{s:s, s:O*, s:O*, s:O*, s:O*, s:o*, s:o, s:o, s:O?, s:O*, s:s, s:o, s:o, s:o, s:o, s:o, "
        "s:o, s:o, s:O*}",
        "type", "report", "job", job, "pid", job ? NULL : any_member(run, "pid"), "cgroup",
        any_member(run, "cgroup"), "system", any_member(run, "system"), "watch",
        run->n == 1 ? json_text(run->streams[0]->watch) : NULL, "run", json_u64(run->number),
        "runs", json_u64(run->of), "owner", any_member(run, "owner"), "labels",
        any_member(run, "labels"), "state", state_of(nodes), "start_us", json_u64(run->start_us),
        "elapsed_ns", json_count(MIN(nodes->elapsed_ns, 9e18)), "cpu", describe_cpu(nodes),
        "memory", memory_describe(nodes), "nodes", describe_nodes(nodes), "cpus",
        describe_cpus(nodes), "nodes_expected",
        nodes->expected > 0 ? json_u64(nodes->expected) : json_null(), "cluster",
        run->streams[0]->identity[IDENTITY_CLUSTER]);
    static const char *const of_command[] = {"command", "exit_status", "signal", "repeat"};
    for (size_t i = 0; i < ARRAY_SIZE(of_command); i++)
        json_object_set(report, of_command[i], any_member(run, of_command[i]));
    if (job)
        scheduler_add(report, nodes);
    programs_add(report, nodes);
    ranks_add_to(report, nodes);
    findings_add(report, nodes, thresholds);
    return report;
}

static struct nodes with_facts(struct nodes nodes, const struct origin *origin)
{
    nodes.scheduler = scheduler_match(origin->scheduler, nodes.run);
    nodes.expected = nodes.expected ?: json_get_u64(nodes.scheduler, "nodes");
    return nodes;
}

json_t *report_make_verdict(const struct nodes *counted, const struct thresholds *thresholds,
                            const struct origin *origin)
{
    struct nodes told = with_facts(*counted, origin);
    json_t *report = report_make_brief(&told, thresholds);
    notes_add(report, &told, origin);
    return report;
}

json_t *report_make(const struct nodes *counted, const struct thresholds *thresholds,
                    const struct origin *origin)
{
    struct nodes told = with_facts(*counted, origin), *nodes = &told;
    json_t *report = report_make_brief(nodes, thresholds);
    spent_add_to(report, nodes);
    measures_add(report, nodes);
    measured_add_to(report, nodes);
    node_figures_add(report, nodes);
    topdown_add(report, nodes, thresholds);
    roofline_add(report, nodes, thresholds);
    json_object_set_new(report, "gpus", gpus_describe(nodes));
    parts_add(report, nodes);
    placement_add_map(report, nodes);
    notes_add(report, nodes, origin);
    return report;
}

json_t *report_of_summary(const json_t *summary, const struct thresholds *thresholds)
{
    AUTO_BUFFER struct buffer text = {0};
    json_add(&text, summary);
    buffer_add_text(&text, "\n");
    CLEANUP(log_parser_free) struct log_parser parser = {0};
    CLEANUP(runs_free) struct runs runs = {.catalog.table.limit = CATALOG_EVENTS_MAX};
    const struct log_record *record = log_parse(&parser, buffer_text(&text));
    if (record)
        runs_take(&runs, record, 0, NULL);
    runs_settle(&runs);
    if (runs.n == 0)
        return NULL;
    CLEANUP(nodes_free) struct nodes nodes = {0};
    nodes_make(&nodes, runs.items, &runs.catalog, 0);
    return report_make(&nodes, thresholds, &(struct origin){0});
}
