#include "daemon/server/policy.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "daemon/base/hash.h"
#include "daemon/base/proc.h"

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77
#endif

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
    if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &size) < 0)
        return negative_errno();
    *peer = (struct peer){
        .socket = fd,
        .first_pid = credentials.pid,
        .uid = credentials.uid,
        .gid = credentials.gid,
        .groups = TAKE(groups),
        .n_groups = size / sizeof(gid_t),
        .since_ns = clock_ns(CLOCK_BOOTTIME),
    };
    return 0;
}

/* Linux 6.5 and later know the very process. Before that, one that began after the connection was
 * accepted has only reused the pid. */
static int is_alive(const struct peer *peer)
{
    AUTO_CLOSE int pidfd = -1;
    if (getsockopt(peer->socket, SOL_SOCKET, SO_PEERPIDFD, &pidfd, &(socklen_t){sizeof(int)}) == 0)
        return poll(&(struct pollfd){.fd = pidfd, .events = POLLIN}, 1, 0) <= 0;
    if (errno != ENOPROTOOPT)
        return is_shortage(-errno) ? negative_errno() : 0;
    return proc_ticks_ns(proc_start_time(peer->first_pid)) <= peer->since_ns;
}

int peer_pid(const struct peer *peer, struct error *error)
{
    if (peer->first_pid <= 0)
        return error_set(error, ERROR_DENIED,
                         "hpcd cannot see your process; call from its pid namespace, or one below "
                         "it");
    int r = is_alive(peer);
    if (r < 0)
        return error_system(error, r, "cannot examine the caller");
    return r ? peer->first_pid
             : error_set(error, ERROR_NO_PROCESS,
                         "the process that made this connection has gone; connect again");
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
    bool always = peer->uid == 0 || peer->uid == geteuid();
    return (struct user){peer->uid, peer->gid, always || member, !always && member,
                         name_hash(config->admin_group_name)};
}

/* By the setting and not by the number, which a directory service may not have given yet. */
struct user policy_renew(const struct user *user, const struct config *config)
{
    struct user now = *user;
    now.admin &= !user->by_group || user->group == name_hash(config->admin_group_name);
    return now;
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
