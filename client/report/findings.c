#include "client/report/findings.h"

#include "client/report/figures.h"
#include "util/clock.h"

/* A CPU or a node is busy from this share of its time, and idle below the next. */
#define BUSY_SHARE 0.5
#define IDLE_SHARE 0.1
/* Tasks that queue while the node's demand is below this are badly placed, and not too many. */
#define SPARE_BELOW 0.75
/* With fewer CPUs than this at work on a node, its IPC is that of waking up. */
#define IPC_CPUS_MIN 0.25
#define IPC_CYCLES_MIN 1e9

#define TOO_LATE "too much of the CPU time came before it was counted"
#define BINDINGS "srun --cpu-bind, mpirun --bind-to, OMP_PROC_BIND"
#define TOO_LITTLE "it computed too little"
#define UNCOUNTED "some of the CPU time was not counted"
#define UNALLOCATED "it had no allocation or cpuset; say how many CPUs were its own with --given"
#define CROWDED "other work had its CPUs for long enough that it may explain the low use"
#define UNSURE "for a time it did nothing at all, and the data do not say if it was suspended"
#define STALE "its cgroup was last read before its work was done, so the figures are lower bounds"

struct checking {
    const struct nodes *nodes;
    const struct thresholds *thresholds;
    const struct node **checked;
    size_t n;
    bool one_busy; /* has been found, and explains any idle CPUs */
    bool crowded;  /* other work has left a check in doubt */
    struct buffer evidence;
    const char *next;
    const char *doubt; /* why what was not found cannot be ruled out either */
};

static const char *lacks_time(UNUSED const struct checking *checking, const struct node *node)
{
    return node->overran ? "the run had no stop, so its length is not the job's" : NULL;
}

static const char *lacks_given(UNUSED const struct checking *checking, const struct node *node)
{
    if (isnan(node->cpu_ns))
        return node->no_cgroup
                   ? "on a node it had no cgroup: nothing ran there, or nothing could be counted"
                   : "CPU time was not counted; add task-clock to the events";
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
        return UNCOUNTED;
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
    if (!why && node->cpu_ns < checking->thresholds->min_coverage * (node->cpu_ns + node->early_ns))
        return TOO_LATE;
    return why;
}

/* Where the time may be too long, its shares and rates are lower bounds. */
static const char *doubts_time(const struct checking *checking, const struct node *node)
{
    bool unsure = node->unsure_ns > (1 - checking->thresholds->min_coverage) * node->active_ns;
    return lacks_time(checking, node) ?: unsure ? UNSURE : NULL;
}

static const char *doubts_use(const struct checking *checking, const struct node *node)
{
    return lacks_use(checking, node) ?: doubts_time(checking, node);
}

static const char *doubts_pressure(const struct checking *checking, const struct node *node)
{
    return node->usage_is_stale ? STALE : doubts_time(checking, node);
}

static const char *why_unread(const struct node *node, const char *otherwise)
{
    bool had_files = stream_totals_detail(*node->streams, "usage");
    return had_files && node->usage_is_stale ? STALE : otherwise;
}

static const char *lacks_wait(const struct node *node, double wait)
{
    return isnan(wait) ? why_unread(node, "the kernel's stall times are not in the data") : NULL;
}

static const char *lacks_own_wait(UNUSED const struct checking *checking, const struct node *node)
{
    return lacks_wait(node, node->wait_own);
}

static const char *lacks_others_wait(UNUSED const struct checking *checking,
                                     const struct node *node)
{
    return lacks_wait(node, node->wait_others);
}

static const char *lacks_paging(const struct checking *checking, const struct node *node)
{
    return isnan(node->wait_memory + checking->thresholds->paging_wait) &&
                   isnan(node->major_faults + checking->thresholds->paging_faults)
               ? why_unread(node, "neither major faults nor stall times are in the data")
               : NULL;
}

static const char *doubts_paging(const struct checking *checking, const struct node *node)
{
    bool has_wait = !isnan(node->wait_memory + checking->thresholds->paging_wait);
    bool has_faults = !isnan(node->major_faults + checking->thresholds->paging_faults);
    return (has_wait && !node->usage_is_stale) || (has_faults && !node->faults_are_stale)
               ? doubts_time(checking, node)
               : why_unread(node, "some of the major faults were not counted");
}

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

/* Whether the two were counted alike, and throughout. */
static bool has_sound_ipc(const struct checking *checking, const struct stream_totals *stream)
{
    const struct catalog *catalog = checking->nodes->catalog;
    const struct sum *pair[] = {stream_totals_named(stream, catalog, "cycles"),
                                stream_totals_named(stream, catalog, "instructions")};
    const char *modes[2];
    for (size_t i = 0; i < 2; i++) {
        if (pair[i]->partial || sum_coverage(pair[i]) < checking->thresholds->min_coverage)
            return false;
        const json_t *name = catalog->table.events[pair[i] - stream->totals.events].name;
        modes[i] =
            json_get_text(event_list_find(stream->list, "events", json_string_value(name)), "mode");
    }
    json_auto_t *flaws = stream_totals_flaws(stream);
    size_t i;
    const json_t *flaw;
    json_array_foreach(flaws, i, flaw) {
        const char *name = json_string_value(flaw) ?: "";
        if (!streq(name, "late-attach") && !streq(name, "cpu-added") &&
            !streq(name, "shared-socket"))
            return false;
    }
    return streq(modes[0], modes[1]);
}

static const char *lacks_ipc(const struct checking *checking, const struct node *node)
{
    double cycles = named_total(checking, node, "cycles");
    if (isnan(cycles + named_total(checking, node, "instructions")))
        return "cycles and instructions were not counted";
    for (struct stream_totals **stream = node->streams; stream < counted_end(node); stream++)
        if (!has_sound_ipc(checking, *stream))
            return "cycles and instructions were not counted alike for enough of the time";
    if (node->cpu_ns < checking->thresholds->min_coverage * (node->cpu_ns + node->early_ns))
        return TOO_LATE;
    return cycles < IPC_CYCLES_MIN || node->cpu_ns < IPC_CPUS_MIN * node->active_ns ? TOO_LITTLE
                                                                                    : NULL;
}

static double known_or_zero(double value)
{
    return isnan(value) ? 0 : value;
}

/* A core with one thread at work is not idle, and many programs run fastest so. */
static double cores_of(const struct node *node)
{
    return isnan(node->cores) ? MAX(node->given * node->core_share, 1) : node->cores;
}

/* With no allocation or cpuset, all that is certain is that it had one. */
static double fewest_cores(const struct node *node)
{
    return node->assumed ? 1 : cores_of(node);
}

/* The share of its cores that it kept busy. */
static double load(const struct node *node)
{
    return MIN(node->cpu_ns / (cores_of(node) * node->active_ns), 1);
}

/* The most that it can have wanted: a CPU that other work kept from it was not left idle. */
static double demand(const struct node *node)
{
    double room_ns = fewest_cores(node) * (node->active_ns - node->unsure_ns);
    double most = room_ns > 0 ? (node->cpu_ns + node->early_ns) / room_ns : 1;
    return MIN(most + known_or_zero(node->wait_others), 1);
}

/* For a node whose load is low, and whose demand is not. */
static const char *why_in_doubt(const struct node *node)
{
    double early = node->early_ns / (cores_of(node) * node->active_ns);
    double others = known_or_zero(node->wait_others);
    if (node->assumed)
        return UNALLOCATED;
    if (node->unsure_ns > 0 && demand(node) - load(node) > 2 * (early + others))
        return UNSURE;
    return others > early ? CROWDED : TOO_LATE;
}

static const char *bound(bool low)
{
    return low ? "at least " : "";
}

/* Starts the evidence with the nodes that it is about. */
static void say_where(struct checking *checking, size_t n, const struct node *example)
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

/* Counts the nodes whose measure reaches the threshold, and finds the highest. */
static size_t count_over(const struct checking *checking,
                         double (*measure)(const struct checking *, const struct node *),
                         double threshold, const struct node **worst)
{
    size_t n = 0;
    for (size_t i = 0; i < checking->n; i++) {
        double value = measure(checking, checking->checked[i]);
        if (value >= threshold && (n++ == 0 || value > measure(checking, *worst)))
            *worst = checking->checked[i];
    }
    return n;
}

static double share_on_one_cpu(UNUSED const struct checking *checking, const struct node *node)
{
    double most = node->cpu_use[node->most];
    bool busy = most > 0 && most + known_or_zero(node->wait_others) >= BUSY_SHARE;
    return cores_of(node) >= 2 && busy ? MIN(most * node->active_ns / node->cpu_ns, 1) : 0;
}

/* How many CPUs its threads could run on; 0 if that is unknown. */
static size_t count_affinity(const struct node *node)
{
    struct cpuset cpus;
    return node->affinity && cpuset_parse(node->affinity, &cpus) == 0 ? cpuset_count(&cpus) : 0;
}

static const char *advise_on_one_busy(const struct checking *checking, const struct node *node)
{
    if (!(node->wait_own >= checking->thresholds->oversubscription))
        return "If the program is serial, ask for one CPU. If not, check that it starts its ranks "
               "or threads (srun or mpirun, OMP_NUM_THREADS).";
    if (count_affinity(node) == 1)
        return "Its tasks queued for that CPU, and are bound to it. Change the binding: " BINDINGS
               ".";
    /* The affinity is that of all its threads together, so one that is free hides the rest. */
    return count_affinity(node) > 1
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
    checking->next = advise_on_one_busy(checking, node);
    checking->one_busy = 2 * n >= checking->n;
    return true;
}

/* Sums over the nodes that are checked. */
struct idleness {
    double given, cores; /* the second is NaN if some node does not say */
    double use;
    double wait_own;
    bool waits_unread;
};

static const char *advise_on_idle(const struct checking *checking, const struct idleness *all)
{
    double given = all->given / (double)checking->n, busy = all->use * given;
    bool several = (isnan(all->cores) ? all->given : all->cores) >= 2 * (double)checking->n;
    if (all->wait_own / (double)checking->n >= checking->thresholds->oversubscription)
        return "More tasks would not help, since those that it has queued. Check that they are "
               "spread over all its CPUs, and that no other work has those.";
    if (all->waits_unread)
        return "The data do not say whether it queued for CPUs that other work had. If it did not, "
               "see what it waits for, or ask for fewer CPUs.";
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

static bool find_idle(struct checking *checking)
{
    struct idleness all = {0};
    double given_ns = 0, used_ns = 0, room_ns = 0, loaded_ns = 0, least_room_ns = 0, wanted_ns = 0;
    const struct node *vaguest = checking->checked[0];
    size_t idle = 0;
    bool by_cpu = true, assumed = false;
    for (size_t i = 0; i < checking->n; i++) {
        const struct node *node = checking->checked[i];
        double given = node->assumed ? 1 : node->given;
        assumed |= node->assumed;
        all.given += given;
        all.cores += node->assumed ? 1 : node->cores;
        all.wait_own += known_or_zero(node->wait_own);
        all.waits_unread |= isnan(node->wait_others) && why_unread(node, NULL);
        given_ns += given * node->active_ns;
        used_ns += node->cpu_ns;
        room_ns += cores_of(node) * node->active_ns;
        loaded_ns += cores_of(node) * node->active_ns * load(node);
        least_room_ns += fewest_cores(node) * node->active_ns;
        wanted_ns += fewest_cores(node) * node->active_ns * demand(node);
        vaguest = demand(node) - load(node) > demand(vaguest) - load(vaguest) ? node : vaguest;
        by_cpu &= node->cpu_use && node->cpus && cores_of(node) == node->given;
        for (size_t cpu = 0; by_cpu && cpu < node->n_cpus; cpu++)
            idle += node->cpu_use[cpu] < IDLE_SHARE;
    }
    double threshold = checking->thresholds->idle_cpus;
    if (!(wanted_ns < threshold * least_room_ns)) {
        checking->doubt = loaded_ns < threshold * room_ns ? why_in_doubt(vaguest) : NULL;
        return false;
    }
    all.use = used_ns / given_ns;
    checking->next = advise_on_idle(checking, &all);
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
                  bound(node_use_is_low(node)), label_busy(node->cpu_ns / node->active_ns).text,
                  label_figure(node->given).text);
    checking->next =
        "The rest may have been other jobs'. Ask for as many CPUs as it uses, or start "
        "fewer ranks and threads (OMP_NUM_THREADS). If the number came from --given, "
        "check that.";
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
    double lagging = checking->thresholds->uneven_nodes * load(most);
    for (size_t i = 0; i < checking->n; i++) {
        const struct node *node = checking->checked[i];
        if (demand(node) < lagging && (n++ == 0 || load(node) < load(least)))
            least = node;
        else if (load(node) < lagging)
            checking->doubt = why_in_doubt(node);
    }
    if (!least)
        return false;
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

static double own_wait(UNUSED const struct checking *checking, const struct node *node)
{
    return node->wait_own;
}

/* While other work has its CPUs, the kernel cannot tell that its own tasks queue too. */
static double own_wait_when_served(UNUSED const struct checking *checking, const struct node *node)
{
    return node->wait_own / MAX(1 - known_or_zero(node->wait_others), 0.01);
}

static bool find_oversubscribed(struct checking *checking)
{
    const struct node *node = NULL;
    double threshold = checking->thresholds->oversubscription;
    size_t n = count_over(checking, own_wait, threshold, &node);
    if (n == 0) {
        if (count_over(checking, own_wait_when_served, threshold, &node) > 0)
            checking->doubt =
                "its tasks queued behind each other whenever other work left it a CPU";
        return false;
    }
    say_where(checking, n, node);
    buffer_printf(&checking->evidence,
                  "For %s%s of the time, its tasks queued for a CPU behind each other.",
                  bound(node->usage_is_low), label_percent(node->wait_own).text);
    size_t n_allowed = node->assumed ? 0 : count_affinity(node);
    bool bound_to_few = n_allowed > 0 && (double)n_allowed < SPARE_BELOW * cores_of(node);
    if (bound_to_few)
        buffer_printf(&checking->evidence, " They were bound to %s of its %s CPUs.",
                      label_exact(n_allowed).text, label_figure(node->given).text);
    checking->next =
        bound_to_few ? "Change the binding: " BINDINGS "."
        : !node->cpu_is_low && demand(node) < SPARE_BELOW
            ? "It left CPUs unused meanwhile. Check that no two tasks are bound to one CPU (srun "
              "--cpu-bind, mpirun --bind-to, OMP_PROC_BIND), and that no other work has the rest."
            : "Run no more ranks times threads than there are CPUs. Libraries start threads "
              "too: set OMP_NUM_THREADS, and check that no two are bound to one CPU.";
    return true;
}

static double others_wait(UNUSED const struct checking *checking, const struct node *node)
{
    return node->wait_others;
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
        bound(node->usage_is_low), label_percent(node->wait_others).text);
    checking->next = "That is not the program's doing. Ask for CPUs or nodes of its own (sbatch "
                     "--exclusive), or show this report to the admins.";
    return true;
}

static double fault_rate(const struct node *node)
{
    return node->major_faults * (double)NS_PER_S / node->active_ns;
}

/* As a multiple of whichever threshold it passes most. */
static double paging(const struct checking *checking, const struct node *node)
{
    double wait = known_or_zero(node->wait_memory / checking->thresholds->paging_wait);
    double faults = known_or_zero(fault_rate(node) / checking->thresholds->paging_faults);
    return MAX(wait, faults);
}

static bool find_paging(struct checking *checking)
{
    const struct node *node = NULL;
    size_t n = count_over(checking, paging, 1, &node);
    if (n == 0)
        return false;
    say_where(checking, n, node);
    if (!isnan(node->major_faults))
        buffer_printf(&checking->evidence, "%s%s page faults a second had to read from storage.%s",
                      node->faults_are_low ? "At least " : "", label_figure(fault_rate(node)).text,
                      isnan(node->wait_memory) ? "" : " ");
    if (!isnan(node->wait_memory))
        buffer_printf(&checking->evidence, "Tasks waited for memory for %s%s of the time.",
                      bound(node->usage_is_low), label_percent(node->wait_memory).text);
    checking->next = "Ask for more memory, or run fewer ranks on a node. If the program maps large "
                     "files, read them in order or from local storage.";
    return true;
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

#define AT(member) offsetof(struct thresholds, member)

static const struct check {
    const char *name;
    const char *title;
    size_t thresholds[2]; /* it is off if both are */
    size_t min_nodes;
    /* Why a node cannot be checked; and why its numbers could prove a finding, but no pass. */
    const char *(*lacks)(const struct checking *checking, const struct node *node);
    const char *(*doubts)(const struct checking *checking, const struct node *node);
    bool (*find)(struct checking *checking);
} checks[] = {
    {"one-busy-cpu",
     "One busy CPU",
     {AT(one_busy_cpu), AT(one_busy_cpu)},
     1,
     lacks_cpus,
     doubts_time,
     find_one_busy},
    {"idle-cpus", "Idle CPUs", {AT(idle_cpus), AT(idle_cpus)}, 1, lacks_use, NULL, find_idle},
    {"uneven-nodes",
     "Uneven nodes",
     {AT(uneven_nodes), AT(uneven_nodes)},
     2,
     lacks_allocation,
     doubts_time,
     find_uneven},
    {"excess-cpus",
     "More CPUs than given",
     {AT(excess_cpus), AT(excess_cpus)},
     1,
     lacks_given,
     doubts_use,
     find_excess},
    {"oversubscription",
     "Oversubscription",
     {AT(oversubscription), AT(oversubscription)},
     1,
     lacks_own_wait,
     doubts_pressure,
     find_oversubscribed},
    {"contention",
     "Contention",
     {AT(contention), AT(contention)},
     1,
     lacks_others_wait,
     doubts_pressure,
     find_contention},
    {"paging",
     "Heavy paging",
     {AT(paging_wait), AT(paging_faults)},
     1,
     lacks_paging,
     doubts_paging,
     find_paging},
    {"low-ipc", "Low IPC", {AT(low_ipc), AT(low_ipc)}, 1, lacks_ipc, NULL, find_low_ipc},
};

static bool is_off(const struct thresholds *thresholds, size_t offset)
{
    return isnan(*(const double *)((const char *)thresholds + offset));
}

static bool applies(const struct checking *checking, const struct check *check, bool system)
{
    const struct nodes *nodes = checking->nodes;
    bool declared = false;
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++)
        declared |= node->declared;
    return MAX(nodes->n, nodes->expected) >= check->min_nodes &&
           (!system || check->find == find_low_ipc || check->find == find_paging) &&
           (check->find != find_idle || !checking->one_busy) &&
           (check->find != find_excess || declared) &&
           !(is_off(checking->thresholds, check->thresholds[0]) &&
             is_off(checking->thresholds, check->thresholds[1]));
}

/* Returns why some node is left out, or NULL. */
static const char *choose_nodes(struct checking *checking, const struct check *check)
{
    const char *why = NULL;
    checking->n = 0;
    for (const struct node *node = checking->nodes->items; node < nodes_end(checking->nodes);
         node++) {
        double ns = node->no_cgroup ? node->elapsed_ns : node->active_ns;
        const char *lack = node->elapsed_ns <= 0 ? "it was not counted"
                           : ns <= 0 || ns < checking->thresholds->min_elapsed
                               ? "it ran too briefly to judge"
                               : check->lacks(checking, node);
        why = lack && (!why || streq(why, TOO_LITTLE)) ? lack : why;
        if (!lack)
            checking->checked[checking->n++] = node;
    }
    return why ?: nodes_are_missing(checking->nodes) ? "some nodes are not in the data" : NULL;
}

enum outcome {
    OUTCOME_FOUND,
    OUTCOME_PASSED,
    OUTCOME_UNCHECKED,
    OUTCOMES
};

/* Leaves the evidence of a finding, or why there could be no check. */
static enum outcome try_check(struct checking *checking, const struct check *check)
{
    const struct nodes *nodes = checking->nodes;
    const char *left_out = choose_nodes(checking, check);
    buffer_clear(&checking->evidence);
    checking->doubt = NULL;
    if (checking->n < check->min_nodes ||
        (double)checking->n < checking->thresholds->min_coverage * (double)nodes->n) {
        buffer_add_text(&checking->evidence, left_out ?: "");
        return OUTCOME_UNCHECKED;
    }
    /* Such a node has no IPC to speak of, and so hides nothing. */
    if (left_out && streq(left_out, TOO_LITTLE) && !nodes_are_missing(nodes))
        left_out = NULL;
    if (check->find(checking)) {
        if (checking->n < MAX(nodes->n, nodes->expected))
            buffer_printf(&checking->evidence, " This is from the %s with sound data.",
                          label_many(checking->n, "node").text);
        return OUTCOME_FOUND;
    }
    for (size_t i = 0; !checking->doubt && check->doubts && i < checking->n; i++)
        checking->doubt = check->doubts(checking, checking->checked[i]);
    if (checking->doubt) {
        checking->crowded |= streq(checking->doubt, CROWDED);
        buffer_add_text(&checking->evidence, checking->doubt);
    } else if (left_out) {
        buffer_printf(&checking->evidence, "nothing was found on %s of %s, but %s%s",
                      label_exact(checking->n).text,
                      label_many(MAX(nodes->n, nodes->expected), "node").text,
                      checking->n < nodes->n ? "elsewhere " : "", left_out);
    }
    return checking->doubt || left_out ? OUTCOME_UNCHECKED : OUTCOME_PASSED;
}

int findings_add(json_t *report, const struct nodes *nodes, const struct thresholds *thresholds)
{
    static const char *const lists[OUTCOMES] = {"findings", "passed", "unchecked"};
    AUTO_FREE const struct node **checked = array_new(nodes->n, sizeof(struct node *));
    struct checking checking = {.nodes = nodes, .thresholds = thresholds, .checked = checked};
    bool failed =
        !checked || json_object_update_new(
                        report, json_pack("{s:[], s:[], s:[]}", lists[0], lists[1], lists[2])) < 0;
    for (const struct check *check = checks; !failed && check < checks + ARRAY_SIZE(checks);
         check++) {
        if (!applies(&checking, check, json_get_bool(report, "system")))
            continue;
        enum outcome outcome = try_check(&checking, check);
        const char *text = buffer_text(&checking.evidence);
        json_t *item = json_pack("{s:s, s:s, s:s*, s:s*, s:s*}", "finding", check->name, "title",
                                 check->title, "evidence", outcome == OUTCOME_FOUND ? text : NULL,
                                 "next", outcome == OUTCOME_FOUND ? checking.next : NULL, "why",
                                 outcome == OUTCOME_UNCHECKED ? text : NULL);
        failed = json_array_append_new(json_object_get(report, lists[outcome]), item) < 0;
    }
    buffer_free(&checking.evidence);
    return failed ? -ENOMEM : 0;
}
