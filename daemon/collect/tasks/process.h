/* One process, as /proc shows it. Safe on any thread. */
#pragma once

#include <dirent.h>

#include "daemon/base/proc.h"
#include "daemon/collect/memory_of_tasks.h"
#include "daemon/collect/tasks/tracker_shared.h"

struct process {
    struct process_memory memory;
    uint64_t start_ticks; /* with the pid, it tells this process from all others */
    char name[TASK_NAME_SIZE];
    char state; /* a letter, as in ps: that of its most active thread */
    int cpu;    /* where that one last ran */
    uint32_t n_threads;
    uint64_t cpu_ns;
    uint64_t system_ns; /* a part of that */
    /* Of the children that it has waited for. The times are rounded down to ticks. */
    uint64_t children_cpu_ns;
    uint64_t children_system_ns;
    uint64_t children_faults;
    bool ignores_children; /* so it gets nothing of theirs */
};

struct process_id {
    pid_t pid;
    uint64_t start_ticks;
};

/* A cgroup's processes; or a tree's, with the orphans among the struct process_id in `earlier`. */
int process_list(const struct look_target *target, const struct buffer *earlier,
                 struct task_list *list);
/* Why a target's tasks are not known, for a negative errno. */
const char *process_explain(int r);

/* What is `public` leaves out where its threads sleep. `cpus` is NULL, or gains those that they may
 * use. Each thread after the first takes 1 from `budget`, and is left out once that is spent.
 * -ESRCH if it has been reaped, or is being. */
int process_read(pid_t pid, bool public, size_t *budget, struct cpuset *cpus,
                 struct process *process);
/* Whether it has still not been reaped. */
bool process_remains(pid_t pid, uint64_t start_ticks);

/* Each sets the counts of I/O, or returns false. The first two include the children that it has
 * waited for, and the last has only the threads that live. `fd` is its file `io`. */
bool process_read_io(pid_t pid, uint64_t counts[static TASK_COUNTS]);
bool process_reread_io(int fd, uint64_t counts[static TASK_COUNTS]);
bool process_read_own_io(pid_t pid, uint64_t counts[static TASK_COUNTS]);

/* For process_next_thread(), which gives 0 after the last, or if this gave NULL. */
DIR *process_open_threads(pid_t pid);
pid_t process_next_thread(DIR *threads);

struct thread {
    uint64_t start_ticks;
    uint64_t start_ns; /* it may differ a little from one reading to the next */
    char state;        /* as a process's */
    int cpu;
    uint64_t user_ticks;
    uint64_t system_ticks;
    uint64_t counts[TASK_COUNTS]; /* only those of I/O, and 0 if they cannot be read */
};

/* False if it has ended. */
bool process_read_thread(pid_t pid, pid_t tid, struct thread *thread);
