/* Notices programs that may have MPI or an OpenMP runtime linked into them. Time in that would read
 * as computing, since hpcd goes by the names of libraries and never opens a user's file.
 *
 * A process is examined each time its CPU time in the watch doubles, and the result stands for the
 * half that came last. So one that loads its library late is not taken for static. */
#pragma once

#include "daemon/collect/time/reading.h"

/* CPU times. Zero to begin with. */
struct static_runtimes {
    uint64_t examined_ns;
    uint64_t mpi_ns;
    uint64_t openmp_ns;
};

/* The processes of a watch that are due, and those that are being examined. Zero to begin with. */
struct static_search {
    struct buffer due;
    struct side_call *call;
};

/* For each of a look's readings, after gains_add(). */
void static_search_add(struct static_search *search, const struct time_reading *reading);
/* After the last of those. It adds what has been found since an earlier look. */
void static_search_end_look(struct static_search *search, const struct user *user,
                            struct static_runtimes *found);
void static_search_free(struct static_search *search);

/* Why time that counts as computing may be a library's, or NULL. */
const char *static_runtimes_doubt(const struct static_runtimes *found);
void static_runtimes_save(const struct static_runtimes *found, struct buffer *out);
void static_runtimes_restore(struct static_runtimes *found, const json_t *saved);
