/* When the collectors look, and on which threads.
 *
 * A round of looks comes shortly before a tick, so that the tick's sample carries it. A collector
 * has one batch under way at a time, of the watches that were waiting for it: jobs first, and only
 * so many of users' as take little time. A batch holds copies, so no thread touches a watch. If the
 * rounds cost more than their share of a CPU, they come less often.
 *
 * A collector with a pace is left out of the rounds, whose rhythm a program may share. When one
 * watch is due for it, those that soon will be come along. It then rests, to keep to its share. */
#pragma once

#include <systemd/sd-event.h>

#include "daemon/collect/collector.h"

struct subject;
struct watch;

struct pause_waiter {
    void (*done)(struct pause_waiter *waiter);
    LIST_ENTRY(pause_waiter) link;
};

struct looks {
    sd_event *loop;
    sd_event_source *timer;
    uint64_t period_ns; /* for jobs, and the longest for any watch */
    uint64_t due_ns;    /* of the timer, or UINT64_MAX */
    uint64_t round_ns;  /* no watch has a round before this */
    uint64_t pause_ns;  /* when a pause last began or ended */
    struct look_demand {
        double share; /* of a CPU */
        size_t n;
    } demands[2];                  /* of the other watches, and of jobs */
    LIST_HEAD(, subject) subjects; /* that have a target */
    LIST_HEAD(, pause_waiter) pause_waiters;
    /* Fills in a look's `tenancy`. It is set by whoever knows the jobs, and may be NULL. */
    void (*survey)(void *context, struct watch *watch, struct look *look);
    void *survey_context;
    struct look_queue {
        struct looks *looks;
        struct worker *worker; /* those that are prompt share one */
        struct batch *batch;   /* under way, or NULL */
        uint64_t begun_ns;
        uint64_t done_ns;   /* when the last batch that is over began */
        uint64_t due_ns;    /* with a pace: the earliest of the watches', or UINT64_MAX, */
        uint64_t rested_ns; /* and the earliest that it may come */
        TAILQ_HEAD(, queue_place) waiting;
    } queues[COLLECTORS_MAX];
};

int looks_init(struct looks *looks, sd_event *loop);
/* Whether a batch is under way, other than one that hangs. */
bool looks_busy(const struct looks *looks);
/* Gives the collectors that `pause` a look, and calls `done` once they have had it. */
void looks_note_pause(struct looks *looks);
void looks_await_pause(struct looks *looks, struct pause_waiter *waiter);
/* A thread that hangs is left to do so. */
void looks_destroy(struct looks *looks);
