/* A breakdown of an accumulator's cgroups by their children, which under Slurm are a job's steps.
 * It needs the BPF engine, where the children have cells anyway.
 *
 * Children of one name add up. Past STEPS_MAX names, the rest are added up under OTHER_STEPS. */
#pragma once

#include "daemon/watch/accumulator.h"

#define STEPS_MAX 256
#define OTHER_STEPS "/others" /* which no cgroup can be called */

struct step {
    char *name;
    uint64_t start_ns; /* monotonic; 0 if only the log has told of it so far */
    uint64_t end_ns;   /* 0 while it exists */
    bool lost;         /* it has gone without a cell, so its counts are unknown */
    struct tally *totals;
    struct tally *reported;
};

/* Start it zeroed. */
struct steps {
    size_t n;
    struct step *items;
    size_t n_children;
    struct step_child *children; /* sorted by id and part */
};

void steps_free(struct steps *steps);
/* For when their cells have been lost. */
void steps_forget_children(struct steps *steps);
void steps_reset(struct steps *steps, size_t n_events, uint64_t now_ns);
/* For a cursor that has just been collected, if its source can read children. With `skip`, what its
 * children have counted so far is left out. */
void steps_collect(struct steps *steps, const struct accumulator *accumulator,
                   const struct cursor *cursor, bool skip);
/* In place of that, for a cursor that was disturbed: the hardware counts since the last call are
 * unknown. */
void steps_distrust(struct steps *steps, const struct accumulator *accumulator,
                    const struct cursor *cursor);
/* Appends `,"steps":[...]`, if there are any. */
void steps_add_totals(const struct steps *steps, const struct accumulator *accumulator,
                      const struct record_schema *schema, uint64_t now_ns, struct buffer *out);
/* Gives what a step has counted since the last call; false if it is gone and has nothing new. */
bool step_take_news(struct step *step, size_t n_events, struct tally *counts);
/* The events that belong to sockets, and so to no step. */
void steps_omit(const struct plan *plan, bool *omitted);

/* For a step record that the log has, and that came after the saved state. */
void steps_replay(struct steps *steps, const char *name, size_t n_events,
                  const struct tally *counts);
/* After those, if the cells are lost: they are then all that is known. */
void steps_trust_log(struct steps *steps, size_t n_events);

/* Appends a member for the saved state, if there is anything to save. */
void steps_save(const struct steps *steps, size_t n_events, struct buffer *out);
void steps_restore(struct steps *steps, size_t n_events, const json_t *saved);
