/* Whether a job's tasks had to wait for a CPU, by the kernel's stall times, or else by the
 * tasks' own accounts. */
#include "client/report/check.h"
#include "client/report/placement.h"

/* Tasks that queue while the node's demand is below this are badly placed, and not too many. */
#define SPARE_BELOW 0.75
/* A queue below this share of the CPU time harms nothing, unless threads spin for the next share or
 * CPUs stand idle for it. A pipeline or a build has one, and keeps its CPUs full that way. */
#define SHORT_QUEUE 0.75
#define HARM_SHARE 0.2

static double share_queued(const struct node *node, double ns)
{
    return node->queue_is_told ? ns / MAX(node->cpu_ns + ns, node->active_ns) : NAN;
}

static double own_wait(UNUSED const struct checking *checking, const struct node *node)
{
    return isnan(node->wait_own) ? share_queued(node, node->spent->queued_ns) : node->wait_own;
}

static double others_wait(UNUSED const struct checking *checking, const struct node *node)
{
    return isnan(node->wait_others) ? share_queued(node, node->spent->ns[SPENT_OTHERS])
                                    : node->wait_others;
}

/* The time of its CPUs that went unused, or to spinning, while its own tasks queued. */
static double lost_to_queue(const struct node *node)
{
    double queued_ns = MAX(node->spent->queued_ns, known_or_zero(node->wait_own * node->cpu_ns));
    return MIN(queued_ns, spent_spinning(node->spent) + node_unused_ns(node));
}

static double harmful_wait(const struct checking *checking, const struct node *node)
{
    bool harmless = node->queue_is_told && node->spent->queued_ns < SHORT_QUEUE * node->cpu_ns &&
                    lost_to_queue(node) < HARM_SHARE * node->cpu_ns;
    return harmless ? 0 : own_wait(checking, node);
}

static const char *doubts_pressure(const struct checking *checking, const struct node *node)
{
    return node->usage_is_stale && !isnan(node->wait_own) ? STALE : doubts_time(checking, node);
}

static const char *lacks_wait(const struct node *node, double wait)
{
    return isnan(wait) ? why_unread(node, "the kernel's stall times are not in the data") : NULL;
}

static const char *lacks_own_wait(const struct checking *checking, const struct node *node)
{
    return lacks_wait(node, own_wait(checking, node));
}

static const char *lacks_others_wait(const struct checking *checking, const struct node *node)
{
    return lacks_wait(node, others_wait(checking, node));
}

/* While other work has its CPUs, the kernel cannot tell that its own tasks queue too. */
static double own_wait_when_served(const struct checking *checking, const struct node *node)
{
    return harmful_wait(checking, node) / MAX(1 - known_or_zero(node->wait_others), 0.01);
}

/* Two ranks on one CPU hold up all the others, and hardly show in their node's figures. */
static bool find_crowded_ranks(struct checking *checking)
{
    const struct ranks *ranks = checking->nodes->ranks;
    const struct launch *launch = ranks->launches;
    struct sharing sharing = {0};
    if (ranks->n > 0)
        sharing_find_worst(ranks, launch, NULL, &sharing);
    if (!sharing.rank || sharing.rank->queued < checking->thresholds->oversubscription)
        return false;
    double wanted = fmin(sharing.n_threads, sharing.rank->node->given);
    double denied = MAX(wanted - (double)cpuset_count(&sharing.cpus), 0);
    double spun_ns = launch->waiting >= HARM_SHARE ? launch->waiting * launch->cpu_ns : 0;
    double cost_ns = spun_ns + denied * launch->elapsed_ns;
    if (cost_ns < HARM_SHARE / 2 * (spent_working(&checking->spent) + cost_ns))
        return false;
    say_where(checking, 1, sharing.rank->node);
    buffer_printf(&checking->evidence, "For %s of the time, rank %u queued for a CPU.",
                  label_percent(sharing.rank->queued).text, sharing.rank->number);
    checking->next = sharing_explain(&sharing, &checking->evidence);
    size_queue(checking->nodes, sharing.rank->node, denied > 0, checking->ask);
    checking->cost_ns = cost_ns;
    checking->explains = IDLENESS " " WAITS " serial-phase";
    return true;
}

static bool find_oversubscribed(struct checking *checking)
{
    const struct node *node = NULL;
    double threshold = checking->thresholds->oversubscription;
    size_t n = count_over(checking, harmful_wait, threshold, &node);
    if (n == 0) {
        if (count_over(checking, own_wait_when_served, threshold, &node) > 0)
            checking->doubt =
                "its tasks queued behind each other whenever other work left it a CPU";
        return find_crowded_ranks(checking);
    }
    say_where(checking, n, node);
    buffer_printf(&checking->evidence,
                  "For %s%s of the time, its tasks queued for a CPU behind each other.",
                  at_least(node->usage_is_low && !isnan(node->wait_own)),
                  label_percent(own_wait(checking, node)).text);
    double cost_ns = 0;
    for (size_t i = 0; i < checking->n; i++)
        if (harmful_wait(checking, checking->checked[i]) >= threshold)
            cost_ns += lost_to_queue(checking->checked[i]);
    /* What switching and cold caches cost is not measured. */
    if (cost_ns >= checking->spent.length_ns / 100) {
        checking->cost_ns = cost_ns;
        checking->explains = IDLENESS " " WAITS " serial-phase";
    }
    size_t n_allowed = node->assumed ? 0 : node_count_affinity(node);
    bool bound_to_few = n_allowed > 0 && (double)n_allowed < SPARE_BELOW * node_cores(node);
    size_queue(checking->nodes, node,
               bound_to_few || (!node->cpu_is_low && node_demand(node) < SPARE_BELOW),
               checking->ask);
    checking->next = sharing_explain_node(checking->nodes->ranks, node, &checking->evidence);
    if (checking->next)
        return true;
    if (bound_to_few)
        buffer_printf(&checking->evidence, " They were bound to %s of its %s CPUs.",
                      label_exact(n_allowed).text, label_figure(node->given).text);
    checking->next =
        bound_to_few ? "Change the binding: " BINDINGS "."
        : !node->cpu_is_low && node_demand(node) < SPARE_BELOW
            ? "It left CPUs unused meanwhile. Check that no two tasks are bound to one CPU (srun "
              "--cpu-bind, mpirun --bind-to, OMP_PROC_BIND), and that no other work has the rest."
            : "Run no more ranks times threads than there are CPUs. Libraries start threads "
              "too: set OMP_NUM_THREADS, and check that no two are bound to one CPU.";
    return true;
}

static bool find_contention(struct checking *checking)
{
    const struct node *node = NULL;
    size_t n = count_over(checking, others_wait, checking->thresholds->contention, &node);
    checking->doubt = checking->crowded ? CROWDED : NULL;
    if (n == 0)
        return false;
    say_where(checking, n, node);
    buffer_printf(
        &checking->evidence,
        "For %s%s of the time, its tasks were ready to run, and other work or a CPU quota "
        "kept them waiting.",
        at_least(node->usage_is_low && !isnan(node->wait_own)),
        label_percent(others_wait(checking, node)).text);
    checking->next = "That is not the program's doing. Ask for CPUs or nodes of its own (sbatch "
                     "--exclusive), or show this report to the admins.";
    checking->cost_ns = checking->spent.ns[SPENT_OTHERS];
    checking->explains = IDLENESS " " WAITS " serial-phase";
    return true;
}

const struct check wait_checks[] = {
    {"oversubscription", "Oversubscription", THRESHOLD(oversubscription), lacks_own_wait,
     find_oversubscribed, .doubts = doubts_pressure},
    {"contention", "Contention", THRESHOLD(contention), lacks_others_wait, find_contention,
     .doubts = doubts_pressure},
    {0},
};
