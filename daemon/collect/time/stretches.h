/* Amounts over the life of a watch, in a bounded number of equal stretches: a summary's `phases`.
 *
 * The threads tell when something happened, and only the watch's totals tell how much. So an amount
 * is pending at first, and is then settled: scaled down to the total, or made up to it. */
#pragma once

#include "daemon/collect/time/classes.h"
#include "util/json.h"

#define STRETCHES_MAX 48

/* The classes of time come first. */
enum column {
    COLUMN_QUEUED = TIME_CLASSES,
    COLUMN_GPU_ASLEEP,
    COLUMN_BLOCKED,
    COLUMN_READ_BYTES,
    COLUMN_WRITE_BYTES,
    COLUMN_READ_CALLS,
    COLUMN_WRITE_CALLS,
    COLUMNS
};

/* Of the measurement that each one follows. */
extern const char *const column_names[COLUMNS];

/* All zeros is empty. Times are since the start of the watch. */
struct stretches {
    unsigned n_doublings;
    uint64_t span_ns;
    struct stretch_column {
        struct stretch_amounts {
            float settled[STRETCHES_MAX];
            float pending[STRETCHES_MAX];
        } * amounts;         /* NULL until it has one */
        uint64_t total;      /* that it was last settled with, */
        uint64_t settled_ns; /* and when */
    } columns[COLUMNS];
    float changing_ns[STRETCHES_MAX]; /* the time in which threads came and went */
};

void stretches_free(struct stretches *all);

/* These two spread it evenly over that time. */
void stretches_add(struct stretches *all, enum column column, double amount, uint64_t from_ns,
                   uint64_t to_ns);
void stretches_note_change(struct stretches *all, uint64_t from_ns, uint64_t to_ns);
/* What no thread has told of goes to where threads came and went, if any did. */
void stretches_settle(struct stretches *all, enum column column, uint64_t total, uint64_t now_ns);

/* Appends the member `phases`. What is `to_save` has enough more for stretches_restore(). */
void stretches_write(const struct stretches *all, bool to_save, struct buffer *out);
void stretches_restore(struct stretches *all, const json_t *saved);
