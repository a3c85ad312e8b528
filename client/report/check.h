/* A check looks for one finding. Each findings_*.c has a family of them, and findings.c runs them.
 * This is what a check must provide, and what several families share. */
#pragma once

#include "client/report/figures.h"
#include "client/report/spent.h"
#include "client/report/suggest.h"
#include "client/report/thresholds.h"

/* A node that `lacks` gives this reason for hides nothing, so the others can pass the check. */
#define TOO_LITTLE "it computed too little"
/* Once a check is in doubt for this reason, that for contention cannot pass. */
#define CROWDED "other work had its CPUs for long enough that it may explain the low use"
#define TOO_BRIEF "it ran too briefly to judge"
#define OUT_OF_MEMORY "it ran out of memory, and may not have got to its work"
#define NO_CGROUP "on a node it had no cgroup: nothing ran there, or nothing could be counted"
#define NO_CLOCK "CPU time was not counted; add task-clock to the events"
#define PART_UNCOUNTED "some of the CPU time was not counted"
#define TOO_LATE "too much of the CPU time came before it was counted"
#define UNSURE "for a time it did nothing at all, and the data do not say if it was suspended"
#define STALE "its cgroup was last read before its work was done, so the figures are lower bounds"
#define BINDINGS "srun --cpu-bind, mpirun --bind-to, OMP_PROC_BIND"
/* For `explains`. */
#define IDLENESS "idle-cpus one-busy-cpu uneven-nodes"
#define WAITS "mpi-wait rank-imbalance openmp-wait"

struct checking {
    const json_t *report;      /* all but the checks and the notes */
    const struct nodes *nodes; /* `used`, once unused nodes have been found */
    struct nodes used;
    const struct thresholds *thresholds;
    const struct node **checked; /* those that lack nothing for this check */
    size_t n;
    bool one_busy;        /* CPU has been found, which explains any idle ones */
    bool crowded;         /* other work has left a check in doubt */
    bool killed;          /* for lack of memory, which has been found */
    bool short_of_memory; /* by any finding so far, so it is not to ask for less */
    struct phases phases; /* of `nodes` */

    /* The rest is about one check, and is cleared before it. */
    struct spent spent; /* of the nodes that are checked */
    struct buffer evidence;
    const char *next;
    struct buffer advice; /* empty, for a `next` that has figures in it */
    const char *doubt;    /* why what was not found cannot be ruled out either */
    /* A finding may set these. */
    double cost_ns;             /* the time of its CPUs that this cost; NaN at first */
    double start_ns, length_ns; /* when in the run it was; NaN at first */
    struct buffer command;      /* that digs deeper */
    double ask[ASKS];           /* what `next` advises, from sizing.h. See ASK_HERE */
    /* The names of findings that this one causes, with blanks between. Each is dropped, unless it
     * cost over twice as much. The order of the checks matters only if two name each other. */
    const char *explains;
};

#define THRESHOLD(member) offsetof(struct thresholds, member)

struct check {
    const char *name; /* NULL after a family's last */
    const char *title;
    size_t threshold;
    /* Why a node cannot be checked, or NULL. */
    const char *(*lacks)(const struct checking *checking, const struct node *node);
    /* Whether the finding holds. If so, it sets `evidence` and `next`; if not, it may set `doubt`.
     */
    bool (*find)(struct checking *checking);

    /* The rest is optional. */
    /* Why a node's numbers could prove the finding, but no pass; or NULL. */
    const char *(*doubts)(const struct checking *checking, const struct node *node);
    bool (*applies)(const struct checking *checking);
    size_t other_threshold; /* the check is off only if this is too */
    bool compares_nodes;    /* so it needs two */
    bool any_length;        /* the run may be as brief as it likes */
    bool of_idleness;       /* which says little of a job that was killed for memory */
    bool for_system;        /* it also suits a watch of the whole system */
};

/* Counts the checked nodes whose measure reaches the threshold, and finds the highest. */
size_t count_over(const struct checking *checking,
                  double (*measure)(const struct checking *, const struct node *), double threshold,
                  const struct node **worst);
/* Starts the evidence with the nodes that it is about. */
void say_where(struct checking *checking, size_t n, const struct node *example);

/* Sets `command` to one that shows where in the code the time goes. */
void dig_into_stacks(struct checking *checking);

/* For a check that goes by `spent`. Logs that tell of no samples at all get no word about it. */
bool tells_of_samples(const struct checking *checking);
const char *lacks_samples(const struct checking *checking, const struct node *node);
/* Why some of its computing may be a library's waiting, or NULL. */
const char *doubts_samples(const struct checking *checking, const struct node *node);

const char *lacks_time(const struct checking *checking, const struct node *node);
/* Where the time may be too long, its shares and rates are lower bounds. */
const char *doubts_time(const struct checking *checking, const struct node *node);
/* Why a figure from the cgroup's files is unknown: STALE, or else `otherwise`. */
const char *why_unread(const struct node *node, const char *otherwise);
/* Whether too much of its CPU time came before the counting. */
bool started_late(const struct checking *checking, const struct node *node);

/* A core with one thread at work is not idle, and many programs run fastest so. */
double node_cores(const struct node *node);
/* With no allocation or cpuset, all that is certain is that it had those that it meant to use. */
double node_fewest_cores(const struct node *node);
/* The same in CPUs; their sum over the nodes that are checked; and how long they stood unused. */
double node_own_cpus(const struct node *node);
double checked_cpus(const struct checking *checking);
double node_unused_ns(const struct node *node);
/* The most that it can have wanted: a CPU that other work kept from it, or whose thread waited for
 * I/O, was not left idle. */
double node_demand(const struct node *node);
/* How many CPUs its threads could run on; 0 if that is unknown. */
size_t node_count_affinity(const struct node *node);
