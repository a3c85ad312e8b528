/* Which file is mapped at each address of a process's code, from /proc. Safe on any thread. */
#pragma once

#include "daemon/base/user.h"
#include "daemon/collect/time/classes.h"
#include "util/buffer.h"

/* Zero to begin with. */
struct code_map {
    struct buffer ranges;
    uint64_t signature;
    bool known;
    bool has[TIME_CLASSES]; /* a file of that class */
    bool has_libc;
    bool has_mpi; /* see library_is_mpi() */
};

/* Reads it again if the process has mapped code or made an exec. `tid` is a thread that lives. */
void code_map_update(struct code_map *map, pid_t pid, pid_t tid, const struct user *user);
/* False if no file is mapped there, and the place is then the address alone. */
bool code_map_find(const struct code_map *map, uint64_t address, struct code_place *place);
void code_map_free(struct code_map *map);
