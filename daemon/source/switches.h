/* Counting a process thread by thread.
 *
 * An inherited counter gives only the sum of its threads, and from Linux 5.13 to at least 6.12 the
 * kernel does not even report a child's share as it exits. A counter opened on a new thread comes
 * too late. So such a source counts whole CPUs, and each of its groups ends with a trigger that
 * writes the group's values to the CPU's ring at every context switch. The difference between two
 * is one time slice of one thread. The same ring tells of forks, execs, names and exits.
 *
 * These counters see everybody's work. Only slices.c may read them, and they are never kept for
 * the next daemon. */
#pragma once

#include "daemon/source/source.h"
#include "pmu/ring.h"

#define COMM_SIZE 16

struct listed_thread {
    pid_t pid;
    pid_t tid;
    char comm[COMM_SIZE];
};

/* The threads of the target that /proc showed. */
struct task_table {
    struct buffer threads; /* of struct listed_thread */
    uint64_t from_ns, until_ns;
    bool denied; /* some were left out */
};

struct switches {
    struct part part;   /* the plan's, with the triggers */
    struct ring *rings; /* by row */
    size_t n_rings;
    uint64_t *ids;                /* of the triggers: by row, then group */
    struct task_table task_table; /* made once the rings were there */
};

struct switches *switches_new(const struct part *part);
void switches_free(struct switches *switches);
/* The descriptor that polls a row's ring. */
int switches_fd(const struct source *source, size_t row);

/* These block. */

/* For a source whose rows are open. */
int switches_open(struct source *source, struct error *error);
void switches_close(struct switches *switches);
/* A CPU that never switches would not say what it runs. This makes each write a record. */
void switches_provoke(const struct source *source);
int switches_list(const struct source *source, struct task_table *task_table);
