/* Whether a job's ranks waited in MPI: for one of them, or all alike. */
#include "client/report/check.h"
#include "client/report/measures.h"
#include "client/report/placement.h"

/* Launches with less of the run's CPU time between them make no finding. */
#define PART_MIN 0.1
/* From this share of the CPU time in MPI, a run is known to have had ranks. */
#define MPI_SHARE_MIN 0.05
#define STANDARD_ERRORS 2
/* A node is slow if this share of its ranks are, and they are this share of all that are. */
#define NODE_SHARE 0.75

#define FEW_SAMPLES "its ranks have too few samples to tell"

static double run_cpu_ns(const struct checking *checking)
{
    return known_or_zero(json_get_figure(json_object_get(checking->report, "cpu"), "time_ns"));
}

static bool matters(const struct checking *checking, const struct launch *launch)
{
    return launch->n >= 2 && launch->cpu_ns >= PART_MIN * run_cpu_ns(checking);
}

static bool has_launch(const struct checking *checking)
{
    const struct ranks *ranks = checking->nodes->ranks;
    for (size_t i = 0; i < ranks->n; i++)
        if (ranks->launches[i].n >= 2)
            return true;
    return false;
}

static bool has_ranks(const struct checking *checking)
{
    double mpi_ns = 0;
    for (size_t i = 0; i < checking->nodes->n; i++)
        mpi_ns += checking->nodes->items[i].spent->ns[SPENT_MPI];
    return has_launch(checking) || mpi_ns > MPI_SHARE_MIN * run_cpu_ns(checking);
}

/* The CPU time that its ranks' threads could have had while they waited beyond that share. */
static double lost_beyond(const struct launch *launch, double share)
{
    double ns = 0;
    for (const struct rank *rank = launch->ranks; rank < launch->ranks + launch->n; rank++)
        if (rank_is_compared(launch, rank))
            ns += MAX(rank->waiting - share, 0) * (1 - rank->queued) * rank->figures[RANK_ELAPSED] *
                  MAX(rank->figures[RANK_THREADS], 1);
    return ns;
}

/* Returns the launch that lost most, of those for which `loss` is above 0. It may set `doubt`. */
static const struct launch *find_worst(struct checking *checking,
                                       double (*loss)(struct checking *, const struct launch *))
{
    const struct ranks *ranks = checking->nodes->ranks;
    const struct launch *worst = NULL;
    double judged_ns = 0, cost_ns = 0, most_ns = 0;
    for (const struct launch *launch = ranks->launches; launch < ranks->launches + ranks->n;
         launch++) {
        if (launch->n < 2)
            continue;
        bool brief = launch->elapsed_ns < checking->thresholds->min_elapsed / 2;
        if (matters(checking, launch) && (brief || launch->unsampled))
            checking->doubt =
                brief ? "its ranks ran too briefly to judge" : "some of its ranks were not sampled";
        if (brief || !launch->slowest)
            continue;
        const char *doubt = checking->doubt;
        double ns = loss(checking, launch);
        checking->doubt = matters(checking, launch) ? checking->doubt : doubt;
        judged_ns += ns > 0 ? launch->cpu_ns : 0;
        cost_ns += ns;
        worst = ns > most_ns ? launch : worst;
        most_ns = MAX(ns, most_ns);
    }
    if (!has_launch(checking))
        checking->doubt = "the data do not tell its ranks apart";
    else if (ranks->left_out_ns > (1 - checking->thresholds->min_coverage) * run_cpu_ns(checking))
        checking->doubt = "it had more ranks or launches than hpcd keeps";
    if (!worst || judged_ns < PART_MIN * run_cpu_ns(checking))
        return NULL;
    checking->cost_ns = cost_ns;
    checking->explains = "idle-cpus uneven-nodes openmp-wait";
    return worst;
}

static bool is_uneven(const struct checking *checking, const struct launch *launch)
{
    double threshold = checking->thresholds->rank_imbalance;
    return launch->gap >= threshold && launch->sure_gap >= threshold / 2;
}

static double lost_to_imbalance(struct checking *checking, const struct launch *launch)
{
    double threshold = checking->thresholds->rank_imbalance;
    if (is_uneven(checking, launch))
        return lost_beyond(launch, launch->slowest->waiting);
    if (launch->gap >= threshold || STANDARD_ERRORS * launch->gap_error > threshold)
        checking->doubt = FEW_SAMPLES;
    return 0;
}

/* How the slowest rank differs from the others. */
struct contrast {
    double waiting, queued, blocked, asleep; /* the means of the others */
    size_t n_slow;                           /* ranks that waited about as little, with it */
    size_t n_on_node, n_slow_on_node;
};

static struct contrast contrast_of(const struct launch *launch)
{
    const struct rank *slowest = launch->slowest;
    struct contrast found = {0};
    double n = 0;
    for (const struct rank *rank = launch->ranks; rank < launch->ranks + launch->n; rank++) {
        if (!rank_is_compared(launch, rank))
            continue;
        bool slow = rank->waiting < slowest->waiting + launch->gap / 2;
        found.n_slow += slow;
        found.n_on_node += rank->node == slowest->node;
        found.n_slow_on_node += slow && rank->node == slowest->node;
        if (slow)
            continue;
        found.waiting += (rank->waiting - found.waiting) / ++n;
        found.queued += (rank->queued - found.queued) / n;
        found.blocked += (rank->blocked - found.blocked) / n;
        found.asleep += (rank->asleep - found.asleep) / n;
    }
    return found;
}

static const char *explain_crowded(struct checking *checking, const struct launch *launch)
{
    struct sharing sharing;
    sharing_find(checking->nodes->ranks, launch, launch->slowest, &sharing);
    buffer_printf(&checking->evidence, " It stood in the queue for a CPU for %s of its time.",
                  label_percent(launch->slowest->queued).text);
    if (sharing.rank)
        return sharing_explain(&sharing, &checking->evidence);
    return "The program need not be uneven: other work had that rank's CPU. Ask for CPUs or nodes "
           "of its own (sbatch --exclusive), or show this report to the admins.";
}

/* Adds the cause to the evidence, and returns its remedy. */
static const char *explain_slowest(struct checking *checking, const struct launch *launch,
                                   const struct contrast *others)
{
    const struct rank *slowest = launch->slowest;
    double enough = (others->waiting - slowest->waiting) / 2;
    if (slowest->queued - others->queued >= enough)
        return explain_crowded(checking, launch);
    if (slowest->blocked - others->blocked >= enough) {
        buffer_printf(&checking->evidence, " It was blocked in I/O for %s of its time.",
                      label_percent(slowest->blocked).text);
        return "Have it read or write less, or less often, or share that among the ranks (MPI-IO, "
               "parallel HDF5).";
    }
    if (slowest->asleep - others->asleep >= enough) {
        buffer_printf(&checking->evidence, " It slept for %s of its time.",
                      label_percent(slowest->asleep).text);
        return "See what it waits for: input, a GPU, its own threads or a timer.";
    }
    json_auto_t *name = node_name(slowest->node);
    const char *host = json_string_value(name) ?: "";
    if (launch->n_nodes > 1 && others->n_slow_on_node >= 2 &&
        (double)others->n_slow_on_node >=
            NODE_SHARE * (double)MAX(others->n_on_node, others->n_slow)) {
        buffer_printf(&checking->evidence, " Of the %s on %s, %s were slow.",
                      label_many(others->n_on_node, "rank").text, host,
                      label_exact(others->n_slow_on_node).text);
        buffer_printf(&checking->advice,
                      "The node may be slow. Run it without (sbatch --exclude=%s), and tell the "
                      "admins if that helps. If the same ranks are slow elsewhere, they have more "
                      "of the work.",
                      host);
        return buffer_text(&checking->advice);
    }
    double useful_ns = 0;
    for (size_t i = 0; i < launch->n; i++)
        useful_ns += launch->ranks[i].figures[RANK_USEFUL] / (double)launch->n;
    buffer_printf(&checking->evidence, " It computed for %s, and the mean rank for %s.",
                  label_time(slowest->figures[RANK_USEFUL]).text, label_time(useful_ns).text);
    dig_into_stacks(checking);
    buffer_add_text(&checking->command, " --per-rank");
    return "Divide the work more evenly: turn on the program's load balancing, or change how it "
           "splits the problem. Until then, fewer ranks would waste less.";
}

static double region_gap_ns(const json_t *region)
{
    return json_get_figure(region, "max_wall_ns") -
           json_get_figure(region, "wall_ns") / json_get_figure(region, "threads");
}

/* The one whose slowest thread is furthest above its mean, by the threshold or more; or NULL. */
static json_t *find_uneven_region(const struct checking *checking)
{
    json_auto_t *regions = parts_regions(checking->nodes);
    json_t *region, *worst = NULL;
    size_t i;
    json_array_foreach(regions, i, region)
        if (!json_get_bool(region, "at_least") &&
            region_gap_ns(region) >=
                checking->thresholds->rank_imbalance * checking->nodes->elapsed_ns &&
            (!worst || region_gap_ns(region) > region_gap_ns(worst)))
            worst = region;
    return json_incref(worst);
}

static void say_region(struct checking *checking, const json_t *region)
{
    double slowest_ns = json_get_figure(region, "max_wall_ns");
    buffer_printf(&checking->evidence,
                  "%sIn the region '%s', the slowest of %s threads spent %s, and the mean one %s.",
                  checking->evidence.size > 0 ? " " : "", json_get_text(region, "region"),
                  label_figure(json_get_figure(region, "threads")).text,
                  label_time(slowest_ns).text, label_time(slowest_ns - region_gap_ns(region)).text);
}

/* Threads may have had other work outside the region, unless CPUs spun or stood idle for as long.
 */
static bool find_uneven_threads(struct checking *checking, const json_t *region)
{
    const struct spent *spent = &checking->spent;
    double threads = json_get_figure(region, "threads"), lost_ns = threads * region_gap_ns(region);
    double room_ns = MIN(spent_total(spent), threads * checking->nodes->elapsed_ns);
    if (threads * checking->nodes->elapsed_ns > 1.1 * spent_total(spent) ||
        room_ns - spent_working(spent) - spent->ns[SPENT_OTHERS] - spent->ns[SPENT_IO] <
            0.75 * lost_ns)
        return false;
    say_region(checking, region);
    checking->next = "Divide that region's work more evenly among the threads, or hand it out in "
                     "small pieces (in OpenMP, schedule(dynamic)).";
    checking->cost_ns = lost_ns;
    checking->explains = "idle-cpus openmp-wait";
    return true;
}

static bool find_imbalance(struct checking *checking)
{
    json_auto_t *region = find_uneven_region(checking);
    const struct launch *launch =
        has_ranks(checking) ? find_worst(checking, lost_to_imbalance) : NULL;
    if (!launch)
        return region && find_uneven_threads(checking, region);
    struct contrast others = contrast_of(launch);
    buffer_printf(&checking->evidence, "The ranks of %s wait for ", launch->program);
    rank_say(checking->nodes, launch->slowest, &checking->evidence);
    if (others.n_slow > 1)
        buffer_printf(&checking->evidence, ", and for %s more like it",
                      label_exact(others.n_slow - 1).text);
    size_t n_others = launch->n_compared - others.n_slow;
    buffer_printf(&checking->evidence, ". It spent %s of its time in MPI, and the other%s%s %s.",
                  label_percent(launch->slowest->waiting).text, n_others > 1 ? " " : "",
                  n_others > 1 ? label_printf("%.20s ranks", label_exact(n_others).text).text : "",
                  label_percent(others.waiting).text);
    checking->next = explain_slowest(checking, launch, &others);
    if (region)
        say_region(checking, region);
    return true;
}

static bool may_be_uneven(const struct checking *checking)
{
    json_auto_t *region = tells_of_samples(checking) ? find_uneven_region(checking) : NULL;
    return region || has_ranks(checking);
}

/* A rank spins for as long as another is kept from its CPU, which is not MPI's doing. */
static double lost_to_mpi(struct checking *checking, const struct launch *launch)
{
    double threshold = checking->thresholds->mpi_wait;
    bool uneven = is_uneven(checking, launch);
    double share = uneven ? launch->slowest->waiting : launch->waiting;
    double queued = 0, margin = STANDARD_ERRORS * launch->waiting_error;
    for (size_t i = 0; i < launch->n; i++)
        queued = MAX(queued, launch->ranks[i].queued);
    if (share - margin - queued >= threshold)
        return lost_beyond(launch, 0) - (uneven ? lost_beyond(launch, share) : 0);
    if (share >= threshold || share + margin >= (1 + threshold) / 2)
        checking->doubt = share - margin < threshold
                              ? FEW_SAMPLES
                              : "its ranks waited for CPUs, which may explain their time in MPI";
    return 0;
}

static bool find_mpi_wait(struct checking *checking)
{
    const struct launch *launch = find_worst(checking, lost_to_mpi);
    if (!launch)
        return false;
    buffer_printf(&checking->evidence,
                  "The %s of %s spent %s of their time in MPI, give or take %s, and even the "
                  "busiest %s.",
                  label_many(launch->n_compared, "rank").text, launch->program,
                  label_percent(launch->waiting).text,
                  label_percent(MAX(STANDARD_ERRORS * launch->waiting_error, 0.01)).text,
                  label_percent(launch->slowest->waiting).text);
    buffer_printf(
        &checking->advice,
        "Each rank has too little to compute for what it communicates, or they take turns. "
        "Use fewer ranks or a larger problem, or send fewer and larger messages.%s",
        launch->n_nodes > 1 ? " Check too that MPI uses the fast network, and not TCP." : "");
    checking->next = buffer_text(&checking->advice);
    dig_into_stacks(checking);
    return true;
}

const struct check rank_checks[] = {
    {"rank-imbalance", "Load imbalance", THRESHOLD(rank_imbalance), lacks_samples, find_imbalance,
     .doubts = doubts_samples, .applies = may_be_uneven},
    {"mpi-wait", "Waiting in MPI", THRESHOLD(mpi_wait), lacks_samples, find_mpi_wait,
     .doubts = doubts_samples, .applies = has_ranks},
    {0},
};
