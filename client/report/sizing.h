/* Works out each figure that a report advises to ask for. NaN is none. */
#pragma once

#include "client/report/nodes.h"

#define NEED_IS_LOW "its need of memory is only a lower bound"

enum ask {
    /* What a job is given. CPUs, GPUs and memory are for each node. */
    ASK_NODES,
    ASK_CPUS,
    ASK_GPUS,
    ASK_MEMORY,
    ASK_TIME, /* in seconds */
    ASK_AMOUNTS,
    /* How it divides its CPUs. */
    ASK_TASKS = ASK_AMOUNTS, /* on all nodes */
    ASK_CPUS_PER_TASK,
    ASK_THREADS,
    ASK_BINDING,
    ASKS
};

enum binding {
    BIND_RANKS,
    BIND_THREADS,
};

void asks_clear(double ask[static ASKS]);
/* The amounts that the run had. */
void size_as_given(const json_t *report, const struct nodes *nodes, double had[static ASKS]);
/* Why its figures may be too low to go by; or NULL. */
const char *why_not_lower(const json_t *report, const struct nodes *nodes);

/* The need and a fifth, rounded up to what is easy to type. */
double size_memory(double need_bytes);
/* After it has run out. */
double size_more_memory(double limit_bytes);
/* Sets `most` to the most that a node can have needed, or returns why that is not known. */
const char *bound_need(const struct nodes *nodes, const struct node *node, double *most);

/* As a scheduler's limit counts it. */
double time_taken_ns(const json_t *report, const struct nodes *nodes);
/* That and a half, rounded up; or NaN unless it may have completed. */
double size_time(const json_t *report, const struct nodes *nodes);
double size_more_time(double limit_s);

/* Sets the CPUs and their division: the fewest that hardly slow it down, or else all that it had.
 * It sets none if they would be no fewer, or if it is not known how many ranks it has. */
void size_cpus(const struct nodes *nodes, bool fewer, double ask[static ASKS]);
/* Sets the ranks, the threads or the binding that would end the queue for that node's CPUs. `spare`
 * says that CPUs stood unused meanwhile. */
void size_queue(const struct nodes *nodes, const struct node *node, bool spare,
                double ask[static ASKS]);
/* The most that any node used. */
double size_gpus(const struct nodes *nodes);
