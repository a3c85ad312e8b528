/* On whose behalf something is done. It comes from the kernel, never from a message. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct user {
    uid_t uid;
    gid_t gid;
    bool admin;
};
