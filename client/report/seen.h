/* The stretches of a stream's seq that have been read, so that files may come in any order and
 * overlap. Since seq skips, a stretch is all that lies between two records of one file. */
#pragma once

#include "util/macro.h"

/* Past this many, a record joins the nearest stretch before it. */
#define STRETCHES_MAX 4096

/* All zeros to begin with. */
struct seen {
    struct stretch {
        uint64_t after, last;
    } * items;
    uint32_t n;
    uint32_t current; /* the one that the next record would lengthen, from 1; or 0 */
    uint64_t highest;
};

/* At the start of a file, where what comes need not follow what came. */
void seen_break(struct seen *seen);
/* At a header, which repeats the seq that it stands at. */
int seen_restart(struct seen *seen, uint64_t seq);
/* Returns 1 if the record is new, and 0 for a repeat. */
int seen_add(struct seen *seen, uint64_t seq);
void seen_free(struct seen *seen);
