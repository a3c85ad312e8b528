/* Changes in directories, through one inotify descriptor.
 *
 * sd-event's own inotify support spends a turn of the loop on each listener for each event, which
 * is quadratic where thousands of cgroups share a parent. */
#pragma once

#include <sys/inotify.h>
#include <systemd/sd-event.h>

#include "util/buffer.h"

#define NOTIFIER_NOTE "{\"notifier\":1}"

struct notifier;
struct notified_directory;

/* Set `mask`, `changed` and perhaps `entry`; zero the rest. */
struct notice {
    uint32_t mask;
    const char *entry; /* borrowed: the only name that it is told of. NULL for all */
    /* `name` is "" for the directory itself, and NULL when events were lost. The callback may
     * add and remove any notice. */
    void (*changed)(struct notice *notice, uint32_t mask, const char *name);
    struct notified_directory *directory;
    struct named_notices *named;
    LIST_ENTRY(notice) link, all_link;
};

void notifier_new(sd_event *loop, struct notifier **result);
void notifier_free(struct notifier *notifier);
/* Leaves it listening, in the descriptor store, for the next daemon to learn what it missed. */
void notifier_suspend(struct notifier *notifier);
/* `directory` is the inode number of the one that `entry` was made in or removed from, or 0. */
typedef void notifier_reader(uint64_t directory, const char *entry, bool made, void *context);
/* Reads such a descriptor dry. Returns false if some events are missing. */
bool notifier_read_left(int fd, notifier_reader *take, void *context);

/* Whether everything that has happened so far has been told. */
bool notifier_is_drained(const struct notifier *notifier);

/* Listens to `relative`, such as "." or "..", below the directory `dirfd`. */
int notifier_add(struct notifier *notifier, int dirfd, const char *relative, struct notice *notice);
/* Does nothing to a notice that was not added. */
void notifier_remove(struct notice *notice);
