/* A source is one part of a plan, open on one scope. It gives cumulative readings by row.
 *
 * A row is a CPU, a thread with all that it starts, such a thread on one CPU, or a box on a socket.
 * Wherever CPUs are asked for or counted, a part on boxes has sockets in their place.
 *
 * perf/ implements the sources that the scheduler opens. No row is added to one of those: a CPU
 * that is needed later gets a source of its own. A worker fills it; from then on it belongs to the
 * loop, until a worker empties it again. bpf/ implements those that the engine gives: see
 * engine.h. */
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
    uint32_t id;    /* what the saved state knows it by */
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
struct group_observer {
    void (*switching)(struct group_observer *observer, size_t row, size_t group, bool on);
    /* Brings the row's readings up to date in a way of its own, or returns false. */
    bool (*read)(struct group_observer *observer, size_t row);
    LIST_ENTRY(group_observer) link;
};

#define ANY_ROW SIZE_MAX
#define SOURCE_ROW_HEAD_WORDS 3

struct cgroup_entry;
struct cursor;
struct source;

struct source_ops {
    /* See source_refresh(). With `again`, it reads even if it has done so in that round. */
    int (*refresh)(struct source *source, uint64_t round, bool again);
    /* All the reading of a quick tick: adds the cursor's rows to the stage (see cursor.h). Returns
     * false if a count is not exact, or anything else needs a full collection. */
    bool (*stage)(const struct cursor *cursor, size_t n_events, uint64_t round,
                  struct buffer *stage, uint64_t *read_ns);
    /* Whether some hardware counts of the row, or of ANY_ROW, cannot be trusted after that time. */
    bool (*was_disturbed)(const struct source *source, size_t row, uint64_t since_ns);
    /* Has the kernel program the row's hardware counters afresh, after an impossible reading. */
    void (*restart)(struct source *source, size_t row);
    bool (*is_paused)(const struct source *source, size_t row);
    /* Within which the counter is due to run again; 0 if it takes no turns. */
    uint64_t (*rotation_ns)(const struct source *source, size_t row, size_t counter);
    /* Its last reference has gone. */
    void (*release)(struct source *source);

    /* Any of the next five may be NULL. */

    /* Where the row is in shared memory: SOURCE_ROW_HEAD_WORDS, and then its counts. */
    const void *(*locate)(const struct source *source, size_t row);
    /* The cursor has just begun or ended its quick ticks. */
    void (*quick_changed)(const struct cursor *cursor, size_t n_events);
    /* After a refresh: looks for a disturbance that the row's own readings would not show. */
    void (*inspect)(struct source *source, size_t row);
    /* Sums a child of `cgroup` by counter, over `cpus` or over all if that is NULL. Returns when
     * the child last lost counts, or 0. */
    uint64_t (*read_child)(const struct source *source, const struct cgroup_entry *child,
                           const struct cpuset *cpus, struct reading *sums);
    /* For a source that has no store entry: what the engine's reopen() needs. */
    json_t *(*save)(const struct source *source);

    /* The rest are only for the sources that the scheduler opens. */

    /* Blocks. The source is to be closed even after a failure. */
    int (*open)(struct source *source, const struct source_spec *spec, struct error *error);
    /* Switches a group. `for_good` says that it comes on, and is not going to take turns. */
    void (*switch_group)(struct source *source, size_t row, size_t group, bool on, bool for_good);
    /* Reads one row, and restarts it if that is needed. */
    void (*check_row)(struct source *source, size_t row);
    /* Takes the last readings of the rows on a CPU that went offline. */
    void (*end_cpu)(struct source *source, int cpu);
};

struct source {
    const struct source_ops *ops;
    void *data; /* its implementation's */
    struct scope *scope;
    const struct part *part;
    size_t n_rows;
    struct source_row *rows;
    int *fds;                     /* by row, then counter; NULL if it holds none */
    struct reading *readings;     /* by row, then counter; valid after a refresh */
    struct mux_state *mux_states; /* by row, then group; NULL if it has only software */
    uint64_t round;               /* in which it was last read */
    uint64_t read_ns;
    uint64_t disturbed_ns;     /* the latest of its rows' */
    struct switches *switches; /* if it counts by them */
    unsigned flaws;
    unsigned short_by; /* a flaw in what was last read, until its reader takes note */
    /* It gains a row when its cgroup first runs on a CPU, and counts a true 0 on the others. */
    bool sparse;
    uint64_t opening_cost_ns;
    uint64_t origin_ns;          /* from when its readings count, if that is known; or 0 */
    struct cgroup_entry *cgroup; /* with read_child() */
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
    LIST_HEAD(, group_observer) observers;
    struct quiet_row *quiet_rows; /* see quiet_cpus.h; NULL until they are needed */
    bool pinned;                  /* its rows and its store entry stay, even with no user */
    bool spent; /* it is being closed, and its store entry stays until the next save */
    struct fdstore_name name;
    unsigned references;
    struct task closing;
    LIST_ENTRY(source) link; /* its scope's, or its cgroup entry's */
    LIST_ENTRY(source) multiplexer_link;
};

/* Reads every row, once a round however many watches ask. On failure, usually -ECHILD for a moment
 * while a child exits, the rows that could not be read keep their last readings. */
static inline int source_refresh(struct source *source, uint64_t round)
{
    return source->ops->refresh(source, round, false);
}

static inline void source_restart(struct source *source, size_t row)
{
    source->ops->restart(source, row);
}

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
/* Whether a counter that has not run since the last reading is only waiting for its next turn. */
bool source_is_due(const struct source *source, size_t row, size_t counter);

/* Makes room for so many rows with descriptors. */
void source_reserve(struct source *source, size_t n_rows);
void source_free_rows(struct source *source);
/* Closes its descriptors too. Blocks. */
void source_close(struct source *source);
