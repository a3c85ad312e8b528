/* A cgroup monitor listens to a cgroup's directory and to those below it that match a pattern, as
 * they come and go. Directories can be made faster than notices arrive, so each new one is also
 * read. */
#pragma once

#include "daemon/source/scope.h"

/* What is told of the cgroups that come and go. */
struct cgroup_listener {
    /* One of the deepest directories has this cgroup in it. It may have been reported before. */
    void (*appeared)(struct cgroup_listener *listener, const char *name);
    /* It had, and no longer has. `name` is NULL if cgroups may have come and gone unreported. */
    void (*vanished)(struct cgroup_listener *listener, const char *name);
    /* There was no descriptor to read a directory with. Read it again when there is. */
    void (*blinded)(struct cgroup_listener *listener);
    /* One of the deepest directories is new, so cgroups may have come and gone in it unreported. */
    void (*added)(struct cgroup_listener *listener);
    /* A directory that matches had gone already, or cannot be listened to. */
    void (*unsearched)(struct cgroup_listener *listener, const char *name);
};

/* Set the fields down to `listener`; zero the rest. Only activity() may stop the cgroup
 * monitor. */
struct cgroup_monitor {
    struct scopes *scopes;
    const char *pattern; /* borrowed; "" for the top directory alone */
    size_t max_directories;
    /* Something changed in one of the directories. If set, changes to files count too.
     * `entered` says that a process may have moved in. */
    void (*activity)(struct cgroup_monitor *monitor, bool entered);
    /* Or NULL. With one, a user gets no more directories once they have as many as are left. */
    struct cgroup_listener *listener;

    size_t n_directories;
    size_t n_frozen; /* of them; kept only with activity() */
    LIST_HEAD(, directory) directories;
};

/* `top` is a cgroup's name. What is there already is not reported. */
int cgroup_monitor_start(struct cgroup_monitor *monitor, const char *top);
void cgroup_monitor_stop(struct cgroup_monitor *monitor);
/* Looks again at the frozen directories, in case the kernel has not told of a thaw. */
void cgroup_monitor_check_frozen(struct cgroup_monitor *monitor);
/* The root's name is "". `deepest` says that the cgroups in it are reported. */
typedef void cgroup_monitor_visitor(const char *name, bool deepest, void *context);
void cgroup_monitor_visit(const struct cgroup_monitor *monitor, cgroup_monitor_visitor *visit,
                          void *context);
/* The inode number of a directory so named, or 0. */
uint64_t cgroup_monitor_directory_id(const struct scopes *scopes, const char *name);
void cgroup_monitor_reread(struct cgroup_monitor *monitor);
/* Reports the cgroups that are there now and whose last component matches. */
void cgroup_monitor_report(struct cgroup_monitor *monitor, const char *component);
