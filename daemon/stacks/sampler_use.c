/* A sampler's time in use: what it is charged, its turns on the counters, and the gaps in it. */
#include "daemon/stacks/stacks_private.h"

void stacks_recharge(struct stacks *stacks)
{
    const struct sampler *sampler = stacks->sampler_use ? &stacks->sampler_use->sampler : NULL;
    size_t descriptors = sampler ? sampler->descriptors : 0;
    size_t memory = (sampler ? sampler->memory : 0) + stacks->task_cache.bytes;
    quota_change_descriptors(stacks->quota, stacks->charged_descriptors, descriptors);
    quota_change_stack_memory(stacks->quota, stacks->charged_memory, memory);
    scheduler_of(stacks)->n_descriptors += descriptors - stacks->charged_descriptors;
    stacks->charged_descriptors = descriptors;
    stacks->charged_memory = memory;
}

static void sampler_use_close(struct task *task)
{
    sampler_close(&CONTAINER_OF(task, struct sampler_use, closing)->sampler);
}

static void sampler_use_closed(struct task *task)
{
    struct sampler_use *sampler_use = CONTAINER_OF(task, struct sampler_use, closing);
    for (size_t i = 0; i < sampler_use->sampler.n_scopes; i++)
        scope_unref(sampler_use->sampler.scopes[i]);
    free(sampler_use->sampler.scopes);
    cached_plan_unref(sampler_use->sampler.sampling.cached_plan);
    free(sampler_use);
}

void sampler_use_free(struct scheduler *scheduler, struct sampler_use *sampler_use)
{
    if (!sampler_use)
        return;
    /* Until the worker gets to them, they must not run beside those that take their place. */
    for (size_t i = 0; !sampler_use->sampler.on_tasks && i < sampler_use->sampler.n_lanes; i++)
        lane_switch(&sampler_use->sampler.lanes[i], false);
    while (sampler_use->n_guests > 0)
        multiplexer_dismiss(&scheduler->multiplexer, &sampler_use->guests[--sampler_use->n_guests]);
    sampler_use->closing = (struct task){.run = sampler_use_close, .done = sampler_use_closed};
    worker_submit(scheduler->closer, &sampler_use->closing);
}

struct cpuset stacks_cpus(const struct stacks *stacks)
{
    struct cpuset cpus = *scheduler_online(scheduler_of(stacks));
    if (stacks->cpus)
        cpuset_intersect(&cpus, stacks->cpus);
    return cpus;
}

static int compare_lane(const void *cpu, const void *lane)
{
    return *(const int *)cpu - ((const struct lane *)lane)->cpu;
}

static void extend(struct stretch *stretch, int cpu)
{
    stretch->until_ns = monotonic_ns();
    stretch->since_ns = stretch->since_ns ?: stretch->until_ns;
    cpuset_add(&stretch->cpus, cpu);
}

static void on_turn(struct guest *guest, int cpu, bool on)
{
    struct sampler_use *sampler_use = guest->owner;
    struct sampler *sampler = &sampler_use->sampler;
    struct lane *lane =
        bsearch(&cpu, sampler->lanes, sampler->n_lanes, sizeof(*lane), compare_lane);
    if (!lane || lane->on == on)
        return;
    lane_switch(lane, on);
    /* The loop may be in the middle of a tick, so the gaps wait for the next review. */
    struct stacks *stacks = sampler_use->stacks;
    if (cpuset_has(on ? &stacks->paused.cpus : &scheduler_of(stacks)->multiplexer.paused, cpu))
        extend(&stacks->paused, cpu);
    else if (!on)
        extend(&stacks->sliced, cpu);
}

/* Called again after each review, for those that go on. */
static void note_pauses(struct stacks *stacks)
{
    const struct cpuset *paused = &scheduler_of(stacks)->multiplexer.paused;
    for (size_t g = 0; stacks->sampler_use && g < stacks->sampler_use->n_guests; g++)
        CPUSET_FOREACH(cpu, paused)
            if (cpuset_has(&stacks->sampler_use->guests[g].cpus, cpu))
                extend(&stacks->paused, cpu);
}

void sampler_use_encode_stretches(struct stacks *stacks)
{
    note_pauses(stacks);
    encode_stretch(stacks, LAPSE_THROTTLED, &stacks->dropped);
    encode_stretch(stacks, LAPSE_PAUSED, &stacks->paused);
    encode_stretch(stacks, LAPSE_SLICED, &stacks->sliced);
    note_pauses(stacks);
}

void sampler_use_encode_absence(struct stacks *stacks)
{
    if (stacks->absent_ns == 0 || !stacks_are_live(stacks))
        return;
    struct cpuset cpus = stacks_cpus(stacks);
    uint64_t now = monotonic_ns();
    stacks->told_ns = stacks->sampler_use ? stacks->told_ns : now;
    encode_gap(stacks, stacks->absence, &cpus, now - MIN(stacks->absent_ns, now), -1);
    stacks->absent_ns = stacks->sampler_use ? 0 : now;
}

void sampler_use_encode_shortcomings(struct stacks *stacks)
{
    struct sampler *sampler = &stacks->sampler_use->sampler;
    if (sampler->raced)
        encode_gap(stacks, LAPSE_ATTACH_RACE, &sampler->cpus, 0, -1);
    if (sampler->denied)
        encode_gap(stacks, LAPSE_NOT_PERMITTED, &sampler->cpus, 0, -1);
    if (sampler->narrowed)
        encode_gap(stacks, LAPSE_UNFOLLOWED, &sampler->cpus, 0, -1);
}

void sampler_use_install(struct stacks *stacks, struct sampler_use *sampler_use)
{
    struct scheduler *scheduler = scheduler_of(stacks);
    struct sampler *sampler = &sampler_use->sampler;
    const struct plan *plan = &sampler->sampling.cached_plan->plan;
    stacks->sampler_use = sampler_use;
    sampler_use->stacks = stacks;
    task_cache_clear(&stacks->task_cache);
    task_scan_apply(&sampler->task_scan, &stacks->task_cache);
    task_scan_free(&sampler->task_scan);
    for (const struct part *part = plan->parts; part < plan->parts + plan->n_parts; part++) {
        if (!part_has(part, GROUP_CORE) || sampler->n_lanes == 0)
            continue;
        const struct core *core = &scheduler->plan_cache.machine.cores[part->core];
        struct guest *guest = &sampler_use->guests[sampler_use->n_guests++];
        *guest = (struct guest){.mux_state = on_turn,
                                .owner = sampler_use,
                                .core = core,
                                .demand = sampling_demand(&stacks->sampling, part, core),
                                .on_tasks = sampler->on_tasks,
                                .cpus = sampler->cpus};
        if (part->cpus)
            cpuset_intersect(&guest->cpus, part->cpus);
        multiplexer_admit(&scheduler->multiplexer, guest);
    }
    note_pauses(stacks);
    stacks_recharge(stacks);
    sampler_use_encode_absence(stacks);
    sampler_use_encode_shortcomings(stacks);
}

void sampler_use_retire(struct stacks *stacks, uint64_t until_ns)
{
    if (!stacks->sampler_use)
        return;
    drain_last(stacks, until_ns);
    sampler_use_encode_stretches(stacks);
    sampler_use_free(scheduler_of(stacks), TAKE(stacks->sampler_use));
    stacks->paused = (struct stretch){0};
    stacks->listed_until_ns = 0;
    task_cache_clear(&stacks->task_cache);
    stacks_recharge(stacks);
}
