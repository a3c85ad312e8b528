/* The timer that drives a watch's stacks, and the work that it gives to workers. */
#include "daemon/base/journal.h"
#include "daemon/base/priority.h"
#include "daemon/base/rank.h"
#include "daemon/stacks/stacks_private.h"
#include "util/json_write.h"

#define DRAIN_PERIOD_NS (20 * NS_PER_MS)
#define BLOCKED_PAUSE_NS (2 * NS_PER_MS)
#define REPORT_PERIOD_NS NS_PER_S
/* Time for every CPU to have written the records that it has stamped. */
#define SETTLING_NS (2 * NS_PER_MS)
/* Stacks stop this much short of a user's share of the loop, which is left for their ticks. */
#define TICK_RESERVE_NS (100 * NS_PER_MS)
#define TASK_CACHE_BYTES_MAX ((size_t)64 << 20)

/* Work for a worker. The stacks may be freed meanwhile. */
struct stacks_work {
    struct task task;
    struct stacks *stacks; /* NULL if they have been */
    void (*run)(struct stacks_work *work);
    void (*done)(struct stacks *stacks, struct stacks_work *work); /* unless they are over */
    struct scheduler *scheduler;
    struct user user;
    uint64_t cost_ns;
    int result;
    struct error error;
    /* To open a sampler. */
    struct active_sampler *active;
    struct stacks_request request;
    /* To scan an unknown task. */
    pid_t pid, tid;
    struct buffer task_scan;
    int64_t rank;
    /* To list a user's tasks in cgroups. */
    struct scope *scopes[STACK_SCOPES_MAX];
    size_t n_scopes;
    struct task_list tasks;
};

static void wake_in(struct stacks *stacks, uint64_t ns)
{
    sd_event_source_set_time(stacks->timer, (monotonic_ns() + ns) / NS_PER_US);
    sd_event_source_set_enabled(stacks->timer, stacks->finished ? SD_EVENT_OFF : SD_EVENT_ONESHOT);
}

static void work_run(struct task *task)
{
    struct stacks_work *work = CONTAINER_OF(task, struct stacks_work, task);
    uint64_t before = thread_cpu_ns();
    work->run(work);
    work->cost_ns = thread_cpu_ns() - before;
}

static void work_done(struct task *task)
{
    struct stacks_work *work = CONTAINER_OF(task, struct stacks_work, task);
    struct stacks *stacks = work->stacks;
    if (stacks) {
        stacks->work = NULL;
        if (stacks->watch)
            stacks->watch->tick_timer.cost_ns += work->cost_ns;
        wake_in(stacks, 0);
        if (!stacks->finished)
            work->done(stacks, work);
    }
    active_sampler_free(work->scheduler, work->active);
    buffer_free(&work->task_scan);
    task_list_free(&work->tasks);
    while (work->n_scopes > 0)
        scope_unref(work->scopes[--work->n_scopes]);
    free(work);
}

/* Takes the work, which has its `run`, its `done` and what they need. */
static void work_send(struct stacks *stacks, struct stacks_work *work)
{
    work->task = (struct task){.run = work_run, .done = work_done};
    work->stacks = stacks;
    work->scheduler = scheduler_of(stacks);
    work->user = stacks->sampling.user;
    stacks->work = work;
    worker_submit_for(work->scheduler->stack_workers[work->user.admin], &work->task,
                      work->user.uid);
}

static void open_run(struct stacks_work *work)
{
    work->result = sampler_open(&work->active->sampler, &work->error);
}

static void open_done(struct stacks *stacks, struct stacks_work *work)
{
    /* The user's other requests may have been served meanwhile. */
    const struct sampler *sampler = &work->active->sampler;
    if (work->result == 0 && (sampler->descriptors > quota_descriptors_left(stacks->quota) ||
                              sampler->memory > quota_memory_left(stacks->quota, STACK_MEMORY)))
        work->result = error_set(&work->error, ERROR_QUOTA,
                                 "your other watches have taken what these stacks need; stop one");
    if (work->result == 0) {
        stacks_install_sampler(stacks, TAKE(work->active));
    } else if (stacks->watch && stacks->absence != LAPSE_NOT_ATTACHED) {
        journal_warning("watch %s has no stacks for now: %s", stacks->watch->stream.identity.watch,
                        work->error.text);
        stacks_encode_absence(stacks);
        stacks->absence = LAPSE_NOT_ATTACHED;
    }
    if (!work->request.opened)
        return;
    if (work->result < 0)
        stacks_free(TAKE(stacks));
    work->request.opened(stacks, stacks ? NULL : &work->error, work->request.context);
}

static void start_opening(struct stacks *stacks, const struct stacks_request *request)
{
    struct stacks_work *work = calloc(1, sizeof(*work));
    work->active = malloc(sizeof(*work->active));
    struct scope **scopes = array_new(request->n_scopes, sizeof(struct scope *));
    for (size_t i = 0; i < request->n_scopes; i++)
        scopes[i] = scope_ref(request->scopes[i]);
    cached_plan_ref(stacks->sampling.cached_plan);
    *work->active = (struct active_sampler){
        .sampler = {
            .sampling = stacks->sampling,
            .scopes = scopes,
            .n_scopes = request->n_scopes,
            .cpus = stacks_cpus(stacks),
            .followed = *scheduler_online(scheduler_of(stacks)),
            .paused = scheduler_of(stacks)->multiplexer.paused,
            .from_exec = request->from_exec,
            .max_descriptors = quota_descriptors_left(stacks->quota),
            /* The rest is for the task cache. */
            .max_memory = quota_memory_left(stacks->quota, STACK_MEMORY) / 2,
        }};
    work->request = *request;
    work->run = open_run;
    work->done = open_done;
    work_send(stacks, work);
}

static void rank_run(struct stacks_work *work)
{
    struct rank_identity identity;
    work->rank =
        rank_identify(work->pid, &work->user, &identity) ? (int64_t)identity.number : RANK_NONE;
}

static void rank_done(struct stacks *stacks, struct stacks_work *work)
{
    /* A user whose task cache does not fit would otherwise keep the worker busy for good. */
    uint64_t now = monotonic_ns();
    quota_charge_tick(stacks->quota, now, now + work->cost_ns);
    struct cached_task *process = task_cache_find(&stacks->task_cache, work->pid);
    if (process)
        process->rank = work->rank;
    stacks->just_scanned = true;
}

static void task_scan_run(struct stacks_work *work)
{
    rank_run(work);
    task_scan_process(&work->task_scan, work->pid, &work->user);
}

/* Whatever was found, the task is not scanned again. */
static void task_scan_done(struct stacks *stacks, struct stacks_work *work)
{
    struct task_cache *cache = &stacks->task_cache;
    task_scan_apply(&work->task_scan, cache);
    task_cache_add(cache, work->pid, work->tid);
    task_cache_find(cache, work->pid)->scanned_in = cache->generation;
    rank_done(stacks, work);
}

static void list_run(struct stacks_work *work)
{
    work->result = task_scan_list(work->scopes, work->n_scopes, &work->user, &work->tasks);
}

static void list_done(struct stacks *stacks, struct stacks_work *work)
{
    if (work->result < 0)
        return;
    task_list_free(&stacks->members);
    stacks->members = work->tasks;
    work->tasks = (struct task_list){0};
    stacks->listed_until_ns = monotonic_ns();
}

/* Once the records up to the listing are in: a task that has joined the cgroup has no events, and
 * one that has left it still has. Tasks that came or went meanwhile prove neither. */
static bool members_differ(const struct stacks *stacks)
{
    const struct task_list *members = &stacks->members;
    for (size_t i = 0; i < members->n; i++)
        if (!task_cache_find(&stacks->task_cache, members->tids[i]))
            return true;
    const struct cached_task *task;
    TAILQ_FOREACH(task, &stacks->task_cache.living, link)
        if (task->has_name && task->born_ns < stacks->listed_from_ns &&
            !task_list_has(members, task->tid) &&
            proc_check(task->tid, &stacks->sampling.user) == TASK_ALLOWED)
            return true;
    return false;
}

/* A job's uncore events bind it to the system too. */
size_t stacks_scopes(const struct watch *watch, struct scope *scopes[STACK_SCOPES_MAX])
{
    size_t n = 0;
    const struct binding *binding;
    LIST_FOREACH(binding, &watch->bindings, link) {
        struct scope *scope = binding->spec.scope;
        bool skip = scope->gone || (watch->outlives_scopes && scope->kind != SCOPE_CGROUP);
        for (size_t i = 0; i < n; i++)
            skip |= scopes[i] == scope;
        if (!skip && n < STACK_SCOPES_MAX)
            scopes[n++] = scope;
    }
    return n;
}

static bool has_scopes(const struct sampler *sampler, struct scope *const *scopes, size_t n)
{
    size_t found = 0;
    for (size_t i = 0; i < n; i++)
        for (size_t j = 0; j < sampler->n_scopes; j++)
            found += scopes[i] == sampler->scopes[j];
    return found == n && n == sampler->n_scopes;
}

/* Keeps the sampler in step with what the watch counts. */
static void reconcile(struct stacks *stacks, uint64_t now, bool drained)
{
    struct scope *scopes[STACK_SCOPES_MAX];
    size_t n = stacks_scopes(stacks->watch, scopes);
    bool report = now >= stacks->report_ns;
    if (report) {
        stacks->report_ns = now + REPORT_PERIOD_NS;
        stacks_encode_stretches(stacks);
    }
    if (stacks->active && stacks->listed_until_ns && stacks->told_ns >= stacks->listed_until_ns) {
        stacks->listed_until_ns = 0;
        stacks->regroup |= members_differ(stacks);
    }
    if (stacks->active && (drained || report) &&
        (stacks->regroup || stacks->cpus_changed ||
         !has_scopes(&stacks->active->sampler, scopes, n))) {
        stacks_retire_sampler(stacks, now);
        stacks->absence = stacks->cpus_changed ? LAPSE_CPU_ADDED : LAPSE_LATE_ATTACH;
        /* The change came at some time since the last look. */
        stacks->absent_ns =
            n > 0 ? now - (stacks->regroup ? REPORT_PERIOD_NS : DRAIN_PERIOD_NS) : 0;
    }
    if (!stacks->active && (report || stacks->absence != LAPSE_NOT_ATTACHED)) {
        if (stacks->absence == LAPSE_NOT_ATTACHED)
            stacks_encode_absence(stacks);
        stacks->regroup = stacks->cpus_changed = false;
        stacks->frozen = (struct cpuset){0};
        start_opening(stacks, &(struct stacks_request){.scopes = scopes, .n_scopes = n});
        return;
    }
    if (!stacks->active || !report || stacks->sampling.user.admin || n == 0 ||
        scopes[0]->kind != SCOPE_CGROUP || stacks->listed_until_ns)
        return;
    struct stacks_work *work = calloc(1, sizeof(*work));
    for (; work->n_scopes < n; work->n_scopes++)
        work->scopes[work->n_scopes] = scope_ref(scopes[work->n_scopes]);
    stacks->listed_from_ns = now;
    work->run = list_run;
    work->done = list_done;
    work_send(stacks, work);
}

static void notice_beginning(struct stacks *stacks)
{
    const struct watch *watch = stacks->watch;
    if (stacks->begun || !watch || !watch->stream.begun)
        return;
    stacks->begun = true;
    stacks->quota = watch->quota;
    stacks->begun_ns = watch->read_ns - MIN(watch->stream.place.span_ns, watch->read_ns);
    stacks->told_ns = MAX(stacks->told_ns, stacks->begun_ns);
    if (stacks->active)
        stacks_encode_shortcomings(stacks);
}

/* Returns how long to wait before the next. */
static uint64_t drain_once(struct stacks *stacks, uint64_t now)
{
    notice_beginning(stacks);
    enum drained drained = DRAINED_ALL;
    pid_t pid = 0, tid = 0;
    if (stacks->active) {
        /* A task that has just been scanned is kept until its sample is sent, however little memory
         * there is. */
        if (!stacks->just_scanned && (stacks->task_cache.bytes > TASK_CACHE_BYTES_MAX ||
                                      quota_memory_left(stacks->quota, STACK_MEMORY) == 0))
            task_cache_clear(&stacks->task_cache);
        drained = drain_slice(stacks, now - SETTLING_NS, &pid, &tid);
        stacks->just_scanned &= drained == DRAINED_BLOCKED;
        stacks_recharge(stacks);
    }
    if (!stacks->work && stacks_are_live(stacks))
        reconcile(stacks, now, drained == DRAINED_ALL);
    bool scans = drained == DRAINED_UNKNOWN_TASK;
    if ((scans || drained == DRAINED_UNKNOWN_RANK) && !stacks->work) {
        struct stacks_work *work = calloc(1, sizeof(*work));
        work->pid = pid;
        work->tid = tid;
        work->run = scans ? task_scan_run : rank_run;
        work->done = scans ? task_scan_done : rank_done;
        work_send(stacks, work);
    }
    return drained == DRAINED_SLICE     ? 0
           : drained == DRAINED_BLOCKED ? BLOCKED_PAUSE_NS
                                        : DRAIN_PERIOD_NS;
}

/* While a user is over their share, the kernel fills the rings, and then counts what it drops. */
static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *data)
{
    struct stacks *stacks = data;
    uint64_t now = monotonic_ns(), before = thread_cpu_ns();
    bool may = quota_may_tick(stacks->quota, now - MIN(TICK_RESERVE_NS, now));
    wake_in(stacks, may ? drain_once(stacks, now) : DRAIN_PERIOD_NS);
    uint64_t cost = thread_cpu_ns() - before;
    quota_charge_tick(stacks->quota, now, now + cost);
    if (!stacks->watch)
        return 0;
    stacks->watch->tick_timer.cost_ns += cost;
    if (stacks_are_live(stacks))
        watch_check_log(stacks->watch);
    return 0;
}

/* A task's events outlast their CPU's absence. The others stay frozen when it returns. */
static void on_cpus_changed(struct cpu_observer *observer, int offline)
{
    struct stacks *stacks = CONTAINER_OF(observer, struct stacks, cpu_observer);
    const struct active_sampler *active = stacks->active
                                              ?: stacks->work ? stacks->work->active
                                                              : NULL;
    struct cpuset added = stacks_cpus(stacks);
    if (!active)
        return;
    if (offline >= 0 && !active->sampler.on_tasks)
        cpuset_add(&stacks->frozen, offline);
    struct cpuset working = active->sampler.cpus;
    cpuset_subtract(&working, &stacks->frozen);
    cpuset_subtract(&added, &working);
    stacks->cpus_changed |= cpuset_count(&added) > 0;
}

int stacks_new(struct watches *watches, const struct sampling *sampling, const struct cpuset *cpus,
               struct stacks **result, struct error *error)
{
    struct scheduler *scheduler = watches->scheduler;
    struct stacks *stacks = malloc(sizeof(*stacks));
    *stacks = (struct stacks){
        .watches = watches, .sampling = *sampling, .cpu_observer.changed = on_cpus_changed};
    cached_plan_ref(sampling->cached_plan);
    task_cache_init(&stacks->task_cache);
    cpuset_assign(&stacks->cpus, cpus);
    const struct event_list *list = sampling_events(sampling);
    for (size_t e = 0; e < list->n; e++) {
        AUTO_BUFFER struct buffer key = {0};
        json_write_text(&key, "event", list->events[e].name);
        json_write_key(&key, "period");
        stacks->keys[e] = strdup(buffer_text(&key));
    }
    bool admin = sampling->user.admin;
    int priority = admin ? PRIORITY_ADMIN : PRIORITY_USER;
    int r = 0;
    if (!scheduler->stack_workers[admin])
        r = worker_new(scheduler->scopes.loop, "hpcd-stacks", priority,
                       &scheduler->stack_workers[admin]);
    r = r ?: scheduler_observe_cpus(scheduler, &stacks->cpu_observer);
    if (r == 0)
        r = sd_event_add_time(scheduler->scopes.loop, &stacks->timer, CLOCK_MONOTONIC, 0, 200,
                              on_timer, stacks);
    if (r < 0) {
        stacks_free(stacks);
        return error_system(error, r, "cannot set up for stacks");
    }
    /* Among the users' requests, so that a flood of samples keeps nobody waiting. */
    sd_event_source_set_priority(stacks->timer, PRIORITY_USER);
    *result = stacks;
    return 0;
}

int stacks_open(struct watches *watches, const struct stacks_request *request, struct error *error)
{
    struct stacks *stacks;
    int r = stacks_new(watches, request->sampling, request->cpus, &stacks, error);
    if (r < 0)
        return r;
    stacks->quota = request->quota;
    start_opening(stacks, request);
    return 0;
}

void stacks_attach(struct stacks *stacks, struct watch *watch)
{
    stacks->watch = watch;
    attachment_set(watch, &attachment_stacks, stacks);
}

void stacks_finish(struct watch *watch)
{
    struct stacks *stacks = stacks_of(watch);
    notice_beginning(stacks);
    if (stacks->finished)
        return;
    uint64_t before = thread_cpu_ns();
    stacks_encode_absence(stacks);
    stacks_retire_sampler(stacks, MAX(stacks->watch->read_ns, stacks->told_ns));
    stacks->finished = true;
    sd_event_source_set_enabled(stacks->timer, SD_EVENT_OFF);
    uint64_t cost = thread_cpu_ns() - before, now = monotonic_ns();
    stacks->watch->tick_timer.cost_ns += cost;
    quota_charge_tick(stacks->quota, now, now + cost);
    watch_touch(stacks->watch);
}

void stacks_free(struct stacks *stacks)
{
    if (!stacks)
        return;
    if (stacks->work)
        stacks->work->stacks = NULL;
    active_sampler_free(scheduler_of(stacks), TAKE(stacks->active));
    task_cache_clear(&stacks->task_cache);
    stacks_recharge(stacks);
    scheduler_unobserve_cpus(scheduler_of(stacks), &stacks->cpu_observer);
    sd_event_source_disable_unref(stacks->timer);
    for (size_t e = 0; e < STACK_EVENTS_MAX; e++)
        free(stacks->keys[e]);
    cached_plan_unref(stacks->sampling.cached_plan);
    task_list_free(&stacks->members);
    free(stacks->cpus);
    free(stacks);
}
