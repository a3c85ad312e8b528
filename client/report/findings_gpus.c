/* Whether a job kept its GPUs at work. */
#include "client/report/check.h"
#include "client/report/gpus.h"
#include "client/report/measured.h"

/* The share of the node's active time in which it worked, or NaN if too little is known. */
static double use_of(const struct checking *checking, const struct node *node,
                     const struct gpu *gpu)
{
    double least_ns = checking->thresholds->min_coverage * node->active_ns + node->suspended_ns;
    double use = gpu->shares[SHARE_USE];
    if (!isnan(use) && gpu->use_ns >= least_ns && gpu->use_ns > node->suspended_ns)
        return use * gpu->use_ns / (gpu->use_ns - node->suspended_ns);
    return gpu->unused && !gpu->shared && gpu->watched_ns >= least_ns ? 0 : NAN;
}

/* A command that merely touched a GPU has wasted none. */
static bool counts(const struct checking *checking, const struct node *node, const struct gpu *gpu)
{
    return gpu->given || gpu->watched_ns >= checking->thresholds->min_coverage * node->active_ns;
}

static bool has_gpus(const struct checking *checking, const struct node *node)
{
    struct node_gpus gpus;
    node_gpus(node, &gpus);
    for (size_t i = 0; i < gpus.n; i++)
        if (counts(checking, node, &gpus.items[i]))
            return true;
    return gpus.allocated;
}

static bool applies(const struct checking *checking)
{
    for (const struct node *node = checking->nodes->items; node < nodes_end(checking->nodes);
         node++)
        if (has_gpus(checking, node))
            return true;
    return false;
}

static const char *lacks(const struct checking *checking, const struct node *node)
{
    struct node_gpus gpus;
    node_gpus(node, &gpus);
    if (gpus.allocated && gpus.n == 0)
        return node_measured(node, checking->nodes->catalog, "gpu.given_ns").why
                   ?: "its GPUs are not in the data";
    for (size_t i = 0; i < gpus.n; i++)
        if (gpus.allocated && !gpus.items[i].given)
            return "it used a GPU that it was not given, so the scheduler may number them "
                   "otherwise";
    return lacks_time(checking, node);
}

static const char *doubts(const struct checking *checking, const struct node *node)
{
    struct node_gpus gpus;
    node_gpus(node, &gpus);
    for (const struct gpu *gpu = gpus.items; gpu < gpus.items + gpus.n; gpu++)
        if (counts(checking, node, gpu) && isnan(use_of(checking, node, gpu)))
            return gpu->why
                       ?: gpu->shared ? "a GPU was shared with other work for much of the time"
                                      : "a GPU was not measured for enough of the time";
    return NULL;
}

static bool find_idle(struct checking *checking)
{
    size_t n = 0, n_idle = 0, n_unused = 0;
    struct gpu worst = {0};
    const struct node *where = NULL;
    double least = checking->thresholds->idle_gpu;
    for (size_t i = 0; i < checking->n; i++) {
        const struct node *node = checking->checked[i];
        struct node_gpus gpus;
        node_gpus(node, &gpus);
        for (const struct gpu *gpu = gpus.items; gpu < gpus.items + gpus.n; gpu++) {
            double use = use_of(checking, node, gpu);
            n += counts(checking, node, gpu);
            if (!(use < checking->thresholds->idle_gpu))
                continue;
            n_idle++;
            n_unused += gpu->unused;
            if (use < least) {
                least = use;
                worst = *gpu;
                where = node;
            }
        }
    }
    if (!where)
        return false;
    struct buffer *out = &checking->evidence;
    if (n > 1)
        buffer_printf(out, "%s of %s worked for less than %s of the time. ",
                      label_exact(n_idle).text, label_many(n, "GPU").text,
                      label_percent(checking->thresholds->idle_gpu).text);
    say_where(checking, 1, where);
    buffer_printf(out, "GPU %s (%s) ", label_figure(worst.index).text, worst.name);
    if (worst.unused)
        buffer_add_text(out, "was never used.");
    else
        buffer_printf(out, "worked for %s%s of the time.", worst.use_estimate ? "about " : "",
                      label_percent(least).text);
    checking->ask[ASK_GPUS] = n_unused > 0 ? size_gpus(checking->nodes) : NAN;
    checking->next =
        n_unused == n
            ? "Check that the program was built for GPUs and finds them. If it has no use "
              "for one, ask for none."
        : n_unused > 0 ? "Ask for fewer GPUs, or have the program use them all. Ranks often all "
                         "take the first unless each is bound to its own (srun --gpu-bind)."
                       : "The GPU mostly waits for the CPUs or for input. Give it larger pieces of "
                         "work, load data ahead with more CPUs, or ask for a smaller GPU.";
    return true;
}

const struct check gpu_checks[] = {
    {"idle-gpu", "Idle GPUs", THRESHOLD(idle_gpu), lacks, find_idle, .doubts = doubts,
     .applies = applies, .of_idleness = true},
    {0},
};
