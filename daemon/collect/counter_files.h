/* The node's counters in /sys and /proc. Drivers and firmware write them, so none is trusted to be
 * well formed. Safe on any thread. */
#pragma once

#include <glob.h>

#include "util/buffer.h"

#define AUTO_GLOB CLEANUP(globfree)

/* What to put before a path in /sys, to have it as the node's own network namespace does. */
const char *node_root(void);
/* Whether the path exists there. It never blocks. */
bool node_has(const char *path);
/* The paths that match those two joined, in order. */
glob_t counter_glob(const char *start, const char *pattern);

/* Replaces the text with the file's. On failure it is left empty. */
int counter_read_text(const char *folder, const char *name, struct buffer *text);
/* Takes a number below 2^60, which a blank or the end must follow, and moves past it. */
bool counter_parse(const char **text, uint64_t *value);
/* For a file that starts with such a number. -EINVAL if it does not. */
int counter_read(const char *folder, const char *name, uint64_t *value);
