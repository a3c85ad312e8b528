/* What a summary has for each rank. The main thread of a process is the one that it began with. */
#pragma once

#include "util/json.h"

#define NODE_LAUNCHES_MAX 64
#define NODE_RANKS_MAX 1024 /* in all of those */

enum rank_figure {
    RANK_ELAPSED,
    RANK_CPU,
    RANK_USEFUL,
    RANK_MPI,
    RANK_UNKNOWN,
    RANK_MAIN_CPU,
    RANK_MAIN_MPI,
    RANK_MAIN_QUEUED,
    RANK_MAIN_BLOCKED,
    RANK_READ,
    RANK_WRITTEN,
    RANK_SUMS, /* those above add up */
    RANK_MEMORY = RANK_SUMS,
    RANK_THREADS,
    RANK_SAMPLES,
    RANK_FIGURES
};

static inline const char *rank_figure_name(enum rank_figure figure)
{
    static const char *const names[RANK_FIGURES] = {
        "elapsed_ns",      "cpu_ns",
        "useful_ns",       "mpi_ns",
        "unknown_ns",      "main_cpu_ns",
        "main_mpi_ns",     "main_queued_ns",
        "main_blocked_ns", "read_bytes",
        "write_bytes",     "memory_bytes",
        "threads",         "effective_samples",
    };
    return names[figure];
}

/* Of the rank at that index in a launch's lists. What is absent or damaged is 0. */
static inline void rank_read_figures(const json_t *launch, size_t index,
                                     double figures[static RANK_FIGURES])
{
    const json_t *measured = json_object_get(launch, "measured");
    for (size_t i = 0; i < RANK_FIGURES; i++) {
        const json_t *column = json_object_get(measured, rank_figure_name(i));
        int64_t value = json_at(json_object_get(column, "values"), index);
        figures[i] = (double)MAX(value, 0) * (double)json_get_u64(column, "unit");
    }
}

/* Its list of CPUs, or NULL. A number stands for the list at that index. */
static inline const char *rank_read_cpus(const json_t *launch, size_t index)
{
    const json_t *all = json_object_get(launch, "cpus"), *own = json_array_get(all, index);
    return json_string_value(json_is_integer(own) ? json_array_get(all, (size_t)json_at(all, index))
                                                  : own);
}
