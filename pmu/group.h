/* One perf group: counters that the kernel schedules together and that one read() returns. */
#pragma once

#include "pmu/event.h"
#include "record/scale.h"

/* What a group counts. */
struct group_place {
    enum {
        PLACE_CPU,    /* everything on `cpu` */
        PLACE_CGROUP, /* the cgroup whose directory is the descriptor `id`, on `cpu` */
        PLACE_TASK,   /* thread `id` and all that it starts later, on `cpu` or any (-1) */
        PLACE_SELF,   /* thread `id` alone, or with 0 the calling one, likewise */
    } kind;
    int id;
    int cpu;
    bool from_exec; /* the task's next exec enables it, and group_enable() must not */
    uint32_t box;   /* unless 0, the PMU type to use in place of the codes' own */
    /* The last member then writes the group's values to a ring each time that it counts. */
    enum {
        TRIGGER_NONE,
        TRIGGER_PLAIN,
        TRIGGER_WITH_TASKS, /* and also the CPU's switches, forks, names, mappings and exits */
    } trigger;
};

/* A trigger's samples have these, and then the values. */
#define SWITCH_SAMPLE_TYPE (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME)

/* Counts nothing, and runs whenever its target does. */
extern const struct event_code clock_code;

/* kernel_open(), for an event that may be the hardware's. While a virtual machine has been given
 * the PMU itself, the kernel takes only events that leave guests out, so it is tried that way too.
 */
struct perf_event_attr;
int counter_open(struct perf_event_attr *attr, int pid, int cpu, int leader, unsigned long flags);

/* Opens the group disabled: a member that joins an enabled leader can read 0 for ever. All or
 * nothing; on failure `culprit`, if given, is the index of the code that the kernel refused. */
int group_open(const struct event_code *codes, size_t n, const struct group_place *place, int *fds,
               size_t *culprit);
int group_enable(const int *fds);
/* This stops its time enabled too, so it reads as if it had missed nothing. */
int group_disable(const int *fds);
void group_close(int *fds, size_t n);

/* Returns 0, or GROUP_BROKEN with the last values there will be: the kernel takes a group apart
 * when its CPU goes offline. -ECHILD means that a child is exiting, so try again later. */
#define GROUP_BROKEN 1
int group_read(const int *fds, size_t n, struct reading *readings);
