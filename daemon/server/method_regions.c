/* regions.register: gives the calling process memory for its regions. */
#include <fcntl.h>

#include "daemon/server/methods.h"

static int attach_copy(struct request *request, int fd, struct error *error)
{
    AUTO_BUFFER struct buffer fds = {0};
    AUTO_CLOSE int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return error_errno(error, "hpcd cannot pass on the memory for regions");
    buffer_add(&fds, &copy, sizeof(copy));
    int r = fd_transfer_attach(request, &fds, error);
    if (r == 0)
        fd_take(&copy);
    return r;
}

int method_regions_register(struct request *request, UNUSED const json_t *params,
                            struct error *error)
{
    struct daemon *daemon = request->daemon;
    pid_t pid = peer_pid(&request->connection->peer, error);
    if (pid < 0)
        return pid;
    AUTO_SCOPE struct scope *process = NULL;
    struct program *program;
    int r = daemon_check_running(daemon, error)
                ?: scope_process(&daemon->scheduler.scopes, pid, &process, error)
                ?: policy_check_scope(&request->user, process, error)
                ?: programs_register(request->connection->listener->programs, process, &request->user, &program, error)
                ?: attach_copy(request, program->fd, error);
    if (r == 0)
        request_reply(request, json_pack("{s:o}", "size", json_u64(REGION_MEMORY_SIZE)));
    return r;
}
