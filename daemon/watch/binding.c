#include "daemon/watch/binding.h"

#include "daemon/watch/steps.h"
#include "util/clock.h"

static void reconcile(struct binding *binding);

/* The scope's cursor on `source`, or on any if that is NULL. */
static struct cursor *find_cursor(const struct binding *binding, const struct source *source)
{
    struct cursor *cursor;
    LIST_FOREACH(cursor, &binding->accumulator->cursors, link)
        if (source ? cursor->source == source : cursor_is_for(cursor, &binding->spec))
            break;
    return cursor;
}

static int attach(struct binding *binding, struct source *source, const struct cpuset *cpus,
                  bool fresh, struct cursor **cursor)
{
    int r = accumulator_attach(binding->accumulator, binding->spec.part, source, cpus, cursor);
    if (r == 0 && !fresh &&
        accumulator_skip(binding->accumulator, cursor, binding->scheduler->round) < 0)
        binding->accumulator->flaws |= FLAW_UNREADABLE;
    /* Children that have gone already are about to lose their cells. */
    if (r == 0 && fresh && source->ops->read_child && binding->accumulator->steps) {
        source_refresh(source, binding->scheduler->round);
        steps_collect(binding->accumulator->steps, binding->accumulator, *cursor, false);
    }
    return r;
}

static void on_settled(struct claim *claim, struct source *source, bool fresh,
                       const struct error *error)
{
    struct binding *binding = CONTAINER_OF(claim, struct binding, claim);
    AUTO_FREE struct cpuset *cpus = TAKE(binding->claimed);
    struct cursor *cursor = NULL;
    struct error own;
    if (source && attach(binding, source, cpus, fresh, &cursor) < 0) {
        error_set(&own, ERROR_FAILED, "the counters that the last daemon left are damaged");
        error = &own;
    }

    binding->failed = error != NULL;
    /* The wanted CPUs may have changed meanwhile. One that gave no row is offline again. */
    bool recheck =
        !error && cpus && source && !source->sparse && source->n_rows >= cpuset_count(cpus);
    if (binding->attached) {
        bool harmless = binding->idle && !error && source && !(fresh && source->was_running);
        binding->idle = false;
        binding->hooks->missed(binding, harmless ? NULL : cpus, binding->claimed_ns, FLAW_CPU_ADDED,
                               error);
        if (binding->spec.scope->gone)
            binding->hooks->ended(binding);
        else if (recheck)
            reconcile(binding);
        return;
    }
    if (!error && binding->spec.scope->gone) {
        scope_explain_gone(binding->spec.scope, &own);
        error = &own;
    }
    binding->attached = !error;
    binding->fresh = fresh;
    if (recheck && !error) {
        binding->idle = fresh && !source->prior_activity;
        reconcile(binding);
        cursor = find_cursor(binding, source);
    }
    binding->hooks->attached(binding, cursor, error);
}

static struct cpuset wanted_online(const struct binding *binding)
{
    const struct part *part = binding->spec.part;
    struct cpuset cpus = scheduler_part_cpus(binding->scheduler, part);
    if (part_is_uncore(part))
        cpus = topology_sockets(&binding->scheduler->topology, &cpus);
    if (binding->wanted)
        cpuset_intersect(&cpus, binding->wanted);
    return cpus;
}

static struct cpuset uncounted(const struct binding *binding)
{
    struct cpuset cpus = wanted_online(binding);
    accumulator_drop_counted(binding->accumulator, &binding->spec, &cpus);
    return cpus;
}

/* NULL if the kernel's own counters are to be used. */
static struct counter_set *counter_set_of(const struct binding *binding)
{
    return binding->engine_ref && scope_depth(binding->spec.scope) <= ENGINE_DEPTH_MAX
               ? binding->engine_ref
                     ->counter_sets[binding->spec.part - binding->accumulator->plan->parts]
               : NULL;
}

static void claim(struct binding *binding, const struct cpuset *cpus)
{
    struct error error;
    const struct part *part = binding->spec.part;
    size_t descriptors = (cpus ? cpuset_count(cpus) : 1) * part->n_counters * MAX(part->boxes.n, 1);
    binding->claimed_ns = monotonic_ns();
    cpuset_assign(&binding->claimed, cpus);
    int r = binding->hooks->admit(binding, descriptors, &error);
    struct source_spec spec = binding->spec;
    spec.cpus = cpus;
    spec.from_exec &= !binding->attached;
    binding->failed |= r < 0;
    if (r == 0)
        scheduler_claim(binding->scheduler, &spec, &binding->claim);
    else if (binding->attached)
        binding->hooks->missed(binding, cpus, binding->claimed_ns, FLAW_CPU_ADDED, &error);
    else
        binding->hooks->attached(binding, NULL, &error);
}

/* Gives up the CPUs that are no longer wanted, and claims those that are not counted yet. */
static void reconcile(struct binding *binding)
{
    if (binding->claim.pending || !binding->attached || binding->spec.scope->gone)
        return;
    if (counter_set_of(binding)) {
        struct cpuset cpus = wanted_online(binding);
        accumulator_add_slots(binding->accumulator, &cpus);
        binding->failed = !binding->scheduler->engine.ops->retry(counter_set_of(binding));
        return;
    }
    if (binding->wanted &&
        accumulator_exceeds(binding->accumulator, &binding->spec, binding->wanted)) {
        uint64_t read_ns;
        accumulator_collect(binding->accumulator, binding->scheduler->round, &read_ns);
        accumulator_confine(binding->accumulator, &binding->spec, binding->wanted);
    }
    struct cpuset cpus = uncounted(binding);
    if (cpuset_count(&cpus) > 0)
        claim(binding, &cpus);
    else
        binding->idle = binding->failed = false;
}

static void on_cpus_changed(struct cpu_observer *observer, int offline)
{
    struct binding *binding = CONTAINER_OF(observer, struct binding, cpu_observer);
    /* A box's counters move to another CPU of its socket, for as long as there is one. */
    if (offline >= 0 && part_is_uncore(binding->spec.part)) {
        const struct topology *topology = &binding->scheduler->topology;
        struct cpuset left = topology_sockets(topology, scheduler_online(binding->scheduler));
        offline =
            cpuset_has(&left, topology->socket_of[offline]) ? -1 : topology->socket_of[offline];
    }
    /* A task's counters live with the task, and survive their CPU's absence. */
    struct cursor *cursor;
    LIST_FOREACH(cursor, &binding->accumulator->cursors, link)
        if (offline >= 0 && cursor_is_for(cursor, &binding->spec) &&
            source_is_on_cpus(cursor->source) && cursor->source->ops->end_cpu)
            cursor->source->ops->end_cpu(cursor->source, offline);
    binding->idle = false;
    reconcile(binding);
}

static void on_accounted(struct cpu_observer *observer, const struct counter_set *counter_set,
                         const struct cpuset *cpus, uint64_t since_ns, enum flaw flaw,
                         const struct error *error)
{
    struct binding *binding = CONTAINER_OF(observer, struct binding, cpu_observer);
    struct cpuset mine = wanted_online(binding);
    cpuset_intersect(&mine, cpus);
    if (!binding->attached || counter_set_of(binding) != counter_set || cpuset_count(&mine) == 0)
        return;
    binding->failed = error != NULL;
    binding->hooks->missed(binding, &mine, since_ns, flaw, error);
}

static void on_child_ended(struct scope_observer *observer)
{
    struct binding *binding = CONTAINER_OF(observer, struct binding, scope_observer);
    if (binding->attached && counter_set_of(binding))
        binding->hooks->child_ended(binding);
}

/* A pending claim may hold counts, so it is waited for. */
static void on_scope_ended(struct scope_observer *observer)
{
    struct binding *binding = CONTAINER_OF(observer, struct binding, scope_observer);
    if (!binding->claim.pending)
        binding->hooks->ended(binding);
}

int binding_new(const struct binding *model, struct binding **result, struct error *error)
{
    struct binding *binding = malloc(sizeof(*binding));
    *binding = *model;
    scope_ref(binding->spec.scope);
    binding->claim.settled = on_settled;
    binding->scope_observer.ended = on_scope_ended;
    binding->scope_observer.child_ended = on_child_ended;
    binding->cpu_observer.changed = on_cpus_changed;
    binding->cpu_observer.accounted = on_accounted;

    binding->wanted = NULL;
    cpuset_assign(&binding->wanted, model->wanted);
    int r =
        binding->by_cpu ? scheduler_observe_cpus(binding->scheduler, &binding->cpu_observer) : 0;
    if (r < 0) {
        binding_free(binding);
        return error_system(error, r, "cannot follow CPU hotplug");
    }
    *result = binding;
    return 0;
}

void binding_start(struct binding *binding)
{
    if (!binding->scope_observer.observing)
        scope_observe(binding->spec.scope, &binding->scope_observer);
    if (binding->engine_ref && binding->engine_ref->pending)
        return;
    binding->started = true;
    /* Cursors that survived a restart are there already. */
    if (find_cursor(binding, NULL)) {
        binding->attached = true;
        if (binding->by_cpu)
            reconcile(binding);
        return;
    }
    struct cpuset cpus = uncounted(binding);
    if (counter_set_of(binding)) {
        bool whole;
        struct source *source = binding->scheduler->engine.ops->open(
            counter_set_of(binding), binding->spec.scope, binding->accumulator->since_ns, &whole);
        cpuset_assign(&binding->claimed, &cpus);
        on_settled(&binding->claim, source, whole, NULL);
        return;
    }
    /* The target may have no use for one part of several. */
    if (binding->by_cpu && cpuset_count(&cpus) == 0 && binding->accumulator->plan->n_parts > 1) {
        binding->attached = true;
        binding->hooks->attached(binding, NULL, NULL);
        return;
    }
    claim(binding, binding->by_cpu ? &cpus : NULL);
}

void binding_confine(struct binding *binding, const struct cpuset *cpus, bool idle)
{
    cpuset_assign(&binding->wanted, cpus);
    binding->idle = idle && binding->attached && !binding->claim.pending;
    if (binding->attached)
        reconcile(binding);
    else if (!binding->claim.pending)
        binding_start(binding);
}

void binding_free(struct binding *binding)
{
    claim_cancel(&binding->claim);
    scope_unobserve(&binding->scope_observer);
    scheduler_unobserve_cpus(binding->scheduler, &binding->cpu_observer);
    scope_unref(binding->spec.scope);
    free(binding->claimed);
    free(binding->wanted);
    free(binding);
}
