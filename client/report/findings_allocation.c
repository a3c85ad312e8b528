/* Whether a job needed the nodes and the time that it asked for. */
#include "client/report/check.h"
#include "client/report/gpus.h"
#include "util/clock.h"

/* If no node kept this share of a CPU busy, the whole job was idle. */
#define WORKING_CPUS 0.1
#define SERIAL_CPUS 1.1
#define NAMES_SHOWN 3

/* The CPUs that it kept busy, on average. */
static double busy(const struct node *node)
{
    return node->active_ns > 0 ? known_or_zero(node->cpu_ns) / node->active_ns : 0;
}

static size_t count_working(const struct nodes *nodes)
{
    size_t n = 0;
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++)
        n += busy(node) >= WORKING_CPUS;
    return n;
}

/* A node with no cgroup may be one that hpcd is wrongly set up on, but hardly all except one. */
static const char *lacks_work(const struct checking *checking, const struct node *node)
{
    if (node->elapsed_ns < checking->thresholds->min_elapsed)
        return TOO_BRIEF;
    if (node->no_cgroup && !(node->cpu_ns > 0))
        return count_working(checking->nodes) == 1 ? NULL : NO_CGROUP;
    if (isnan(node->cpu_ns))
        return NO_CLOCK;
    bool ends_early =
        node->elapsed_ns < checking->thresholds->min_coverage * checking->nodes->elapsed_ns;
    return (node->cpu_is_low || (node->time_is_low && ends_early)) && busy(node) < WORKING_CPUS
               ? PART_UNCOUNTED
               : NULL;
}

static bool is_unused(const struct checking *checking, const struct node *node,
                      const struct node *busiest)
{
    double wanted_ns = known_or_zero(node->cpu_ns) + node->early_ns +
                       known_or_zero(node->wait_others) * node->active_ns;
    double share = checking->thresholds->unused_nodes;
    return wanted_ns < share * MIN(busiest->cpu_ns, busiest->active_ns) &&
           node_busy_gpus(node, share) == 0;
}

static void say_names(struct checking *checking, const struct node **unused, size_t n)
{
    for (size_t i = 0; i < MIN(n, NAMES_SHOWN); i++) {
        json_auto_t *name = node_name(unused[i]);
        buffer_printf(&checking->evidence, "%s%s",
                      i == 0       ? ""
                      : i == n - 1 ? " and "
                                   : ", ",
                      json_string_value(name) ?: "");
    }
    if (n > NAMES_SHOWN)
        buffer_printf(&checking->evidence, " and %s more", label_exact(n - NAMES_SHOWN).text);
}

/* The later checks would only find the same cause on those nodes. */
static void leave_out(struct checking *checking, const struct node **unused, size_t n)
{
    const struct nodes *all = checking->nodes;
    struct nodes *used = &checking->used;
    *used = *all;
    used->items = array_new(all->n, sizeof(struct node));
    used->n = 0;
    used->expected -= MIN(n, used->expected);
    for (size_t i = 0, passed = 0; i < all->n; i++)
        if (passed < n && unused[passed] == &all->items[i])
            passed++;
        else
            used->items[used->n++] = all->items[i];
    checking->nodes = used;
    nodes_phases(used, &checking->phases);
}

static bool find_unused_nodes(struct checking *checking)
{
    const struct node *busiest = checking->checked[0];
    for (size_t i = 0; i < checking->n; i++)
        if (known_or_zero(checking->checked[i]->cpu_ns) > known_or_zero(busiest->cpu_ns))
            busiest = checking->checked[i];
    AUTO_FREE const struct node **unused = array_new(checking->n, sizeof(struct node *));
    size_t n = 0, all = MAX(checking->nodes->n, checking->nodes->expected);
    double most_ns = 0, cost_ns = 0;
    for (size_t i = 0; busy(busiest) >= WORKING_CPUS && i < checking->n; i++) {
        const struct node *node = checking->checked[i];
        if (node == busiest || !is_unused(checking, node, busiest))
            continue;
        unused[n++] = node;
        cost_ns += (isnan(node->given) ? busiest->given : node->given) *
                   (node->no_cgroup ? node->elapsed_ns : node->active_ns);
        most_ns = MAX(most_ns, known_or_zero(node->cpu_ns) + node->early_ns);
    }
    if (n == 0)
        return false;
    buffer_printf(&checking->evidence, "%s of its %s did no work%s: ", label_exact(n).text,
                  label_many(all, "node").text,
                  streq(json_get_text(checking->report, "state"), "ended") ? "" : " so far");
    say_names(checking, unused, n);
    json_auto_t *name = node_name(busiest);
    buffer_printf(
        &checking->evidence, ". %s used %s CPU time, while %s kept %s CPUs busy.",
        n == 1 ? "It" : "Each",
        most_ns > 0
            ? label_printf("%s%.30s of", n == 1 ? "" : "at most ", label_time(most_ns).text).text
            : "no",
        json_string_value(name) ?: "", label_busy(busy(busiest)).text);
    checking->one_busy = all - n == 1 && busy(busiest) < SERIAL_CPUS;
    if (all - n > 1)
        buffer_add_text(&checking->advice,
                        "Use them all (srun, mpirun), or ask for fewer" ASK_HERE ".");
    else
        buffer_printf(&checking->advice,
                      "A batch script runs on only one node. Start the program on all with srun "
                      "or mpirun, or if it cannot use them, ask for one %s" ASK_HERE ".",
                      checking->one_busy ? "CPU" : "node");
    checking->next = buffer_text(&checking->advice);
    checking->cost_ns = cost_ns;
    leave_out(checking, unused, n);
    checking->ask[ASK_NODES] = (double)(all - n);
    size_cpus(checking->nodes, false, checking->ask);
    if (checking->one_busy)
        size_cpus(checking->nodes, true, checking->ask);
    return true;
}

static bool may_have_completed(const struct checking *checking)
{
    return json_get_u64(checking->report, "time_limit_ns") > 0 &&
           !isnan(size_time(checking->report, checking->nodes));
}

static const char *lacks_length(const struct checking *checking, const struct node *node)
{
    if (time_taken_ns(checking->report, checking->nodes) < checking->thresholds->min_elapsed)
        return TOO_BRIEF;
    return checking->killed ? OUT_OF_MEMORY : lacks_time(checking, node);
}

static bool find_unused_time(struct checking *checking)
{
    double limit_ns = json_get_figure(checking->report, "time_limit_ns");
    double taken_ns = time_taken_ns(checking->report, checking->nodes);
    checking->ask[ASK_TIME] = size_time(checking->report, checking->nodes);
    if (!(taken_ns < checking->thresholds->time_unused * limit_ns) ||
        limit_ns - checking->ask[ASK_TIME] * NS_PER_S < checking->thresholds->time_unused_saving)
        return false;
    if ((checking->doubt = why_not_lower(checking->report, checking->nodes)))
        return false;
    buffer_printf(&checking->evidence, "It took %s, which is %s of its time limit of %s.",
                  label_time(taken_ns).text, label_percent(taken_ns / limit_ns).text,
                  label_time(limit_ns).text);
    buffer_printf(&checking->advice,
                  "%s for less time, so that it fits into gaps and starts sooner" ASK_HERE ".",
                  json_get_string(checking->report, "outcome") ? "Ask"
                                                               : "Unless it was cancelled, ask");
    checking->next = buffer_text(&checking->advice);
    return true;
}

const struct check node_checks[] = {
    {"unused-nodes", "Unused nodes", THRESHOLD(unused_nodes), lacks_work, find_unused_nodes,
     .compares_nodes = true, .any_length = true, .of_idleness = true},
    {0},
};

const struct check time_checks[] = {
    {"time-unused", "Unused time", THRESHOLD(time_unused), lacks_length, find_unused_time,
     .applies = may_have_completed, .any_length = true},
    {0},
};
