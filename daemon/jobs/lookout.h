/* A lookout listens to a cgroup's directory and to those below it that match a pattern, as they
 * come and go. Directories can be made faster than notices arrive, so each new one is also read. */
#pragma once

#include "daemon/source/scope.h"

/* Set the fields down to `unsearched`; zero the rest. Only stirred() may stop the lookout. */
struct lookout {
    struct scopes *scopes;
    const char *pattern; /* borrowed; "" for the top directory alone */
    size_t max_directories;
    /* Something changed in one of the directories. If set, changes to files count too.
     * `entered` says that a process may have moved in. */
    void (*stirred)(struct lookout *lookout, bool entered);
    /* One of the deepest directories has this cgroup in it. It may have been reported before. */
    void (*appeared)(struct lookout *lookout, const char *name);
    /* It had, and no longer has. `name` is NULL if cgroups may have come and gone unreported. */
    void (*vanished)(struct lookout *lookout, const char *name);
    /* There was no descriptor to read a directory with. Call lookout_reread() when there is. */
    void (*blinded)(struct lookout *lookout);
    /* A directory that matches had gone already, or cannot be listened to. If this is set, a user
     * gets no more directories once they have as many as are left. */
    void (*unsearched)(struct lookout *lookout, const char *name);

    size_t n_directories;
    size_t n_frozen; /* of them; kept only with stirred() */
    LIST_HEAD(, post) posts;
};

/* `top` is a cgroup's name. What is there already is not reported. */
int lookout_start(struct lookout *lookout, const char *top);
void lookout_stop(struct lookout *lookout);
/* Looks again at the frozen directories, in case the kernel has not told of a thaw. */
void lookout_check_frozen(struct lookout *lookout);
/* The root's name is "". `deepest` says that the cgroups in it are reported. */
typedef void lookout_visitor(const char *name, bool deepest, void *context);
void lookout_visit(const struct lookout *lookout, lookout_visitor *visit, void *context);
/* The inode number of a directory so named, or 0. */
uint64_t lookout_directory_id(const struct scopes *scopes, const char *name);
void lookout_reread(struct lookout *lookout);
/* Reports the cgroups that are there now and whose last component matches. */
void lookout_report(struct lookout *lookout, const char *component);
