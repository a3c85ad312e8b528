/* A source is one plan's counters, open on one scope. It gives cumulative readings by row.
 *
 * A row is a CPU, a thread with all that it starts, or such a thread on one CPU. No row is added
 * once the source is open: a CPU that is needed later gets a source of its own. A worker fills the
 * source; from then on it belongs to the loop, until a worker empties it again. */
#pragma once

#include "daemon/source/flaw.h"
#include "daemon/source/recipe.h"
#include "daemon/source/scope.h"
#include "daemon/source/sentinel.h"
#include "daemon/source/vault.h"
#include "daemon/user.h"
#include "pmu/group.h"

/* What somebody wants counted. */
struct source_spec {
    struct scope *scope;
    struct recipe *recipe;
    /* The CPUs to have rows on. NULL, for a process only, asks for rows that follow their tasks. */
    const struct cpuset *cpus;
    struct user user; /* whose rights decide which of a process's tasks are counted */
    bool from_exec;
    size_t max_descriptors;
};

struct source_row {
    int cpu; /* or NO_CPU */
    pid_t tid;
    /* For hardware events on a task and a CPU, whose own time enabled includes the other CPUs: a
     * software event that runs exactly when they should. Otherwise -1. */
    int clock_fd;
    unsigned users; /* the taps that read it */
    bool ended;     /* its readings are final, because its CPU went offline or it is closed */
    bool closed;
};

struct source {
    struct scope *scope;
    struct recipe *recipe;
    size_t n_rows;
    struct source_row *rows;
    int *fds;                 /* by row, then counter */
    struct reading *readings; /* likewise */
    uint64_t round;           /* in which it was last read */
    uint64_t read_ns;
    struct sentinel sentinel;
    unsigned flaws;
    uint64_t opening_cost_ns;
    /* Whether a cgroup had run before all its counters were on, and for how long. */
    bool prior_activity;
    bool was_running; /* on these CPUs, as they came on */
    uint64_t prior_cpu_ns;

    /* The scheduler's. */
    struct scheduler *scheduler;
    struct opening *opening; /* NULL once it is open */
    struct user user;
    bool follows_tasks;
    bool exclusive;
    bool pinned; /* its rows and its vault stay, even with no user */
    struct vault_name name;
    unsigned references;
    struct task closing;
    LIST_ENTRY(source) link;
};

/* Reads every row, once a round however many watches ask. On failure, usually -ECHILD for a moment
 * while a child exits, the rows that could not be read keep their last readings. */
int source_refresh(struct source *source, uint64_t round);
/* Takes the last readings of the rows on a CPU that went offline. */
void source_end_cpu(struct source *source, int cpu);
size_t source_descriptors(const struct source *source);

/* These block, and are for workers. */
int source_open_cpus(struct source *source, const struct source_spec *spec, struct error *error);
int source_open_tasks(struct source *source, const struct source_spec *spec, struct error *error);
void source_close(struct source *source);

/* For those two openers. */
int source_reserve(struct source *source, const struct source_spec *spec, size_t n_rows,
                   struct error *error);
/* Returns -ESRCH for a task that has gone, and -EACCES where the kernel refuses. */
int source_add_row(struct source *source, const struct group_place *place, struct error *error);
void source_remove_row(struct source *source, size_t row);
