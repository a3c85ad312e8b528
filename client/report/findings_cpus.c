/* Whether a job used the CPUs that it was given. */
#include "client/report/check.h"
#include "client/report/gpus.h"
#include "client/report/placement.h"

/* A CPU or a node is busy from this share of its time, and idle below the next. */
#define BUSY_SHARE 0.5
#define IDLE_SHARE 0.1

#define UNALLOCATED "it had no allocation or cpuset; say how many CPUs were its own with --given"

static const char *lacks_given(UNUSED const struct checking *checking, const struct node *node)
{
    if (isnan(node->cpu_ns))
        return node->no_cgroup ? NO_CGROUP : NO_CLOCK;
    if (node->outgrew)
        return "it used more CPUs than its cpuset had at the end; say how many it was given with "
               "--given";
    return isnan(node_use(node))
               ? "the data do not say how many CPUs it was given; say so with --given"
               : NULL;
}

static const char *lacks_use(const struct checking *checking, const struct node *node)
{
    if (!isnan(node->cpu_ns) && node->cpu_is_low)
        return PART_UNCOUNTED;
    if (node->early_ns > (1 - checking->thresholds->min_coverage) * node->given * node->active_ns)
        return TOO_LATE;
    return lacks_given(checking, node) ?: lacks_time(checking, node);
}

static const char *lacks_allocation(const struct checking *checking, const struct node *node)
{
    return lacks_use(checking, node) ?: node->assumed ? UNALLOCATED : NULL;
}

static const char *lacks_cpus(const struct checking *checking, const struct node *node)
{
    const char *why = lacks_allocation(checking, node);
    if (!why && !node->cpu_use)
        return "task-clock was not counted by CPU";
    if (!why && started_late(checking, node))
        return TOO_LATE;
    return why;
}

static const char *doubts_use(const struct checking *checking, const struct node *node)
{
    return lacks_use(checking, node) ?: doubts_time(checking, node);
}

/* A command that meant to use several is judged by those. */
static double cores_of(const struct node *node)
{
    return node->assumed && node->meant > 1 ? node->meant : node_cores(node);
}

/* The share of its cores that it kept busy, or waiting for I/O. */
static double load(const struct node *node)
{
    return MIN((node->cpu_ns + node->spent->ns[SPENT_IO]) / (cores_of(node) * node->active_ns), 1);
}

/* For a node whose load is low, and whose demand is not. */
static const char *why_in_doubt(const struct node *node)
{
    double early = node->early_ns / (node_cores(node) * node->active_ns);
    double others = known_or_zero(node->wait_others);
    double unloaded_ns = (1 - load(node)) * cores_of(node) * node->active_ns;
    if (node->idle_ns < unloaded_ns / 2 || node->spent->ns[SPENT_OTHERS] > unloaded_ns / 2)
        return CROWDED;
    if (node->assumed)
        return UNALLOCATED;
    if (node->unsure_ns > 0 && node_demand(node) - load(node) > 2 * (early + others))
        return UNSURE;
    return others > early ? CROWDED : TOO_LATE;
}

static double share_on_one_cpu(UNUSED const struct checking *checking, const struct node *node)
{
    double most = node->cpu_use[node->most];
    bool busy = most > 0 && most + known_or_zero(node->wait_others) >= BUSY_SHARE;
    /* One that had work for a second CPU, and was kept from it, is not to blame. */
    busy &= !node->queue_is_told ||
            node->cpu_ns + node->spent->ns[SPENT_OTHERS] < (1 + BUSY_SHARE) * node->active_ns;
    return node_cores(node) >= 2 && busy ? MIN(most * node->active_ns / node->cpu_ns, 1) : 0;
}

static const char *advise_on_one_busy(const struct checking *checking, const struct node *node)
{
    if (!(node->wait_own >= checking->thresholds->oversubscription))
        return "If the program is serial, ask for one CPU. If not, check that it starts its ranks "
               "or threads (srun or mpirun, OMP_NUM_THREADS).";
    if (node_count_affinity(node) == 1)
        return "Its tasks queued for that CPU, and are bound to it. Change the binding: " BINDINGS
               ".";
    /* The affinity is that of all its threads together, so one that is free hides the rest. */
    return node_count_affinity(node) > 1
               ? "Its tasks queued for that CPU, though some or all were free to use others. See "
                 "whether other work had those, and what 'taskset -p' says of the busy tasks."
               : "Its tasks queued for that CPU, and the data do not say why. See whether other "
                 "work had the rest, and check the binding: " BINDINGS ".";
}

static bool find_one_busy(struct checking *checking)
{
    const struct node *node = NULL;
    size_t n = count_over(checking, share_on_one_cpu, checking->thresholds->one_busy_cpu, &node);
    if (n == 0)
        return false;
    say_where(checking, n, node);
    buffer_printf(&checking->evidence,
                  "Of %s CPUs, CPU %zu did %s of the work; it was busy %s of the time.",
                  label_figure(node->given).text, node->most,
                  label_percent(share_on_one_cpu(checking, node)).text,
                  label_percent(node->cpu_use[node->most]).text);
    checking->next = sharing_explain_node(checking->nodes->ranks, node, &checking->evidence)
                         ?: advise_on_one_busy(checking, node);
    checking->one_busy = 2 * n >= checking->n;
    if (node->wait_own >= checking->thresholds->oversubscription)
        size_queue(checking->nodes, node, true, checking->ask);
    else if (n == checking->nodes->n)
        size_cpus(checking->nodes, true, checking->ask);
    checking->cost_ns = 0;
    for (size_t i = 0; i < checking->n; i++)
        if (share_on_one_cpu(checking, checking->checked[i]) >= checking->thresholds->one_busy_cpu)
            checking->cost_ns += node_unused_ns(checking->checked[i]);
    return true;
}

/* Sums over the nodes that are checked. */
struct idleness {
    double given, cores; /* the second is NaN if some node does not say */
    double use;
    double most_busy; /* CPUs, on any one node */
    double wait_own;
    size_t busy_gpus;
    bool waits_unread;
};

static const char *advise_on_idle(const struct checking *checking, const struct idleness *all)
{
    double given = all->given / (double)checking->n, busy = all->use * given;
    bool several = (isnan(all->cores) ? all->given : all->cores) >= 2 * (double)checking->n;
    if (all->wait_own / (double)checking->n >= checking->thresholds->oversubscription)
        return "More tasks would not help, since those that it has queued. Check that they are "
               "spread over all its CPUs, and that no other work has those.";
    if (all->busy_gpus > 0)
        return "Its work is on its GPUs, and it keeps those busy. Fewer CPUs would do as well.";
    if (all->waits_unread)
        return "The data do not say whether it queued for CPUs that other work had. If it did not, "
               "see what it waits for, or ask for fewer CPUs.";
    if (busy < BUSY_SHARE && all->most_busy >= BUSY_SHARE)
        return "Some of its nodes did far less than others. Spread the work, or ask for fewer.";
    if (busy < BUSY_SHARE && all->given < 2 * (double)checking->n)
        return "It hardly computed. See what it waits for: input, files, the network, a licence or "
               "a GPU.";
    if (busy < BUSY_SHARE)
        return "It hardly computed. See what it waits for: input, files, the network, a licence or "
               "a GPU. If that is as it should be, ask for fewer CPUs.";
    if (isnan(all->cores) && all->use > 0.45 && all->use < 0.51 && several)
        return "If it runs one thread on each core of two hardware threads, nothing is wrong. If "
               "not, ask for half as many CPUs, or start more ranks or threads.";
    if (busy < 1.1 && several)
        return "That is what a serial program uses. Ask for one CPU, or check that it starts its "
               "ranks or threads (srun or mpirun, OMP_NUM_THREADS).";
    if (!several)
        return "See what it waits for: input, files, the network, a licence or a GPU.";
    return "Ask for fewer CPUs, or start as many ranks and threads as there are cores. If it does, "
           "look for serial phases and for waits on files.";
}

static bool idleness_is_unexplained(const struct checking *checking)
{
    return !checking->one_busy;
}

static bool find_idle(struct checking *checking)
{
    struct idleness all = {0};
    double given_ns = 0, used_ns = 0, room_ns = 0, loaded_ns = 0, least_room_ns = 0, wanted_ns = 0;
    double unused_ns = 0;
    const struct node *vaguest = checking->checked[0];
    size_t idle = 0;
    bool by_cpu = true, assumed = false;
    for (size_t i = 0; i < checking->n; i++) {
        const struct node *node = checking->checked[i];
        double given = node_own_cpus(node);
        unused_ns += node_unused_ns(node);
        assumed |= node->assumed;
        all.given += given;
        all.cores += node->assumed ? node->meant : node->cores;
        all.busy_gpus += node_busy_gpus(node, checking->thresholds->idle_cpus);
        all.most_busy = MAX(all.most_busy, node->cpu_ns / node->active_ns);
        all.wait_own += known_or_zero(node->wait_own);
        all.waits_unread |= isnan(node->wait_others) && why_unread(node, NULL);
        given_ns += given * node->active_ns;
        used_ns += node->cpu_ns;
        room_ns += cores_of(node) * node->active_ns;
        loaded_ns += cores_of(node) * node->active_ns * load(node);
        least_room_ns += node_fewest_cores(node) * node->active_ns;
        wanted_ns += node_fewest_cores(node) * node->active_ns * node_demand(node);
        vaguest =
            node_demand(node) - load(node) > node_demand(vaguest) - load(vaguest) ? node : vaguest;
        by_cpu &= node->cpu_use && node->cpus && node_cores(node) == node->given;
        for (size_t cpu = 0; by_cpu && cpu < node->n_cpus; cpu++)
            idle += node->cpu_use[cpu] < IDLE_SHARE;
    }
    /* A GPU needs a core to feed it, however little that has to do. */
    if ((isnan(all.cores) ? all.given : all.cores) <= (double)all.busy_gpus)
        return false;
    double threshold = checking->thresholds->idle_cpus;
    if (!(wanted_ns < threshold * least_room_ns)) {
        checking->doubt = loaded_ns < threshold * room_ns ? why_in_doubt(vaguest) : NULL;
        return false;
    }
    all.use = used_ns / given_ns;
    checking->next = advise_on_idle(checking, &all);
    checking->cost_ns = unused_ns;
    if (all.wait_own / (double)checking->n < checking->thresholds->oversubscription &&
        !all.waits_unread)
        size_cpus(checking->nodes, true, checking->ask);
    if (assumed && all.given > (double)checking->n) {
        buffer_printf(&checking->evidence,
                      "It kept %s CPUs busy on average, though it had ranks or threads for %s.",
                      label_busy(all.use * all.given).text, label_figure(all.given).text);
        return true;
    }
    if (assumed) {
        buffer_printf(&checking->evidence,
                      "It kept %s CPUs busy on average. It had no cpuset or allocation, but that "
                      "is little even for one CPU a node.",
                      label_busy(all.use * all.given).text);
        return true;
    }
    buffer_printf(&checking->evidence, "It used %s of its CPU time: %s of %s on average.",
                  label_percent(all.use).text, label_busy(all.use * all.given).text,
                  label_many(whole_part(all.given + 0.5, INT64_MAX), "CPU").text);
    if (all.cores < all.given)
        buffer_printf(&checking->evidence, " Those are the threads of %s.",
                      label_many(whole_part(all.cores + 0.5, INT64_MAX), "core").text);
    if (by_cpu && idle > 0 && (double)idle < all.given)
        buffer_printf(&checking->evidence, " %s did next to nothing.",
                      label_many(idle, "CPU").text);
    return true;
}

static bool find_uneven(struct checking *checking)
{
    const struct node *most = checking->checked[0], *least = NULL;
    for (size_t i = 0; i < checking->n; i++)
        most = load(checking->checked[i]) > load(most) ? checking->checked[i] : most;
    if (load(most) < BUSY_SHARE)
        return false;
    size_t n = 0;
    double lag_ns = 0, lagging = checking->thresholds->uneven_nodes * load(most);
    for (size_t i = 0; i < checking->n; i++) {
        const struct node *node = checking->checked[i];
        lag_ns += node_demand(node) < lagging ? node_unused_ns(node) : 0;
        if (node_demand(node) < lagging && (n++ == 0 || load(node) < load(least)))
            least = node;
        else if (load(node) < lagging)
            checking->doubt = why_in_doubt(node);
    }
    if (!least)
        return false;
    checking->cost_ns = lag_ns;
    checking->explains = "idle-cpus";
    json_auto_t *high = node_name(most), *low = node_name(least);
    buffer_printf(&checking->evidence, "%s used %s of its CPU time, and %s only %s.",
                  json_string_value(high) ?: "", label_percent(node_use(most)).text,
                  json_string_value(low) ?: "", label_percent(node_use(least)).text);
    if (n > 1)
        buffer_printf(&checking->evidence, " %s of %s lag that far.", label_exact(n).text,
                      label_many(checking->nodes->n, "node").text);
    checking->next = "Check that ranks start on every node (srun or mpirun) and get equal parts of "
                     "the work, or ask for fewer nodes.";
    return true;
}

static bool has_declared_cpus(const struct checking *checking)
{
    bool declared = false;
    for (size_t i = 0; i < checking->nodes->n; i++)
        declared |= checking->nodes->items[i].declared;
    return declared;
}

static double use_of(UNUSED const struct checking *checking, const struct node *node)
{
    return node_use(node);
}

static bool find_excess(struct checking *checking)
{
    const struct node *node = NULL;
    size_t n = count_over(checking, use_of, 1 + checking->thresholds->excess_cpus, &node);
    if (n == 0)
        return false;
    say_where(checking, n, node);
    buffer_printf(&checking->evidence, "It kept %s%s CPUs busy on average, and was given %s.",
                  at_least(node_use_is_low(node)), label_busy(node->cpu_ns / node->active_ns).text,
                  label_figure(node->given).text);
    size_queue(checking->nodes, node, false, checking->ask);
    checking->next =
        "The rest may have been other jobs'. Ask for as many CPUs as it uses, or start "
        "fewer ranks and threads (OMP_NUM_THREADS). If the number came from --given, "
        "check that.";
    return true;
}

const struct check cpu_checks[] = {
    {"one-busy-cpu", "One busy CPU", THRESHOLD(one_busy_cpu), lacks_cpus, find_one_busy,
     .doubts = doubts_time, .applies = idleness_is_unexplained, .of_idleness = true},
    {"idle-cpus", "Idle CPUs", THRESHOLD(idle_cpus), lacks_use, find_idle,
     .applies = idleness_is_unexplained, .of_idleness = true},
    {"uneven-nodes", "Uneven nodes", THRESHOLD(uneven_nodes), lacks_allocation, find_uneven,
     .doubts = doubts_time, .compares_nodes = true, .of_idleness = true},
    {"excess-cpus", "More CPUs than given", THRESHOLD(excess_cpus), lacks_given, find_excess,
     .doubts = doubts_use, .applies = has_declared_cpus},
    {0},
};
