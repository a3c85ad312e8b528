/* Cgroups that may have come and gone uncounted across a restart.
 *
 * The last daemon's inotify descriptor, which went on listening, tells of them; without it no job
 * can be sure. Reading it empties it, so the doubts that it raises wait in the descriptor store
 * until the state has them. */
#pragma once

#include "daemon/state/state_loader.h"

/* What discovery may have missed. It starts zeroed. */
struct missed_cgroups {
    struct buffer
        names;   /* each with its terminator: of jobs' cgroups, or of directories above them */
    bool others; /* there may be more */
    bool ring_overflowed;
};

void missed_cgroups_free(struct missed_cgroups *unseen);
/* Marks the jobs in doubt. Their own searches must have started. */
void missed_cgroups_check(struct jobs *jobs, const struct state_loader *loader,
                          struct missed_cgroups *unseen);
/* After the BPF engine has recalled what it can, puts the rest on the record. */
void missed_cgroups_record(struct jobs *jobs, const struct missed_cgroups *unseen);
