/* A source is one part of a plan, open on one scope. It gives cumulative readings by row.
 *
 * A row is a CPU, a thread with all that it starts, such a thread on one CPU, or a box on a socket.
 * Wherever CPUs are asked for or counted, a part on boxes has sockets in their place. No row is
 * added once the source is open: a CPU that is needed later gets a source of its own. A worker
 * fills the source; from then on it belongs to the loop, until a worker empties it again. */
#pragma once

#include "daemon/base/fdstore.h"
#include "daemon/base/user.h"
#include "daemon/source/flaw.h"
#include "daemon/source/mux_state.h"
#include "daemon/source/plan_cache.h"
#include "daemon/source/scope.h"
#include "pmu/group.h"

/* What somebody wants counted. */
struct source_spec {
    struct scope *scope;
    struct cached_plan *cached_plan;
    const struct part *part; /* of its plan */
    /* The CPUs to have rows on. NULL, for a process only, asks for rows that follow their tasks. */
    const struct cpuset *cpus;
    struct user user; /* whose rights decide which of a process's tasks are counted */
    bool from_exec;
    bool by_switch; /* a process, thread by thread: see switches.h */
    size_t max_descriptors;
    uint64_t interval_ns;
    /* The scheduler's. */
    const struct cpuset *held;       /* see multiplexer_enroll() */
    const struct topology *topology; /* for boxes */
};

struct source_row {
    int cpu; /* or NO_CPU */
    pid_t tid;
    unsigned box;
    uint32_t cell;  /* in a BPF source */
    unsigned users; /* the cursors that read it */
    bool ended;     /* its readings are final, because its CPU went offline or it is closed */
    bool closed;
    bool paused;
    bool unread; /* it has been adopted, so its readings are not yet the kernel's */
    /* Until when its hardware counts are not to be trusted: see pmu/bound.h. It is 0 if they always
     * were, and UINT64_MAX until its groups have been restarted. */
    uint64_t disturbed_ns;
};

/* Somebody who must know of a group before it goes off, and once it is on. */
struct source_follower {
    void (*switching)(struct source_follower *follower, size_t row, size_t group, bool on);
    LIST_ENTRY(source_follower) link;
};

struct source {
    struct counter_set *counter_set; /* NULL unless it is a BPF source: see bpf_source.h */
    bool sparse;
    struct scope *scope;
    const struct part *part;
    size_t n_rows;
    struct source_row *rows;
    int *fds;                     /* by row, then counter */
    struct reading *readings;     /* likewise */
    struct mux_state *mux_states; /* by row, then group; NULL if it has only software */
    uint64_t round;               /* in which it was last read */
    uint64_t read_ns;
    uint64_t disturbed_ns;     /* the latest of its rows' */
    struct switches *switches; /* if it counts by them */
    unsigned flaws;
    unsigned short_by; /* a flaw in what was last read, until its reader takes note */
    uint64_t opening_cost_ns;
    /* Whether a cgroup had run before all its counters were on, and for how long. */
    bool prior_activity;
    bool was_running; /* on these CPUs, as they came on */
    uint64_t prior_cpu_ns;

    /* The scheduler's. */
    struct scheduler *scheduler;
    struct cached_plan *cached_plan;
    struct opening *opening;      /* NULL once it is open */
    const struct cpuset *awaited; /* until then, its CPUs */
    unsigned *takers;             /* by group: how many events of cursors are on it */
    uint64_t interval_ns;         /* the shortest at which anybody has read it, or 0 */
    struct user user;
    bool follows_tasks;
    bool exclusive;
    bool accounted; /* so its counters can outlast its descriptors */
    LIST_HEAD(, source_follower) followers;
    bool pinned; /* its rows and its store entry stay, even with no user */
    bool spent;  /* it is being closed, and its store entry stays until the next save */
    struct fdstore_name name;
    unsigned references;
    struct task closing;
    LIST_ENTRY(source) link;
    LIST_ENTRY(source) multiplexer_link;
};

/* Reads every row, once a round however many watches ask. On failure, usually -ECHILD for a moment
 * while a child exits, the rows that could not be read keep their last readings. */
int source_refresh(struct source *source, uint64_t round);
/* Takes the last readings of the rows on a CPU that went offline. */
void source_end_cpu(struct source *source, int cpu);
size_t source_descriptors(const struct source *source);

/* Whether its counters belong to CPUs or boxes, and not to tasks. */
static inline bool source_is_on_cpus(const struct source *source)
{
    return source->scope->kind != SCOPE_PROCESS || source->switches;
}

/* Whether it has groups that take hardware counters. */
bool source_competes(const struct source *source);
struct mux_state *source_mux_state(const struct source *source, size_t row, size_t group);
/* Whether the row reads the same register as one before it. */
bool source_row_repeats(const struct source *source, size_t row);
bool source_is_paused(const struct source *source, size_t row);
/* Whether a counter that has not run since the last reading is only waiting for its next turn. */
bool source_is_due(const struct source *source, size_t row, size_t counter);
void source_switch(struct source *source, size_t row, size_t group, bool on);
/* Switches a group on that is not going to take turns. */
void source_leave_on(struct source *source, size_t row, size_t group);

/* Has the kernel program the row's hardware counters afresh, after an impossible reading. For a
 * BPF source those are the counter set's on the row's CPU. */
void source_restart(struct source *source, size_t row);
/* Reads one row, and restarts it if that is needed. */
void source_check_row(struct source *source, size_t row);
/* Whether some hardware counts after that time are not to be trusted. */
bool source_was_disturbed(const struct source *source, uint64_t since_ns);
bool source_row_was_disturbed(const struct source *source, size_t row, uint64_t since_ns);

/* These block, and are for workers. */
int source_open(struct source *source, const struct source_spec *spec, struct error *error);
void source_close(struct source *source);

/* For tasks.c and source_note.c. */
int source_open_tasks(struct source *source, const struct source_spec *spec, struct error *error);
int source_reserve(struct source *source, const struct source_spec *spec, size_t n_rows,
                   struct error *error);
/* Returns -ESRCH for a task that has gone, and -EACCES where the kernel refuses. */
int source_add_row(struct source *source, const struct source_spec *spec,
                   const struct group_place *place, struct source_row row, struct error *error);
void source_remove_row(struct source *source, size_t row);
