/* What /proc says about tasks. Safe on any thread. */
#pragma once

#include "daemon/base/user.h"
#include "util/buffer.h"

#define TASKS_MAX 100000

/* Replaces the text with that of a file in the task's directory. */
int proc_read(pid_t pid, const char *file, struct buffer *out);
/* Its file `io`, which is root's from the moment that it exits; or -1, also if hpcd could open that
 * then. */
int proc_hold_io(pid_t pid);
/* Whether the process of that pidfd has not been reaped, so that its pid is nobody else's. */
bool proc_holds_pid(int pidfd);
/* A number in the text of a `stat` file, whose fields count from 1. */
uint64_t proc_stat_field(const char *line, int number);

enum task_access {
    TASK_ALLOWED,
    TASK_DENIED,
    TASK_GONE, /* or exiting */
};

/* The kernel's own rule for ptrace, which it skips for a daemon with CAP_PERFMON: all three uids
 * and gids match, and the task is dumpable and holds no capability that the user lacks.
 * Returns a task_access or a negative errno. */
int proc_check(pid_t tid, const struct user *user);
/* The same, but it can pass a task that is not dumpable, as after the exec of an unreadable file.
 */
int proc_check_owner(pid_t tid, const struct user *user, bool undumpable_too);

/* A process and its descendants. */
struct tree {
    pid_t pid;
    bool undumpable_too;
    uint64_t children_after; /* unless 0, its own children with no later start time are left out */
};

struct task_list {
    pid_t *tids; /* sorted */
    size_t n;
    size_t denied; /* left out because the user may not watch them */
};

/* Every thread of the process and of its descendants that the user may watch. */
int proc_scan(pid_t pid, const struct user *user, struct task_list *list);
int proc_scan_tree(const struct tree *tree, const struct user *user, struct task_list *list);
/* Appends the pids of that process and of its descendants, whoever they belong to. */
int proc_descendants(pid_t pid, struct buffer *pids);
/* From pids in any order, some perhaps twice. Takes the buffer's memory. */
struct task_list task_list_take(struct buffer *found);
bool task_list_has(const struct task_list *list, pid_t tid);
void task_list_free(struct task_list *list);

#define PROGRAM_NAME_SIZE 16

/* One on which the kernel lets no ordinary user keep counters. */
struct closed_process {
    pid_t pid;
    pid_t parent;
    char name[PROGRAM_NAME_SIZE];
};

/* The kernel's accounting of a tree, with the children that its processes have waited for. It lacks
 * orphans, and children of a parent that ignores SIGCHLD. Any user may read all of it. */
struct tree_usage {
    uint64_t cpu_ns;
    uint64_t system_ns;
    uint64_t minor_faults;
    uint64_t major_faults;
    uint64_t switches; /* of the threads that are alive */
    uint64_t pages;    /* resident ones */
    size_t n_tasks;
    size_t n_alive;   /* those whose process still has its memory */
    size_t n_active;  /* those that may be running, whose latest time is not accounted yet */
    size_t n_reapers; /* processes with children's times, each rounded down by up to two ticks */
    size_t n_closed;
    struct closed_process closed[32]; /* the first that were read */
};

/* Which way to err, as the tree changes while it is read. */
enum usage_bound {
    USAGE_AT_LEAST,
    USAGE_AT_MOST,
};

/* It works on a process that has exited, until that is reaped. -E2BIG past `max_tasks`. */
int proc_tree_usage(pid_t pid, const struct user *user, enum usage_bound bound, size_t max_tasks,
                    struct tree_usage *result);

uint64_t proc_ticks_ns(uint64_t ticks);
/* The time of all CPUs that has gone to interrupts or to a hypervisor. Counters give that to the
 * task that was running, and the kernel's accounting may not. */
uint64_t proc_interrupted_ns(void);
/* In clock ticks since the boot; with the pid, it tells one process from all others. 0 if unknown.
 */
uint64_t proc_start_time(pid_t pid);
/* 0 if the task is asleep or gone; otherwise a number that grows with its CPU time. */
uint64_t proc_busy_ns(pid_t tid);

/* Of all of a process's threads, by where the timer tick found them. */
struct sampled_time {
    uint64_t user_ns;
    uint64_t system_ns;
};

struct sampled_time proc_sampled_time(pid_t pid);
/* A field of its status, such as "VmRSS:"; 0 if that cannot be read. */
uint64_t proc_status_number(pid_t pid, const char *key);
bool proc_thread_name(pid_t pid, pid_t tid, char name[static PROGRAM_NAME_SIZE]);
int proc_parent(pid_t tid);
/* The process that a thread belongs to. */
int proc_leader(pid_t tid);
/* The name of its cgroup in the v2 hierarchy. */
int proc_cgroup(pid_t pid, struct buffer *name);
/* Whether pids mean to that process what they mean here; or a negative errno. */
int proc_shares_pids(pid_t pid);
/* Whether pids mean here what they mean to the kernel, and so to a BPF program. */
bool proc_in_first_pid_namespace(void);
