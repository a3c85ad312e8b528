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

#include "daemon/jobs/registry.h"
#include "daemon/jobs/statefile.h"
#include "daemon/source/spill.h"

/* Set `saved`; zero the rest. */
struct keeper_waiter {
    void (*saved)(struct keeper_waiter *waiter);
    uint64_t batch;
    uint64_t due_ns;
    TAILQ_ENTRY(keeper_waiter) link;
};

struct keeper {
    struct jobs *jobs;
    struct worker *worker; /* NULL if nothing is saved */
    struct statefile file; /* the worker's */
    char boot[40];
    bool needs_snapshot; /* a whole one at once, since the file cannot be appended to */
    bool in_snapshot;    /* which has got as far as the watches' bookmark */
    bool census_unsaved;
    uint64_t census_serial; /* as last saved */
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
    TAILQ_HEAD(, keeper_waiter) waiters;
};

void keeper_init(struct keeper *keeper, struct jobs *jobs);
int keeper_open(struct keeper *keeper, sd_event *loop, const char *directory, struct error *error);
void keeper_destroy(struct keeper *keeper);

bool keeper_has_changes(const struct keeper *keeper);
void keeper_flush(struct keeper *keeper);
/* The log has just been given the summaries of runs that ended at `since_us` or later. */
void keeper_note_logged(struct keeper *keeper, uint64_t since_us);
/* Saves every watch as it is now, and nothing after that. */
void keeper_close(struct keeper *keeper);
/* Calls back, perhaps at once, when all that has changed is saved, or the disk has had its chance.
 */
void keeper_wait(struct keeper *keeper, struct keeper_waiter *waiter);
/* After the call back: whether it came only because the disk is slow. */
bool keeper_is_behind(const struct keeper *keeper, const struct keeper_waiter *waiter);
