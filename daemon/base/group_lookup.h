/* Finds a group's number by its name. A directory service can be down at boot, or hang, so this is
 * done on a thread of its own, which nobody waits for long and which tries until it succeeds. */
#pragma once

#include <sys/types.h>

#include "util/error.h"

struct group_lookup;

/* Waits up to two seconds for the first answer. After an error the search goes on, if `result` has
 * been set. `gid` is written when the group is found, until the look-up is freed. */
int group_lookup_start(const char *name, _Atomic gid_t *gid, struct group_lookup **result,
                       struct error *error);
/* Never waits for the thread. */
void group_lookup_free(struct group_lookup *lookup);
