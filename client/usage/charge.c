#include "client/usage/charge.h"

#include "client/report/figures.h"
#include "client/report/gpus.h"
#include "client/report/memory.h"
#include "client/report/node_figures.h"

#define NS_PER_HOUR 3.6e12
#define UJ_PER_KWH 3.6e12
#define GIB 0x1p30
#define RUN_HOURS_MAX (2 * 366 * 24)
/* A program with less of the CPU time than this, such as the shell, counts with the busiest. */
#define PROGRAM_SHARE_MIN 0.01

#define AS_NAME(name) #name,
const char *const figure_names[FIGURES] = {EACH_FIGURE(AS_NAME)};

/* CPUs, GiB, GPUs and kW. */
static const double node_has_at_most[RESOURCES] = {CPUS_MAX, 65536, NODE_GPUS_MAX, 100};

static void doubt_if(struct charge *charge, enum resource resource, enum doubt doubt, bool holds)
{
    charge->doubts |= holds ? DOUBT_BIT(resource, doubt) : 0;
}

static void set(struct charge *charge, enum resource resource, double given, double judged,
                double used)
{
    double *amounts = &charge->figures[FIGURE(resource, 0)];
    amounts[AMOUNT_GIVEN] = given;
    amounts[AMOUNT_USED] = used;
    amounts[AMOUNT_JUDGED] = isnan(used) ? NAN : judged;
    amounts[AMOUNT_WASTED] = used > judged ? 0 : judged - used;
    doubt_if(charge, resource, DOUBT_GIVEN_UNKNOWN, isnan(given));
    doubt_if(charge, resource, DOUBT_USED_UNKNOWN, isnan(used));
}

static void qualify(struct charge *charge, enum resource resource, bool at_least, bool estimate)
{
    bool known = !isnan(charge->figures[FIGURE(resource, AMOUNT_USED)]);
    doubt_if(charge, resource, DOUBT_USED_AT_LEAST, known && at_least);
    doubt_if(charge, resource, DOUBT_USED_ESTIMATE, known && estimate);
}

static const json_t *allocation_of(const struct node *node)
{
    return json_object_get(counted_end(node)[-1]->about, "allocated");
}

static double count_allocated_gpus(const struct node *node)
{
    const char *list = json_get_text(allocation_of(node), "gpus");
    double n = *list != '\0';
    for (; *list; list++)
        n += *list == ',';
    return n;
}

static void charge_gpus(const struct node *node, struct charge *charge)
{
    struct node_gpus gpus;
    node_gpus(node, &gpus);
    double given_ns = 0, judged_ns = 0, used_ns = gpus.n > 0 || gpus.allocated ? NAN : 0;
    bool estimate = false;
    for (const struct gpu *gpu = gpus.items; gpu < gpus.items + gpus.n; gpu++) {
        double use = gpu->shares[SHARE_USE];
        given_ns += gpu->watched_ns;
        judged_ns += isnan(use) ? 0 : gpu->use_ns;
        used_ns = add_known(used_ns, use * gpu->use_ns);
        estimate |= gpu->use_estimate;
    }
    if (gpus.n == 0 && gpus.allocated)
        given_ns = count_allocated_gpus(node) * node->active_ns;
    set(charge, RESOURCE_GPU, given_ns / NS_PER_HOUR, judged_ns / NS_PER_HOUR,
        used_ns / NS_PER_HOUR);
    doubt_if(charge, RESOURCE_GPU, DOUBT_USED_UNKNOWN, judged_ns < SAMPLED_SHARE * given_ns);
    qualify(charge, RESOURCE_GPU, false, estimate);
}

static bool is_possible(const struct node *node, const struct charge *charge)
{
    /* A job that was found late brings the CPU time from before. */
    double hours = node->elapsed_ns / NS_PER_HOUR, slack = node->early_ns > 0 ? 24 : 1;
    for (size_t i = 0; i < FIGURES; i++)
        if (charge->figures[i] < 0 ||
            charge->figures[i] > node_has_at_most[i / AMOUNTS] * (hours + slack))
            return false;
    return hours <= RUN_HOURS_MAX;
}

static void charge_measured(const struct nodes *nodes, const struct node *node,
                            struct charge *charge)
{
    double hours = node->active_ns / NS_PER_HOUR;

    double given = node->assumed ? NAN : node->given * hours;
    set(charge, RESOURCE_CPU, given, given, (node->cpu_ns + node->early_ns) / NS_PER_HOUR);
    qualify(charge, RESOURCE_CPU, node->time_is_low || node->overran, false);

    struct node_memory memory = node_memory(nodes, node);
    given = node_memory_is_given(&memory) ? memory.limit.value / GIB * hours : NAN;
    set(charge, RESOURCE_MEMORY, given, given, memory.needed.value / GIB * hours);
    qualify(charge, RESOURCE_MEMORY, memory.needed.at_least, memory.needed.estimate);

    charge_gpus(node, charge);
}

/* It never had a cgroup, and so has no active time, but nobody else could have it. */
static void charge_allocation(const struct node *node, double ns, double used,
                              struct charge *charge)
{
    double hours = ns / NS_PER_HOUR, n_gpus = count_allocated_gpus(node);
    double gpus = n_gpus > 0 ? n_gpus * hours : 0;
    double cpus = json_get_figure(allocation_of(node), "cpus") * hours;
    double memory = json_get_figure(allocation_of(node), "memory_bytes") / GIB * hours;
    set(charge, RESOURCE_CPU, cpus, cpus, used);
    set(charge, RESOURCE_MEMORY, memory, memory, used);
    set(charge, RESOURCE_GPU, gpus, gpus, n_gpus > 0 ? used : 0);
}

static void charge_energy(const struct nodes *nodes, const struct node *node, struct charge *charge)
{
    struct nodes alone = {nodes->run, nodes->catalog, nodes->items + (node - nodes->items), .n = 1};
    struct measured_figure energy = nodes_energy(&alone);
    charge->figures[FIGURE(RESOURCE_ENERGY, AMOUNT_USED)] = energy.value / UJ_PER_KWH;
    doubt_if(charge, RESOURCE_ENERGY, DOUBT_USED_UNKNOWN, isnan(energy.value));
    qualify(charge, RESOURCE_ENERGY, energy.at_least, energy.estimate);
}

bool charge_nodes(const struct nodes *nodes, const json_t *report, struct charge *charges)
{
    bool unused = json_find(json_object_get(report, "findings"), "finding", "unused-nodes");
    double longest_ns = 0;
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++)
        longest_ns = MAX(longest_ns, node->active_ns);
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++, charges++) {
        *charges = (struct charge){0};
        /* A run whose epilog was lost goes on long after its job. */
        bool stopped = streq(json_get_text(counted_end(node)[-1]->about, "end"), "stopped");
        double held_ns = longest_ns > 0 ? MIN(longest_ns, node->elapsed_ns)
                         : stopped      ? node->elapsed_ns
                                        : NAN;
        if (node->no_cgroup && !(node->cpu_ns > 0))
            charge_allocation(node, held_ns, unused ? 0 : NAN, charges);
        else
            charge_measured(nodes, node, charges);
        charge_energy(nodes, node, charges);
        if (!is_possible(node, charges))
            return false;
    }
    return true;
}

struct charge charge_of_run(const struct charge *of_nodes, size_t n, bool incomplete)
{
    struct charge whole = of_nodes[0];
    for (const struct charge *part = of_nodes + 1; part < of_nodes + n; part++) {
        for (size_t i = 0; i < FIGURES; i++)
            whole.figures[i] = add_known(whole.figures[i], part->figures[i]);
        whole.doubts |= part->doubts;
    }
    for (enum resource resource = 0; incomplete && resource < RESOURCES; resource++) {
        if (resource == RESOURCE_GPU && whole.figures[FIGURE(resource, AMOUNT_GIVEN)] == 0)
            continue;
        whole.doubts |= INCOMPLETE_BIT | DOUBT_BIT(resource, DOUBT_USED_UNKNOWN);
        doubt_if(&whole, resource, DOUBT_GIVEN_UNKNOWN, resource != RESOURCE_ENERGY);
    }
    return whole;
}

static double time_of(const json_t *program)
{
    double ns = json_get_figure(program, "cpu_ns");
    return ns > 0 ? ns : 0;
}

void charge_divide(const struct charge *whole, const json_t *report,
                   void (*take)(void *context, const char *name, const struct charge *part),
                   void *context)
{
    const json_t *programs = json_object_get(report, "programs"), *program, *busiest = NULL;
    double all_ns = 0, small_ns = 0;
    size_t i;
    json_array_foreach(programs, i, program) {
        all_ns += time_of(program);
        busiest = time_of(program) > time_of(busiest) ? program : busiest;
    }
    if (!busiest || !isfinite(all_ns)) {
        take(context, NULL, whole);
        return;
    }
    json_array_foreach(programs, i, program)
        small_ns += time_of(program) < PROGRAM_SHARE_MIN * all_ns ? time_of(program) : 0;
    json_array_foreach(programs, i, program) {
        if (time_of(program) < PROGRAM_SHARE_MIN * all_ns)
            continue;
        double share = (time_of(program) + (program == busiest ? small_ns : 0)) / all_ns;
        bool divided = share < 1 - PROGRAM_SHARE_MIN / 2;
        struct charge part = *whole;
        for (size_t k = 0; k < FIGURES; k++)
            part.figures[k] *= share;
        for (enum resource resource = 0; resource < RESOURCES; resource++)
            if (part.figures[FIGURE(resource, AMOUNT_USED)] > 0 &&
                (resource != RESOURCE_CPU || json_get_bool(report, "programs_sampled")))
                doubt_if(&part, resource, DOUBT_USED_ESTIMATE, divided);
        take(context, json_get_string(program, "name"), &part);
    }
}
