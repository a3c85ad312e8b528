/* A sampler's time in use: what it is charged, its turns on the counters, and the gaps in it. */
#include "daemon/stacks/state.h"

void stacks_recharge(struct stacks *stacks)
{
    const struct sampler *sampler = stacks->rig ? &stacks->rig->sampler : NULL;
    size_t descriptors = sampler ? sampler->descriptors : 0;
    size_t memory = (sampler ? sampler->memory : 0) + stacks->roster.bytes;
    account_change_descriptors(stacks->account, stacks->charged_descriptors, descriptors);
    account_change_stack_memory(stacks->account, stacks->charged_memory, memory);
    scheduler_of(stacks)->n_descriptors += descriptors - stacks->charged_descriptors;
    stacks->charged_descriptors = descriptors;
    stacks->charged_memory = memory;
}

static void rig_close(struct task *task)
{
    sampler_close(&CONTAINER_OF(task, struct rig, closing)->sampler);
}

static void rig_closed(struct task *task)
{
    struct rig *rig = CONTAINER_OF(task, struct rig, closing);
    for (size_t i = 0; i < rig->sampler.n_scopes; i++)
        scope_unref(rig->sampler.scopes[i]);
    free(rig->sampler.scopes);
    recipe_unref(rig->sampler.sampling.recipe);
    free(rig);
}

void rig_free(struct scheduler *scheduler, struct rig *rig)
{
    if (!rig)
        return;
    /* Until the worker gets to them, they must not run beside those that take their place. */
    for (size_t i = 0; !rig->sampler.on_tasks && i < rig->sampler.n_lanes; i++)
        lane_switch(&rig->sampler.lanes[i], false);
    while (rig->n_guests > 0)
        rota_dismiss(&scheduler->rota, &rig->guests[--rig->n_guests]);
    rig->closing = (struct task){.run = rig_close, .done = rig_closed};
    worker_submit(scheduler->closer, &rig->closing);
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
    struct rig *rig = guest->owner;
    struct sampler *sampler = &rig->sampler;
    struct lane *lane =
        bsearch(&cpu, sampler->lanes, sampler->n_lanes, sizeof(*lane), compare_lane);
    if (!lane || lane->on == on)
        return;
    lane_switch(lane, on);
    /* The loop may be in the middle of a tick, so the gaps wait for the next review. */
    struct stacks *stacks = rig->stacks;
    if (cpuset_has(on ? &stacks->paused.cpus : &scheduler_of(stacks)->rota.paused, cpu))
        extend(&stacks->paused, cpu);
    else if (!on)
        extend(&stacks->sliced, cpu);
}

/* Called again after each review, for those that go on. */
static void note_pauses(struct stacks *stacks)
{
    const struct cpuset *paused = &scheduler_of(stacks)->rota.paused;
    for (size_t g = 0; stacks->rig && g < stacks->rig->n_guests; g++)
        CPUSET_FOREACH(cpu, paused)
            if (cpuset_has(&stacks->rig->guests[g].cpus, cpu))
                extend(&stacks->paused, cpu);
}

void rig_tell_stretches(struct stacks *stacks)
{
    note_pauses(stacks);
    tell_stretch(stacks, LAPSE_THROTTLED, &stacks->dropped);
    tell_stretch(stacks, LAPSE_PAUSED, &stacks->paused);
    tell_stretch(stacks, LAPSE_SLICED, &stacks->sliced);
    note_pauses(stacks);
}

void rig_tell_absence(struct stacks *stacks)
{
    if (stacks->absent_ns == 0 || !stacks_are_live(stacks))
        return;
    struct cpuset cpus = stacks_cpus(stacks);
    uint64_t now = monotonic_ns();
    stacks->told_ns = stacks->rig ? stacks->told_ns : now;
    tell_gap(stacks, stacks->absence, &cpus, now - MIN(stacks->absent_ns, now), -1);
    stacks->absent_ns = stacks->rig ? 0 : now;
}

void rig_tell_shortcomings(struct stacks *stacks)
{
    struct sampler *sampler = &stacks->rig->sampler;
    if (sampler->raced)
        tell_gap(stacks, LAPSE_ATTACH_RACE, &sampler->cpus, 0, -1);
    if (sampler->denied)
        tell_gap(stacks, LAPSE_NOT_PERMITTED, &sampler->cpus, 0, -1);
    if (sampler->narrowed)
        tell_gap(stacks, LAPSE_UNFOLLOWED, &sampler->cpus, 0, -1);
}

void rig_install(struct stacks *stacks, struct rig *rig)
{
    struct scheduler *scheduler = scheduler_of(stacks);
    struct sampler *sampler = &rig->sampler;
    const struct plan *plan = &sampler->sampling.recipe->plan;
    stacks->rig = rig;
    rig->stacks = stacks;
    roster_clear(&stacks->roster);
    survey_apply(&sampler->survey, &stacks->roster);
    survey_free(&sampler->survey);
    for (const struct part *part = plan->parts; part < plan->parts + plan->n_parts; part++) {
        if (!part_has(part, GROUP_CORE) || sampler->n_lanes == 0)
            continue;
        const struct core *core = &scheduler->recipes.machine.cores[part->core];
        struct guest *guest = &rig->guests[rig->n_guests++];
        *guest = (struct guest){.turn = on_turn,
                                .owner = rig,
                                .core = core,
                                .demand = sampling_demand(&stacks->sampling, part, core),
                                .on_tasks = sampler->on_tasks,
                                .cpus = sampler->cpus};
        if (part->cpus)
            cpuset_intersect(&guest->cpus, part->cpus);
        rota_admit(&scheduler->rota, guest);
    }
    note_pauses(stacks);
    stacks_recharge(stacks);
    rig_tell_absence(stacks);
    rig_tell_shortcomings(stacks);
}

void rig_retire(struct stacks *stacks, uint64_t until_ns)
{
    if (!stacks->rig)
        return;
    drain_last(stacks, until_ns);
    rig_tell_stretches(stacks);
    rig_free(scheduler_of(stacks), TAKE(stacks->rig));
    stacks->paused = (struct stretch){0};
    stacks->listed_until_ns = 0;
    roster_clear(&stacks->roster);
    stacks_recharge(stacks);
}
