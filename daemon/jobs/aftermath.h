/* What follows a cgroup's removal on the BPF engine.
 *
 * A cgroup that came and went before inotify could show it, or while no daemon ran, still has its
 * cells. It is put through discovery like a live one, and then ended. Cells and the ring's entries
 * are freed only when the state that has taken them in is saved, so a crash at any moment neither
 * loses a cgroup nor counts it twice. */
#pragma once

#include "daemon/jobs/keeper.h"

struct aftermath {
    struct keeper *keeper;
    sd_event_source *timer;
    struct keeper_waiter waiter;
    enum {
        SWEEP_NONE,
        SWEEP_DUE,
        SWEEP_SAVING,
        SWEEP_UNDER_WAY,
    } sweep;
};

/* The rest must start zeroed. */
int aftermath_init(struct aftermath *aftermath, struct keeper *keeper, sd_event *loop);
void aftermath_destroy(struct aftermath *aftermath);
/* It may start and end jobs. Call it before a request and at the end of a turn. */
void aftermath_catch_up(struct aftermath *aftermath);
