#include "daemon/source/multiplexer.h"

#include <sched.h>

#include "daemon/base/priority.h"
#include "daemon/source/scheduler.h"
#include "util/clock.h"

/* Slices are as short as the kernel's own where that is cheap. They grow until changing them takes
 * a hundredth of the loop's time, or a tenth if a short interval needs that. */
#define SLICE_NS (4 * NS_PER_MS)
#define SLICE_MIN_NS NS_PER_MS
#define KERNEL_SLICE_MAX_NS (10 * NS_PER_MS)
#define LEVELS_MAX 1024
/* Switching a group can be a call to its CPU, so a wide node changes slices over several turns. */
#define SWITCHES_A_TURN 128
#define BETWEEN_TURNS_NS (50 * NS_PER_US)

static bool is_wanted(const struct source *source, size_t group)
{
    return source->pinned || source->takers[group] > 0;
}

static const struct core *core_of(const struct multiplexer *mux, const struct source *source)
{
    return &mux->machine->cores[source->part->core];
}

/* Its groups follow it from CPU to CPU, so they are off only if all that it may use are paused. */
static bool is_process_paused(const struct multiplexer *mux, const struct scope *scope)
{
    struct cpuset allowed = {0};
    if (sched_getaffinity((pid_t)scope->id, sizeof(allowed), (cpu_set_t *)&allowed) < 0)
        allowed = *mux->online;
    cpuset_intersect(&allowed, mux->online);
    cpuset_subtract(&allowed, &mux->paused);
    return cpuset_count(&allowed) == 0;
}

/* The CPUs or sockets on which the source must be off. Rows that follow tasks go by CPU 0. */
static struct cpuset paused_for(const struct multiplexer *mux, const struct source *source)
{
    struct cpuset paused = {0};
    if (source_is_wide(source))
        return mux->yielded;
    if (cpuset_next(&mux->paused, -1) < 0)
        return paused;
    if (source->follows_tasks) {
        if (is_process_paused(mux, source->scope))
            cpuset_add(&paused, 0);
    } else if (!part_is_uncore(source->part)) {
        paused = mux->paused;
    } else if (!skip_prefix(source->part->boxes.items->name, "power")) { /* it takes no counter */
        struct cpuset rest = *mux->online;
        cpuset_subtract(&rest, &mux->paused);
        rest = topology_sockets(mux->topology, &rest);
        paused = topology_sockets(mux->topology, &mux->paused);
        cpuset_subtract(&paused, &rest);
    }
    return paused;
}

/* Switches every group of the source that is in no phase. */
static void switch_unplaced(const struct multiplexer *mux, struct source *source)
{
    const struct part *part = source->part;
    struct cpuset paused = paused_for(mux, source);
    for (size_t row = 0; row < source->n_rows; row++) {
        bool off = source->rows[row].paused = cpuset_has(&paused, MAX(source->rows[row].cpu, 0));
        for (size_t g = 0; !source->rows[row].ended && g < part->n_groups; g++) {
            if (part->groups[g].kind != GROUP_CORE && part->groups[g].kind != GROUP_BOX)
                continue;
            bool on = !off && is_wanted(source, g);
            if (!on)
                source->ops->switch_group(source, row, g, false, false);
            else if (!source_is_wide(source))
                source->ops->switch_group(source, row, g, true, true);
            source_mux_state(source, row, g)->rotation_ns =
                on && !source_is_wide(source) ? part->n_groups * KERNEL_SLICE_MAX_NS : 0;
        }
    }
}

static void add_placements(const struct multiplexer *mux, struct source *source,
                           struct placement model, struct buffer *places)
{
    const struct part *part = source->part;
    for (size_t g = 0; !cpuset_has(&mux->paused, model.cpu) && g < part->n_groups; g++) {
        const struct part_group *group = &part->groups[g];
        if (group->kind != GROUP_CORE || !is_wanted(source, g))
            continue;
        model.demand = demand_of(core_of(mux, source), &part->counters[group->first], group->n);
        model.order = places->size;
        model.source = source;
        model.group = g;
        buffer_add(places, &model, sizeof(model));
    }
}

/* Where its groups are on a CPU. Those of a process that is counted by switch always are. */
static const struct scope *reach_of(const struct source *source)
{
    static const struct scope everywhere = {.kind = SCOPE_SYSTEM};
    return source->scope->kind == SCOPE_CGROUP ? source->scope : &everywhere;
}

static const char *path_of(const struct scope *scope)
{
    return scope->kind == SCOPE_SYSTEM ? "" : scope->name;
}

static bool is_above(const struct scope *outer, const struct scope *inner)
{
    const char *path = path_of(outer), *rest = skip_prefix(path_of(inner), path);
    return rest && (*rest == '/' || (*rest && streq(path, "/")));
}

/* So that each scope is followed by those below it. */
static int compare_sources(const void *a, const void *b)
{
    const struct source *x = *(struct source *const *)a, *y = *(struct source *const *)b;
    const char *p = path_of(reach_of(x)), *q = path_of(reach_of(y));
    for (; *p && *p == *q; p++)
        q++;
    int order = (*p == '/' ? 1 : (unsigned char)*p * 2) - (*q == '/' ? 1 : (unsigned char)*q * 2);
    return order ?: (x->scope->id > y->scope->id) - (x->scope->id < y->scope->id)
                        ?: strcmp(x->name.text, y->name.text);
}

static int compare_placements(const void *a, const void *b)
{
    const struct placement *x = a, *y = b;
    return x->cpu - y->cpu ?: (int)x->level - (int)y->level
                                  ?: (x->order > y->order) - (x->order < y->order);
}

static void place_sources(const struct multiplexer *mux, struct source **sources, size_t n,
                          struct buffer *places)
{
    const struct scope *chain[LEVELS_MAX];
    size_t depth = 0;
    struct placement model = {0};
    qsort(sources, n, sizeof(struct source *), compare_sources);
    for (size_t i = 0; i < n; i++) {
        struct source *source = sources[i];
        if (i == 0 || reach_of(source) != reach_of(sources[i - 1])) {
            while (depth > 0 && !is_above(chain[depth - 1], reach_of(source)))
                depth--;
            model = (struct placement){.level = (unsigned)depth, .scope = i};
            if (depth < LEVELS_MAX)
                chain[depth++] = reach_of(source);
        }
        for (model.cpu = -1;
             source->opening && (model.cpu = cpuset_next(source->awaited, model.cpu)) >= 0;)
            add_placements(mux, source, model, places);
        for (model.row = 0; !source->opening && model.row < source->n_rows; model.row++) {
            model.cpu = source->rows[model.row].cpu;
            if (!source->rows[model.row].ended)
                add_placements(mux, source, model, places);
        }
    }
}

const struct cpuset *multiplexer_paused_for(const struct multiplexer *mux,
                                            const struct sampling_group *sampling_group)
{
    return sampling_group->on_tasks ? &mux->paused : &mux->yielded;
}

/* A sampling group is taken to compete with everybody, so each has a level of its own above the
 * sources. */
static void place_sampling_groups(const struct multiplexer *mux, struct buffer *places)
{
    size_t n_sources = places->size / sizeof(struct placement);
    unsigned level = 0;
    struct sampling_group *sampling_group;
    LIST_FOREACH(sampling_group, &mux->sampling_groups, link) {
        struct placement place = {.level = level,
                                  .scope = SIZE_MAX - level,
                                  .demand = sampling_group->demand,
                                  .sampling_group = sampling_group};
        level += !sampling_group->on_tasks;
        for (place.cpu = -1; (place.cpu = cpuset_next(&sampling_group->cpus, place.cpu)) >= 0;) {
            bool paused = cpuset_has(multiplexer_paused_for(mux, sampling_group), place.cpu);
            if (paused || sampling_group->on_tasks)
                sampling_group->switched(sampling_group, place.cpu, !paused);
            if (!sampling_group->on_tasks && !cpuset_has(&mux->paused, place.cpu))
                buffer_add(places, &place, sizeof(place));
        }
    }
    for (size_t i = 0; level > 0 && i < n_sources; i++)
        ((struct placement *)places->data)[i].level += level;
}

static uint64_t slice_ns(const struct multiplexer *mux)
{
    uint64_t cheap = MAX(SLICE_NS, 100 * mux->cost_ns);
    return MAX(MIN(cheap, mux->longest_ns), MAX(SLICE_MIN_NS, 10 * mux->cost_ns));
}

/* Off before on, so that the budget holds in between too. */
static void switch_placed(const struct multiplexer *mux, const struct placement *places, size_t n)
{
    uint64_t length = slice_ns(mux);
    for (int on = 0; on <= 1; on++) {
        for (const struct placement *place = places; place < places + n; place++) {
            bool always = place->phase == PHASE_ALWAYS;
            bool due = on == (always || mux->slice % place->n_phases == (uint64_t)place->phase);
            if (due && place->sampling_group)
                place->sampling_group->switched(place->sampling_group, place->cpu, on);
            if (!due || place->sampling_group || place->source->opening ||
                place->source->rows[place->row].ended)
                continue;
            source_mux_state(place->source, place->row, place->group)->rotation_ns =
                always ? 0 : 2 * length * place->n_phases;
            place->source->ops->switch_group(place->source, place->row, place->group, on, always);
        }
    }
}

static void keep_sliced(struct multiplexer *mux, const struct placement *places, size_t n)
{
    for (const struct placement *place = places; place < places + n; place++) {
        if (place->phase == PHASE_ALWAYS)
            continue;
        cpuset_add(&mux->sliced, place->cpu);
        buffer_add(&mux->places, place, sizeof(*place));
        uint64_t interval =
            (place->sampling_group ? 0 : place->source->interval_ns) ?: DEFAULT_INTERVAL_NS;
        mux->longest_ns = MIN(mux->longest_ns, interval / place->n_phases / 2);
    }
}

static void assign_all(struct multiplexer *mux)
{
    AUTO_BUFFER struct buffer wide = {0}, all = {0};
    struct source *source;
    LIST_FOREACH(source, &mux->sources, multiplexer_link) {
        if (!source->opening)
            switch_unplaced(mux, source);
        if (source_is_wide(source))
            buffer_add(&wide, &source, sizeof(struct source *));
    }
    if (wide.size > 0)
        place_sources(mux, (struct source **)wide.data, wide.size / sizeof(struct source *), &all);
    place_sampling_groups(mux, &all);
    struct placement *places = (struct placement *)all.data;
    size_t n = all.size / sizeof(*places);
    if (n == 0)
        return;

    qsort(places, n, sizeof(*places), compare_placements);
    size_t kept = 0;
    for (size_t first = 0, end = 0; first < n; first = end) {
        while (end < n && places[end].cpu == places[first].cpu)
            end++;
        const struct core *core = places[first].sampling_group ? places[first].sampling_group->core
                                                               : core_of(mux, places[first].source);
        int cpu = places[first].cpu;
        int n_phases =
            phases_assign(places + first, end - first, core, core_budget(core, mux->budget));
        for (int phase = 0; phase < n_phases; phase++) {
            struct holding holding = {cpu, core, phases_peak(places + first, end - first, phase)};
            buffer_add(&mux->holdings, &holding, sizeof(holding));
        }
        for (size_t i = first; i < end && !cpuset_has(&mux->yielded, cpu); i++)
            places[kept++] = places[i];
    }
    keep_sliced(mux, places, kept);
    switch_placed(mux, places, kept);
}

static void wake_at(struct multiplexer *mux, uint64_t ns)
{
    sd_event_source_set_time(mux->timer, ns / NS_PER_US);
    sd_event_source_set_enabled(mux->timer, SD_EVENT_ONESHOT);
}

/* The lengths vary, lest they keep step with a program's own rhythm. */
static void wait_for_slice(struct multiplexer *mux)
{
    uint64_t length = slice_ns(mux), scatter = (mux->slice * UINT64_C(0x9e3779b97f4a7c15)) >> 56;
    if (mux->places.size == 0 && !mux->stale) {
        mux->due_ns = 0;
        sd_event_source_set_enabled(mux->timer, SD_EVENT_OFF);
        return;
    }
    mux->due_ns = mux->due_ns ?: monotonic_ns() + length * 3 / 4 + length * scatter / 512;
    wake_at(mux, mux->due_ns);
}

void multiplexer_settle(struct multiplexer *mux)
{
    if (!mux->stale || mux->frozen)
        return;
    buffer_clear(&mux->places);
    buffer_clear(&mux->holdings);
    mux->generation++;
    mux->changed = 0;
    mux->sliced = (struct cpuset){0};
    mux->longest_ns = UINT64_MAX;
    assign_all(mux);
    mux->stale = false;
    wait_for_slice(mux);
}

/* Takes some more CPUs to the next slice. Returns whether that was all of them. */
static bool change_slice(struct multiplexer *mux)
{
    const struct placement *places = (const struct placement *)mux->places.data;
    size_t n = mux->places.size / sizeof(*places), first = mux->changed;
    size_t end = MIN(first + SWITCHES_A_TURN, n);
    while (end < n && places[end].cpu == places[end - 1].cpu)
        end++;
    uint64_t before = thread_cpu_ns();
    mux->slice += first == 0;
    switch_placed(mux, places + first, end - first);
    mux->changing_ns = (first > 0 ? mux->changing_ns : 0) + thread_cpu_ns() - before;
    mux->changed = end < n ? end : 0;
    if (end == n)
        mux->cost_ns = (7 * mux->cost_ns + mux->changing_ns) / 8;
    return end == n;
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *data)
{
    struct multiplexer *mux = data;
    multiplexer_settle(mux);
    if (mux->frozen)
        return 0;
    if (mux->due_ns && monotonic_ns() + NS_PER_US >= mux->due_ns)
        mux->due_ns = change_slice(mux) ? 0 : monotonic_ns() + BETWEEN_TURNS_NS;
    wait_for_slice(mux);
    return 0;
}

static void plan_check(struct multiplexer *mux)
{
    mux->checked_ns = monotonic_ns();
    sd_event_source_set_time(mux->check_timer, (mux->checked_ns + BOUND_STRETCH_NS) / NS_PER_US);
    sd_event_source_set_enabled(mux->check_timer, SD_EVENT_ONESHOT);
}

static int on_check(UNUSED sd_event_source *timer, UNUSED uint64_t now_us, void *data)
{
    struct multiplexer *mux = data;
    struct source *source;
    plan_cache_follow_watchdog(CONTAINER_OF(mux, struct scheduler, multiplexer));
    LIST_FOREACH(source, &mux->sources, multiplexer_link) {
        if (mux->frozen || source->opening || source->read_ns >= mux->checked_ns)
            continue;
        if (source_is_wide(source) && !source->switches)
            quiet_cpus_check(&source->scheduler->quiet_cpus, source);
        else
            source_refresh(source, source->scheduler->round);
    }
    if (!LIST_EMPTY(&mux->sources))
        plan_check(mux);
    return 0;
}

void multiplexer_touch(struct multiplexer *mux)
{
    mux->stale = true;
    wake_at(mux, 0);
}

void multiplexer_enroll(struct multiplexer *mux, struct source *source, struct cpuset *held)
{
    if (!source_competes(source))
        return;
    if (LIST_EMPTY(&mux->sources))
        plan_check(mux);
    LIST_INSERT_HEAD(&mux->sources, source, multiplexer_link);
    multiplexer_touch(mux);
    if (!held)
        return;
    multiplexer_settle(mux);
    *held = paused_for(mux, source);
    for (size_t at = 0; at < mux->places.size; at += sizeof(struct placement)) {
        const struct placement *place = (const struct placement *)(mux->places.data + at);
        if (place->source == source)
            cpuset_add(held, place->cpu);
    }
}

/* Its counters stay open until a worker gets to them, and must not run beside the others'. */
void multiplexer_withdraw(struct multiplexer *mux, struct source *source)
{
    if (!source_competes(source))
        return;
    LIST_REMOVE(source, multiplexer_link);
    if ((mux->places.size > 0 || source->accounted) && !mux->frozen)
        switch_unplaced(mux, source);
    multiplexer_touch(mux);
}

void multiplexer_admit(struct multiplexer *mux, struct sampling_group *sampling_group)
{
    LIST_INSERT_HEAD(&mux->sampling_groups, sampling_group, link);
    multiplexer_touch(mux);
    multiplexer_settle(mux);
}

void multiplexer_dismiss(struct multiplexer *mux, struct sampling_group *sampling_group)
{
    LIST_REMOVE(sampling_group, link);
    multiplexer_touch(mux);
}

void multiplexer_set_budget(struct multiplexer *mux, struct budget budget)
{
    mux->budget = budget;
    if (!LIST_EMPTY(&mux->sources) || !LIST_EMPTY(&mux->sampling_groups))
        multiplexer_touch(mux);
}

bool multiplexer_is_oversized(const struct multiplexer *mux, const struct source *source)
{
    const struct part *part = source->part;
    const struct core *core = core_of(mux, source);
    for (const struct part_group *g = part->groups; g < part->groups + part->n_groups; g++)
        if (g->kind == GROUP_CORE && g->n > 1 && source_is_wide(source) &&
            !demand_fits(core, demand_of(core, &part->counters[g->first], g->n),
                         core_budget(core, mux->budget)))
            return true;
    return false;
}

void multiplexer_set_paused(struct multiplexer *mux, const struct cpuset *paused,
                            const struct cpuset *yielded)
{
    mux->paused = mux->yielded = *paused;
    cpuset_unite(&mux->yielded, yielded);
    mux->stale = true;
    multiplexer_settle(mux);
}

int multiplexer_init(struct multiplexer *mux, sd_event *loop)
{
    mux->budget = BUDGET_DEFAULT;
    int r = sd_event_add_time(loop, &mux->timer, CLOCK_MONOTONIC, UINT64_MAX, 50, on_timer, mux);
    if (r >= 0)
        r = sd_event_add_time(loop, &mux->check_timer, CLOCK_MONOTONIC, UINT64_MAX, 0, on_check,
                              mux);
    return r < 0 ? r : sd_event_source_set_priority(mux->timer, PRIORITY_TICK);
}

void multiplexer_destroy(struct multiplexer *mux)
{
    sd_event_source_disable_unref(mux->timer);
    sd_event_source_disable_unref(mux->check_timer);
    buffer_free(&mux->places);
    buffer_free(&mux->holdings);
}
