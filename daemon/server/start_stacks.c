#include "daemon/server/start_stacks.h"

#include "daemon/server/methods.h"
#include "daemon/stacks/sampler.h"
#include "record/stack_copy.h"

/* Not a round number, lest it keep step with a program's timers. */
#define DEFAULT_RATE 997
/* The kernel gives a clock no shorter period. */
#define CLOCK_PERIOD_MIN_NS (NS_PER_S / STACK_RATE_MAX)

struct stacks_start {
    struct request *request;
    struct scope *scope;
    const struct counting *counting;
    struct sampling sampling;
    stacks_callback *callback;
    void *context;
};

static int check_event(const struct stacks_start *start, const struct event *event,
                       struct error *error)
{
    const struct sampling *sampling = &start->sampling;
    const struct config *config = start->request->daemon->config;
    bool clock = event->mode_rule == MODE_IGNORED;
    struct event sampled = *event;
    sampled.code.mode = sampling_mode(sampling, event);
    sampled.mode_rule = clock ? MODE_OBEYED : event->mode_rule;
    int r = event_permission_check(policy_events(config, &sampling->user), &sampled, error);
    if (r < 0)
        return r;
    if (event->kind == EVENT_UNCORE || event->kind == EVENT_OTHER)
        return error_set(error, ERROR_EVENT,
                         "'%s' can be counted but not sampled; take stacks on cycles or cpu-clock",
                         event->name);
    if (event->unavailable)
        return error_set(error, ERROR_UNAVAILABLE,
                         "cannot take stacks on '%s': %s; cpu-clock works on any machine",
                         event->name, event->unavailable);
    if (clock && sampling->period && sampling->period < CLOCK_PERIOD_MIN_NS)
        return error_set(error, ERROR_PARAMS,
                         "the period of '%s' is in nanoseconds, and must be at least %ju",
                         event->name, (uintmax_t)CLOCK_PERIOD_MIN_NS);
    /* Each overflow is an interrupt, whether its sample is wanted or not. */
    uint64_t least = sampling->user.admin ? 0 : NS_PER_S / config->quotas.stack_rate;
    if ((clock || event->kind == EVENT_HARDWARE) && sampling->period && sampling->period < least)
        return error_set(error, ERROR_QUOTA,
                         "your shortest period for '%s' is %ju; use that or a rate, or ask for a "
                         "higher user_max_stack_rate",
                         event->name, (uintmax_t)least);
    return 0;
}

/* They are on together or not at all. */
static int check_counters(const struct stacks_start *start, struct error *error)
{
    const struct scheduler *scheduler = &start->request->daemon->scheduler;
    const struct plan *plan = &start->sampling.cached_plan->plan;
    bool on_tasks =
        !start->sampling.user.admin || (start->scope && start->scope->kind == SCOPE_PROCESS);
    for (const struct part *part = plan->parts; part < plan->parts + plan->n_parts; part++) {
        if (!part_has(part, GROUP_CORE))
            continue;
        const struct core *core = &scheduler->plan_cache.machine.cores[part->core];
        struct budget budget = scheduler->multiplexer.budget;
        unsigned limit = on_tasks ? core_task_limit(core, budget) : core_budget(core, budget);
        struct demand demand = sampling_demand(&start->sampling, part, core);
        unsigned cost = demand_cost(core, demand);
        if (cost > limit)
            return error_set(error, ERROR_UNAVAILABLE,
                             "these stacks need %u hardware counters, and counter_budget allows "
                             "them %u; sample fewer events",
                             cost, limit);
        if (!demand_fits(core, demand, limit))
            return error_set(error, ERROR_UNAVAILABLE,
                             "these stacks' events fit only certain hardware counters, and need "
                             "more of those than counter_budget allows; sample fewer events");
    }
    return 0;
}

static int open_stacks(struct stacks_start *start, struct error *error)
{
    struct request *request = start->request;
    const struct event_list *list = sampling_events(&start->sampling);
    if (list->n > STACK_EVENTS_MAX)
        return error_set(error, ERROR_PARAMS, "stacks can be taken on at most %d events at a time",
                         STACK_EVENTS_MAX);
    int r = daemon_check_running(request->daemon, error);
    for (size_t e = 0; r == 0 && e < list->n; e++)
        r = check_event(start, &list->events[e], error);
    struct job *job = NULL;
    r = r ?: check_counters(start, error);
    if (r == 0 && !start->scope)
        r = find_running_job(request, json_get_text(request->rpc.params, "job"), &job, error);
    if (r < 0)
        return r;

    struct scope *scopes[STACK_SCOPES_MAX] = {start->scope};
    struct stacks_request wanted = {
        .sampling = &start->sampling,
        .quota = request_quota(request),
        .scopes = scopes,
        .n_scopes = job ? stacks_scopes(job->watch, scopes) : 1,
        .cpus = start->counting->options.cpus,
        .from_exec = start->counting->options.from_exec,
        .opened = start->callback,
        .context = start->context,
    };
    return stacks_open(&request->daemon->watches, &wanted, error);
}

static void on_plan(struct cached_plan *cached_plan, const struct error *error, void *context)
{
    AUTO_FREE struct stacks_start *start = context;
    struct error own;
    start->sampling.cached_plan = cached_plan;
    if (error) {
        own = *error;
        if (error->kind == ERROR_UNAVAILABLE)
            error_prefix(&own, "no stacks (cpu-clock works on any machine)");
    }
    if (error || open_stacks(start, &own) < 0)
        start->callback(NULL, &own, start->context);
}

static int read_sampling(const struct request *request, const struct scope *scope,
                         struct sampling *sampling, struct error *error)
{
    const json_t *params = request->rpc.params;
    uint64_t most =
        request->user.admin ? STACK_RATE_MAX : request->daemon->config->quotas.stack_rate;
    bool has_rate = json_object_get(params, "stack_rate");
    bool has_period = json_object_get(params, "stack_period");
    *sampling = (struct sampling){
        .rate = json_get_u64(params, "stack_rate"),
        .period = json_get_u64(params, "stack_period"),
        .user = request->user,
        .copy_size = json_get_bool(params, "stack_copies") ? STACK_COPY_MAX : 0,
        .rate_is_open = !has_rate && !has_period,
    };
    if (sampling->copy_size > 0 && json_get_bool(params, "detach"))
        return error_set(error, ERROR_PARAMS,
                         "copies of the stack are never logged; leave out stack_copies or detach");
    if (has_rate && has_period)
        return error_set(error, ERROR_PARAMS, "give stacks a rate or a period, not both");
    if (has_rate && (sampling->rate == 0 || sampling->rate > STACK_RATE_MAX))
        return error_set(error, ERROR_PARAMS,
                         "the rate of stacks must be between 1 and %d a second", STACK_RATE_MAX);
    if (has_period && sampling->period == 0)
        return error_set(error, ERROR_PARAMS, "the period of stacks must be above 0");
    if (most == 0)
        return error_set(error, ERROR_DENIED,
                         "only admins may take stacks here; ask an administrator, who can change "
                         "user_max_stack_rate in hpcd.conf");
    if (!request->user.admin && scope && scope->kind == SCOPE_SYSTEM)
        return error_set(error, ERROR_DENIED,
                         "only admins may take stacks of the system, which would show other "
                         "people's work; watch a pid, cgroup or job of your own");
    if (sampling->rate > most)
        return error_set(error, ERROR_QUOTA,
                         "you may take %ju stacks a second; use that, or ask for a higher "
                         "user_max_stack_rate",
                         (uintmax_t)most);
    if (sampling->rate_is_open)
        sampling->rate = MIN(DEFAULT_RATE, most);
    return 0;
}

int start_stacks(struct request *request, struct scope *scope, const struct counting *counting,
                 stacks_callback *callback, void *context, struct error *error)
{
    const json_t *params = request->rpc.params;
    struct scheduler *scheduler = &request->daemon->scheduler;
    struct plan_key key = {json_get_string(params, "stacks"), counting->mode, watch_reach(params),
                           false};
    if (!key.text &&
        (json_object_get(params, "stack_rate") || json_object_get(params, "stack_period")))
        return error_set(error, ERROR_PARAMS,
                         "a rate or period needs an event to take stacks on, such as cpu-clock");
    if (!key.text)
        return 0;
    /* A job's owner gets the modes that the admin chose for its counts, and for nothing else. */
    if (!request->user.admin && !json_object_get(params, "mode"))
        key.mode = MODE_USER;

    AUTO_FREE struct stacks_start *start = malloc(sizeof(*start));
    *start = (struct stacks_start){request, scope, counting, {0}, callback, context};
    int r = read_sampling(request, scope, &start->sampling, error);
    if (r < 0)
        return r;
    plan_cache_request(scheduler, &request->user, &key,
                       policy_events(request->daemon->config, &request->user), on_plan,
                       TAKE(start));
    return 1;
}
