#include "client/usage/straggler.h"

#include "client/report/ranks.h"

/* A node stands out if its use or the median is below this share of the other. */
#define APART 0.8
/* And the higher of the two is at least this. */
#define BUSY_MIN 0.1
/* CPU time from before the counting that is too little to matter. */
#define EARLY_SHARE_MAX 0.02
/* That any of the nodes is named by chance alone. */
#define FALSE_ALARM 0.01
/* A slight bias can be proved in enough runs, and is no fault. */
#define RUNS_SHARE_MIN 0.2
#define OVER_EXPECTED_MIN 1.5

static bool is_sound(const struct node *node, double min_active_ns)
{
    return node->active_ns >= min_active_ns && !isnan(node_use(node)) && !node->cpu_is_low &&
           !node->overran && node->early_ns <= EARLY_SHARE_MAX * node->given * node->active_ns;
}

static size_t find_first(const struct nodes *nodes)
{
    for (size_t i = 0; i < nodes->n; i++)
        if (strstr(nodes->items[i].streams[0]->steps ?: "", "\"step_batch\""))
            return i;
    return 0;
}

static int by_value(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static bool is_far_below(double low, double high)
{
    return high >= BUSY_MIN && low < APART * high;
}

/* Ranks that spin while they wait keep every node equally busy. */
static const struct node *find_awaited(const struct nodes *nodes)
{
    const struct launch *launch = nodes->ranks->launches;
    const struct rank *rank =
        nodes->ranks->n > 0 && launch->n_nodes == nodes->n ? launch_awaited(launch) : NULL;
    return rank ? rank->node : NULL;
}

void standings_find(const struct nodes *nodes, double min_active_ns, struct standing *standings)
{
    size_t n = nodes->n;
    AUTO_FREE double *uses = array_new(n, sizeof(double));
    bool sound = n > 1 && !nodes_are_missing(nodes);
    for (size_t i = 0; i < n; i++) {
        standings[i] = (struct standing){PLACE_NONE, .side = SIDES};
        sound &= is_sound(&nodes->items[i], min_active_ns);
        uses[i] = node_use(&nodes->items[i]);
    }
    if (!sound)
        return;
    qsort(uses, n, sizeof(double), by_value);
    size_t first = find_first(nodes);
    const struct node *awaited = find_awaited(nodes);
    double compared = 0, counts[SIDES + 1] = {0};
    for (size_t i = 0; i < n; i++) {
        if (i == first && n > 2)
            continue;
        double use = node_use(&nodes->items[i]);
        standings[i].place = n > 2        ? PLACE_LATER
                             : i == first ? PLACE_FIRST_OF_TWO
                                          : PLACE_SECOND_OF_TWO;
        standings[i].side = awaited ? (awaited == &nodes->items[i] ? SIDE_MOST : SIDES)
                            : is_far_below(use, uses[n / 2])             ? SIDE_LEAST
                            : is_far_below(uses[n > 2 ? n / 2 : 0], use) ? SIDE_MOST
                                                                         : SIDES;
        counts[standings[i].side]++;
        compared++;
    }
    for (size_t i = 0; i < n; i++)
        for (enum side side = 0; standings[i].place != PLACE_NONE && side < SIDES; side++)
            standings[i].chances[side] = counts[side] / compared;
}

void evidence_add(struct evidence *evidence, const struct standing *standing)
{
    evidence->runs[standing->place]++;
    for (enum side side = 0; side < SIDES; side++) {
        /* What befell all of them, or none, says nothing of one. */
        if (standing->chances[side] <= 0 || standing->chances[side] >= 1)
            continue;
        struct trials *trials = &evidence->trials[standing->place][side];
        trials->n++;
        trials->expected += standing->chances[side];
        trials->seen += standing->side == side;
    }
}

/* By Hoeffding's bound on the tail of independent trials, which need not have one chance. */
static bool is_proved(const struct evidence *evidence, enum place place, enum side side,
                      uint64_t n_nodes)
{
    const struct trials *trials = &evidence->trials[place][side];
    double seen = trials->seen, unseen = trials->n - seen;
    if (seen <= OVER_EXPECTED_MIN * trials->expected ||
        seen < RUNS_SHARE_MIN * evidence->runs[place])
        return false;
    double surprise = seen * log(seen / trials->expected) +
                      (unseen > 0 ? unseen * log(unseen / (trials->n - trials->expected)) : 0);
    return surprise > log((double)n_nodes * SIDES / FALSE_ALARM);
}

bool evidence_judge(const struct evidence *evidence, uint64_t n_nodes, struct straggling *result)
{
    for (enum side side = 0; side < SIDES; side++) {
        /* Of two nodes, only one that stands out in both places does so for no reason of place. */
        if (!is_proved(evidence, PLACE_LATER, side, n_nodes) &&
            !(is_proved(evidence, PLACE_FIRST_OF_TWO, side, n_nodes) &&
              is_proved(evidence, PLACE_SECOND_OF_TWO, side, n_nodes)))
            continue;
        *result = (struct straggling){.side = side};
        for (enum place place = PLACE_LATER; place < PLACES; place++) {
            result->runs += evidence->runs[place];
            result->seen += evidence->trials[place][side].seen;
            result->expected += evidence->trials[place][side].expected;
        }
        return true;
    }
    return false;
}
