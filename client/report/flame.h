/* One event's stacks, summed and drawn as a flame graph. */
#pragma once

#include "client/report/profile.h"

/* Zero to begin with. `event` may be set then, and is otherwise the first that was sampled. */
struct flame {
    json_t *event;
    uint64_t n_stacks;
    uint64_t n_others; /* of other events */
    struct address_space space;
    struct profile stacks;
    struct profile functions;
    struct profile libraries;
    struct profile ranks; /* their libraries */
};

/* Takes any record of a stream that has stacks. */
void flame_take(struct flame *flame, const struct log_record *record);
/* Appends HTML. Frames too narrow to read are left out, as many as keep it within 400 kB. */
void flame_draw(struct flame *flame, struct buffer *out);
void flame_free(struct flame *flame);
