#include "daemon/collect/time/launches.h"

#include <fcntl.h>
#include <sys/sysinfo.h>

#include "util/file.h"
#include "util/json_write.h"
#include "util/units.h"

#define VALUE_MAX 99999     /* in a summary's units */
#define CPU_LISTS_MAX 16384 /* bytes, in all */

struct rank {
    uint32_t number;
    double sums[RANK_SUMS];
    double variance;
    double thread_ns; /* CPU time, times the threads that were at work */
    double memory_bytes;
    uint64_t until_ns; /* what its elapsed time reaches to */
    char *cpus;        /* or NULL */
};

struct launch {
    uint64_t launcher; /* of its latest run */
    char program[16];
    uint64_t n_runs;
    uint64_t start_ns, end_ns;
    bool running;       /* at the latest look */
    struct rank *ranks; /* by number */
    size_t n;
    struct launch *next; /* it began later */
};

static double cpu_time(const struct launch *launch)
{
    double ns = 0;
    for (size_t i = 0; i < launch->n; i++)
        ns += launch->ranks[i].sums[RANK_CPU];
    return ns;
}

static void drop(struct launches *all, struct launch *launch)
{
    struct launch **place = &all->first;
    while (*place != launch)
        place = &(*place)->next;
    *place = launch->next;
    all->n--;
    all->n_ranks -= launch->n;
    for (size_t i = 0; i < launch->n; i++)
        free(launch->ranks[i].cpus);
    free(launch->ranks);
    free(launch);
}

void launches_free(struct launches *all)
{
    while (all->first)
        drop(all, all->first);
}

static bool make_room(struct launches *all)
{
    struct launch *least = NULL;
    for (struct launch *launch = all->first; launch; launch = launch->next)
        if (!launch->running && (!least || cpu_time(launch) < cpu_time(least)))
            least = launch;
    if (!least)
        return false;
    all->left_out_ns += cpu_time(least);
    drop(all, least);
    return true;
}

static struct launch *find_launch(const struct launches *all, uint64_t launcher)
{
    struct launch *launch = all->first;
    while (launch && launch->launcher != launcher)
        launch = launch->next;
    return launch;
}

static struct launch *add_launch(struct launches *all, uint64_t launcher)
{
    if (all->n == NODE_LAUNCHES_MAX && !make_room(all))
        return NULL;
    struct launch **place = &all->first;
    while (*place)
        place = &(*place)->next;
    *place = malloc(sizeof(**place));
    **place =
        (struct launch){.launcher = launcher, .n_runs = 1, .start_ns = UINT64_MAX, .running = true};
    all->n++;
    return *place;
}

/* Adds it if need be. NULL if there is no room. */
static struct rank *find_rank(struct launches *all, struct launch *launch, uint32_t number)
{
    size_t at = 0;
    for (size_t end = launch->n; at < end;) {
        size_t middle = (at + end) / 2;
        if (launch->ranks[middle].number < number)
            at = middle + 1;
        else
            end = middle;
    }
    if (at < launch->n && launch->ranks[at].number == number)
        return &launch->ranks[at];
    while (all->n_ranks == NODE_RANKS_MAX)
        if (!make_room(all))
            return NULL;
    launch->ranks = reallocarray(launch->ranks, launch->n + 1, sizeof(struct rank));
    memmove(launch->ranks + at + 1, launch->ranks + at, (launch->n++ - at) * sizeof(struct rank));
    all->n_ranks++;
    launch->ranks[at] = (struct rank){.number = number};
    return &launch->ranks[at];
}

/* `gains` are those of its processes, the busiest first, which gives it its CPUs. */
static void add_to_rank(struct rank *rank, const struct rank_gain *gains, size_t n, uint64_t now_ns)
{
    double cpu_ns = 0, elapsed_ns = 0, bytes = 0;
    unsigned n_threads = 0;
    for (const struct rank_gain *gain = gains; gain < gains + n; gain++) {
        for (size_t i = 0; i < RANK_SUMS; i++)
            rank->sums[i] += i == RANK_ELAPSED ? 0 : gain->sums[i];
        rank->variance += gain->variance;
        elapsed_ns = MAX(elapsed_ns, gain->sums[RANK_ELAPSED]);
        cpu_ns += gain->sums[RANK_CPU];
        bytes += (double)gain->peak_bytes;
        n_threads += gain->n_threads;
    }
    rank->sums[RANK_ELAPSED] += MIN(elapsed_ns, (double)(now_ns - MIN(rank->until_ns, now_ns)));
    rank->until_ns = now_ns;
    rank->thread_ns += cpu_ns * MAX(n_threads, 1);
    rank->memory_bytes = MAX(rank->memory_bytes, bytes);
    if (gains->cpus && !streq(gains->cpus, rank->cpus ?: "") &&
        (!rank->cpus || 2 * (double)gains->life_cpu_ns > rank->sums[RANK_CPU])) {
        free(rank->cpus);
        rank->cpus = strdup(gains->cpus);
    }
}

static void add_gains(struct launches *all, const struct rank_gain *gains, size_t n,
                      uint64_t now_ns)
{
    uint64_t launcher = gains->identity.launcher;
    struct launch *launch = find_launch(all, launcher) ?: add_launch(all, launcher);
    struct rank *rank = launch ? find_rank(all, launch, gains->identity.number) : NULL;
    if (!rank) {
        for (size_t i = 0; i < n; i++)
            all->left_out_ns += gains[i].sums[RANK_CPU];
        if (launch && launch->n == 0)
            drop(all, launch);
        return;
    }
    add_to_rank(rank, gains, n, now_ns);
    /* A wrapper that outlives the program does not give its name. */
    if (rank == launch->ranks && *gains->name &&
        (!*launch->program || 2 * (double)gains->life_cpu_ns > rank->sums[RANK_CPU]))
        memcpy(launch->program, gains->name, sizeof(launch->program));
    uint64_t from_ns = now_ns - whole_part(gains->sums[RANK_ELAPSED], now_ns);
    launch->start_ns = MIN(launch->start_ns, from_ns);
    launch->end_ns = now_ns;
}

/* Two that follow each other can both seem to have run between the same two looks. */
static bool repeats(const struct launch *later, const struct launch *earlier)
{
    bool same = !earlier->running && later->n == earlier->n &&
                streq(later->program, earlier->program) &&
                earlier->end_ns <= later->start_ns + (later->end_ns - later->start_ns) / 2;
    for (size_t i = 0; same && i < later->n; i++)
        same = later->ranks[i].number == earlier->ranks[i].number &&
               streq(later->ranks[i].cpus ?: "", earlier->ranks[i].cpus ?: "");
    return same;
}

static void join_earlier(struct launches *all, struct launch *later)
{
    struct launch *earlier = all->first;
    while (earlier != later && !repeats(later, earlier))
        earlier = earlier->next;
    if (earlier == later)
        return;
    for (size_t r = 0; r < later->n; r++) {
        struct rank *sum = &earlier->ranks[r], *part = &later->ranks[r];
        for (size_t i = 0; i < RANK_SUMS; i++)
            sum->sums[i] += part->sums[i];
        sum->variance += part->variance;
        sum->thread_ns += part->thread_ns;
        sum->memory_bytes = MAX(sum->memory_bytes, part->memory_bytes);
    }
    earlier->launcher = later->launcher;
    earlier->n_runs += later->n_runs;
    earlier->end_ns = later->end_ns;
    drop(all, later);
}

static int compare_ranks(const struct rank_identity *a, const struct rank_identity *b)
{
    return (a->launcher > b->launcher) - (a->launcher < b->launcher)
               ?: (a->number > b->number) - (a->number < b->number);
}

static int compare_gains(const void *left, const void *right)
{
    const struct rank_gain *a = left, *b = right;
    return compare_ranks(&a->identity, &b->identity)
               ?: (a->life_cpu_ns < b->life_cpu_ns) - (a->life_cpu_ns > b->life_cpu_ns);
}

void launches_add(struct launches *all, struct rank_gain *gains, size_t n, uint64_t now_ns)
{
    if (n > 1)
        qsort(gains, n, sizeof(*gains), compare_gains);
    for (struct launch *launch = all->first, *next; launch; launch = next) {
        next = launch->next;
        bool ran = launch->running;
        launch->running = false;
        for (size_t i = 0; !launch->running && i < n; i++)
            launch->running = gains[i].identity.launcher == launch->launcher;
        if (ran && !launch->running)
            join_earlier(all, launch);
    }
    for (size_t first = 0, end = 0; first < n; first = end) {
        while (end < n && compare_ranks(&gains[end].identity, &gains[first].identity) == 0)
            end++;
        add_gains(all, gains + first, end - first, now_ns);
    }
}

static double figure_of(const struct rank *rank, enum rank_figure figure)
{
    double main_ns = rank->sums[RANK_MAIN_CPU];
    return figure < RANK_SUMS       ? rank->sums[figure]
           : figure == RANK_MEMORY  ? rank->memory_bytes
           : figure == RANK_THREADS ? MAX(rank->thread_ns / MAX(rank->sums[RANK_CPU], 1), 1)
                                    : main_ns * main_ns / MAX(rank->variance, 1);
}

static void write_figure(const struct launch *launch, enum rank_figure figure, bool to_save,
                         struct buffer *out)
{
    double highest = 0, most = to_save ? 1e9 : VALUE_MAX;
    for (size_t i = 0; i < launch->n; i++)
        highest = MAX(highest, figure_of(&launch->ranks[i], figure));
    if (highest < 1)
        return;
    uint64_t unit = 1;
    while (highest / (double)unit > most && unit < INT64_MAX / 100)
        unit *= 10;
    json_write_open(out, rank_figure_name(figure), '{');
    json_write_u64(out, "unit", unit);
    json_write_open(out, "values", '[');
    for (size_t i = 0; i < launch->n; i++) {
        double value = figure_of(&launch->ranks[i], figure);
        json_write_u64(out, NULL,
                       MAX(whole_part(value / (double)unit + 0.5, INT32_MAX), value >= 1));
    }
    json_write_close(out, ']');
    json_write_close(out, '}');
}

static void write_cpus(const struct launch *launch, size_t *room, struct buffer *out)
{
    struct map written = {0};
    json_write_open(out, "cpus", '[');
    for (struct rank *rank = launch->ranks; rank < launch->ranks + launch->n; rank++) {
        const struct rank *same = rank->cpus ? map_get(&written, TEXT_KEY(rank->cpus)) : NULL;
        if (same) {
            json_write_u64(out, NULL, (uint64_t)(same - launch->ranks));
        } else if (rank->cpus && strlen(rank->cpus) <= *room) {
            *room -= strlen(rank->cpus);
            map_put(&written, TEXT_KEY(rank->cpus), rank);
            json_write_text(out, NULL, rank->cpus);
        } else {
            json_write_text(out, NULL, NULL);
        }
    }
    json_write_close(out, ']');
    map_free(&written, NULL);
}

/* Appends the lowest CPU of each CPU's core, if any core has several. They are read once. */
static void write_cores(struct buffer *out)
{
    static struct buffer text;
    static bool shared;
    for (int cpu = 0, n = text.size > 0 ? 0 : MIN(get_nprocs_conf(), CPUS_MAX); cpu < n; cpu++) {
        char path[80];
        struct cpuset threads;
        snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
                 cpu);
        bool known = cpuset_read(AT_FDCWD, path, &threads) == 0 && cpuset_has(&threads, cpu);
        int lowest = known ? cpuset_next(&threads, -1) : cpu;
        shared |= lowest != cpu;
        buffer_printf(&text, "%s%d%s", cpu == 0 ? "[" : ",", lowest, cpu == n - 1 ? "]" : "");
    }
    if (shared)
        json_write_raw(out, "core_of", buffer_text(&text));
}

void launches_write(const struct launches *all, bool to_save, struct buffer *out)
{
    if (!all->first)
        return;
    size_t room = CPU_LISTS_MAX;
    json_write_open(out, "ranks", '{');
    json_write_open(out, "launches", '[');
    for (const struct launch *launch = all->first; launch; launch = launch->next) {
        json_write_open(out, NULL, '{');
        if (to_save)
            json_write_u64(out, "launcher", launch->launcher);
        json_write_text(out, "program", launch->program);
        json_write_u64(out, "runs", launch->n_runs);
        json_write_u64(out, "start_ns", launch->start_ns);
        json_write_u64(out, "end_ns", launch->end_ns);
        json_write_open(out, "numbers", '[');
        for (size_t i = 0; i < launch->n; i++)
            json_write_u64(out, NULL, launch->ranks[i].number);
        json_write_close(out, ']');
        write_cpus(launch, &room, out);
        json_write_open(out, "measured", '{');
        for (size_t i = 0; i < RANK_FIGURES; i++)
            write_figure(launch, i, to_save, out);
        json_write_close(out, '}');
        json_write_close(out, '}');
    }
    json_write_close(out, ']');
    json_write_u64(out, "left_out_cpu_ns", whole_part(all->left_out_ns, INT64_MAX));
    if (!to_save)
        write_cores(out);
    json_write_close(out, '}');
}

static void restore_rank(struct rank *rank, const json_t *launch, size_t index)
{
    double figures[RANK_FIGURES];
    rank_read_figures(launch, index, figures);
    memcpy(rank->sums, figures, sizeof(rank->sums));
    rank->memory_bytes = figures[RANK_MEMORY];
    rank->thread_ns = figures[RANK_THREADS] * figures[RANK_CPU];
    rank->variance =
        figures[RANK_MAIN_CPU] * figures[RANK_MAIN_CPU] / MAX(figures[RANK_SAMPLES], 1);
    const char *cpus = rank_read_cpus(launch, index);
    if (cpus && !rank->cpus)
        rank->cpus = strdup(cpus);
}

void launches_restore(struct launches *all, const json_t *saved)
{
    const json_t *ranks = json_object_get(saved, "ranks"), *item;
    size_t at;
    launches_free(all);
    all->left_out_ns = (double)json_get_u64(ranks, "left_out_cpu_ns");
    json_array_foreach(json_object_get(ranks, "launches"), at, item) {
        const json_t *numbers = json_object_get(item, "numbers");
        struct launch *launch = add_launch(all, json_get_u64(item, "launcher"));
        if (!launch)
            break;
        snprintf(launch->program, sizeof(launch->program), "%s", json_get_text(item, "program"));
        launch->n_runs = json_get_u64(item, "runs");
        launch->start_ns = json_get_u64(item, "start_ns");
        launch->end_ns = MAX(json_get_u64(item, "end_ns"), launch->start_ns);
        for (size_t i = 0; i < json_array_size(numbers); i++) {
            struct rank *rank = find_rank(all, launch, (uint32_t)json_at(numbers, i));
            if (rank)
                restore_rank(rank, item, i);
        }
    }
    /* Whether each goes on is not known until its processes have been asked about again. */
    for (struct launch *launch = all->first; launch; launch = launch->next)
        launch->running = false;
}
