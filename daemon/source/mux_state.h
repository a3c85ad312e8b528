/* A group that hpcd may switch off, on one row: whether it is on, and how much time it has missed.
 *
 * Switching a group off stops its time enabled too, so the kernel's own times would call it exact.
 * The row's software group, which stays on, tells how long it should have run. That clock is
 * enabled after the group and read before it, so it is never ahead of a group that ran all the
 * time. But before Linux 6.2 the two are switched in and out with a task one after the other, and
 * drift apart, so the clock is asked only about stretches in which the group has been off. */
#pragma once

#include "pmu/group.h"

struct mux_state {
    enum mux_position {
        MUX_UNKNOWN, /* as an earlier daemon left it */
        MUX_ON,
        MUX_OFF,
    } state;
    bool disturbed;        /* it has been off since the last reading */
    unsigned switchings;   /* so far; another thread may read this and the state */
    uint64_t off_ns;       /* missed beyond what the kernel says */
    int64_t drift_ns;      /* what the clock has gained while the group was on */
    uint64_t off_since_ns; /* monotonic; for a box, which has no clock */
    uint64_t last_ran_ns;  /* its time enabled at the last reading that found it had run */
    uint64_t rotation_ns;  /* within which it is due to run again; 0 if it takes no turns */
};

enum mux_state_clock {
    CLOCK_WHEN_DISTURBED,
    /* A task's group on one CPU, whose own time enabled includes the other CPUs. */
    CLOCK_ALWAYS,
    CLOCK_NONE,
};

struct mux_state mux_state_initial(enum mux_position state);
void mux_state_switch(struct mux_state *mux, const int *fds, bool on);
/* Returns all the time that the group has missed. `before` is as it was last corrected, and `now`
 * as the kernel gives it. */
uint64_t mux_state_missed(struct mux_state *mux, const struct reading *before,
                          const struct reading *now, enum mux_state_clock use, uint64_t clock_ns);
/* Whether a group that has not run since the last reading is only waiting for its next turn. */
bool mux_state_is_due(const struct mux_state *mux, uint64_t rotation_ns, const struct reading *now);
