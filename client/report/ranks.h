/* A run's ranks, by the launch that started them.
 *
 * Nodes do not name their launches. A node's part that lacks rank 0 joins the launch that ran at
 * the same time on other nodes. If several did, it stands alone, so ranks that may have had nothing
 * to do with each other are never compared. */
#pragma once

#include "client/report/nodes.h"
#include "record/ranks.h"

struct rank {
    uint32_t number;
    const struct node *node;
    const char *cpus; /* or NULL */
    double figures[RANK_FIGURES];
    /* Shares of its time, by its main thread. The first is in MPI, with the time in the run queue
     * meanwhile, and is NaN if too little was sampled. */
    double waiting, queued, blocked, asleep;
};

struct launch {
    const char *program;
    uint64_t n_runs;
    double start_ns, end_ns; /* since the run began */
    double elapsed_ns;       /* of its longest rank, in all its runs */
    double cpu_ns;
    struct rank *ranks; /* by number */
    size_t n, n_nodes;

    /* Of the ranks that can be compared: those that were sampled and lasted. */
    size_t n_compared;
    double waiting, waiting_error; /* their mean, and its standard error */
    const struct rank *slowest;    /* it waited least; NULL unless there are two */
    double most_waiting;
    double gap, gap_error; /* by how much it waited less than the mean, and the standard error */
    double sure_gap;       /* less what chance may have given to one of so many */
    bool unsampled;        /* some rank was left out for that */
};

struct ranks {
    struct launch *launches; /* the costliest first */
    size_t n;
    double left_out_ns; /* the CPU time of ranks that are not there */
    json_t *texts;      /* that the above point to */
};

/* Never NULL. */
struct ranks *ranks_make(const struct nodes *nodes);
void ranks_free(struct ranks *ranks);

bool rank_is_compared(const struct launch *launch, const struct rank *rank);
/* The rank that the others surely wait for, or NULL. */
const struct rank *launch_awaited(const struct launch *launch);
/* Whether the other surely ran for half of the launch's time. */
bool launch_ran_beside(const struct launch *launch, const struct launch *other);
/* Appends numbers that are in order, as in "0-3,8". A long list ends in "...". */
void ranks_format(const uint32_t *numbers, size_t n, struct buffer *out);
/* Appends "rank 3", and "on n2" if the run has several nodes. */
void rank_say(const struct nodes *nodes, const struct rank *rank, struct buffer *out);

/* Adds `launches` and `ranks` to the report. */
void ranks_add_to(json_t *report, const struct nodes *nodes);
