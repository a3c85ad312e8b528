#include "client/report/placement.h"

#include "client/report/figures.h"

/* A rank that waited less for a CPU lost nothing by sharing. */
#define QUEUED_MIN 0.1
/* Nor does a launch with less of its node's CPU time explain anything. */
#define LAUNCH_SHARE_MIN 0.05
/* More threads than this on each CPU, or on each core, share it. */
#define SHARED_LOAD 1.01
#define UNUSED_BELOW 0.05
#define MAP_CORES_MAX 512
#define MAP_ROWS_MAX 256

static bool read_cpus(const struct rank *rank, struct cpuset *cpus)
{
    return rank->cpus && *rank->cpus && cpuset_parse(rank->cpus, cpus) == 0;
}

static double threads_of(const struct rank *rank)
{
    return MAX(rank->figures[RANK_THREADS], 1);
}

/* A check may have a copy of the node. */
static bool is_on(const struct rank *rank, const struct node *node)
{
    return rank->node->streams == node->streams;
}

void sharing_find(const struct ranks *ranks, const struct launch *launch, const struct rank *rank,
                  struct sharing *sharing)
{
    struct cpuset own, theirs;
    *sharing = (struct sharing){0};
    if (!rank || rank->queued < QUEUED_MIN || !read_cpus(rank, &own))
        return;
    for (const struct launch *other = ranks->launches; other < ranks->launches + ranks->n;
         other++) {
        size_t n_before = sharing->n_ranks, n = launch_ran_beside(launch, other) ? other->n : 0;
        for (const struct rank *each = other->ranks; each < other->ranks + n; each++) {
            if (each->node != rank->node || each->asleep > 1 - QUEUED_MIN ||
                !read_cpus(each, &theirs))
                continue;
            struct cpuset both = theirs;
            cpuset_intersect(&both, &own);
            if (cpuset_next(&both, -1) < 0)
                continue;
            cpuset_unite(&sharing->cpus, &theirs);
            sharing->n_ranks++;
            sharing->n_threads += threads_of(each);
            if (other == launch && sharing->n_numbers < NODE_RANKS_MAX)
                sharing->numbers[sharing->n_numbers++] = each->number;
        }
        sharing->n_launches += sharing->n_ranks > n_before;
    }
    sharing->rank = sharing->n_threads > (double)cpuset_count(&sharing->cpus) ? rank : NULL;
}

void sharing_find_worst(const struct ranks *ranks, const struct launch *launch,
                        const struct node *node, struct sharing *sharing)
{
    const struct rank *worst = NULL;
    for (const struct rank *rank = launch->ranks; rank < launch->ranks + launch->n; rank++)
        if ((!node || is_on(rank, node)) && (!worst || rank->queued > worst->queued))
            worst = rank;
    sharing_find(ranks, launch, worst, sharing);
}

const char *sharing_explain(const struct sharing *sharing, struct buffer *evidence)
{
    size_t n_cpus = cpuset_count(&sharing->cpus), n_more = sharing->n_ranks - sharing->n_numbers;
    buffer_printf(evidence, " Rank%s ", sharing->n_numbers > 1 ? "s" : "");
    ranks_format(sharing->numbers, sharing->n_numbers, evidence);
    if (n_more > 0)
        buffer_printf(evidence, " and %s of %s", label_many(n_more, "rank").text,
                      sharing->n_launches > 2 ? "other launches" : "another launch");
    bool threaded = sharing->n_threads > (double)sharing->n_ranks;
    if (threaded)
        buffer_printf(evidence, ", with %s working threads,",
                      label_figure(sharing->n_threads).text);
    buffer_printf(evidence, " could run only on CPU%s ", n_cpus > 1 ? "s" : "");
    cpuset_format(&sharing->cpus, evidence);
    buffer_add_text(evidence, ".");

    bool has_more = sharing->rank->node->given > (double)n_cpus;
    if (n_more > 0)
        return has_more ? "Each launch binds its ranks as if it were alone. Give each its own CPUs "
                          "(srun --exact, or taskset before mpirun --bind-to none)."
                        : "Run the launches one after another, or ask for a CPU for every rank.";
    if (threaded && has_more && sharing->rank->node->given >= sharing->n_threads)
        return "Give each rank a CPU for each of its threads (srun --cpus-per-task, mpirun "
               "--map-by slot:PE=N or --bind-to none), or start fewer (OMP_NUM_THREADS).";
    if (threaded && sharing->n_ranks <= n_cpus)
        return "Run no more ranks times threads than there are CPUs. Libraries start threads too: "
               "set OMP_NUM_THREADS to the CPUs that each rank has.";
    return has_more ? "Bind each rank to a CPU of its own (srun --cpu-bind=cores, mpirun --bind-to "
                      "core), and take out any taskset or list of CPUs that gives two the same."
                    : "Start no more ranks than there are CPUs, or ask for a CPU for each.";
}

const char *sharing_explain_node(const struct ranks *ranks, const struct node *node,
                                 struct buffer *evidence)
{
    struct sharing sharing = {0};
    for (size_t i = 0; !sharing.rank && i < MIN(ranks->n, NODE_LAUNCHES_MAX); i++)
        if (ranks->launches[i].cpu_ns >= LAUNCH_SHARE_MIN * node->cpu_ns)
            sharing_find_worst(ranks, &ranks->launches[i], node, &sharing);
    return sharing.rank ? sharing_explain(&sharing, evidence) : NULL;
}

struct map_row {
    const struct launch *launch;
    const char *cpus;
    struct buffer numbers; /* of uint32_t */
};

struct cpu_map {
    const struct node *node;
    struct buffer rows;
    struct cpuset cpus; /* that it was given, or that a rank could run on */
    struct cpuset allowed;
    int core_of[CPUS_MAX];      /* its lowest CPU */
    double load[CPUS_MAX];      /* threads, if they spread evenly over their CPUs */
    double core_load[CPUS_MAX]; /* likewise, with no more than one of each rank's on a core */
};

static void read_cores(struct cpu_map *map)
{
    json_auto_t *told = json_loads(counted_end(map->node)[-1]->ranks ?: "", 0, NULL);
    const json_t *cores = json_object_get(told, "core_of");
    for (int cpu = 0; cpu < CPUS_MAX; cpu++) {
        int64_t lowest = (size_t)cpu < json_array_size(cores) ? json_at(cores, (size_t)cpu) : cpu;
        map->core_of[cpu] = lowest >= 0 && lowest < cpu ? map->core_of[lowest] : cpu;
    }
}

/* Ranks of a launch that have the same CPUs share a row. */
static void add_rank(struct cpu_map *map, const struct launch *launch, const struct rank *rank)
{
    struct cpuset cpus, cores = {0};
    if (rank->node != map->node || !read_cpus(rank, &cpus))
        return;
    cpuset_unite(&map->allowed, &cpus);
    double each = threads_of(rank) / (double)cpuset_count(&cpus);
    CPUSET_FOREACH(cpu, &cpus) {
        map->load[cpu] += each;
        cpuset_add(&cores, map->core_of[cpu]);
    }
    each = MIN(threads_of(rank) / (double)cpuset_count(&cores), 1);
    CPUSET_FOREACH(core, &cores)
        map->core_load[core] += each;
    struct map_row *rows = (struct map_row *)map->rows.data;
    size_t at = 0, n = map->rows.size / sizeof(*rows);
    while (at < n && (rows[at].launch != launch || rows[at].cpus != rank->cpus))
        at++;
    if (at == n)
        buffer_add(&map->rows, (&(struct map_row){launch, rank->cpus, {0}}), sizeof(*rows));
    rows = (struct map_row *)map->rows.data;
    buffer_add(&rows[at].numbers, &rank->number, sizeof(uint32_t));
}

static char state_of(const struct cpu_map *map, int cpu)
{
    if (map->load[cpu] > SHARED_LOAD)
        return '!';
    if (map->core_load[map->core_of[cpu]] > SHARED_LOAD)
        return '+';
    return '#';
}

/* A letter for each of the cores, by the worst of those CPUs that it has. */
static json_t *draw_cells(const struct cpu_map *map, const struct cpuset *cores,
                          const struct cpuset *cpus)
{
    static const char order[] = ".#+!";
    char states[CPUS_MAX];
    memset(states, '.', sizeof(states));
    CPUSET_FOREACH(cpu, cpus) {
        char *state = &states[map->core_of[cpu]];
        if (strchr(order, state_of(map, cpu)) > strchr(order, *state))
            *state = state_of(map, cpu);
    }
    size_t n = 0;
    CPUSET_FOREACH(core, cores)
        states[n++] = states[core];
    return json_stringn(states, n);
}

static json_t *describe_rows(struct cpu_map *map, const struct ranks *ranks,
                             const struct cpuset *cores)
{
    json_t *described = json_array();
    struct map_row *rows = (struct map_row *)map->rows.data;
    size_t n = map->rows.size / sizeof(*rows);
    bool fits = n <= MAP_ROWS_MAX && cpuset_count(cores) <= MAP_CORES_MAX;
    for (size_t i = 0; i < n; i++) {
        AUTO_BUFFER struct buffer numbers = rows[i].numbers, text = {0};
        struct cpuset cpus;
        if (!fits || cpuset_parse(rows[i].cpus, &cpus) < 0)
            continue;
        ranks_format((const uint32_t *)numbers.data, numbers.size / sizeof(uint32_t), &text);
        json_array_append_new(described,
                              json_pack("{s:o, s:s, s:s, s:o}", "launch",
                                        json_u64((uint64_t)(rows[i].launch - ranks->launches) + 1),
                                        "ranks", buffer_text(&text), "cpus", rows[i].cpus, "cells",
                                        draw_cells(map, cores, &cpus)));
    }
    buffer_free(&map->rows);
    return described;
}

static bool was_used(const struct cpu_map *map, int cpu)
{
    const struct node *node = map->node;
    return cpuset_has(&map->allowed, cpu) &&
           !(node->cpu_use && (size_t)cpu < node->n_cpus && node->cpu_use[cpu] < UNUSED_BELOW &&
             map->load[cpu] < 1);
}

static json_t *describe_map(const struct ranks *ranks, const struct node *node)
{
    AUTO_FREE struct cpu_map *map = calloc(1, sizeof(*map));
    map->node = node;
    read_cores(map);
    for (const struct launch *launch = ranks->launches; launch < ranks->launches + ranks->n;
         launch++)
        for (size_t i = 0; launch_ran_beside(ranks->launches, launch) && i < launch->n; i++)
            add_rank(map, launch, &launch->ranks[i]);
    if (map->rows.size == 0)
        return json_null();
    if (!node->cpus || cpuset_parse(node->cpus, &map->cpus) < 0)
        map->cpus = map->allowed;
    cpuset_unite(&map->cpus, &map->allowed);

    struct cpuset cores = {0}, used_cores = {0}, crowded = {0}, shared = {0}, unused = {0};
    CPUSET_FOREACH(cpu, &map->cpus) {
        cpuset_add(&cores, map->core_of[cpu]);
        if (was_used(map, cpu))
            cpuset_add(&used_cores, map->core_of[cpu]);
        if (cpuset_has(&map->allowed, cpu) && state_of(map, cpu) != '#')
            cpuset_add(state_of(map, cpu) == '!' ? &crowded : &shared, cpu);
    }
    CPUSET_FOREACH(cpu, &map->cpus)
        if (!cpuset_has(&used_cores, map->core_of[cpu]))
            cpuset_add(&unused, cpu);
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "node", node_name(node), "cores",
                     json_cpuset(&cores), "rows", describe_rows(map, ranks, &cores), "cells",
                     draw_cells(map, &cores, &map->allowed), "shared_cpus", json_cpuset(&crowded),
                     "shared_cores", json_cpuset(&shared), "unused", json_cpuset(&unused));
}

/* It is of the node that has most to tell about the costliest launch. */
void placement_add_map(json_t *report, const struct nodes *nodes)
{
    const struct ranks *ranks = nodes->ranks;
    json_t *map = json_null();
    if (ranks->n > 0) {
        struct sharing sharing;
        sharing_find_worst(ranks, ranks->launches, NULL, &sharing);
        const struct rank *rank = sharing.rank ?: launch_awaited(ranks->launches) ?: ranks->launches->ranks;
        map = rank ? describe_map(ranks, rank->node) : map;
    }
    json_object_set_new(report, "rank_map", map);
}
