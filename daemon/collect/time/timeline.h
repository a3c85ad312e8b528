/* Divides a watch's exact CPU time by what the looks at its threads have found.
 *
 * Looks come at random times, and the totals are read in rounds. Since the latest look, the threads
 * are taken to have gone on as before it. Time beyond what they tell of is that of threads which
 * came and went, and is divided as that of the ones that were seen to go. Times are since the start
 * of the watch. */
#pragma once

#include "daemon/collect/time/gains.h"
#include "daemon/collect/time/stretches.h"

/* All zeros is empty. */
struct timeline {
    struct stretches stretches;
    double sampled_ns, variance; /* of all the gains */
    uint64_t progress_ns;        /* when it last got on with its work, or was suspended */

    /* The rest is not saved. */
    struct time_mix rates; /* in CPUs, at the latest look */
    bool changing;         /* likewise */
    uint64_t until_ns;     /* what `pending` reaches to */
    struct time_mix pending;
    bool changed;           /* in that time */
    struct time_mix recent; /* these two fade */
    struct time_mix ended;
    uint64_t system_ns; /* the total, as last divided */
    struct progress {
        uint64_t ns, working_ns, waiting_ns, bytes;
    } round;       /* the totals as of the latest */
    bool restored; /* and no two rounds have been compared since, so `progress_ns` may be stale */
};

void timeline_add(struct timeline *timeline, const struct time_gains *gains, uint64_t now_ns);
/* For how long it has made no progress. */
uint64_t timeline_stalled_ns(const struct timeline *timeline, uint64_t now_ns);
/* As a collector's derive(). */
uint64_t timeline_derive(struct timeline *timeline, struct measured *totals, uint64_t now_ns,
                         bool after_round);

/* As the hooks of a collector. */
void timeline_conclude(const struct timeline *timeline, struct buffer *out);
void timeline_save(const struct timeline *timeline, struct buffer *out);
void timeline_restore(struct timeline *timeline, const json_t *saved);
