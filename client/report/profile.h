/* Sums stacks, by whole stack or by function. Each weighs its period: the events that it stands
 * for. */
#pragma once

#include "client/report/address_space.h"

/* Zero to begin with. */
struct profile {
    struct map by_key;
    struct buffer items; /* of pointers */
    struct buffer key;
    uint64_t n_stacks;
};

/* A profile takes one kind or the other. `name` may be NULL. */
void profile_add_folded(struct profile *profile, const char *name, uint64_t pid,
                        const struct frame *frames, size_t n, uint64_t weight);
void profile_add_functions(struct profile *profile, const char *event, const struct frame *frames,
                           size_t n, uint64_t weight);

/* "THREAD;OUTER;INNER WEIGHT", a line for each stack, sorted. */
void profile_fold(struct profile *profile, struct buffer *out);
/* An array with an object for each event and function, the busiest first. */
json_t *profile_functions(struct profile *profile);
void profile_free(struct profile *profile);
