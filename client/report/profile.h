/* Sums stacks, by whole stack, by function or by library. Each weighs its period: the events that
 * it stands for. */
#pragma once

#include "client/report/address_space.h"

/* Set the first three, and zero the rest. */
struct profile {
    bool offsets;   /* addresses with no name stay apart, and are not summed by file */
    bool libraries; /* and even those with a name are summed so */
    bool per_rank;
    struct map by_key;
    struct buffer items; /* of pointers */
    struct buffer key;
    uint64_t n_stacks;
};

/* A profile takes one kind or the other. */
void profile_add_folded(struct profile *profile, const struct named_stack *stack);
void profile_add_functions(struct profile *profile, const char *event,
                           const struct named_stack *stack);

/* "THREAD;OUTER;INNER WEIGHT", a line for each stack, sorted. */
void profile_fold(struct profile *profile, struct buffer *out);
/* An array with an object for each event, perhaps rank, and function or library; the busiest first.
 */
json_t *profile_functions(struct profile *profile);
void profile_free(struct profile *profile);

/* Appends the function's name, or else the file's in brackets. */
void frame_add_label(struct buffer *out, const struct frame *frame);
/* Whether both are nameless in one file, so that they are shown as one. */
bool frames_are_alike(const struct frame *a, const struct frame *b);
