/* Tells which rank of a parallel launch a process belongs to, by its launcher's variables. Nothing
 * else of its environment is kept. */
#pragma once

#include "daemon/base/user.h"

struct rank_identity {
    uint64_t launcher; /* the same for the ranks that one launch has on this node */
    uint32_t number;
};

/* A rank's wrappers and children belong to it. False for any other process, and for one that the
 * user may not watch. It reads the process's memory, so it can block for as long as that likes. */
bool rank_identify(pid_t pid, const struct user *user, struct rank_identity *identity);
