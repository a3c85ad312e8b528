/* The archive as a child (child.h) enters it. Every call here may hang.
 *
 * Below the top, each directory is opened by one name from the one above, with no link followed,
 * and must be the owner's. So whatever the owner renames meanwhile, only what is theirs changes. */
#pragma once

#include "client/archive/child.h"

#define NO_GROUP ((gid_t)-1)
/* The name of a part that is being written, in a group's directory, starts so. */
#define TEMPORARY_PREFIX ".part-"

struct destination {
    char *dir;
    bool is_new; /* it is named by hand for the first time, so its absence is no outage */
    gid_t admin_group;
    uint64_t keep_age_ns; /* 0 for ever */
    char mount[PATH_MAX]; /* the mount point that last held it, or "" */
};

/* Makes the top if it is new. destination_open() tells of a failure. */
void destination_make(const struct destination *destination);
/* Returns a descriptor of the top, and puts its mount point in the news. It fails if a file system
 * that belongs there, by /etc/fstab or by `mount`, is not mounted. */
int destination_open(const struct destination *destination, struct child_news *news);
/* A child's work, on a destination. Its result is 1 if the top is there and holds no owner. */
int destination_is_empty(const void *context, struct child_news *news);
/* Takes the owner's identity for good, and returns a descriptor of their directory. */
int destination_enter(const struct destination *destination, uid_t owner, bool make,
                      struct child_news *news);
/* After that, for a directory below it. -EPERM if it is not the owner's, and -EXDEV if it is a
 * mount point. */
int destination_descend(const struct destination *destination, uid_t owner, int parent,
                        const char *name, bool make);
/* The permissions of a new file. */
mode_t destination_mode(const struct destination *destination);
/* Gives what has just been made the admins' group, whichever it has inherited. */
int destination_set_group(const struct destination *destination, int fd);
