#include "client/report/check.h"

#include "client/report/measured.h"

size_t count_over(const struct checking *checking,
                  double (*measure)(const struct checking *, const struct node *), double threshold,
                  const struct node **worst)
{
    size_t n = 0;
    for (size_t i = 0; i < checking->n; i++) {
        double value = measure(checking, checking->checked[i]);
        if (value >= threshold && (n++ == 0 || value > measure(checking, *worst)))
            *worst = checking->checked[i];
    }
    return n;
}

void say_where(struct checking *checking, size_t n, const struct node *example)
{
    json_auto_t *name = node_name(example);
    const char *host = json_string_value(name) ?: "";
    if (checking->nodes->n == 1)
        return;
    if (n == 1)
        buffer_printf(&checking->evidence, "On %s: ", host);
    else
        buffer_printf(&checking->evidence, "On %s of %s, most of all %s: ", label_exact(n).text,
                      label_many(checking->nodes->n, "node").text, host);
}

void dig_into_stacks(struct checking *checking)
{
    buffer_add_text(&checking->command,
                    "hpcctl run --stacks cpu-clock -f json -o app.jsonl -- COMMAND; "
                    "hpcctl report --functions app.jsonl");
}

bool tells_of_samples(const struct checking *checking)
{
    return json_object_get(checking->nodes->catalog->descriptors, "time.samples");
}

const char *lacks_samples(const struct checking *checking, const struct node *node)
{
    if (!node->sampled)
        return node_measured(node, checking->nodes->catalog, "time.samples").why
                   ?: "its threads were not sampled";
    return node->cpu_is_low ? PART_UNCOUNTED : lacks_time(checking, node);
}

const char *doubts_samples(const struct checking *checking, const struct node *node)
{
    return json_get_string(counted_end(node)[-1]->about, "time_unchecked")
               ?: doubts_time(checking, node);
}

const char *lacks_time(UNUSED const struct checking *checking, const struct node *node)
{
    return node->overran ? "the run had no stop, so its length is not the job's" : NULL;
}

const char *doubts_time(const struct checking *checking, const struct node *node)
{
    bool unsure = node->unsure_ns > (1 - checking->thresholds->min_coverage) * node->active_ns;
    return lacks_time(checking, node) ?: unsure ? UNSURE : NULL;
}

const char *why_unread(const struct node *node, const char *otherwise)
{
    bool had_files = stream_totals_detail(*node->streams, "usage");
    return had_files && node->usage_is_stale ? STALE : otherwise;
}

bool started_late(const struct checking *checking, const struct node *node)
{
    return node->cpu_ns < checking->thresholds->min_coverage * (node->cpu_ns + node->early_ns);
}

double node_cores(const struct node *node)
{
    return isnan(node->cores) ? MAX(node->given * node->core_share, 1) : node->cores;
}

double node_fewest_cores(const struct node *node)
{
    return node->assumed ? node->meant : node_cores(node);
}

double node_own_cpus(const struct node *node)
{
    return node->assumed || isnan(node->given) ? node->meant : node->given;
}

double checked_cpus(const struct checking *checking)
{
    double cpus = 0;
    for (size_t i = 0; i < checking->n; i++)
        cpus += node_own_cpus(checking->checked[i]);
    return cpus;
}

double node_unused_ns(const struct node *node)
{
    double ns = node_own_cpus(node) * node->active_ns - known_or_zero(node->cpu_ns) -
                node->spent->ns[SPENT_OTHERS] - node->spent->ns[SPENT_IO];
    return MAX(ns, 0);
}

double node_demand(const struct node *node)
{
    double room_ns = node_fewest_cores(node) * (node->active_ns - node->unsure_ns);
    double wanted_ns = node->cpu_ns + node->early_ns + node->spent->ns[SPENT_IO];
    double most = room_ns > 0 ? wanted_ns / room_ns : 1;
    if (room_ns > 0 && isnan(node->wait_others))
        most += node->spent->ns[SPENT_OTHERS] / room_ns;
    /* A command has no stall times, but it cannot have left more unused than was idle. */
    if (room_ns > 0 && 1 - node->idle_ns / room_ns > most)
        most = 1 - node->idle_ns / room_ns;
    return MIN(most + known_or_zero(node->wait_others), 1);
}

size_t node_count_affinity(const struct node *node)
{
    struct cpuset cpus;
    return node->affinity && cpuset_parse(node->affinity, &cpus) == 0 ? cpuset_count(&cpus) : 0;
}
