/* On whose behalf something is done. It comes from the kernel, never from a message. */
#pragma once

#include <sys/types.h>

#include "util/json.h"

struct user {
    uid_t uid;
    gid_t gid;
    bool admin;
    bool by_group;  /* an admin only as a member of admin_group, */
    uint32_t group; /* whose setting had this hash */
};

static inline struct user user_self(void)
{
    return (struct user){.uid = geteuid(), .gid = getegid(), .admin = true};
}

static inline json_t *user_save(const struct user *user)
{
    return json_pack("[o, o, i, o*]", json_u64(user->uid), json_u64(user->gid), (int)user->admin,
                     user->by_group ? json_u64(user->group) : NULL);
}

static inline struct user user_restore(const json_t *saved)
{
    return (struct user){(uid_t)json_at(saved, 0), (gid_t)json_at(saved, 1), json_at(saved, 2),
                         json_array_size(saved) > 3, (uint32_t)json_at(saved, 3)};
}
