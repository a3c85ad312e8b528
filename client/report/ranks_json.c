/* A report's `launches` and `ranks`, which stay short however many there are. */
#include "client/report/figures.h"
#include "client/report/placement.h"

#define LAUNCHES_LISTED 32
#define RANKS_LISTED 1024

static json_t *describe_rank(const struct rank *rank, size_t launch)
{
    static const enum rank_figure listed[] = {RANK_THREADS, RANK_ELAPSED, RANK_CPU,
                                              RANK_USEFUL,  RANK_MPI,     RANK_UNKNOWN,
                                              RANK_MEMORY,  RANK_READ,    RANK_WRITTEN};
    const double *figures = rank->figures;
    json_t *item =
        json_pack("{s:o, s:o, s:o, s:s?}", "launch", json_u64(launch + 1), "rank",
                  json_u64(rank->number), "node", node_name(rank->node), "cpus", rank->cpus);
    for (size_t i = 0; i < ARRAY_SIZE(listed); i++) {
        bool unread = listed[i] == RANK_MEMORY && figures[RANK_MEMORY] == 0;
        json_object_set_new(item, rank_figure_name(listed[i]),
                            json_count(unread ? NAN : figures[listed[i]]));
    }
    double mpi = isnan(rank->waiting) ? NAN : MIN(figures[RANK_MPI] / MAX(figures[RANK_CPU], 1), 1);
    json_object_update_new(item, json_pack("{s:o, s:o, s:o, s:o}", "mpi", json_figure(mpi),
                                           "waiting", json_figure(rank->waiting), "queued",
                                           json_figure(rank->queued), "blocked",
                                           json_figure(rank->blocked)));
    return item;
}

static int by_place(const void *left, const void *right)
{
    const struct rank *a = *(const struct rank *const *)left,
                      *b = *(const struct rank *const *)right;
    return (a > b) - (a < b);
}

static int by_waiting(const void *left, const void *right)
{
    const struct rank *a = *(const struct rank *const *)left,
                      *b = *(const struct rank *const *)right;
    double x = isnan(a->waiting) ? -1 : a->waiting, y = isnan(b->waiting) ? -1 : b->waiting;
    return (x > y) - (x < y) ?: by_place(left, right);
}

/* Lists `n` of them by number: those that waited least, and those that waited most. */
static void list_ranks(json_t *items, const struct launch *launch, size_t index, size_t n)
{
    AUTO_FREE const struct rank **order = array_new(launch->n, sizeof(struct rank *));
    for (size_t i = 0; i < launch->n; i++)
        order[i] = &launch->ranks[i];
    qsort(order, launch->n, sizeof(struct rank *), by_waiting);
    memmove(order + n - n / 2, order + launch->n - n / 2, n / 2 * sizeof(struct rank *));
    qsort(order, n, sizeof(struct rank *), by_place);
    for (size_t i = 0; i < n; i++)
        json_array_append_new(items, describe_rank(order[i], index));
}

static json_t *describe_sharing(const struct ranks *ranks, const struct launch *launch)
{
    struct sharing sharing;
    sharing_find_worst(ranks, launch, NULL, &sharing);
    if (!sharing.rank)
        return json_null();
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o}", "node", node_name(sharing.rank->node),
                     "ranks", json_u64(sharing.n_ranks), "threads", json_count(sharing.n_threads),
                     "cpus", json_cpuset(&sharing.cpus), "n_cpus",
                     json_u64(cpuset_count(&sharing.cpus)), "queued",
                     json_figure(sharing.rank->queued));
}

static json_t *describe_launch(const struct ranks *ranks, size_t index)
{
    const struct launch *launch = &ranks->launches[index];
    const struct rank *awaited = launch_awaited(launch);
    double threads = 1;
    for (size_t i = 0; i < launch->n; i++)
        threads = MAX(threads, launch->ranks[i].figures[RANK_THREADS]);
    return json_pack(
        "{s:o, s:s, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o?, s:o?, s:o}", "launch",
        json_u64(index + 1), "program", launch->program, "runs", json_u64(launch->n_runs), "ranks",
        json_u64(launch->n), "nodes", json_u64(launch->n_nodes), "threads", json_count(threads),
        "start_ns", json_count(MAX(launch->start_ns, 0)), "elapsed_ns",
        json_count(launch->elapsed_ns), "cpu_ns", json_count(launch->cpu_ns), "waiting",
        json_figure(launch->waiting), "least_waiting",
        json_figure(launch->slowest ? launch->slowest->waiting : NAN), "most_waiting",
        json_figure(launch->slowest ? launch->most_waiting : NAN), "slowest_rank",
        awaited ? json_u64(awaited->number) : NULL, "slowest_node",
        awaited ? node_name(awaited->node) : NULL, "sharing", describe_sharing(ranks, launch));
}

void ranks_add_to(json_t *report, const struct nodes *nodes)
{
    const struct ranks *ranks = nodes->ranks;
    json_auto_t *launches = json_array(), *items = json_array();
    size_t n = MIN(ranks->n, LAUNCHES_LISTED), n_later = 0;
    double left_out_ns = ranks->left_out_ns;
    for (size_t i = 0; i < ranks->n; i++) {
        n_later += i < n ? ranks->launches[i].n : 0;
        left_out_ns += i < n ? 0 : ranks->launches[i].cpu_ns;
    }
    for (size_t i = 0; i < n; i++) {
        const struct launch *launch = &ranks->launches[i];
        size_t room = RANKS_LISTED - json_array_size(items);
        n_later -= launch->n;
        list_ranks(items, launch, i, MIN(launch->n, room - MIN(n_later, room / 2)));
        json_array_append_new(launches, describe_launch(ranks, i));
    }
    json_object_update_new(report,
                           json_pack("{s:O?, s:O?, s:o}", "launches", n > 0 ? launches : NULL,
                                     "ranks", n > 0 ? items : NULL, "ranks_left_out_ns",
                                     json_count(n > 0 ? left_out_ns : NAN)));
}
