/* A sampler's time in use: what it is charged, its share of the counters, and the gaps in it. */
#include "daemon/stacks/stacks_private.h"

void stacks_recharge(struct stacks *stacks)
{
    const struct sampler *sampler = stacks->active ? &stacks->active->sampler : NULL;
    size_t descriptors = sampler ? sampler->descriptors : 0;
    size_t memory = (sampler ? sampler->memory : 0) + stacks->task_cache.bytes;
    quota_change_descriptors(stacks->quota, stacks->charged_descriptors, descriptors);
    quota_change_memory(stacks->quota, STACK_MEMORY, stacks->charged_memory, memory);
    scheduler_of(stacks)->n_descriptors += descriptors - stacks->charged_descriptors;
    stacks->charged_descriptors = descriptors;
    stacks->charged_memory = memory;
}

static void active_sampler_close(struct task *task)
{
    sampler_close(&CONTAINER_OF(task, struct active_sampler, closing)->sampler);
}

static void active_sampler_closed(struct task *task)
{
    struct active_sampler *active = CONTAINER_OF(task, struct active_sampler, closing);
    for (size_t i = 0; i < active->sampler.n_scopes; i++)
        scope_unref(active->sampler.scopes[i]);
    free(active->sampler.scopes);
    cached_plan_unref(active->sampler.sampling.cached_plan);
    free(active);
}

void active_sampler_free(struct scheduler *scheduler, struct active_sampler *active)
{
    if (!active)
        return;
    /* Until the worker gets to them, they must not run beside those that take their place. */
    for (size_t i = 0; !active->sampler.on_tasks && i < active->sampler.n_percpus; i++)
        sampler_cpu_switch(&active->sampler.percpus[i], false);
    while (active->n_sampling_groups > 0)
        multiplexer_dismiss(&scheduler->multiplexer,
                            &active->sampling_groups[--active->n_sampling_groups]);
    active->closing = (struct task){.run = active_sampler_close, .done = active_sampler_closed};
    worker_submit(scheduler->closer, &active->closing);
}

struct cpuset stacks_cpus(const struct stacks *stacks)
{
    struct cpuset cpus = *scheduler_online(scheduler_of(stacks));
    if (stacks->cpus)
        cpuset_intersect(&cpus, stacks->cpus);
    return cpus;
}

static int compare_cpu(const void *cpu, const void *percpu)
{
    return *(const int *)cpu - ((const struct sampler_cpu *)percpu)->cpu;
}

static void extend(struct stretch *stretch, int cpu)
{
    stretch->until_ns = monotonic_ns();
    stretch->since_ns = stretch->since_ns ?: stretch->until_ns;
    cpuset_add(&stretch->cpus, cpu);
}

static const struct cpuset *paused_for(struct stacks *stacks, const struct sampling_group *group)
{
    return multiplexer_paused_for(&scheduler_of(stacks)->multiplexer, group);
}

static void on_switched(struct sampling_group *sampling_group, int cpu, bool on)
{
    struct active_sampler *active = sampling_group->owner;
    struct sampler *sampler = &active->sampler;
    struct sampler_cpu *percpu =
        bsearch(&cpu, sampler->percpus, sampler->n_percpus, sizeof(*percpu), compare_cpu);
    if (!percpu || percpu->on == on)
        return;
    sampler_cpu_switch(percpu, on);
    /* The loop may be in the middle of a tick, so the gaps wait for the next report. */
    struct stacks *stacks = active->stacks;
    if (cpuset_has(on ? &stacks->paused.cpus : paused_for(stacks, sampling_group), cpu))
        extend(&stacks->paused, cpu);
    else if (!on)
        extend(&stacks->sliced, cpu);
}

/* Called again after each report, for those that go on. */
static void note_pauses(struct stacks *stacks)
{
    for (size_t g = 0; stacks->active && g < stacks->active->n_sampling_groups; g++)
        CPUSET_FOREACH(cpu, paused_for(stacks, &stacks->active->sampling_groups[g]))
            if (cpuset_has(&stacks->active->sampling_groups[g].cpus, cpu))
                extend(&stacks->paused, cpu);
}

void stacks_encode_stretches(struct stacks *stacks)
{
    note_pauses(stacks);
    encode_stretch(stacks, LAPSE_THROTTLED, &stacks->dropped);
    encode_stretch(stacks, LAPSE_PAUSED, &stacks->paused);
    encode_stretch(stacks, LAPSE_SLICED, &stacks->sliced);
    note_pauses(stacks);
}

void stacks_encode_absence(struct stacks *stacks)
{
    if (stacks->absent_ns == 0 || !stacks_are_live(stacks))
        return;
    struct cpuset cpus = stacks_cpus(stacks);
    uint64_t now = monotonic_ns();
    stacks->told_ns = stacks->active ? stacks->told_ns : now;
    encode_gap(stacks, stacks->absence, &cpus, now - MIN(stacks->absent_ns, now), -1);
    stacks->absent_ns = stacks->active ? 0 : now;
}

void stacks_encode_shortcomings(struct stacks *stacks)
{
    struct sampler *sampler = &stacks->active->sampler;
    if (sampler->raced)
        encode_gap(stacks, LAPSE_ATTACH_RACE, &sampler->cpus, 0, -1);
    if (sampler->denied)
        encode_gap(stacks, LAPSE_NOT_PERMITTED, &sampler->cpus, 0, -1);
    if (sampler->narrowed)
        encode_gap(stacks, LAPSE_UNFOLLOWED, &sampler->cpus, 0, -1);
}

void stacks_install_sampler(struct stacks *stacks, struct active_sampler *active)
{
    struct scheduler *scheduler = scheduler_of(stacks);
    struct sampler *sampler = &active->sampler;
    const struct plan *plan = &sampler->sampling.cached_plan->plan;
    stacks->active = active;
    active->stacks = stacks;
    if (!stacks->watch) {
        stacks->sampling = sampler->sampling;
        stacks->sampling.rate_is_open = false;
    }
    task_cache_clear(&stacks->task_cache);
    task_scan_apply(&sampler->task_scan, &stacks->task_cache);
    buffer_free(&sampler->task_scan);
    for (const struct part *part = plan->parts; part < plan->parts + plan->n_parts; part++) {
        if (!part_has(part, GROUP_CORE) || sampler->n_percpus == 0)
            continue;
        const struct core *core = &scheduler->plan_cache.machine.cores[part->core];
        struct sampling_group *sampling_group =
            &active->sampling_groups[active->n_sampling_groups++];
        *sampling_group =
            (struct sampling_group){.switched = on_switched,
                                    .owner = active,
                                    .core = core,
                                    .demand = sampling_demand(&stacks->sampling, part, core),
                                    .on_tasks = sampler->on_tasks,
                                    .cpus = sampler->cpus};
        if (part->cpus)
            cpuset_intersect(&sampling_group->cpus, part->cpus);
        multiplexer_admit(&scheduler->multiplexer, sampling_group);
    }
    note_pauses(stacks);
    stacks_recharge(stacks);
    stacks_encode_absence(stacks);
    stacks_encode_shortcomings(stacks);
}

void stacks_retire_sampler(struct stacks *stacks, uint64_t until_ns)
{
    if (!stacks->active)
        return;
    drain_last(stacks, until_ns);
    stacks_encode_stretches(stacks);
    active_sampler_free(scheduler_of(stacks), TAKE(stacks->active));
    stacks->paused = (struct stretch){0};
    stacks->listed_until_ns = 0;
    task_cache_clear(&stacks->task_cache);
    stacks_recharge(stacks);
}
