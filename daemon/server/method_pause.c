/* pause.start and pause.stop. A start is answered once no counter of hpcd's is running on those
 * CPUs and the pause is saved, so that a restart does not take them back. */
#include "daemon/base/proc.h"
#include "daemon/server/methods.h"

struct pause_call {
    struct request *request;
    json_t *description;
    struct drain drain;
    struct pause_waiter looked;
    struct state_writer_waiter waiter;
};

static void on_saved(struct state_writer_waiter *waiter)
{
    AUTO_FREE struct pause_call *start = CONTAINER_OF(waiter, struct pause_call, waiter);
    request_reply(start->request, start->description);
}

static void on_looked(struct pause_waiter *waiter)
{
    struct pause_call *start = CONTAINER_OF(waiter, struct pause_call, looked);
    struct daemon *daemon = start->request->daemon;
    daemon->jobs.pauses.unsaved = true;
    state_writer_wait(&daemon->state_writer, &start->waiter);
}

static void on_drained(struct drain *drain)
{
    struct pause_call *start = CONTAINER_OF(drain, struct pause_call, drain);
    start->looked.done = on_looked;
    looks_await_pause(&start->request->daemon->watches.looks, &start->looked);
}

static int find_callers_job(const struct request *request, pid_t pid, struct job **result,
                            struct error *error)
{
    AUTO_BUFFER struct buffer cgroup = {0};
    struct job *job, *innermost = NULL;
    size_t best = 0;
    int r = proc_cgroup(pid, &cgroup);
    TAILQ_FOREACH(job, &request->daemon->jobs.list, link) {
        size_t length = r == 0 ? job_encloses(job, buffer_text(&cgroup)) : 0;
        if (length > best && policy_owns(&request->user, job->owner)) {
            best = length;
            innermost = job;
        }
    }
    if (!innermost)
        return error_set(error, ERROR_DENIED,
                         "only admins may pause the node, and you are in no job of yours; name one "
                         "with --job, or use sudo");
    return find_running_job(request, innermost->id, result, error);
}

int method_pause_start(struct request *request, const json_t *params, struct error *error)
{
    struct daemon *daemon = request->daemon;
    const char *id = json_get_string(params, "job");
    pid_t pid = peer_pid(&request->connection->peer, error);
    if (pid < 0)
        return pid;
    struct job *job = NULL;
    int r = id                    ? find_running_job(request, id, &job, error)
            : request->user.admin ? 0
                                  : find_callers_job(request, pid, &job, error);
    AUTO_SCOPE struct scope *holder = NULL;
    r = r ?: scope_process(&daemon->scheduler.scopes, pid, &holder, error);
    if (r < 0)
        return r;
    AUTO_FREE struct pause_call *start = malloc(sizeof(*start));
    *start =
        (struct pause_call){.request = request, .drain.done = on_drained, .waiter.saved = on_saved};
    if (job)
        job_poll(job, false);
    r = pauses_hold(&daemon->jobs.pauses, holder, &request->user, job, &start->description, error);
    if (r == 0)
        scheduler_drain(&daemon->scheduler, &TAKE(start)->drain);
    return r;
}

int method_pause_stop(struct request *request, UNUSED const json_t *params, struct error *error)
{
    pid_t pid = peer_pid(&request->connection->peer, error);
    if (pid < 0)
        return pid;
    bool held = pauses_release(&request->daemon->jobs.pauses, pid, request->user.uid);
    request_reply(request, json_pack("{s:b}", "held", held));
    return 0;
}
