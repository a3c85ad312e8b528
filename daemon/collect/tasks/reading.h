/* One look at the tasks of a target, as the tracker or /proc gives it. */
#pragma once

#include "daemon/collect/collector.h"
#include "daemon/collect/memory_of_tasks.h"
#include "daemon/collect/tasks/program_table.h"

struct task_reading {
    /* Given. */
    const struct look *look;
    uint64_t watch;     /* a number that no other watch has had since the daemon started */
    bool first;         /* so unless the target is whole, what it has done until now is left out */
    uint64_t since_ns;  /* the watch's first look, */
    uint64_t before_ns; /* its last one or 0, */
    uint64_t now_ns;    /* and this one */
    struct map *programs; /* see program_reading(). A job's cgroups share it */

    /* Since some time in the past. They are given as they last were, and never fall. */
    uint64_t counts[TASK_COUNTS];
    uint64_t system_ns; /* of a process tree: the kernel's part of the CPU time */

    const char *failure;  /* why nothing is known */
    const char *no_io;    /* or the counts of I/O */
    uint64_t start_ticks; /* of a tree's root, or 0 if that has been reaped */
    bool has_cpu;
    bool io_at_least;
    bool cpu_at_least;
    bool programs_sampled;
    struct buffer processes; /* of struct process_memory, as memory_of_tasks_read() takes them */
    bool exits_seen;
};

static inline bool reading_is_baseline(const struct task_reading *reading)
{
    return reading->first && !reading->look->target.whole;
}

/* For a living process. */
static inline void reading_add_process(struct task_reading *reading, const char *name,
                                       const struct process_memory *process)
{
    buffer_add(&reading->processes, process, sizeof(*process));
    if (!name)
        return;
    struct program_reading *program = program_reading(reading->programs, name);
    program->resident_bytes += process->anon + process->shmem + process->file;
    if (reading->look->target.whole || process->start_ns > reading->since_ns)
        program->peak_bytes = MAX(program->peak_bytes, process->peak);
}
