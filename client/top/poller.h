/* top's conversation with the daemon: a round of requests each interval, on one connection.
 *
 * It never waits, so that keys work while the daemon does not. It holds no watch for the jobs, and
 * one for the CPUs once they are asked for. After a lost connection it connects again. */
#pragma once

#include "client/lib/client.h"
#include "client/top/cpus.h"

struct poller {
    /* Set by its owner. */
    const char *path;
    uint64_t interval_ns;
    const json_t *cpu_events; /* an array of lists to add to the software events; or NULL */
    bool wants_cpus;
    bool hurries; /* the first rates come early */

    /* What it has learned. */
    json_t *status;
    struct top_rows jobs;
    struct top_cpus cpus;
    json_t *summary;      /* of the chosen job, or NULL */
    json_t *last_summary; /* the one before, if it is of the same run and no outage lies between */
    json_t *processes;    /* its answer to job.processes, or NULL */
    uint64_t rounds;      /* that it has finished */
    uint64_t period_ns;   /* the interval, or more if rounds cost the daemon too much */
    /* Why there is nothing to show, or an empty text. */
    struct error outage;
    struct error no_jobs;
    struct error no_cpus;
    struct error no_summary;

    struct client client;
    enum {
        ASKED_NOTHING,
        ASKED_STATUS,
        ASKED_STOP,
        ASKED_CPUS,
        ASKED_COUNTS,
        ASKED_SHOW,
        ASKED_PROCESSES
    } asked;
    uint64_t asked_ns;
    uint64_t due_ns;
    uint64_t cost_ns;       /* of this round so far */
    struct buffer gathered; /* its jobs so far, each a struct top_job */
    bool has_piece;         /* a piece of those has been read, and not yet acted on */
    bool more;              /* pieces will follow that one */
    char *chosen;
    bool choice_is_new;
    bool summary_stale;
    bool in_round;
    char *cpu_watch;
    char *orphan; /* a CPU watch from before an outage, which would wait for us in vain */
};

/* Connects, and fails if that does. Free it even then. */
int poller_start(struct poller *poller, uint64_t timeout_ns, struct error *error);
void poller_free(struct poller *poller);
/* The job whose summary is wanted; NULL for none. */
void poller_choose(struct poller *poller, const char *job);
/* Does what is due, and returns whether there is news to show. */
bool poller_step(struct poller *poller, bool readable);
/* When to call that again at the latest. */
uint64_t poller_deadline(const struct poller *poller);
