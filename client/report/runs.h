/* Gathers the streams in the logs, and sorts them into runs.
 *
 * A run is the streams of one job that overlap in time. A node's own `run` number cannot tell, as
 * each counts for itself. Jobs of one id on two clusters are two targets, and streams with another
 * owner or count of restarts are another run. The system's streams are joined likewise, and any
 * other is a run alone. The runs of one `hpcctl run -r` are one target.
 */
#pragma once

#include "client/report/stream_totals.h"

/* Its streams are in the order of their start. */
struct run {
    struct stream_totals **streams;
    size_t n;
    uint64_t start_us, end_us;
    size_t number; /* among the runs of its target, from 1 */
    size_t of;
};

/* All zeros to begin with, but for the first four. */
struct runs {
    const char *job; /* only this one, or NULL */
    const char *watch;
    const char *cluster;
    bool unlabelled_too; /* a stream that names no cluster is of that one */
    struct buffer job_key;
    struct catalog catalog;
    struct map by_watch;
    struct buffer streams;     /* of pointers */
    struct buffer appearances; /* which stream is in which input */
    /* After runs_settle(), by target and then by time. */
    struct run *items;
    size_t n;
    size_t n_targets;
    size_t n_passed_over;      /* watches of a lesser kind */
    const char *other_cluster; /* of some stream that `cluster` has left out */
};

struct appearance {
    const struct stream_totals *stream;
    size_t input;
};

/* A log_visitor. */
int runs_take(void *context, const struct log_record *record, size_t input, struct error *error);
/* Keeps the jobs; or if there are none, the pids and cgroups; or else the system. */
void runs_settle(struct runs *runs);
struct stream_totals *runs_find(struct runs *runs, struct span watch);
void runs_free(struct runs *runs);
