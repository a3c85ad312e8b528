/* regions.register: gives the calling process memory for its regions. */
#include "daemon/server/methods.h"

static int call(struct request *request, UNUSED const json_t *params, struct error *error)
{
    struct daemon *daemon = request->daemon;
    pid_t pid = request->connection->peer.pid;
    if (pid <= 0)
        return error_set(error, ERROR_DENIED,
                         "hpcd cannot see your process, as when it runs in a container; run it "
                         "outside");
    /* The peer may have exited and left its connection to another, and its pid too. */
    AUTO_SCOPE struct scope *process = NULL;
    struct program *program;
    int r = daemon_check_running(daemon, error)
                ?: scope_process(&daemon->scheduler.scopes, pid, &process, error)
                ?: policy_check_scope(&request->user, process, error)
                ?: programs_register(&daemon->programs, process, &request->user, &program, error)
                ?: request_pass(request, &program->fd, 1, error);
    if (r == 0)
        request_reply(request, json_pack("{s:o}", "size", json_u64(REGION_MEMORY_SIZE)));
    return r;
}

const struct method method_regions_register = {"regions.register", call,
                                               (const struct param[]){{0}}, true};
