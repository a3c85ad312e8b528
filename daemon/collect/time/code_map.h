/* Which file is mapped at each address of a process's code, from /proc. Safe on any thread. */
#pragma once

#include "daemon/base/user.h"
#include "daemon/collect/time/classes.h"
#include "util/buffer.h"

/* Zero to begin with. */
struct code_map {
    struct buffer ranges;
    bool known;
    bool unreadable;
    bool has[TIME_CLASSES]; /* a file of that class */
    bool has_libc;
    bool has_mpi; /* see library_is_mpi() */

    uint64_t signature;
    struct side_call *reading; /* that is under way, or NULL */
};

/* `tid` is a thread that lives. It can block for as long as the process likes. */
struct code_map code_map_read(pid_t pid, pid_t tid, const struct user *user);
/* Has it read again if the process has mapped code or made an exec. If that takes longer than
 * `*patience_ns`, which then becomes 0, a later call takes the result. */
void code_map_update(struct code_map *map, pid_t pid, pid_t tid, const struct user *user,
                     uint64_t *patience_ns);
/* False if no file is mapped there, and the place is then the address alone. */
bool code_map_find(const struct code_map *map, uint64_t address, struct code_place *place);
void code_map_free(struct code_map *map);
