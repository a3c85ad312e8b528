/* The scopes that a watch counts: one, or for a job any number over time. */
#include "daemon/source/usage.h"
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

struct binding *watch_binding(const struct watch *watch, const struct scope *scope)
{
    struct binding *binding;
    LIST_FOREACH(binding, &watch->bindings, link)
        if (binding->spec.scope == scope)
            break;
    return binding;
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
        ledger_confine(&watch->ledger, binding->spec.scope, &(struct cpuset){0});
        unbind(binding);
    }
    watch_recharge(watch);
}

static void report_if_settled(struct watch *watch)
{
    const struct binding *binding;
    LIST_FOREACH(binding, &watch->bindings, link)
        if (!binding->attached && !binding->failed)
            return;
    AUTO_FREE struct error *failure = TAKE(watch->failure);
    watch->settling = false;
    watch->hooks->bound(watch, failure);
}

void watch_settle(struct watch *watch)
{
    watch->settling = true;
    report_if_settled(watch);
}

static void note_failure(struct watch *watch, const struct error *error)
{
    watch->ledger.flaws |= FLAW_NOT_ATTACHED;
    if (!watch->failure && (watch->failure = malloc(sizeof(*error))))
        *watch->failure = *error;
    if (watch->hooks && watch->hooks->failed)
        watch->hooks->failed(watch, error);
}

static void bindings_changed(struct watch *watch)
{
    watch->lame = false;
    const struct binding *binding;
    LIST_FOREACH(binding, &watch->bindings, link)
        watch->lame |= binding->failed;
    watch->ledger.idles = watch->outlives_scopes && !watch->lame;
    watch_recharge(watch);
    watch_touch(watch);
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
    unsigned flaws = watch->lame ? FLAW_NOT_ATTACHED : 0;
    const struct binding *binding;
    LIST_FOREACH(binding, &watch->bindings, link)
        if (binding->claim.pending && !binding->resumed && !binding->idle)
            flaws |= binding->attached ? FLAW_CPU_ADDED : FLAW_LATE_ATTACH;
    return flaws;
}

/* A watch that has not begun is checked as a whole when it does. */
static int on_admit(struct binding *binding, size_t descriptors, struct error *error)
{
    struct watch *watch = binding->owner;
    if (!watch->stream.begun)
        return 0;
    size_t left = account_descriptors_left(watch->account);
    if (descriptors > left)
        return account_explain_descriptors(descriptors, left, error);
    binding->spec.max_descriptors = left;
    account_change_descriptors(watch->account, 0, descriptors);
    watch->charged += descriptors;
    return 0;
}

/* A cgroup that joins a running watch may have run before its counters were on. */
static void check_late(struct watch *watch, const struct binding *binding, const struct tap *tap)
{
    struct usage usage = {.cpu_ns = tap->source->prior_cpu_ns};
    bool late = tap->source->prior_activity;
    if (!binding->fresh)
        late = usage_read_cpu(binding->spec.scope->fd, &usage) < 0 || usage.cpu_ns > 0;
    if (!late)
        return;
    watch->missed_cpu_ns += usage.cpu_ns - MIN(binding->known_cpu_ns, usage.cpu_ns);
    if (!binding->resumed)
        watch_gap(watch, FLAW_LATE_ATTACH, 0,
                  json_pack("{s:o}", "missed_cpu_ns", json_u64(usage.cpu_ns)));
}

static void on_attached(struct binding *binding, struct tap *tap, const struct error *error)
{
    struct watch *watch = binding->owner;
    if (tap) {
        /* The first to use a source pays for its opening. */
        watch->ticket.cost_ns += tap->source->opening_cost_ns;
        tap->source->opening_cost_ns = 0;
    }
    if (tap && watch->stream.begun && binding->spec.scope->kind == SCOPE_CGROUP)
        check_late(watch, binding, tap);
    /* A job's cgroup that came and went while it was being opened has been counted all the same. */
    if (error && !(tap && watch->outlives_scopes))
        note_failure(watch, error);
    if (error && binding->spec.scope->gone)
        unbind(binding);
    bindings_changed(watch);
    if (watch->settling)
        report_if_settled(watch);
    else if (error && watch->stream.begun && !watch->outlives_scopes)
        watch_end(watch, flaw_name(FLAW_NOT_ATTACHED));
}

static void on_missed(struct binding *binding, const struct cpuset *cpus, uint64_t since_ns,
                      const struct error *error)
{
    struct watch *watch = binding->owner;
    if (error)
        note_failure(watch, error);
    bindings_changed(watch);
    if (watch->stream.begun && cpus)
        watch_gap(watch, FLAW_CPU_ADDED, monotonic_ns() - since_ns,
                  json_pack("{s:o}", "cpus", json_cpuset(cpus)));
}

static void on_scope_ended(struct binding *binding)
{
    struct watch *watch = binding->owner;
    if (!watch->outlives_scopes) {
        watch_end(watch, binding->spec.scope->kind == SCOPE_PROCESS ? "exited" : "removed");
        return;
    }
    /* Open counters would keep the dead cgroup's memory from the kernel. */
    uint64_t read_ns;
    ledger_collect(&watch->ledger, watch->watches->scheduler->round, &read_ns);
    unbind(binding);
    bindings_changed(watch);
}

struct binding *watch_new_binding(struct watch *watch, struct scope *scope)
{
    static const struct binding_hooks hooks = {on_admit, on_attached, on_missed, on_scope_ended};
    const struct watch_options *options = &watch->options;
    struct binding model = {
        .hooks = &hooks,
        .owner = watch,
        .scheduler = watch->watches->scheduler,
        .ledger = &watch->ledger,
        .spec.scope = scope,
        .spec.recipe = watch->recipe,
        .spec.user = watch->user,
        .spec.from_exec = options->from_exec && !watch->stream.begun,
        .spec.max_descriptors = account_descriptors_left(watch->account),
        .by_cpu = scope->kind != SCOPE_PROCESS || options->per_cpu || options->cpus,
        .wanted = options->cpus,
    };
    struct binding *binding;
    struct error error;
    if (binding_new(&model, &binding, &error) < 0) {
        note_failure(watch, &error);
        return NULL;
    }
    LIST_INSERT_HEAD(&watch->bindings, binding, link);
    return binding;
}

void watch_bind(struct watch *watch, struct scope *scope)
{
    struct binding *binding = watch_new_binding(watch, scope);
    if (binding)
        binding_start(binding);
}

void watch_confine(struct watch *watch, struct scope *scope, const struct cpuset *cpus, bool idle)
{
    struct cpuset wanted = cpus ? *cpus : (struct cpuset){0};
    if (!cpus)
        memset(&wanted, 0xff, sizeof(wanted));
    if (watch->options.cpus)
        cpuset_intersect(&wanted, watch->options.cpus);
    struct binding *binding = watch_binding(watch, scope) ?: watch_new_binding(watch, scope);
    if (!binding)
        return;
    watch_touch(watch);
    binding_confine(binding, cpus || watch->options.cpus ? &wanted : NULL, idle);
}
