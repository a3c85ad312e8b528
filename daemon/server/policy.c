#include "daemon/server/policy.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include "daemon/source/proc.h"

int peer_read(struct peer *peer, int fd)
{
    struct ucred credentials;
    socklen_t size = sizeof(credentials);
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size) < 0)
        return negative_errno();
    size = 0;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) < 0 && errno != ERANGE)
        return negative_errno();
    AUTO_FREE gid_t *groups = array_new(size, 1);
    if (!groups)
        return -ENOMEM;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &size) < 0)
        return negative_errno();
    *peer = (struct peer){credentials.pid, credentials.uid,      credentials.gid,
                          TAKE(groups),    size / sizeof(gid_t), clock_ns(CLOCK_BOOTTIME)};
    return 0;
}

void peer_free(struct peer *peer)
{
    free(TAKE(peer->groups));
}

struct user peer_user(const struct peer *peer, const struct config *config)
{
    bool member = peer->gid == config->admin_group;
    for (size_t i = 0; i < peer->n_groups; i++)
        member |= peer->groups[i] == config->admin_group;
    bool admin = peer->uid == 0 || peer->uid == geteuid() || member;
    return (struct user){peer->uid, peer->gid, admin};
}

int policy_check_target(const struct config *config, const struct user *user, unsigned kind,
                        struct error *error)
{
    static const char *const nouns[] = {"a process", "a cgroup", "the system", "a job"};
    if (user->admin || config->user_targets & kind)
        return 0;
    return error_set(error, ERROR_DENIED,
                     "only admins may watch %s here; use sudo, or ask an administrator, who can "
                     "change user_targets in hpcd.conf",
                     nouns[__builtin_ctz(kind)]);
}

int policy_check_scope(const struct user *user, const struct scope *scope, struct error *error)
{
    if (scope->kind == SCOPE_PROCESS) {
        int r = proc_check((pid_t)scope->id, user);
        if (r < 0)
            return error_system(error, r, "cannot examine process %ju", (uintmax_t)scope->id);
        if (r == TASK_DENIED)
            return error_set(error, ERROR_DENIED,
                             "process %ju is not yours to watch: it is another user's, or "
                             "privileged; use sudo, or ask an administrator",
                             (uintmax_t)scope->id);
    }
    struct stat status;
    if (scope->kind == SCOPE_CGROUP &&
        (fstat(scope->fd, &status) < 0 || !policy_owns(user, status.st_uid)))
        return error_set(error, ERROR_DENIED,
                         "cgroup %s is not yours; watch one of your processes with --pid, or ask "
                         "an administrator",
                         scope->name);
    return 0;
}

int policy_check_event(const struct config *config, const struct user *user,
                       const struct event *event, struct error *error)
{
    if (user->admin)
        return 0;
    if (event->beyond_core)
        return error_set(error, ERROR_DENIED,
                         "only admins may count '%s', which would include other people's work; "
                         "leave it out",
                         event->name);
    if (!(config->user_events & 1U << event->kind))
        return error_set(error, ERROR_DENIED,
                         "only admins may count %s events such as '%s' here; leave it out, or ask "
                         "an administrator, who can change user_events in hpcd.conf",
                         event_kind_name(event->kind), event->name);
    if (event->mode_rule == MODE_OBEYED && event->code.mode & MODE_KERNEL &&
        !(config->user_events & ALLOW_KERNEL_MODE))
        return error_set(error, ERROR_DENIED,
                         "only admins may count '%s' in kernel mode here; use user mode, or ask an "
                         "administrator, who can change user_events in hpcd.conf",
                         event->name);
    return 0;
}

int policy_check_recipe(const struct config *config, const struct user *user,
                        const struct recipe *recipe, struct error *error)
{
    int r = 0;
    for (size_t i = 0; r == 0 && i < recipe->plan.list.n; i++)
        r = policy_check_event(config, user, &recipe->plan.list.events[i], error);
    return r;
}
