/* The sources that are the kernel's own counters, with a descriptor for each counter of each
 * row. */
#pragma once

#include "daemon/source/source.h"

extern const struct source_ops perf_source_ops;

/* For tasks.c. These block. */

int perf_source_open_tasks(struct source *source, const struct source_spec *spec,
                           struct error *error);
int perf_source_reserve(struct source *source, const struct source_spec *spec, size_t n_rows,
                        struct error *error);
/* Returns -ESRCH for a task that has gone, and -EACCES where the kernel refuses. */
int perf_source_add_row(struct source *source, const struct source_spec *spec,
                        const struct group_place *place, struct source_row row,
                        struct error *error);
void perf_source_remove_row(struct source *source, size_t row);
