/* Whether the CPUs got much done in the cycles that they ran, and what held them back. */
#include "client/report/check.h"
#include "client/report/roofline.h"
#include "client/report/topdown.h"

/* With fewer CPUs than this at work on a node, its IPC is that of waking up. */
#define IPC_CPUS_MIN 0.25
#define IPC_CYCLES_MIN 1e9
/* Coverages that differ by less are those of one group. */
#define COVERAGE_SLACK 0.001
/* From this share of its CPU time spent waiting, the counts say more of that than of the program.
 */
#define WAITING_MAX 0.5
/* Below this share of the ceiling, it is not the amount of traffic that holds a run up. */
#define LIGHT_TRAFFIC 0.3
/* The ceiling is for reads, and writes may come on top. Beyond this, it or the count is wrong. */
#define TRAFFIC_MAX 2

static double named_total(const struct checking *checking, const struct node *node,
                          const char *event)
{
    double total = 0;
    for (struct stream_totals **stream = node->streams; stream < counted_end(node); stream++) {
        const struct sum *sum = stream_totals_named(*stream, checking->nodes->catalog, event);
        total += sum ? (double)sum->count : NAN;
    }
    return total;
}

/* Whether the two were counted alike: throughout, or in the same turns. */
static bool has_sound_ipc(const struct checking *checking, const struct stream_totals *stream)
{
    const struct catalog *catalog = checking->nodes->catalog;
    const struct sum *pair[] = {stream_totals_named(stream, catalog, "cycles"),
                                stream_totals_named(stream, catalog, "instructions")};
    const char *modes[2];
    bool together = fabs(sum_coverage(pair[0]) - sum_coverage(pair[1])) < COVERAGE_SLACK &&
                    sum_is_enough(pair[0], stream, checking->thresholds);
    for (size_t i = 0; i < 2; i++) {
        if (pair[i]->partial ||
            (!together && sum_coverage(pair[i]) < checking->thresholds->min_coverage))
            return false;
        const json_t *name = catalog->table.events[pair[i] - stream->totals.events].name;
        modes[i] =
            json_get_text(event_list_find(stream->list, "events", json_string_value(name)), "mode");
    }
    return stream_is_unbroken(stream) && streq(modes[0], modes[1]);
}

static const char *lacks_ipc(const struct checking *checking, const struct node *node)
{
    double cycles = named_total(checking, node, "cycles");
    if (isnan(cycles + named_total(checking, node, "instructions")))
        return "cycles and instructions were not counted";
    for (struct stream_totals **stream = node->streams; stream < counted_end(node); stream++)
        if (!has_sound_ipc(checking, *stream))
            return "cycles and instructions were not counted alike for enough of the time";
    if (started_late(checking, node))
        return TOO_LATE;
    return cycles < IPC_CYCLES_MIN || node->cpu_ns < IPC_CPUS_MIN * node->active_ns ? TOO_LITTLE
                                                                                    : NULL;
}

static bool find_low_ipc(struct checking *checking)
{
    double cycles = 0, instructions = 0;
    for (size_t i = 0; i < checking->n; i++) {
        cycles += named_total(checking, checking->checked[i], "cycles");
        instructions += named_total(checking, checking->checked[i], "instructions");
    }
    if (!(instructions < checking->thresholds->low_ipc * cycles))
        return false;
    buffer_printf(&checking->evidence,
                  "It ran %.2f instructions a cycle; below %s, a CPU mostly waits.",
                  instructions / cycles, label_figure(checking->thresholds->low_ipc).text);
    checking->next =
        "That is often for memory, and normal for some codes. To see, count a short run "
        "with 'hpcctl run -e @cache', and find the place with --stacks.";
    return true;
}

/* The share of its CPU time in libraries that spin while they wait. The counters count that too. */
static double share_waiting(const struct node *node)
{
    double ns = spent_spinning(node->spent) + node->spent->ns[SPENT_GPU];
    return ns > 0 ? ns / (ns + spent_working(node->spent)) : 0;
}

/* `why` is the reason that the check's own figures are unknown, or NULL. */
static const char *lacks_computing(const struct checking *checking, const struct node *node,
                                   const char *why)
{
    if (node->cpu_ns < IPC_CPUS_MIN * node->active_ns && !node->cpu_is_low)
        return TOO_LITTLE;
    if (why || isnan(node->cpu_ns))
        return why ?: NO_CLOCK;
    if (started_late(checking, node))
        return TOO_LATE;
    return share_waiting(node) >= WAITING_MAX ? "most of its CPU time went to MPI, OpenMP or "
                                                "waiting for a GPU, which the counters "
                                                "do not tell from computing"
                                              : NULL;
}

/* Adds up the costs of the nodes whose measure is 1 or more. It is null if any of them is. */
static double cost_over(const struct checking *checking,
                        double (*measure)(const struct checking *, const struct node *),
                        double (*share)(const struct checking *, const struct node *))
{
    double ns = 0;
    for (const struct node **node = checking->checked; node < checking->checked + checking->n;
         node++)
        if (measure(checking, *node) >= 1)
            ns += share(checking, *node) * (*node)->cpu_ns;
    return ns;
}

static const char *about(bool estimate)
{
    return estimate ? "about " : "";
}

/* The least share of its slots that the program lost to memory: its waiting may have lost all. */
static double lost_to_memory(const struct checking *checking, const struct node *node)
{
    double lost = node_topdown(node, checking->thresholds).shares[TOPDOWN_MEMORY];
    return lost < share_waiting(node) ? 0 : lost - share_waiting(node);
}

/* Against a ceiling that may be too low, this could be too high. */
static double traffic_share(const struct roofline *roofline)
{
    double share = roofline->bandwidth / roofline->max_bandwidth;
    return roofline->ceilings_are_low || share > TRAFFIC_MAX ? NAN : share;
}

/* In units of its threshold, by whichever sign is the stronger. */
static double memory_pressure(const struct checking *checking, const struct node *node)
{
    const struct thresholds *thresholds = checking->thresholds;
    struct roofline roofline = node_roofline(node, thresholds);
    return fmax(lost_to_memory(checking, node) / (1 - share_waiting(node)) /
                    thresholds->memory_bound,
                traffic_share(&roofline) / thresholds->memory_bound_traffic);
}

static bool applies_memory_bound(const struct checking *checking)
{
    return topdown_was_asked_for(checking->nodes) ||
           nodes_list(checking->nodes, "arithmetic_intensity");
}

static const char *lacks_memory_bound(const struct checking *checking, const struct node *node)
{
    struct roofline roofline = node_roofline(node, checking->thresholds);
    const char *why = node_topdown(node, checking->thresholds).why;
    return lacks_computing(checking, node, isnan(traffic_share(&roofline)) ? why : NULL);
}

/* Light traffic rules nothing out, since a core can wait for one line at a time. */
static const char *doubts_memory_bound(const struct checking *checking, const struct node *node)
{
    struct topdown topdown = node_topdown(node, checking->thresholds);
    const double *shares = topdown.shares, threshold = checking->thresholds->memory_bound;
    if (shares[TOPDOWN_MEMORY] >= threshold)
        return "its cores often waited for memory, but that may have been in MPI or OpenMP";
    if (isnan(shares[TOPDOWN_MEMORY]) &&
        fmax(shares[TOPDOWN_BACKEND], shares[TOPDOWN_BACKEND_STALLS]) >= threshold)
        return "its cores often stalled, but their counters do not say whether on memory";
    return topdown.why;
}

static const char *advise_on_memory(const struct checking *checking, double traffic)
{
    if (traffic >= checking->thresholds->memory_bound_traffic)
        return "More cores on a node will not make it faster, but more nodes may. To move fewer "
               "bytes, block and fuse loops so that data are used again while in the cache, and "
               "use smaller types where they will do.";
    if (traffic < LIGHT_TRAFFIC)
        return "It waits for each access, and not for their amount. Go through arrays in the order "
               "in which they are stored, bind threads to cores, let each first touch its own "
               "data, and try huge pages.";
    return "Go through arrays in the order in which they are stored, and block loops so that data "
           "are used again while in the cache. Bind threads to cores, and let each first touch its "
           "own data.";
}

static bool find_memory_bound(struct checking *checking)
{
    const struct node *node = NULL;
    size_t n = count_over(checking, memory_pressure, 1, &node);
    if (n == 0)
        return false;
    struct topdown topdown = node_topdown(node, checking->thresholds);
    struct roofline roofline = node_roofline(node, checking->thresholds);
    struct buffer *evidence = &checking->evidence;
    double traffic = traffic_share(&roofline);
    bool has_stalls = !isnan(topdown.shares[TOPDOWN_MEMORY]);
    say_where(checking, n, node);
    if (has_stalls)
        buffer_printf(evidence, "Its cores lost %s%s of their slots waiting for caches and memory.",
                      about(topdown.estimate), label_percent(topdown.shares[TOPDOWN_MEMORY]).text);
    if (!isnan(roofline.bandwidth))
        buffer_printf(evidence, "%sIts DRAM traffic was %s%s%s", has_stalls ? " " : "",
                      about(roofline.estimate), label_per_second(roofline.bandwidth, "B").text,
                      isnan(traffic) ? "." : "");
    if (!isnan(traffic))
        buffer_printf(evidence, ", which is %s of the most that its sockets can read.",
                      label_percent(traffic).text);
    if (!(traffic >= checking->thresholds->memory_bound_traffic) &&
        (!node->sampled || json_get_string(counted_end(node)[-1]->about, "time_unchecked")))
        buffer_add_text(evidence, " The data do not say if some of that was waiting in MPI.");
    checking->next = advise_on_memory(checking, traffic);
    checking->cost_ns = cost_over(checking, memory_pressure, lost_to_memory);
    checking->explains = "low-ipc unvectorised";
    dig_into_stacks(checking);
    return true;
}

static struct node_metric vector_metric(const struct checking *checking, const struct node *node,
                                        const char *name)
{
    return node_metric(node, checking->thresholds, name,
                       "scalar and vector arithmetic were not counted; @vector gives them on CPUs "
                       "that have the events");
}

/* Of all its instructions. Some CPUs count a fused multiply-add twice. */
static double share_scalar(const struct checking *checking, const struct node *node)
{
    double share = vector_metric(checking, node, "scalar_fp_pki").value / 1000;
    return share > 1 ? 1 : share;
}

/* In units of its threshold. */
static double scalar_pressure(const struct checking *checking, const struct node *node)
{
    return vector_metric(checking, node, "vector_ratio").value < checking->thresholds->unvectorised
               ? share_scalar(checking, node) / checking->thresholds->unvectorised_scalar
               : 0;
}

/* Where the CPU lacks @vector, that or @roofline leaves an event of its name. */
static bool applies_unvectorised(const struct checking *checking)
{
    return nodes_list(checking->nodes, "scalar_fp_pki") || nodes_list(checking->nodes, "@vector") ||
           nodes_list(checking->nodes, "vector");
}

static const char *lacks_unvectorised(const struct checking *checking, const struct node *node)
{
    struct node_metric scalar = vector_metric(checking, node, "scalar_fp_pki");
    const char *why = scalar.why ?: vector_metric(checking, node, "vector_ratio").why;
    return lacks_computing(checking, node,
                           !why && isnan(scalar.value) ? "no instructions were counted" : why);
}

static bool find_unvectorised(struct checking *checking)
{
    const struct node *node = NULL;
    size_t n = count_over(checking, scalar_pressure, 1, &node);
    if (n == 0)
        return false;
    struct node_metric ratio = vector_metric(checking, node, "vector_ratio");
    say_where(checking, n, node);
    buffer_printf(
        &checking->evidence,
        "Scalar floating-point arithmetic was %s%s of its instructions, and only %s of its "
        "arithmetic instructions worked on vectors.",
        about(ratio.estimate), label_percent(share_scalar(checking, node)).text,
        label_percent(ratio.value).text);
    checking->next =
        "Compile for this CPU (-O3 -march=native, or -mcpu=native on Arm), and ask the compiler "
        "which loops it left scalar (-fopt-info-vec-missed, -Rpass-missed=loop-vectorize). A sum "
        "needs '#pragma omp simd reduction'. For linear algebra and FFTs, call a tuned library.";
    checking->cost_ns = cost_over(checking, scalar_pressure, share_scalar);
    dig_into_stacks(checking);
    return true;
}

const struct check ipc_checks[] = {
    {"low-ipc", "Low IPC", THRESHOLD(low_ipc), lacks_ipc, find_low_ipc, .for_system = true},
    {"memory-bound", "Memory-bound", THRESHOLD(memory_bound), lacks_memory_bound, find_memory_bound,
     .doubts = doubts_memory_bound, .applies = applies_memory_bound},
    {"unvectorised", "Unvectorised arithmetic", THRESHOLD(unvectorised), lacks_unvectorised,
     find_unvectorised, .applies = applies_unvectorised},
    {0},
};
