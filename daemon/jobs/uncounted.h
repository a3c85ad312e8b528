/* The CPU time of cgroups that were to be discovered as jobs, and that nothing counted. It goes
 * into the log and the history as a run of the job UNCOUNTED_JOB, which has no events.
 *
 * A removed cgroup's time stays in its parent's cpu.stat. So a survey reads each directory that
 * discovery searches, and takes off the cgroups that are in it. What that has grown by since the
 * last survey, less what jobs account for, is an upper bound: it also has the parent's own
 * processes, removed cgroups that were no jobs, and what a job's cgroup used after it was last
 * read.
 *
 * While the BPF engine counts for discovery no survey is needed, since it has the time of
 * every cgroup. */
#pragma once

#include <systemd/sd-event.h>

#include "util/json.h"

struct jobs;

/* It starts zeroed. */
struct uncounted {
    /* By name, each with its "id" and the "removed_ns" that is accounted for. NULL before a
     * survey. */
    json_t *parents;
    uint64_t since_ns; /* of the last survey */
    uint64_t tried_ns; /* when one was last made or given up, */
    uint64_t cost_ns;  /* and how long that took */
    bool unsettled;    /* a removal that is yet to be told of may have come before the last */

    /* What the next record is to say. */
    bool lost;
    bool in_doubt;       /* something may have been, and the survey is to decide */
    uint64_t excused_ns; /* so much of what it finds is no sign of that */
    bool unbounded;
    uint64_t accounted_ns;
    json_t *names; /* of the first few, or NULL */

    bool closed;
    bool unsaved;
    sd_event_source *timer;
};

void uncounted_destroy(struct uncounted *uncounted);
/* Makes the first survey, if none has been made. Discovery's searches must have started. */
void uncounted_prepare(struct jobs *jobs);
/* Asks for a survey, as when a cgroup has gone. They are spaced out by what they cost. */
void uncounted_refresh(struct jobs *jobs);
/* At the end of each iteration of the loop. */
void uncounted_catch_up(struct jobs *jobs);
/* Makes a last survey, for the next daemon, and writes any record that is due. */
void uncounted_close(struct jobs *jobs);

/* A job accounts for so much of a cgroup that has been removed. */
void uncounted_deduct(struct jobs *jobs, const char *name, uint64_t cpu_ns);
/* A cgroup went uncounted. `in_parent` says that it has gone, and has left its time to a survey. */
void uncounted_note(struct jobs *jobs, const char *name, bool in_parent);
/* Some may have, whose names are not known. */
void uncounted_doubt(struct jobs *jobs);

/* The name of the surveyed directory with that inode number, or NULL. */
const char *uncounted_parent(const struct uncounted *uncounted, uint64_t id);
json_t *uncounted_save(const struct uncounted *uncounted);
/* `saved` may be NULL. Unless it is `current`, its survey is of no use. */
void uncounted_restore(struct uncounted *uncounted, const json_t *saved, bool current);
