/* The stretches of a stream's seq that have been read, so that files may come in any order and
 * overlap. Since seq skips, a stretch is all that lies between two records of one file. */
#pragma once

#include "record/parse.h"

/* Past this many, a record joins the nearest stretch before it. */
#define STRETCHES_MAX 4096

/* All zeros to begin with. */
struct seen {
    struct stretch {
        uint64_t after, last;
    } * items;
    uint32_t n;
    uint32_t current; /* the one that the last record was in, from 1; or 0 */
    uint64_t latest;  /* that record's seq */
    uint64_t highest;
    size_t input;
};

/* Returns 0 for a repeat, and otherwise 1, as for any header or summary. A gap that stands for many
 * records is a repeat if one of those has been read. `input` tells one file from the next. */
int seen_take(struct seen *seen, const struct log_record *record, size_t input);
/* Whether any seq in the stretch has been read. */
bool seen_meets(const struct seen *seen, struct stretch stretch);
int seen_append(struct seen *seen, struct stretch stretch);
void seen_free(struct seen *seen);
