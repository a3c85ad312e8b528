/* Saves what has changed at the end of each turn of the loop, on a thread of its own.
 *
 * What is unsaved is a mark on a watch, not a queue, so a slow disk costs no memory. Each save
 * waits for the log to reach the same point. The log is therefore never behind the state, and after
 * a crash it tells what happened since: see replay.h. A log that is full or hangs is not
 * waited for, and has a spill of its own.
 *
 * When a save fails or is overdue, it and all later ones go to a spill until the disk has caught
 * up. A spill that starts with a "state" line stands for the file; any other continues it. */
#pragma once

#include "daemon/base/spill.h"
#include "daemon/jobs/registry.h"
#include "daemon/state/statefile.h"

/* Set `saved`; zero the rest. */
struct state_writer_waiter {
    void (*saved)(struct state_writer_waiter *waiter);
    uint64_t batch;
    uint64_t due_ns;
    TAILQ_ENTRY(state_writer_waiter) link;
};

struct state_writer {
    struct jobs *jobs;
    struct worker *worker; /* NULL if nothing is saved */
    struct statefile file; /* the worker's */
    char boot[40];
    bool needs_snapshot; /* a whole one at once, since the file cannot be appended to */
    bool in_snapshot;    /* which has got as far as the watches' bookmark */
    bool cgroup_table_unsaved;
    uint64_t cgroup_table_serial; /* as last saved */
    bool closed;
    int failure;
    uint64_t retry_ns;
    uint64_t snapshot_size;
    uint64_t appended_size;
    uint64_t batches; /* submitted, or spilled */
    uint64_t batches_done;
    struct batch *writing; /* the latest that the worker has, or NULL */

    struct spill spill;
    uint64_t spill_room;     /* how much it may grow before a snapshot takes its place */
    uint64_t spill_retry_ns; /* after it could not be written */
    struct buffer deferred;  /* changes that it has, and the worker has not been given */

    /* Until the log has been written up to the mark, it may lack the runs that ended since then. */
    uint64_t unlogged_since_us;
    uint64_t unlogged_mark;
    uint64_t unlogged_saved_us; /* what the state says of that, or 0 */
    sd_event_source *timer;
    TAILQ_HEAD(, state_writer_waiter) waiters;
};

void state_writer_init(struct state_writer *writer, struct jobs *jobs);
int state_writer_open(struct state_writer *writer, sd_event *loop, const char *directory,
                      struct error *error);
void state_writer_destroy(struct state_writer *writer);

bool state_writer_has_changes(const struct state_writer *writer);
void state_writer_flush(struct state_writer *writer);
/* The log has just been given the summaries of runs that ended at `since_us` or later. */
void state_writer_note_logged(struct state_writer *writer, uint64_t since_us);
/* Saves every watch as it is now, and nothing after that. */
void state_writer_close(struct state_writer *writer);
/* Calls back, perhaps at once, when all that has changed is saved, or the disk has had its chance.
 */
void state_writer_wait(struct state_writer *writer, struct state_writer_waiter *waiter);
/* After the call back: whether it came only because the disk is slow. */
bool state_writer_is_behind(const struct state_writer *writer,
                            const struct state_writer_waiter *waiter);
