#include "client/report/sizing.h"

#include "client/report/check.h"
#include "client/report/gpus.h"
#include "client/report/memory.h"
#include "client/report/ranks.h"
#include "util/clock.h"

#define MIB 1048576.0
#define GIB (1024 * MIB)
#define MEMORY_MARGIN 1.2
#define MEMORY_MIN (100 * MIB)
/* Of the limit, with the smallest pages. */
#define REFAULTS_SHARE 0.01
#define PAGE_BYTES 4096
#define TIME_MARGIN 1.5
#define TIME_STEP_S 300
/* With fewer CPUs, a run may take this much longer. */
#define SLOWDOWN_MAX 0.1
/* A CPU that did less than this was not needed. */
#define NEEDED_SHARE 0.1
/* From this share of the CPU time, a library for parallel work is in use. */
#define LIBRARY_SHARE 0.005

void asks_clear(double ask[static ASKS])
{
    for (size_t i = 0; i < ASKS; i++)
        ask[i] = NAN;
}

static double count_gpus(const struct node *node, bool with_unused)
{
    struct node_gpus gpus;
    node_gpus(node, &gpus);
    double n = 0;
    for (const struct gpu *gpu = gpus.items; gpu < gpus.items + gpus.n; gpu++)
        n += gpu->given && (with_unused || !gpu->unused);
    return gpus.allocated ? n : NAN;
}

void size_as_given(const json_t *report, const struct nodes *nodes, double had[static ASKS])
{
    asks_clear(had);
    had[ASK_NODES] = (double)MAX(nodes->n, nodes->expected);
    had[ASK_TIME] = floor(json_get_figure(report, "time_limit_ns") / NS_PER_S);
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++) {
        struct node_memory memory = node_memory(nodes, node);
        had[ASK_CPUS] = fmax(had[ASK_CPUS], node->assumed ? NAN : round(node->given));
        had[ASK_GPUS] = fmax(had[ASK_GPUS], count_gpus(node, true));
        had[ASK_MEMORY] =
            fmax(had[ASK_MEMORY], node_memory_is_given(&memory) ? memory.limit.value : NAN);
    }
}

const char *why_not_lower(const json_t *report, const struct nodes *nodes)
{
    const char *state = json_get_text(report, "state");
    const char *outcome = json_get_string(report, "outcome") ?: "completed";
    if (streq(state, "running"))
        return "it is still running, and may yet need more";
    if (streq(outcome, "out-of-memory") ||
        json_get_u64(json_object_get(report, "memory"), "oom_kills") > 0)
        return "it ran out of memory";
    if (streq(outcome, "timeout"))
        return "it ran out of time, and may not have got to all its work";
    if (!streq(outcome, "completed") || json_get_string(report, "signal") ||
        json_get_u64(report, "exit_code") || json_get_u64(report, "exit_signal") ||
        json_get_u64(report, "exit_status"))
        return "it did not complete, and may not have got to all its work";
    if (json_find(json_object_get(report, "findings"), "finding", "stalled"))
        return "it stalled, and may not have got to all its work";
    if (nodes_are_missing(nodes))
        return "some nodes are not in the data";
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++)
        if (!counted_end(node)[-1]->summary_stands ||
            stream_totals_is_cut_short(counted_end(node)[-1]))
            return "its end is not in the data, so its figures are lower bounds";
    return NULL;
}

/* Upwards, to two digits of MiB or GiB. */
static double round_memory(double bytes)
{
    bytes = MIN(bytes, (double)(INT64_MAX / 2));
    double unit = bytes < 10 * GIB ? MIB : GIB;
    while (bytes > 100 * unit)
        unit *= 10;
    return ceil(MAX(bytes, MEMORY_MIN) / unit) * unit;
}

double size_memory(double need_bytes)
{
    return isnan(need_bytes) ? NAN : round_memory(MEMORY_MARGIN * need_bytes);
}

double size_more_memory(double limit_bytes)
{
    return isnan(limit_bytes) ? NAN : round_memory(2 * limit_bytes);
}

const char *bound_need(const struct nodes *nodes, const struct node *node, double *most)
{
    struct node_memory memory = node_memory(nodes, node);
    double swap = known_or_zero(memory.swap.value);
    *most = memory.needed.value + swap;
    if (isnan(*most))
        return memory.needed.why ?: "its need of memory is not in the data";
    if (memory.kills.value != 0 || memory.limit_ooms.value > 0)
        return memory.kills.why ?: "it ran out of memory";
    if (memory.refaults.value * PAGE_BYTES >= REFAULTS_SHARE * memory.limit.value)
        return "it had to read evicted pages again, so it needs room for its cache";
    if (!memory.needed.at_least && !node->usage_is_stale)
        return NULL;
    /* The peak with cache is above all that the looks can have missed. */
    struct measured_figure peak = node_measured(node, nodes->catalog, "memory.peak_bytes");
    if (isnan(peak.value) || peak.at_least || node->usage_is_stale)
        return NEED_IS_LOW;
    *most = peak.value + swap;
    return NULL;
}

/* Slurm's limit takes in the time before a job's first step, but not the time suspended. */
double time_taken_ns(const json_t *report, const struct nodes *nodes)
{
    const json_t *fact = nodes->scheduler;
    double by_scheduler =
        (json_get_figure(fact, "end_us") - json_get_figure(fact, "start_us")) * 1e3;
    return MAX(known_or_zero(by_scheduler), nodes->elapsed_ns) -
           known_or_zero(json_get_figure(json_object_get(report, "cpu"), "suspended_ns"));
}

/* A job that was cut off says nothing of the time that its work takes. Nor does one that was run
 * again, or whose end is not in the data. */
static bool may_have_completed(const json_t *report, const struct nodes *nodes)
{
    if (json_get_string(report, "outcome"))
        return streq(json_get_text(report, "outcome"), "completed");
    if (json_get_string(report, "command"))
        return json_get_figure(report, "exit_status") == 0;
    bool stopped = json_get_string(report, "job");
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++)
        stopped &= streq(json_get_text(counted_end(node)[-1]->about, "end"), "stopped");
    return stopped && nodes->run->number == nodes->run->of &&
           json_get_u64(report, "exit_signal") == 0;
}

static double round_time(double seconds)
{
    return TIME_STEP_S * (double)whole_part(ceil(seconds / TIME_STEP_S), INT32_MAX);
}

double size_time(const json_t *report, const struct nodes *nodes)
{
    return may_have_completed(report, nodes)
               ? round_time(TIME_MARGIN * time_taken_ns(report, nodes) / NS_PER_S + 1)
               : NAN;
}

double size_more_time(double limit_s)
{
    return isnan(limit_s) ? NAN : round_time(2 * limit_s);
}

/* The ranks of the launch that has most, and those of them that are on one node. */
struct launched {
    double ranks, on_node, threads_on_node;
    bool side_by_side; /* with another launch, so there is no one way to divide its CPUs */
};

static struct launched launched_on(const struct nodes *nodes, const struct node *node)
{
    const struct ranks *ranks = nodes->ranks;
    const struct launch *widest = ranks->launches;
    struct launched found = {0};
    for (size_t i = 0; i < ranks->n; i++)
        widest = ranks->launches[i].n > widest->n ? &ranks->launches[i] : widest;
    for (size_t i = 0; i < ranks->n; i++)
        found.side_by_side |=
            &ranks->launches[i] != widest && launch_ran_beside(widest, &ranks->launches[i]);
    for (size_t i = 0; node && ranks->n > 0 && i < widest->n; i++) {
        const struct rank *rank = &widest->ranks[i];
        bool here = rank->node->streams == node->streams;
        found.on_node += here;
        found.threads_on_node += here ? fmax(rank->figures[RANK_THREADS], 1) : 0;
    }
    found.ranks = ranks->n > 0 ? (double)widest->n : 0;
    return found;
}

static bool has_used(const struct node *node, enum spent_kind library)
{
    return node->spent->ns[library] > LIBRARY_SHARE * node->cpu_ns;
}

static double threads_per_core(const struct node *node)
{
    return fmax(round(node->given / node_cores(node)), 1);
}

/* How much longer it would have taken on so many cores, as a share. */
static double slowdown_on(const struct phases *phases, double cores)
{
    double ns = 0;
    for (const struct spent *each = phases->stretches; each < phases->stretches + phases->n;
         each++) {
        double wanted_ns =
            spent_total(each) - each->ns[SPENT_IDLE] - each->ns[SPENT_IO] + each->queued_ns;
        ns += MAX(wanted_ns / cores - each->length_ns, 0);
    }
    return ns / phases->span_ns;
}

/* A mean can hide a phase that needs them all. So with no phases it goes by the CPUs that had work,
 * and with neither only a serial run is sized. */
static double cores_needed(const struct node *node)
{
    double busy = node->cpu_ns / node->active_ns, cores = fmax(ceil(busy / (1 + SLOWDOWN_MAX)), 1);
    if (node_use_is_low(node) || isnan(busy))
        return INFINITY;
    /* A GPU needs a core to feed it, however little that has to do. */
    cores = fmax(cores, count_gpus(node, false));
    if (node->phases) {
        while (cores < MIN(node->given, CPUS_MAX) &&
               slowdown_on(node->phases, cores) > SLOWDOWN_MAX)
            cores++;
        return cores;
    }
    double n_used = node->cpu_use ? 0 : INFINITY;
    for (size_t cpu = 0; node->cpu_use && cpu < node->n_cpus; cpu++)
        n_used += node->cpu_use[cpu] >= NEEDED_SHARE;
    return cores == 1 ? 1 : MAX(cores, n_used);
}

void size_cpus(const struct nodes *nodes, bool fewer, double ask[static ASKS])
{
    struct launched launched = launched_on(nodes, NULL);
    double tasks = fmax(launched.ranks, 1), on_node = ceil(tasks / (double)nodes->n);
    double cores = 0, given = INFINITY, siblings = 1;
    bool known = !launched.side_by_side && tasks >= (double)nodes->n, threaded = false;
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++) {
        known &= !node->assumed && node->given >= 1 &&
                 (launched.ranks > 0 || !has_used(node, SPENT_MPI));
        cores = fmax(cores, cores_needed(node));
        given = fmin(given, round(node->given));
        siblings = fmax(siblings, threads_per_core(node));
        threaded |= has_used(node, SPENT_OPENMP);
    }
    double threads = ceil(cores / on_node);
    /* A lone thread gets its whole core anyway. */
    double each = !fewer ? floor(given / on_node) : tasks * threads == 1 ? 1 : threads * siblings;
    if (!known || each < 1 || (fewer && on_node * threads * siblings >= given))
        return;
    ask[ASK_CPUS] = on_node * each;
    ask[ASK_TASKS] = tasks;
    ask[ASK_CPUS_PER_TASK] = each;
    ask[ASK_THREADS] = fewer && threaded ? threads : NAN;
}

/* In each process of the program that used most CPU time. */
static double threads_per_process(const struct node *node)
{
    json_auto_t *programs = json_loads((*node->streams)->programs ?: "", 0, NULL);
    const json_t *first = json_array_get(programs, 0);
    return json_get_figure(first, "threads") / fmax(json_get_figure(first, "processes"), 1);
}

void size_queue(const struct nodes *nodes, const struct node *node, bool spare,
                double ask[static ASKS])
{
    struct launched launched = launched_on(nodes, node);
    double cpus = round(node->given), cores = round(node_cores(node)), ranks = launched.on_node;
    if (launched.side_by_side || !(cores >= 1))
        return;
    if (ranks > cpus) {
        ask[ASK_TASKS] = cores * (double)nodes->n;
        ask[ASK_CPUS_PER_TASK] = threads_per_core(node);
        ask[ASK_THREADS] = launched.threads_on_node > ranks ? 1 : NAN;
    } else if (ranks > 0) {
        double room = fmax(floor(cores / ranks), 1),
               threads = ceil(launched.threads_on_node / ranks);
        bool too_many = launched.threads_on_node > cpus;
        ask[ASK_THREADS] = too_many ? room : threads > 1 ? threads : NAN;
        if (spare || !too_many) {
            ask[ASK_BINDING] = BIND_RANKS;
            ask[ASK_CPUS_PER_TASK] =
                fmin(fmax(ask[ASK_THREADS], 1) * threads_per_core(node), floor(cpus / ranks));
        }
    } else {
        double threads = threads_per_process(node);
        double ready = (node->cpu_ns + node->spent->queued_ns) / node->active_ns;
        double room = fmax(floor(cores / fmax(round(ready / threads), 1)), 1);
        ask[ASK_THREADS] = threads >= 2 && room < floor(threads) ? room : NAN;
        ask[ASK_BINDING] = threads >= 2 && spare ? BIND_THREADS : NAN;
    }
}

double size_gpus(const struct nodes *nodes)
{
    double n = NAN;
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++)
        n = fmax(n, count_gpus(node, false));
    return n;
}
