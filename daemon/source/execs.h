/* Notices when the kernel stops a task's counters at an exec.
 *
 * It does that, silently, if the program is set-uid or otherwise privileged, or if its user may not
 * read it. Dummy events that every descendant inherits show it: an exec followed by the counters'
 * exit, with none of the mappings that loading a program would record in between. An inherited
 * event can write only to a ring of one CPU, so each task needs a descriptor for each CPU.
 *
 * Nothing is reported of a stretch in which records were lost. */
#pragma once

#include "daemon/base/proc.h"
#include "pmu/plan.h"
#include "pmu/ring.h"
#include "util/map.h"

struct stopped_exec {
    pid_t pid;
    char name[PROGRAM_NAME_SIZE];
    uint64_t ticks; /* when, as a process's start time has it */
    bool childless; /* it is known to have started no process before */
};

struct exec_ring {
    int cpu;
    int fd;
    struct ring ring;
};

/* Zero, with `fd` at -1, is closed. */
struct execs {
    int fd; /* readable when there are records */
    size_t n_rings;
    struct exec_ring *rings;
    struct buffer records; /* the reader's, as is the next */
    struct map processes;  /* by pid */
    uint64_t lost_ns;      /* when it last found that records had been lost; monotonic */
};

/* Whether an ordinary user may have these events counted on a process of theirs that is not
 * dumpable: /proc tells them all of it anyway. */
bool execs_allow(const struct plan *plan);

/* These block. Following may go on while another thread reads. */

int execs_open(struct execs *execs, const struct cpuset *cpus);
/* Follows the tasks, in their order, until `fds` holds `max_fds` ints. Those are the caller's. */
void execs_follow(const struct execs *execs, const struct task_list *tasks, size_t max_fds,
                  struct buffer *fds);
void execs_close(struct execs *execs);

/* Tells the reader of a process that had no child when it was first followed. */
void execs_note_childless(struct execs *execs, pid_t pid);
/* Appends a struct stopped_exec for each new one. Returns whether there were any records. */
bool execs_read(struct execs *execs, struct buffer *stopped);
