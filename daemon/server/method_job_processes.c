/* job.processes: a job's processes as they are now, read from /proc by the users' worker. */
#include "daemon/base/cgroup_files.h"
#include "daemon/base/proc.h"
#include "daemon/collect/tasks/process.h"
#include "daemon/server/methods.h"
#include "util/json_write.h"

#define PROCESSES_MAX 1024
#define THREADS_MAX 8192
#define LISTING_SIZE_MAX ((size_t)256 << 10)

struct process_listing {
    struct task task;
    struct request *request;
    struct buffer scopes; /* references to the job's cgroups */
    struct buffer result;
    int failure;
};

#define SCOPES_FOREACH(scope, listing)                                      \
    for (struct scope * *(scope) = (struct scope **)(listing)->scopes.data; \
         (listing)->scopes.size > (size_t)((char *)(scope) - (listing)->scopes.data); (scope)++)

static void write_process(struct buffer *out, const struct process *process,
                          const struct cpuset *cpus)
{
    const struct process_memory *memory = &process->memory;
    json_write_open(out, NULL, '{');
    json_write_u64(out, "pid", (uint64_t)memory->pid);
    json_write_text(out, "name", process->name);
    json_write_text(out, "state", (char[]){process->state, 0});
    json_write_u64(out, "cpu", (uint64_t)process->cpu);
    json_write_cpuset(out, "cpus", cpus);
    json_write_u64(out, "threads", process->n_threads);
    json_write_u64(out, "cpu_ns", process->cpu_ns);
    json_write_u64(out, "memory_bytes", memory->anon + memory->shmem + memory->file);
    json_write_close(out, '}');
}

static void listing_run(struct task *task)
{
    struct process_listing *listing = CONTAINER_OF(task, struct process_listing, task);
    struct buffer pids = {0}, *out = &listing->result;
    int r = 0;
    SCOPES_FOREACH(scope, listing)
        r = r ?: (*scope)->fd < 0 ? 0 : cgroup_read_processes((*scope)->fd, TASKS_MAX, &pids);
    CLEANUP(task_list_free) struct task_list list = task_list_take(&pids);
    bool more = r == -E2BIG;
    r = more ? 0 : r;

    json_write_open(out, NULL, '{');
    json_write_open(out, "processes", '[');
    size_t i = 0, budget = THREADS_MAX;
    for (; r == 0 && i < MIN(list.n, PROCESSES_MAX) && budget > 0 && out->size < LISTING_SIZE_MAX;
         i++) {
        struct process process;
        struct cpuset cpus = {0};
        bool public = proc_check(list.tids[i], &listing->request->user) != TASK_ALLOWED;
        r = process_read(list.tids[i], public, &budget, &cpus, &process);
        if (r == 0)
            write_process(out, &process, &cpus);
        r = r == -ESRCH ? 0 : r;
    }
    json_write_close(out, ']');
    json_write_bool(out, "more", more || i < list.n);
    json_write_close(out, '}');
    listing->failure = r;
}

static void listing_done(struct task *task)
{
    AUTO_FREE struct process_listing *listing = CONTAINER_OF(task, struct process_listing, task);
    AUTO_BUFFER struct buffer result = listing->result;
    SCOPES_FOREACH(scope, listing)
        scope_unref(*scope);
    buffer_free(&listing->scopes);
    struct error error;
    if (listing->failure < 0) {
        error_system(&error, listing->failure, "cannot read the job's processes");
        request_fail(listing->request, &error);
    } else {
        request_reply_encoded(listing->request, &result);
    }
}

int method_job_processes(struct request *request, const json_t *params, struct error *error)
{
    struct job *job;
    int r = find_running_job(request, json_get_text(params, "job"), &job, error);
    if (r < 0)
        return r;
    struct process_listing *listing = malloc(sizeof(*listing));
    *listing =
        (struct process_listing){{.run = listing_run, .done = listing_done}, .request = request};
    job_list_scopes(job, &listing->scopes);
    worker_submit_for(request->daemon->scheduler.user_worker, &listing->task, request->user.uid);
    return 0;
}
