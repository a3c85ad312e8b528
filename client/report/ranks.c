#include "client/report/ranks.h"

#include "client/report/figures.h"
#include "util/clock.h"

#define UNKNOWN_SHARE_MAX 0.25
/* With more launches than this, each node's part of the later ones stands alone. */
#define JOINED_MAX 1024
/* A rank that sleeps for this share of its time may only hand out work. It counts as slow only if
 * the others wait for the next share of theirs. */
#define SLEEPER_SHARE 0.9
#define HELD_UP_SHARE 0.5
/* That one of a balanced launch's ranks is named. */
#define FALSE_ALARM 0.05
#define AWAITED_GAP 0.05
#define STRETCHES_SHOWN 6

static const char *keep_text(struct ranks *ranks, const char *text)
{
    if (text && !json_object_get(ranks->texts, text))
        json_object_set_new(ranks->texts, text, json_string(text));
    return text ? json_get_string(ranks->texts, text) : NULL;
}

static void find_shares(struct rank *rank)
{
    double *figures = rank->figures;
    const struct node *node = rank->node;
    if (node->suspended_ns > 0)
        figures[RANK_ELAPSED] *= node->active_ns / (node->active_ns + node->suspended_ns);
    double ready_ns = figures[RANK_MAIN_CPU] + figures[RANK_MAIN_QUEUED];
    double all_ns = MAX(MAX(figures[RANK_ELAPSED], ready_ns), 1);
    rank->queued = figures[RANK_MAIN_QUEUED] / all_ns;
    rank->blocked = MIN(figures[RANK_MAIN_BLOCKED], all_ns - ready_ns) / all_ns;
    rank->asleep = 1 - ready_ns / all_ns - rank->blocked;
    double in_mpi = MIN(figures[RANK_MAIN_MPI] / MAX(figures[RANK_MAIN_CPU], 1), 1);
    bool sampled = figures[RANK_UNKNOWN] <= UNKNOWN_SHARE_MAX * MAX(figures[RANK_CPU], all_ns / 10);
    rank->waiting = sampled ? in_mpi * ready_ns / all_ns : NAN;
}

static struct launch read_part(struct ranks *ranks, const struct node *node, const json_t *item,
                               double offset_ns)
{
    const json_t *numbers = json_object_get(item, "numbers");
    struct launch part = {.program = keep_text(ranks, json_get_text(item, "program")) ?: "",
                          .n_runs = json_get_u64(item, "runs"),
                          .start_ns = offset_ns + (double)json_get_u64(item, "start_ns"),
                          .end_ns = offset_ns + (double)json_get_u64(item, "end_ns"),
                          .n = json_array_size(numbers),
                          .n_nodes = 1};
    part.ranks = array_new(part.n, sizeof(struct rank));
    for (size_t i = 0; i < part.n; i++) {
        struct rank *rank = &part.ranks[i];
        *rank = (struct rank){.number = (uint32_t)json_at(numbers, i),
                              .node = node,
                              .cpus = keep_text(ranks, rank_read_cpus(item, i))};
        rank_read_figures(item, i, rank->figures);
        find_shares(rank);
    }
    return part;
}

static void read_stream(struct ranks *ranks, const struct nodes *nodes, const struct node *node,
                        const struct stream_totals *stream, struct buffer *parts)
{
    if (!stream->ranks || !stream->summary_stands || !stream->measured_is_summarys)
        return;
    json_auto_t *told = json_loads(stream->ranks, 0, NULL);
    double offset_ns = ((double)stream->start_us - (double)nodes->run->start_us) * NS_PER_US;
    ranks->left_out_ns += (double)json_get_u64(told, "left_out_cpu_ns");
    size_t i, room = NODE_RANKS_MAX;
    const json_t *item;
    json_array_foreach(json_object_get(told, "launches"), i, item) {
        size_t n = json_array_size(json_object_get(item, "numbers"));
        if (n == 0 || n > room || i >= NODE_LAUNCHES_MAX)
            continue;
        room -= n;
        struct launch part = read_part(ranks, node, item, offset_ns);
        buffer_add(parts, &part, sizeof(part));
    }
}

static bool coincide(const struct launch *a, const struct launch *b)
{
    double both_ns = MIN(a->end_ns, b->end_ns) - MAX(a->start_ns, b->start_ns);
    return 2 * both_ns >= MAX(a->end_ns - a->start_ns, b->end_ns - b->start_ns);
}

/* Parts come node by node, so a launch that has this node has it first or last. */
static struct launch *find_whole(const struct ranks *ranks, const struct launch *part)
{
    struct launch *found = NULL;
    for (size_t i = 0; ranks->n <= JOINED_MAX && i < ranks->n; i++) {
        struct launch *whole = &ranks->launches[i];
        if (!coincide(whole, part) || whole->ranks->node == part->ranks->node ||
            whole->ranks[whole->n - 1].node == part->ranks->node)
            continue;
        if (found)
            return NULL;
        found = whole;
    }
    return found;
}

static void add_part(struct ranks *ranks, const struct launch *part)
{
    struct launch *whole = part->ranks->number > 0 ? find_whole(ranks, part) : NULL;
    if (!whole) {
        ranks->launches[ranks->n++] = *part;
        return;
    }
    whole->ranks = reallocarray(whole->ranks, whole->n + part->n, sizeof(struct rank));
    memcpy(whole->ranks + whole->n, part->ranks, part->n * sizeof(struct rank));
    free(part->ranks);
    whole->n += part->n;
    whole->n_nodes++;
}

bool rank_is_compared(const struct launch *launch, const struct rank *rank)
{
    return !isnan(rank->waiting) && 2 * rank->figures[RANK_ELAPSED] >= launch->elapsed_ns;
}

static double weight_of(const struct rank *rank)
{
    return 1 / MAX(rank->figures[RANK_SAMPLES], 1);
}

static void compare_ranks(struct launch *launch)
{
    const struct rank *least[2] = {0}; /* of those awake, and of the sleepers */
    double sum = 0, weights = 0, n_awake = 0;
    for (const struct rank *rank = launch->ranks; rank < launch->ranks + launch->n; rank++) {
        launch->unsampled |= isnan(rank->waiting);
        if (!rank_is_compared(launch, rank))
            continue;
        bool sleeps = rank->asleep >= SLEEPER_SHARE;
        if (!least[sleeps] || rank->waiting < least[sleeps]->waiting)
            least[sleeps] = rank;
        launch->most_waiting = MAX(launch->most_waiting, rank->waiting);
        launch->n_compared++;
        sum += rank->waiting;
        weights += sleeps ? 0 : weight_of(rank);
        n_awake += !sleeps;
    }
    double n = (double)launch->n_compared, mean = launch->waiting = n > 0 ? sum / n : NAN;
    bool held_up = least[1] && (!least[0] || least[0]->waiting >= HELD_UP_SHARE);
    if (n < 2 || !least[held_up])
        return;
    launch->slowest = least[held_up];
    /* The errors are those that the ranks would have if they were all alike. */
    double spread = MAX(mean * (1 - mean), 0), own = held_up ? 0 : weight_of(launch->slowest);
    launch->waiting_error = sqrt(spread * weights) / n;
    launch->gap = MAX((held_up ? mean : sum / MAX(n_awake, 1)) - launch->slowest->waiting, 0);
    launch->gap_error = sqrt(spread * (own * (1 - 2 / n) + weights / (n * n)));
    launch->sure_gap = launch->gap - sqrt(2 * log(n / FALSE_ALARM)) * launch->gap_error;
}

static int by_number(const void *left, const void *right)
{
    const struct rank *a = left, *b = right;
    return (a->number > b->number) - (a->number < b->number)
               ?: (a->node > b->node) - (a->node < b->node);
}

static int by_cost(const void *left, const void *right)
{
    const struct launch *a = left, *b = right;
    return (a->cpu_ns < b->cpu_ns) - (a->cpu_ns > b->cpu_ns)
               ?: (a->start_ns > b->start_ns) - (a->start_ns < b->start_ns)
               ?: by_number(a->ranks, b->ranks);
}

struct ranks *ranks_make(const struct nodes *nodes)
{
    struct ranks *ranks = malloc(sizeof(*ranks));
    *ranks = (struct ranks){.texts = json_object()};
    AUTO_BUFFER struct buffer read = {0};
    for (const struct node *node = nodes->items; node < nodes_end(nodes); node++)
        for (struct stream_totals **stream = node->streams; stream < counted_end(node); stream++)
            read_stream(ranks, nodes, node, *stream, &read);
    const struct launch *parts = (const struct launch *)read.data;
    size_t n_parts = read.size / sizeof(*parts);
    ranks->launches = array_new(n_parts, sizeof(struct launch));
    AUTO_FREE bool *is_head = array_new(n_parts, sizeof(bool));
    for (size_t i = 0; i < n_parts; i++)
        if ((is_head[i] = parts[i].ranks->number == 0))
            add_part(ranks, &parts[i]);
    for (size_t i = 0; i < n_parts; i++)
        if (!is_head[i])
            add_part(ranks, &parts[i]);
    for (struct launch *launch = ranks->launches; launch < ranks->launches + ranks->n; launch++) {
        qsort(launch->ranks, launch->n, sizeof(struct rank), by_number);
        for (size_t i = 0; i < launch->n; i++) {
            launch->cpu_ns += launch->ranks[i].figures[RANK_CPU];
            launch->elapsed_ns = MAX(launch->elapsed_ns, launch->ranks[i].figures[RANK_ELAPSED]);
        }
        compare_ranks(launch);
    }
    qsort(ranks->launches, ranks->n, sizeof(struct launch), by_cost);
    return ranks;
}

void ranks_free(struct ranks *ranks)
{
    if (!ranks)
        return;
    for (size_t i = 0; i < ranks->n; i++)
        free(ranks->launches[i].ranks);
    free(ranks->launches);
    json_decref(ranks->texts);
    free(ranks);
}

const struct rank *launch_awaited(const struct launch *launch)
{
    return launch->sure_gap >= AWAITED_GAP ? launch->slowest : NULL;
}

bool launch_ran_beside(const struct launch *launch, const struct launch *other)
{
    double span_ns = MAX(launch->end_ns, other->end_ns) - MIN(launch->start_ns, other->start_ns);
    return launch == other || launch->elapsed_ns / 2 + other->elapsed_ns >= span_ns;
}

void ranks_format(const uint32_t *numbers, size_t n, struct buffer *out)
{
    for (size_t first = 0, last, n_shown = 0; first < n; first = last + 1) {
        for (last = first; last + 1 < n && numbers[last + 1] - numbers[last] <= 1;)
            last++;
        buffer_add_text(out, first > 0 ? "," : "");
        if (n_shown++ == STRETCHES_SHOWN) {
            buffer_add_text(out, "...");
            return;
        }
        buffer_add_u64(out, numbers[first]);
        if (numbers[last] > numbers[first])
            buffer_printf(out, "-%u", numbers[last]);
    }
}

void rank_say(const struct nodes *nodes, const struct rank *rank, struct buffer *out)
{
    json_auto_t *name = node_name(rank->node);
    buffer_printf(out, "rank %u", rank->number);
    if (MAX(nodes->n, nodes->expected) > 1)
        buffer_printf(out, " on %s", json_string_value(name) ?: "");
}
