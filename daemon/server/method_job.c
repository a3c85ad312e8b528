/* job.start and job.stop. Each is answered once the change is saved, so that a job is not lost to
 * a crash that follows its prolog. */
#include <ctype.h>

#include "daemon/collect/collector.h"
#include "daemon/jobs/pattern.h"
#include "daemon/server/caller_cgroup.h"
#include "daemon/server/methods.h"
#include "daemon/watch/measurements.h"
#include "util/units.h"

#define MEMORY_MAX (UINT64_C(1) << 50)
#define LABELS_MAX 32
#define LABEL_KEY_MAX 64
#define LABEL_VALUE_MAX 1024
#define NODES_MAX 1000000
#define EXIT_CODE_MAX 255
#define EXIT_SIGNAL_MAX 127

struct change {
    struct request *request;
    struct counting counting;
    struct job_waiter job_waiter;
    struct state_writer_waiter save_waiter;
    struct buffer pattern;
    struct buffer result;
    bool was_running;
};

static void change_free(struct change *change)
{
    buffer_free(&change->counting.events);
    buffer_free(&change->pattern);
    buffer_free(&change->result);
    free(change);
}
DEFINE_CLEANUP(struct change *, change_free)
#define AUTO_CHANGE CLEANUP(change_free_indirect)

static void on_saved(struct state_writer_waiter *waiter)
{
    AUTO_CHANGE struct change *change = CONTAINER_OF(waiter, struct change, save_waiter);
    request_reply_encoded(change->request, &change->result);
}

static void reply_when_saved(struct change *change)
{
    change->save_waiter.saved = on_saved;
    state_writer_wait(&change->request->daemon->state_writer, &change->save_waiter);
}

static void fail(struct change *change, const struct error *error)
{
    request_fail(change->request, error);
    change_free(change);
}

static void on_started(struct job_waiter *waiter, struct job *job, const struct error *error)
{
    struct change *change = CONTAINER_OF(waiter, struct change, job_waiter);
    if (error) {
        fail(change, error);
        return;
    }
    if (job)
        job->watch->watches->payer = job->watch;
    json_auto_t *result = json_pack(
        "{s:O, s:o*, s:s*}", "job", json_object_get(change->request->rpc.params, "job"), "run",
        job ? json_u64(job->run) : NULL, "watch", job ? job->watch->stream.identity.watch : NULL);
    json_add(&change->result, result);
    reply_when_saved(change);
}

static void on_plan(struct cached_plan *cached_plan, const struct error *error, void *context)
{
    struct change *change = context;
    struct daemon *daemon = change->request->daemon;
    const json_t *params = change->request->rpc.params;
    struct job_request wanted = {
        .id = json_get_text(params, "job"),
        .alias = json_get_string(params, "alias"),
        .pattern = json_get_string(params, "cgroup") ? buffer_text(&change->pattern) : NULL,
        .owner = json_object_get(params, "uid") ? (uid_t)json_get_u64(params, "uid") : NO_OWNER,
        .labels = json_object_get(params, "labels"),
        .allocated = {(uint32_t)json_get_u64(params, "allocated_cpus"),
                      (uint32_t)json_get_u64(params, "allocated_nodes"),
                      json_get_u64(params, "allocated_memory_bytes"),
                      (char *)json_get_string(params, "allocated_gpus"),
                      json_get_u64(params, "allocated_time_limit_ns")},
        .cached_plan = cached_plan,
        .options = change->counting.options,
    };
    change->job_waiter.started = on_started;
    struct error own;
    if (error || daemon_check_running(daemon, &own) < 0 ||
        jobs_start(&daemon->jobs, &wanted, &change->job_waiter, &own) < 0)
        fail(change, error ?: &own);
}

/* The older UUIDs of MIG instances have slashes. */
static bool is_gpu_list(const char *list)
{
    size_t length = strlen(list);
    for (size_t i = 0; i < length; i++)
        if (list[i] == ',' ? i == 0 || i + 1 == length || list[i + 1] == ','
                           : !isalnum((unsigned char)list[i]) && !strchr("-/", list[i]))
            return false;
    return length <= GPU_LIST_MAX;
}

static int check_identity(const json_t *params, struct error *error)
{
    size_t length = strlen(json_get_text(params, "job"));
    if (length == 0 || length > JOB_ID_MAX)
        return error_set(error, ERROR_PARAMS, "a job's id must be 1 to %d bytes long", JOB_ID_MAX);
    if (strlen(json_get_text(params, "alias")) > JOB_ID_MAX)
        return error_set(error, ERROR_PARAMS, "an alias may be %d bytes long", JOB_ID_MAX);
    if (json_get_u64(params, "uid") >= NO_OWNER)
        return error_set(error, ERROR_PARAMS, "a uid is below %u", NO_OWNER);
    if (json_get_u64(params, "allocated_cpus") > CPUS_MAX ||
        json_get_u64(params, "allocated_nodes") > NODES_MAX)
        return error_set(error, ERROR_PARAMS,
                         "a job may have %d nodes and %d CPUs on each; give its CPUs on this node "
                         "alone",
                         NODES_MAX, CPUS_MAX);
    if (json_get_u64(params, "allocated_memory_bytes") > MEMORY_MAX)
        return error_set(error, ERROR_PARAMS,
                         "a job may have %s of memory; give its memory on this node alone",
                         label_size(MEMORY_MAX).text);
    if (!is_gpu_list(json_get_text(params, "allocated_gpus")))
        return error_set(error, ERROR_PARAMS,
                         "a job's GPUs are indices or UUIDs with commas between them, as in "
                         "--gpus 0,2, in at most %d bytes",
                         GPU_LIST_MAX);
    json_t *labels = json_object_get(params, "labels"), *value;
    const char *key;
    json_object_foreach(labels, key, value)
        if (json_object_size(labels) > LABELS_MAX || !*key || strlen(key) > LABEL_KEY_MAX ||
            !json_is_string(value) || json_string_length(value) > LABEL_VALUE_MAX)
            return error_set(
                error, ERROR_PARAMS,
                "a job may have %d labels, each a key of 1 to %d bytes and a string of "
                "up to %d; see '%.80s'",
                LABELS_MAX, LABEL_KEY_MAX, LABEL_VALUE_MAX, key);
    return 0;
}

int method_job_start(struct request *request, const json_t *params, struct error *error)
{
    struct daemon *daemon = request->daemon;
    struct scheduler *scheduler = &daemon->scheduler;
    AUTO_CHANGE struct change *change = calloc(1, sizeof(*change));
    change->request = request;
    change->counting.mode = daemon_mode(daemon);
    change->counting.options.interval_ns = daemon->config->jobs.interval_ns;
    int r = check_identity(params, error)
                ?: params_counting(params, daemon->config->jobs.events, scheduler_online(scheduler),
                                   &change->counting, error);
    r = r ?: caller_cgroup(request, json_get_text(params, "cgroup"), &change->pattern, error);
    if (r == 0 && change->counting.options.steps && !scheduler->engine.bpf)
        r = explain_no_steps(daemon, error);
    if (r < 0)
        return r;

    /* Without a worker where possible: hooks that queued up while the daemon was away then take
     * effect in the order in which they came. */
    struct plan_key key = {buffer_text(&change->counting.events), change->counting.mode, REACH_JOB,
                           false};
    struct cached_plan *known = plan_cache_find(&scheduler->plan_cache, &key);
    if (known) {
        on_plan(cached_plan_ref(known), NULL, TAKE(change));
        cached_plan_unref(known);
    } else {
        plan_cache_request(scheduler, &request->user, &key, ALLOW_ANY_EVENT, on_plan, TAKE(change));
    }
    return 0;
}

/* `watch` is NULL if the job has ended already. */
static void finish_stop(struct watch *watch, void *context)
{
    struct change *change = context;
    const char *id = json_get_text(change->request->rpc.params, "job");
    if (watch) {
        watch->watches->payer = watch;
        watch_end(watch, "stopped");
    }
    const struct past_run *run =
        history_latest(&change->request->daemon->jobs.history, id, NO_OWNER);
    struct error error;
    if (!run) {
        explain_no_job(change->request, id, &error);
        fail(change, &error);
        return;
    }
    buffer_add(&change->result, run->summary, run->size);
    if (change->was_running)
        reply_when_saved(change);
    else
        on_saved(&change->save_waiter);
}

/* A job that has already ended gives its last summary again. */
int method_job_stop(struct request *request, const json_t *params, struct error *error)
{
    if (json_get_u64(params, "exit_code") > EXIT_CODE_MAX ||
        json_get_u64(params, "exit_signal") > EXIT_SIGNAL_MAX)
        return error_set(error, ERROR_PARAMS, "an exit code is at most %d, and an exit signal %d",
                         EXIT_CODE_MAX, EXIT_SIGNAL_MAX);
    struct job *job = jobs_find(&request->daemon->jobs, json_get_text(params, "job"));
    if (job && json_object_get(params, "uid") && json_get_u64(params, "uid") < NO_OWNER)
        job_set_late_owner(job, (uid_t)json_get_u64(params, "uid"));
    if (job && json_object_size(job->exit) == 0) {
        json_decref(job->exit);
        job->exit = json_pack("{s:O*, s:O*}", "exit_code", json_object_get(params, "exit_code"),
                              "exit_signal", json_object_get(params, "exit_signal"));
    }
    struct change *change = calloc(1, sizeof(*change));
    change->request = request;
    change->was_running = job;
    if (job)
        request->daemon->watches.payer = job->watch;
    if (!job || !measurements_await(job->watch, finish_stop, change))
        finish_stop(job ? job->watch : NULL, change);
    return 0;
}
