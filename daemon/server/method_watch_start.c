/* watch.start. It takes three steps, with a worker between each and the next: check the target,
 * plan the events, open the counters. A failure at any point leaves nothing behind. */
#include "daemon/base/proc.h"
#include "daemon/collect/tasks/tracker.h"
#include "daemon/regions/totals.h"
#include "daemon/server/caller_cgroup.h"
#include "daemon/server/methods.h"
#include "daemon/server/rights.h"
#include "daemon/server/start_stacks.h"
#include "record/limits.h"

struct start {
    struct request *request;
    struct quota *quota; /* holds the watch's place, until the watch exists to do so */
    struct scope *scope; /* NULL for a job, which is looked up afresh at each step */
    bool jobs_choice;    /* the events are those that the admin chose for that job */
    struct counting counting;
    bool detach;
    struct stacks *stacks; /* until the watch has them */
};

static void start_free(struct start *start)
{
    stacks_free(start->stacks);
    quota_remove_watch(start->quota, 0);
    scope_unref(start->scope);
    buffer_free(&start->counting.events);
    free(start);
}
DEFINE_CLEANUP(struct start *, start_free)
#define AUTO_START CLEANUP(start_free_indirect)

static int find_job(const struct start *start, struct job **job, struct error *error)
{
    const struct request *request = start->request;
    return find_running_job(request, json_get_text(request->rpc.params, "job"), job, error);
}

int explain_no_steps(const struct daemon *daemon, struct error *error)
{
    const struct engine *engine = &daemon->scheduler.engine;
    if (!engine->bpf)
        return error_set(error, ERROR_UNAVAILABLE,
                         "steps need the BPF engine, which is not in use (%.400s); leave them out",
                         engine->why.text);
    return error_set(error, ERROR_UNAVAILABLE,
                     "steps are for a job or a cgroup, with events that the BPF engine counts; "
                     "watch a job with its own events, or leave them out");
}

/* Each makes every context switch on the machine slower. */
static int check_thread_quota(const struct start *start, struct error *error)
{
    const struct request *request = start->request;
    if (!start->counting.options.per_thread || request->user.admin)
        return 0;
    uint64_t n = 0, most = request->daemon->config->quotas.thread_watches;
    const struct watch *watch;
    TAILQ_FOREACH(watch, &request->daemon->watches.list, link)
        n += watch->options.per_thread && watch->user.uid == request->user.uid;
    return n < most ? 0
                    : error_set(error, ERROR_QUOTA,
                                "you may have %ju watches by thread at a time; stop one, or ask "
                                "for a higher user_max_thread_watches",
                                (uintmax_t)most);
}

static int begin(struct start *start, struct watch *watch, struct error *error)
{
    struct request *request = start->request;
    struct job *job = NULL;
    /* The target may have changed hands while its counters were being opened. */
    int r = daemon_check_running(request->daemon, error)
                ?: start->scope ? policy_check_scope(&request->user, start->scope, error)
                                : find_job(start, &job, error);
    if (r == 0 && !rights_allow(request->daemon, watch))
        r = error_set(error, ERROR_DENIED, "the policy has just changed; try again");
    if (r == 0 && watch->options.steps && !watch->engine_ref.counter_sets[0])
        r = explain_no_steps(request->daemon, error);
    r = r ?: check_thread_quota(start, error);
    if (r == 0 && start->detach)
        r = logfile_follow(&request->daemon->log, watch, error);
    if (r < 0)
        return r;
    if (job) {
        job_add_follower(job, watch);
        region_totals_inherit(watch, job->watch);
    }
    r = watch_begin(watch, error);
    if (job && r < 0)
        LIST_REMOVE(watch, owner_link);
    else if (job)
        job_bind(job, watch);
    return r;
}

static void on_bound(struct watch *watch, const struct error *error)
{
    AUTO_START struct start *start = TAKE(watch->owner);
    struct request *request = start->request;
    struct error own;
    if (error || begin(start, watch, &own) < 0) {
        request_fail(request, error ?: &own);
        watch_free(watch);
        return;
    }

    /* The reply comes before the header. */
    struct subscriber *subscriber = &request->connection->subscriber;
    request_reply(request, json_pack("{s:s}", "watch", watch->stream.identity.watch));
    if (start->detach)
        return;
    struct feed *feed = feed_new(&watch->stream, &subscriber->sink);
    feed->holds = feed->is_requesters = true;
}

static unsigned allowed_events(const struct start *start)
{
    const struct request *request = start->request;
    return start->jobs_choice ? ALLOW_ANY_EVENT
                              : policy_events(request->daemon->config, &request->user);
}

static int create(struct start *start, struct cached_plan *cached_plan, struct watch **watch,
                  struct job **job, struct error *error)
{
    const struct request *request = start->request;
    struct daemon *daemon = request->daemon;
    struct scope *scope = start->scope;
    if (scope && scope->gone)
        return error_code(scope_explain_gone(scope, error));
    int r = daemon_check_running(daemon, error) ?: scope ? 0 : find_job(start, job, error);
    r = r ?: event_permission_check_list(allowed_events(start), &cached_plan->plan.list, error);
    if (r == 0 && start->detach)
        r = event_list_check_logged(&cached_plan->plan.list, error);
    if (r != 0)
        return r;
    json_auto_t *target = scope ? watch_target(scope) : watch_get_target((*job)->watch);
    *watch =
        watch_new(&daemon->watches, target, cached_plan, &start->counting.options, &request->user);
    return 0;
}

static void on_plan(struct cached_plan *cached_plan, const struct error *error, void *context)
{
    static const struct watch_hooks hooks = {.bound = on_bound};
    struct start *start = context;
    struct watch *watch;
    struct job *job = NULL;
    struct error own;
    if (error || create(start, cached_plan, &watch, &job, &own) != 0) {
        request_fail(start->request, error ?: &own);
        start_free(start);
        return;
    }
    watch->quota = TAKE(start->quota);
    if (start->stacks)
        stacks_attach(TAKE(start->stacks), watch);
    watch->hooks = &hooks;
    watch->owner = start;
    if (job) {
        watch_engine_ref(watch);
        job_bind(job, watch);
    } else {
        watch_bind(watch, start->scope);
    }
    watch_settle(watch);
}

static int find_process(const struct request *request, uint64_t pid, struct scope **scope,
                        struct error *error)
{
    if (pid == 0 || pid > INT_MAX)
        return error_set(error, ERROR_PARAMS, "a pid is between 1 and %d", INT_MAX);
    int shared = proc_shares_pids(request->connection->peer.first_pid);
    if (shared < 0)
        return error_system(error, shared, "cannot examine the caller");
    if (!shared)
        return error_set(error, ERROR_DENIED,
                         "your pids are not hpcd's, as happens in a container; watch from outside "
                         "it, or watch its cgroup");
    return scope_process(&request->daemon->scheduler.scopes, (pid_t)pid, scope, error);
}

static int find_target(const struct request *request, const json_t *params, struct scope **scope,
                       struct job **job, struct error *error)
{
    struct scopes *scopes = &request->daemon->scheduler.scopes;
    const char *cgroup = json_get_string(params, "cgroup"), *id = json_get_string(params, "job");
    bool has_pid = json_object_get(params, "pid"), system = json_get_bool(params, "system");
    if (has_pid + (cgroup != NULL) + (id != NULL) + system != 1)
        return error_set(error, ERROR_PARAMS,
                         "give one target: \"pid\", \"cgroup\", \"job\" or \"system\":true");
    if (id)
        return find_running_job(request, id, job, error);
    AUTO_BUFFER struct buffer path = {0};
    unsigned kind = has_pid ? ALLOW_PID : cgroup ? ALLOW_CGROUP : ALLOW_SYSTEM;
    int r = policy_check_target(request->daemon->config, &request->user, kind, error);
    if (r == 0 && has_pid)
        r = find_process(request, json_get_u64(params, "pid"), scope, error);
    else if (r == 0 && cgroup)
        r = caller_cgroup(request, cgroup, &path, error)
                ?: scope_cgroup(scopes, buffer_text(&path), scope, error);
    else if (r == 0)
        *scope = scope_of_system(scopes);
    return r ?: policy_check_scope(&request->user, *scope, error);
}

/* The defaults hold nothing that the caller would be refused. */
static const char *default_events(const struct request *request, const struct scope *scope,
                                  const struct job *job)
{
    if (!scope)
        return job ? job->watch->cached_plan->key.text : "";
    bool hardware =
        request->user.admin || request->daemon->config->user_events & 1U << EVENT_HARDWARE;
    if (scope->kind == SCOPE_SYSTEM || (scope->kind == SCOPE_CGROUP && streq(scope->name, "/")))
        return hardware ? DEFAULT_SYSTEM_EVENTS : SYSTEM_SOFTWARE_EVENTS;
    return hardware ? DEFAULT_EVENTS : SOFTWARE_EVENTS;
}

static int read_options(struct start *start, const json_t *params, const struct job *job,
                        struct error *error)
{
    const struct request *request = start->request;
    struct daemon *daemon = request->daemon;
    struct watch_options *options = &start->counting.options;
    start->counting.mode = request->user.admin ? daemon_mode(daemon) : MODE_USER;
    options->interval_ns = DEFAULT_INTERVAL_NS;
    options->samples = json_get_u64(params, "samples");
    options->from_exec = json_get_bool(params, "from_exec");
    start->jobs_choice =
        job && !json_object_get(params, "events") && !json_object_get(params, "mode");
    if (start->jobs_choice)
        start->counting.mode = job->watch->cached_plan->key.mode;
    int r = params_counting(params, default_events(request, start->scope, job),
                            scheduler_online(&daemon->scheduler), &start->counting, error);
    if (r < 0)
        return r;
    if (options->from_exec && !json_object_get(params, "pid"))
        return error_set(error, ERROR_PARAMS, "\"from_exec\" goes with \"pid\" only");
    options->per_thread = json_get_bool(params, "per_thread");
    if (options->per_thread && !json_object_get(params, "pid"))
        return error_set(error, ERROR_PARAMS,
                         "rows by thread are for a process; give a pid, or run a command");
    if (options->per_thread && (options->per_cpu || options->per_socket || options->cpus))
        return error_set(error, ERROR_PARAMS,
                         "rows by thread cover all CPUs; drop per-cpu, per-socket and the list of "
                         "CPUs");
    if ((r = check_thread_quota(start, error)) < 0)
        return r;
    if (options->samples > 0 && options->interval_ns == 0)
        return error_set(error, ERROR_PARAMS,
                         "a number of samples needs an interval; drop it, or give one above 0");

    start->detach = json_get_bool(params, "detach");
    if (json_get_bool(params, "retest") && (!request->user.admin || start->detach))
        return error_set(error, ERROR_DENIED,
                         "\"retest\" is for an admin's self-test, and cannot be detached; drop it");
    if (start->detach && !quota_charge_log(request_quota(request), 0, monotonic_ns()))
        return error_set(error, ERROR_QUOTA,
                         "you have used today's share of the log; write a file of your own with "
                         "-o, or ask for a higher user_max_log_size");
    return start->detach ? logfile_check(&daemon->log, error) : 0;
}

static void request_plan(struct start *start)
{
    struct request *request = start->request;
    struct scheduler *scheduler = &request->daemon->scheduler;
    struct plan_key key = {buffer_text(&start->counting.events), start->counting.mode,
                           watch_plan_reach(request->rpc.params, &start->counting.options),
                           json_get_bool(request->rpc.params, "retest")};
    plan_cache_request(scheduler, &request->user, &key, allowed_events(start), on_plan, start);
}

static void on_stacks(struct stacks *stacks, const struct error *error, void *context)
{
    struct start *start = context;
    start->stacks = stacks;
    if (!error) {
        request_plan(start);
        return;
    }
    request_fail(start->request, error);
    start_free(start);
}

int method_watch_start(struct request *request, const json_t *params, struct error *error)
{
    AUTO_START struct start *start = calloc(1, sizeof(*start));
    start->request = request;
    struct quota *quota = request_quota(request);
    struct job *job = NULL;
    int r = find_target(request, params, &start->scope, &job, error) ?: read_options(start, params, job, error)
                ?: quota_add_watch(quota, start->counting.options.interval_ns, error);
    if (r < 0)
        return r;
    start->quota = quota;
    if (start->counting.options.from_exec)
        tracker_expect_tree((pid_t)start->scope->id, start->scope->birth);
    r = start_stacks(request, start->scope, &start->counting, on_stacks, start, error);
    if (r < 0)
        return r;
    if (r == 0)
        request_plan(start);
    TAKE(start);
    return 0;
}
