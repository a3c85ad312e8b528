/* The scopes that a watch counts: one, or for a job any number over time. */
#include "daemon/base/cgroup_files.h"
#include "daemon/watch/watch.h"
#include "util/clock.h"

json_t *watch_target(const struct scope *scope)
{
    if (scope->kind == SCOPE_PROCESS)
        return json_pack("{s:o}", "pid", json_u64(scope->id));
    if (scope->kind == SCOPE_CGROUP)
        return json_pack("{s:o}", "cgroup", json_text(scope->name));
    return json_pack("{s:b}", "system", true);
}

enum reach watch_reach(const json_t *target)
{
    return json_object_get(target, "pid")      ? REACH_PROCESS
           : json_object_get(target, "cgroup") ? REACH_CGROUP
           : json_object_get(target, "job")    ? REACH_JOB
                                               : REACH_SYSTEM;
}

enum reach watch_plan_reach(const json_t *target, const struct watch_options *options)
{
    return options->per_thread ? REACH_CGROUP : watch_reach(target);
}

/* A job's cgroups have the parts on CPUs, and the system has its parts on boxes. */
#define FOREACH_PART_OF(part, watch, scope)                                                        \
    for (const struct part *(part) = (watch)->cached_plan->plan.parts;                             \
         (part) < (watch)->cached_plan->plan.parts + (watch)->cached_plan->plan.n_parts; (part)++) \
        if (!(watch)->outlives_scopes || part_is_uncore(part) == ((scope)->kind == SCOPE_SYSTEM))

static struct binding *find_binding(const struct watch *watch, const struct scope *scope,
                                    const struct part *part)
{
    struct binding *binding;
    LIST_FOREACH(binding, &watch->bindings, link)
        if (binding->spec.scope == scope && binding->spec.part == part)
            break;
    return binding;
}

bool watch_is_bound(const struct watch *watch, const struct scope *scope)
{
    FOREACH_PART_OF(part, watch, scope) {
        const struct binding *binding = find_binding(watch, scope, part);
        if (!binding || !binding->started || binding->failed)
            return false;
    }
    return true;
}

static void unbind(struct binding *binding)
{
    LIST_REMOVE(binding, link);
    binding_free(binding);
}

void watch_unbind_all(struct watch *watch)
{
    struct binding *binding;
    LIST_FOREACH_SAFE(binding, &watch->bindings, link) {
        accumulator_confine(&watch->accumulator, &binding->spec, &(struct cpuset){0});
        unbind(binding);
    }
    watch_recharge(watch);
}

/* Attachments get ready once the counters are open, and a new watch waits for that too. */
static bool is_settled(struct watch *watch)
{
    const struct binding *binding;
    LIST_FOREACH(binding, &watch->bindings, link)
        if (!binding->attached && !binding->failed)
            return false;
    if (watch->engine_ref.pending || watch->settling.starting)
        return false;
    return LIST_EMPTY(&watch->bindings) || watch->settling.failure || attachments_are_ready(watch);
}

void watch_check_settled(struct watch *watch)
{
    if (!is_settled(watch) || !watch->settling.awaited)
        return;
    AUTO_FREE struct error *failure = TAKE(watch->settling.failure);
    watch->settling.awaited = false;
    watch->hooks->bound(watch, failure);
}

void watch_settle(struct watch *watch)
{
    watch->settling.awaited = true;
    watch_check_settled(watch);
}

static void note_failure(struct watch *watch, const struct error *error)
{
    watch->accumulator.flaws |= FLAW_NOT_ATTACHED;
    if (!watch->settling.failure)
        watch->settling.failure = memcpy(malloc(sizeof(*error)), error, sizeof(*error));
    if (watch->hooks && watch->hooks->failed)
        watch->hooks->failed(watch, error);
}

static void note_bindings(struct watch *watch)
{
    watch->short_by = 0;
    const struct binding *binding;
    LIST_FOREACH(binding, &watch->bindings, link) {
        if (binding->failed)
            watch->short_by |= FLAW_NOT_ATTACHED;
        else if (!binding->attached && !binding->resumed && !part_is_uncore(binding->spec.part))
            watch->short_by |= FLAW_LATE_ATTACH;
    }
    watch->accumulator.idles = watch->outlives_scopes && !watch_lacks_counters(watch);
    watch_touch(watch);
}

/* This undoes the charge for any claim that is pending. */
static void bindings_changed(struct watch *watch)
{
    note_bindings(watch);
    watch_recharge(watch);
}

void watch_retry(struct watch *watch)
{
    struct binding *binding;
    LIST_FOREACH_SAFE(binding, &watch->bindings, link)
        if (binding->attached && binding->by_cpu)
            binding_confine(binding, binding->wanted, false);
    bindings_changed(watch);
}

unsigned watch_uncounted(const struct watch *watch)
{
    unsigned flaws = watch->short_by & FLAW_NOT_ATTACHED;
    const struct binding *binding;
    LIST_FOREACH(binding, &watch->bindings, link)
        if ((binding->claim.pending || !binding->started) && !binding->resumed && !binding->idle &&
            !part_is_uncore(binding->spec.part))
            flaws |= binding->attached ? FLAW_CPU_ADDED : FLAW_LATE_ATTACH;
    return flaws;
}

/* A watch that has not begun is checked as a whole when it does. */
static int on_admit(struct binding *binding, size_t descriptors, struct error *error)
{
    struct watch *watch = binding->owner;
    if (!watch->stream.begun)
        return 0;
    size_t left = quota_descriptors_left(watch->quota);
    if (descriptors > left)
        return quota_explain_descriptors(descriptors, left, error);
    binding->spec.max_descriptors = left;
    quota_change_descriptors(watch->quota, 0, descriptors);
    watch->charged += descriptors;
    return 0;
}

/* A cgroup that joins a running watch may have run before its counters were on. */
static void check_late(struct watch *watch, const struct binding *binding,
                       const struct cursor *cursor)
{
    /* Each part would say the same. */
    const struct cursor *other;
    LIST_FOREACH(other, &watch->accumulator.cursors, link)
        if (other->source->scope == binding->spec.scope && other->part != cursor->part &&
            watch->accumulator.flaws & FLAW_LATE_ATTACH)
            return;
    uint64_t cpu_ns = cursor->source->prior_cpu_ns;
    bool late = cursor->source->prior_activity;
    if (!binding->fresh)
        late = cgroup_read_cpu(binding->spec.scope->fd, &cpu_ns) < 0 || cpu_ns > 0 || late;
    if (!late)
        return;
    watch->missed_cpu_ns += cpu_ns - MIN(binding->known_cpu_ns, cpu_ns);
    if (!binding->resumed)
        watch_gap(watch, FLAW_LATE_ATTACH, 0,
                  json_pack("{s:o}", "missed_cpu_ns", json_u64(cpu_ns)));
}

/* The watch may have gone when this returns. */
static void end_or_settle(struct watch *watch, const struct error *failure)
{
    if (failure && !watch->settling.awaited && !watch->settling.starting && watch->stream.begun &&
        !watch->outlives_scopes)
        watch_end(watch, flaw_name(FLAW_NOT_ATTACHED));
    else
        watch_check_settled(watch);
}

static void on_attached(struct binding *binding, struct cursor *cursor, const struct error *error)
{
    struct watch *watch = binding->owner;
    if (cursor) {
        /* The first to use a source pays for its opening. */
        watch->tick_timer.cost_ns += cursor->source->opening_cost_ns;
        cursor->source->opening_cost_ns = 0;
    }
    if (cursor && watch->stream.begun && binding->spec.scope->kind == SCOPE_CGROUP)
        check_late(watch, binding, cursor);
    /* A job's cgroup that came and went while it was being opened has been counted all the same. */
    if (error && !(cursor && watch->outlives_scopes))
        note_failure(watch, error);
    if (error && binding->spec.scope->gone)
        unbind(binding);
    bindings_changed(watch);
    end_or_settle(watch, error);
}

static void on_missed(struct binding *binding, const struct cpuset *cpus, uint64_t since_ns,
                      enum flaw flaw, const struct error *error)
{
    struct watch *watch = binding->owner;
    if (error)
        note_failure(watch, error);
    bindings_changed(watch);
    if (watch->stream.begun && cpus && !part_is_uncore(binding->spec.part))
        watch_gap(watch, flaw, monotonic_ns() - since_ns,
                  json_pack("{s:o}", "cpus", json_cpuset(cpus)));
}

static void on_scope_ended(struct binding *binding)
{
    struct watch *watch = binding->owner;
    if (!watch->stream.begun && (!watch->outlives_scopes || !binding->started)) {
        struct error error;
        scope_explain_gone(binding->spec.scope, &error);
        on_attached(binding, NULL, &error);
        return;
    }
    if (!watch->outlives_scopes) {
        watch_end_soon(watch, binding->spec.scope->kind == SCOPE_PROCESS ? "exited" : "removed");
        return;
    }
    /* It came and went while the counter set was loading. */
    if (!binding->started && !binding->resumed)
        watch_gap(watch, FLAW_NOT_ATTACHED, 0, json_object());
    /* Open counters would keep the dead cgroup's memory from the kernel. */
    uint64_t read_ns;
    accumulator_collect(&watch->accumulator, watch->watches->scheduler->round, &read_ns);
    unbind(binding);
    bindings_changed(watch);
}

static void on_child_ended(struct binding *binding)
{
    struct watch *watch = binding->owner;
    uint64_t read_ns;
    if (!watch->accumulator.steps || !watch->stream.begun)
        return;
    accumulator_collect(&watch->accumulator, watch->watches->scheduler->round, &read_ns);
    accumulator_collect_steps(&watch->accumulator);
    watch_touch(watch);
}

static void finish_starting(struct watch *watch)
{
    watch->settling.starting = false;
    end_or_settle(watch, watch->settling.failure);
}

static void on_engine_ref(struct engine_ref *engine_ref)
{
    struct watch *watch = CONTAINER_OF(engine_ref, struct watch, engine_ref);
    watch->tick_timer.cost_ns += engine_ref->cost_ns;
    watch->settling.starting = true;
    struct binding *binding;
    LIST_FOREACH_SAFE(binding, &watch->bindings, link)
        if (binding->engine_ref && !binding->started)
            binding_start(binding);
    watch_touch(watch);
    finish_starting(watch);
}

void watch_engine_ref(struct watch *watch)
{
    watch->engine_ref.ready = on_engine_ref;
    engine_ref_take(&watch->watches->scheduler->engine, &watch->engine_ref, watch->cached_plan,
                    &watch->user);
}

/* Finds it, or makes one that has not been started. NULL after a failure. */
static struct binding *binding_for(struct watch *watch, struct scope *scope,
                                   const struct part *part)
{
    struct binding *binding = find_binding(watch, scope, part);
    if (binding)
        return binding;
    static const struct binding_hooks hooks = {on_admit, on_attached, on_missed, on_scope_ended,
                                               on_child_ended};
    /* A cgroup that is too deep for an accounting program needs no counter set, and its watch must
     * not claim one. */
    if (scope->kind == SCOPE_CGROUP && !watch->outlives_scopes &&
        scope_depth(scope) > ENGINE_DEPTH_MAX)
        watch->engine_ref.taken = true;
    if (scope->kind == SCOPE_CGROUP)
        watch_engine_ref(watch);
    const struct watch_options *options = &watch->options;
    struct binding model = {
        .hooks = &hooks,
        .owner = watch,
        .scheduler = watch->watches->scheduler,
        .accumulator = &watch->accumulator,
        .spec.scope = scope,
        .spec.cached_plan = watch->cached_plan,
        .spec.part = part,
        .spec.interval_ns = options->interval_ns,
        .spec.user = watch->user,
        .spec.from_exec = options->from_exec && !watch->stream.begun,
        .spec.by_switch = options->per_thread,
        .spec.max_descriptors = quota_descriptors_left(watch->quota),
        .engine_ref = scope->kind == SCOPE_CGROUP ? &watch->engine_ref : NULL,
        .by_cpu = scope->kind != SCOPE_PROCESS || watch->accumulator.by_cpu || options->cpus,
        .wanted = options->cpus,
    };
    struct cpuset sockets;
    if (options->cpus && part_is_uncore(part)) {
        sockets = topology_sockets(&model.scheduler->topology, options->cpus);
        model.wanted = &sockets;
    }
    struct error error;
    if (binding_new(&model, &binding, &error) < 0) {
        note_failure(watch, &error);
        return NULL;
    }
    LIST_INSERT_HEAD(&watch->bindings, binding, link);
    attachments_offer(watch);
    return binding;
}

void watch_expect(struct watch *watch, struct scope *scope, bool resumed, uint64_t known_cpu_ns)
{
    FOREACH_PART_OF(part, watch, scope) {
        struct binding *binding = binding_for(watch, scope, part);
        if (binding && resumed) {
            binding->resumed = true;
            binding->known_cpu_ns = known_cpu_ns;
        }
    }
}

void watch_bind(struct watch *watch, struct scope *scope)
{
    watch->settling.starting = true;
    FOREACH_PART_OF(part, watch, scope) {
        struct binding *binding = binding_for(watch, scope, part);
        if (binding)
            binding_start(binding);
    }
    finish_starting(watch);
}

void watch_confine(struct watch *watch, struct scope *scope, const struct cpuset *cpus, bool idle)
{
    struct cpuset wanted = cpus ? *cpus : (struct cpuset){0};
    if (!cpus)
        memset(&wanted, 0xff, sizeof(wanted));
    if (watch->options.cpus)
        cpuset_intersect(&wanted, watch->options.cpus);
    watch->settling.starting = true;
    FOREACH_PART_OF(part, watch, scope) {
        struct binding *binding = binding_for(watch, scope, part);
        if (binding)
            binding_confine(binding, cpus || watch->options.cpus ? &wanted : NULL, idle);
    }
    watch->settling.starting = false;
    note_bindings(watch);
}

/* A sample at each change keeps the stretch that was the job's apart from the one that was not. */
static void set_shared(struct watch *watch, bool shared)
{
    struct accumulator *accumulator = &watch->accumulator;
    if (shared == accumulator->shared)
        return;
    bool worth_keeping = accumulator->shared;
    for (size_t i = 0; i < accumulator->n_slots; i++)
        worth_keeping |= accumulator->slots[i].row.box != NULL;
    if (worth_keeping && watch->state == WATCH_RUNNING)
        watch_flush(watch);
    accumulator->shared = shared;
    accumulator->flaws |= FLAW_SHARED_SOCKET;
    for (size_t e = 0; e < accumulator->plan->list.n; e++)
        accumulator->totals[e].holes += accumulator->plan->list.events[e].kind == EVENT_UNCORE;
}

void watch_set_sockets(struct watch *watch, const struct cpuset *sockets)
{
    AUTO_SCOPE struct scope *system = scope_of_system(&watch->watches->scheduler->scopes);
    set_shared(watch, !sockets);
    watch_touch(watch);
    FOREACH_PART_OF(part, watch, system) {
        struct binding *binding = binding_for(watch, system, part);
        if (binding)
            binding_confine(binding, sockets ?: &(struct cpuset){0}, true);
    }
}
