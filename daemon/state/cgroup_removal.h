/* What follows a cgroup's removal on the BPF engine.
 *
 * A cgroup that came and went before inotify could show it, or while no daemon ran, still has its
 * cells. It is put through discovery like a live one, and then ended. Cells and the ring's entries
 * are freed only when the state that has taken them in is saved, so a crash at any moment neither
 * loses a cgroup nor counts it twice. */
#pragma once

#include "daemon/state/state_writer.h"

struct cgroup_removal {
    struct state_writer *state_writer;
    sd_event_source *timer;
    struct state_writer_waiter waiter;
    enum {
        SWEEP_NONE,
        SWEEP_DUE,
        SWEEP_SAVING,
        SWEEP_UNDER_WAY,
    } sweep;
};

/* The rest must start zeroed. */
int cgroup_removal_init(struct cgroup_removal *removal, struct state_writer *state_writer,
                        sd_event *loop);
void cgroup_removal_destroy(struct cgroup_removal *removal);
/* It may start and end jobs. Call it before a request and at the end of an iteration. */
void cgroup_removal_catch_up(struct cgroup_removal *removal);
