/* A process's executable mappings, as /proc lists them. Reading waits for the process's lock on
 * them, so it is for workers. No mapped file is ever opened. */
#pragma once

#include <stdio.h>

#include "daemon/base/user.h"

struct proc_map {
    uint64_t start, end, offset;
    uint64_t inode;   /* or 0 */
    uint64_t device;  /* as stat() gives it */
    const char *path; /* or a name such as "[vdso]", or "". It lies within the line */
};

/* Through a thread, because a leader that has exited shows none. NULL also if the user may not
 * watch that thread. */
FILE *proc_maps_open(pid_t pid, pid_t tid, const struct user *user);
/* False unless that line of the file is of the process's own code. */
bool proc_maps_parse(char *line, struct proc_map *map);
