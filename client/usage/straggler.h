/* Whether a node stands out in its jobs more often than chance would have it.
 *
 * A node that is held up uses less CPU time than the others, and one that is slow may use more
 * while they wait. Jobs are also uneven of themselves. So each run says only how likely it was that
 * its uneven work fell on this node. A run's first node has the batch script and rank 0, and is not
 * like the rest. */
#pragma once

#include "client/report/nodes.h"

enum side {
    SIDE_LEAST,
    SIDE_MOST,
    SIDES
};

enum place {
    PLACE_NONE,  /* it cannot be compared */
    PLACE_LATER, /* after the first, of three or more */
    PLACE_FIRST_OF_TWO,
    PLACE_SECOND_OF_TWO,
    PLACES
};

/* Of a node in one run. */
struct standing {
    enum place place;
    enum side side;        /* on which it stood out, or SIDES */
    double chances[SIDES]; /* that a node in its place did */
};

/* Fills one for each node. */
void standings_find(const struct nodes *nodes, double min_active_ns, struct standing *standings);

/* Of a node in many runs. It holds only doubles, so that it adds up as an array. */
struct evidence {
    double runs[PLACES];
    struct trials {
        double n, expected, seen;
    } trials[PLACES][SIDES];
};

void evidence_add(struct evidence *evidence, const struct standing *standing);

struct straggling {
    enum side side;
    double runs, seen, expected;
};

/* `n_nodes` are being judged, and each is one more chance of a false alarm. */
bool evidence_judge(const struct evidence *evidence, uint64_t n_nodes, struct straggling *result);
