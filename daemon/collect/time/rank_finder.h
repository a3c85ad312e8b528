/* Finds the ranks among a watch's processes, and what each has gained at a look.
 *
 * Whether a process is a rank is asked on a thread of the watch's own, since that can block for as
 * long as the process likes. Its gains are held until the answer comes, at a later look. */
#pragma once

#include "daemon/base/rank.h"
#include "daemon/collect/time/reading.h"
#include "record/ranks.h"
#include "util/map.h"

/* Of one process of a rank. */
struct rank_gain {
    struct rank_identity identity;
    double sums[RANK_SUMS];
    double variance;      /* as in struct time_gains, of its main thread */
    unsigned n_threads;   /* at work */
    uint64_t life_cpu_ns; /* since it began */
    /* These were read when it had used at least eight ninths of that. */
    char name[16];
    uint64_t peak_bytes;
    char *cpus; /* that its working threads may use, or NULL */
};

/* All zeros is empty. */
struct rank_finder {
    struct map processes;
    struct side_call *question; /* that is being asked, or NULL */
    struct buffer gains;        /* of struct rank_gain. They last until the next look */
};

/* For each of a look's readings, after gains_add(). `dt_ns` is the time since the last look. */
void rank_finder_add(struct rank_finder *finder, const struct time_reading *reading,
                     uint64_t dt_ns);
/* After the last of those. It fills `gains`. */
void rank_finder_end_look(struct rank_finder *finder, const struct look *look);
void rank_finder_free(struct rank_finder *finder);
