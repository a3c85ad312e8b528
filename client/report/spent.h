/* How the time of a run's CPUs was spent, on a CPU and off it: in all, and stretch by stretch.
 *
 * Threads' waits are added over the threads, and can be longer than the CPUs stood unused. They
 * count only as far as CPUs did. Whatever the data do not divide is unknown, never idle. */
#pragma once

#include "client/render/time_bar.h"
#include "client/report/nodes.h"

#define PHASES_MAX 48
/* From this share of the CPU time, a library for parallel work is in use. */
#define LIBRARY_SHARE 0.005

enum transfer {
    TRANSFER_READ,
    TRANSFER_WRITE,
    TRANSFERS
};

/* No member is NaN. */
struct spent {
    double length_ns;       /* added over the nodes, without the time held */
    double ns[SPENT_KINDS]; /* they add up to the CPUs given times that */
    double queued_ns;       /* threads waited behind each other, which took no CPU's time */
    double bytes[TRANSFERS], calls[TRANSFERS];
};

struct phases {
    size_t n;
    double stretch_ns;
    double span_ns; /* the last stretch has what is left of it */
    struct spent stretches[PHASES_MAX];
};

/* Sets `spent` and the members after them of a node that has the rest of its figures. */
void node_divide_time(struct node *node, const struct catalog *catalog);
/* Of all the nodes, by the wall clock. `n` is 0 unless each has its own. */
void nodes_phases(const struct nodes *nodes, struct phases *phases);
/* Adds `time` and `time_basis` to the report. */
void spent_add_to(json_t *report, const struct nodes *nodes);

void spent_add(struct spent *sum, const struct spent *part, double factor);
/* The CPUs given times its length. */
double spent_total(const struct spent *spent);

/* CPU time in the program, or in the kernel for it. */
static inline double spent_working(const struct spent *spent)
{
    return spent->ns[SPENT_COMPUTING] + spent->ns[SPENT_KERNEL];
}

/* CPU time in MPI or OpenMP. */
static inline double spent_spinning(const struct spent *spent)
{
    return spent->ns[SPENT_MPI] + spent->ns[SPENT_OPENMP];
}
