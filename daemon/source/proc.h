/* What /proc says about tasks. Safe on any thread. */
#pragma once

#include "daemon/user.h"
#include "util/buffer.h"

#define TASKS_MAX 100000

enum task_access {
    TASK_ALLOWED,
    TASK_DENIED,
    TASK_GONE, /* or exiting */
};

/* The kernel's own rule for ptrace, which it skips for a daemon with CAP_PERFMON: all three uids
 * and gids match, and the task is dumpable and holds no capability that the user lacks.
 * Returns a task_access or a negative errno. */
int proc_check(pid_t tid, const struct user *user);

struct task_list {
    pid_t *tids; /* sorted */
    size_t n;
    size_t denied; /* left out because the user may not watch them */
};

/* Every thread of the process and of its descendants that the user may watch. */
int proc_scan(pid_t pid, const struct user *user, struct task_list *list);
bool task_list_has(const struct task_list *list, pid_t tid);
void task_list_free(struct task_list *list);

/* In clock ticks since the boot; with the pid, it tells one process from all others. 0 if unknown.
 */
uint64_t proc_start_time(pid_t pid);
/* 0 if the task is asleep or gone; otherwise a number that grows with its CPU time. */
uint64_t proc_busy_ns(pid_t tid);
int proc_parent(pid_t tid);
/* The process that a thread belongs to. */
int proc_leader(pid_t tid);
/* The name of its cgroup in the v2 hierarchy. */
int proc_cgroup(pid_t pid, struct buffer *name);
/* Whether pids mean to that process what they mean here; or a negative errno. */
int proc_shares_pids(pid_t pid);
