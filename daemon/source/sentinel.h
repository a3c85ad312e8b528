/* Notices when the kernel cuts a process's counters off.
 *
 * It does that, silently, when the process runs a set-uid or otherwise privileged program. A dummy
 * event's ring shows it afterwards: an exec followed at once by the counters' exit, with none of
 * the mappings that loading a program would record in between. */
#pragma once

#include <sys/types.h>

#include "util/macro.h"

struct sentinel {
    int fd;
    void *ring; /* NULL if the sentinel is not open */
};

int sentinel_open(struct sentinel *sentinel, pid_t pid);
/* Maps the ring of an open event, and takes the descriptor even on failure. */
int sentinel_adopt(struct sentinel *sentinel, int fd);
void sentinel_close(struct sentinel *sentinel);
/* Makes no system call. */
bool sentinel_tripped(const struct sentinel *sentinel);
