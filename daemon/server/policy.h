/* Who a client is, and what they may count. The daemon's privileges switch the kernel's own checks
 * off, so these are all there are. docs/reference/access.md states the rule. */
#pragma once

#include "daemon/base/config.h"
#include "daemon/base/user.h"
#include "daemon/source/event_permission.h"
#include "daemon/source/plan_cache.h"
#include "daemon/source/scope.h"

/* As the kernel recorded them at connect(). */
struct peer {
    int socket;      /* borrowed */
    pid_t first_pid; /* it may be another's by now: see peer_pid() */
    uid_t uid;
    gid_t gid;
    gid_t *groups;
    size_t n_groups;
    uint64_t since_ns; /* when it was accepted, on CLOCK_BOOTTIME */
};

int peer_read(struct peer *peer, int fd);
void peer_free(struct peer *peer);
/* Returns the pid of the process that connected, unless it has gone: a socket can outlive it. */
int peer_pid(const struct peer *peer, struct error *error);
struct user peer_user(const struct peer *peer, const struct config *config);
/* The same user under a later configuration. */
struct user policy_renew(const struct user *user, const struct config *config);

/* Comes before the target is looked for. `kind` is one of the ALLOW_ bits. */
int policy_check_target(const struct config *config, const struct user *user, unsigned kind,
                        struct error *error);
/* A process's threads and descendants are checked again, one by one, as they are attached. */
int policy_check_scope(const struct user *user, const struct scope *scope, struct error *error);

static inline unsigned policy_events(const struct config *config, const struct user *user)
{
    return user->admin ? ALLOW_ANY_EVENT : config->user_events;
}

static inline bool policy_owns(const struct user *user, uid_t owner)
{
    return user->admin || user->uid == owner;
}
