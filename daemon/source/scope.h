/* A scope is a thing that the kernel can count: the system, a process tree or a cgroup.
 *
 * There is one scope for each such thing, however many watches want it, and its sources hang from
 * it. It holds a pidfd or a directory, so a reused pid or a path made again is another scope. */
#pragma once

#include "daemon/base/notifier.h"
#include "util/cgroupfs.h"
#include "util/json.h"
#include "util/map.h"

enum scope_kind {
    SCOPE_SYSTEM,
    SCOPE_PROCESS,
    SCOPE_CGROUP,
};

struct scope_observer {
    /* Called once, after the observer has been removed. */
    void (*ended)(struct scope_observer *observer);
    /* May be NULL. On the BPF engine: a cgroup directly below it has been removed. */
    void (*child_ended)(struct scope_observer *observer);
    bool observing;
    LIST_ENTRY(scope_observer) link;
};

/* Workers may read the first eight fields, which never change. */
struct scope {
    enum scope_kind kind;
    uint64_t id; /* the pid, or the cgroup's inode number */
    int fd;
    int io_fd;               /* as in a struct look_target */
    char *name;              /* a cgroup's */
    uint64_t birth;          /* a process's start time */
    bool after_exec;         /* see scope_after_exec() */
    uint64_t children_after; /* as in a struct tree */

    struct scopes *scopes;
    unsigned references;
    bool gone;
    uid_t owner;      /* of a cgroup's directory, as last seen */
    bool handed_on;   /* it has done work for an earlier owner */
    uint64_t died_ns; /* when it was removed, if the BPF engine has told */
    sd_event_source *exit;
    struct notice removal;
    LIST_HEAD(, scope_observer) observers;
    LIST_HEAD(, source) sources;
};

struct scopes {
    sd_event *loop;
    struct cgroupfs fs;
    struct notifier *notifier;
    struct map by_id[SCOPE_CGROUP + 1]; /* by kind: the scopes that are not gone */
    uint64_t *round;                    /* the scheduler's, or NULL */
    /* May be NULL. A cgroup that was `before`'s has another owner. */
    void (*owner_changed)(struct scopes *scopes, struct scope *scope, uid_t before);
};

int scopes_init(struct scopes *scopes, sd_event *loop);
void scopes_destroy(struct scopes *scopes);

/* Each gives a new reference. */
struct scope *scope_of_system(struct scopes *scopes);
int scope_process(struct scopes *scopes, pid_t pid, struct scope **result, struct error *error);
int scope_cgroup(struct scopes *scopes, const char *path, struct scope **result,
                 struct error *error);

/* For a process whose counters the kernel has stopped at an exec: the process from then on, without
 * the children that it had before, which are still counted. Nobody else gets this scope. */
int scope_after_exec(struct scopes *scopes, pid_t pid, uint64_t children_after,
                     struct scope **result, struct error *error);

/* For a cgroup that had gone before anybody opened it. It lasts until scope_end(), and has no
 * descriptor. */
struct scope *scope_unseen(struct scopes *scopes, uint64_t id, const char *name);
/* Borrowed; NULL if there is none. */
struct scope *scope_find_cgroup(struct scopes *scopes, uint64_t id);
/* Each tells its observers. */
void scope_end(struct scope *scope);
void scope_child_ended(struct scope *scope);

json_t *scope_save(const struct scope *scope);
/* A reference to the same thing, or else to a scope that is gone. NULL if `saved` is damaged. */
struct scope *scope_restore(struct scopes *scopes, const json_t *saved, bool same_boot);

struct scope *scope_ref(struct scope *scope);
void scope_unref(struct scope *scope);
DEFINE_CLEANUP(struct scope *, scope_unref)
#define AUTO_SCOPE CLEANUP(scope_unref_indirect)

/* How many slashes a cgroup's name has. */
size_t scope_depth(const struct scope *scope);
/* Asks the kernel now, without waiting for the loop to hear of it. Safe on any thread. */
bool scope_exists(const struct scope *scope);
/* Fills in the error for a scope that no longer exists. */
int scope_explain_gone(const struct scope *scope, struct error *error);

void scope_observe(struct scope *scope, struct scope_observer *observer);
void scope_unobserve(struct scope_observer *observer);
