/* From the rings of sources that count by context switch (see switches.h) to a thread table's
 * counts.
 *
 * Whatever a CPU counts between two readings goes to the thread that it ran in between, if that is
 * in the thread table, and otherwise nowhere. A stretch whose records were lost is dropped, and
 * flagged. Some kernels write none while certain tasks run. The stretch in which such a task ran is
 * mixed with the next one's, up to the next reading, and is dropped too. The caller does the
 * locking. */
#pragma once

#include "daemon/fast/thread_table.h"
#include "daemon/watch/accumulator.h"

struct slice_cpu;

/* Set `table`; zero the rest. */
struct slices {
    struct thread_table *table;
    struct slice_cpu **cpus; /* one for each row of each source */
    struct slice_cpu **heap; /* those with a record waiting, by its time */
    size_t n_cpus;
    uint64_t reading_ns; /* how long the last cut took to read them */
    uint64_t
        mixed; /* the table's slices that were dropped as mixed, since the owner cleared this */
    bool lost; /* records were, since the owner cleared this */
};

/* The cursor's source must outlast `slices`; the cursor need not. */
void slices_add(struct slices *slices, const struct cursor *cursor);
void slices_destroy(struct slices *slices);

/* On the loop: restarts the counters that another tool has disturbed. */
void slices_restart(struct slices *slices);
/* Takes in the records so far. */
void slices_read(struct slices *slices);
/* And also the part of each CPU's present slice. Returns the time that all is counted up to. With
 * `afresh`, no CPU owes the thread table anything from before then. */
uint64_t slices_cut(struct slices *slices, bool afresh);
