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

static bool is_wide(const struct source *source)
{
    return source_is_on_cpus(source) && !part_is_uncore(source->part);
}

static bool is_wanted(const struct source *source, size_t group)
{
    return source->pinned || source->takers[group] > 0;
}

static const struct core *core_of(const struct multiplexer *multiplexer,
                                  const struct source *source)
{
    return &multiplexer->machine->cores[source->part->core];
}

/* Its groups follow it from CPU to CPU, so they are off only if all that it may use are paused. */
static bool is_process_paused(const struct multiplexer *multiplexer, const struct scope *scope)
{
    struct cpuset allowed = {0};
    if (sched_getaffinity((pid_t)scope->id, sizeof(allowed), (cpu_set_t *)&allowed) < 0)
        allowed = *multiplexer->online;
    cpuset_intersect(&allowed, multiplexer->online);
    cpuset_subtract(&allowed, &multiplexer->paused);
    return cpuset_count(&allowed) == 0;
}

/* The CPUs or sockets on which the source must be off. Rows that follow tasks go by CPU 0. */
static struct cpuset paused_for(const struct multiplexer *multiplexer, const struct source *source)
{
    struct cpuset paused = {0};
    if (cpuset_next(&multiplexer->paused, -1) < 0)
        return paused;
    if (source->follows_tasks) {
        if (is_process_paused(multiplexer, source->scope))
            cpuset_add(&paused, 0);
    } else if (!part_is_uncore(source->part)) {
        paused = multiplexer->paused;
    } else if (!skip_prefix(source->part->boxes.items->name, "power")) { /* it takes no counter */
        struct cpuset rest = *multiplexer->online;
        cpuset_subtract(&rest, &multiplexer->paused);
        rest = topology_sockets(multiplexer->topology, &rest);
        paused = topology_sockets(multiplexer->topology, &multiplexer->paused);
        cpuset_subtract(&paused, &rest);
    }
    return paused;
}

/* Switches every group of the source that gets no seat. */
static void switch_unseated(const struct multiplexer *multiplexer, struct source *source)
{
    const struct part *part = source->part;
    struct cpuset paused = paused_for(multiplexer, source);
    for (size_t row = 0; row < source->n_rows; row++) {
        bool off = source->rows[row].paused = cpuset_has(&paused, MAX(source->rows[row].cpu, 0));
        for (size_t g = 0; !source->rows[row].ended && g < part->n_groups; g++) {
            if (part->groups[g].kind != GROUP_CORE && part->groups[g].kind != GROUP_BOX)
                continue;
            bool on = !off && is_wanted(source, g);
            if (!on)
                source->ops->switch_group(source, row, g, false, false);
            else if (!is_wide(source))
                source->ops->switch_group(source, row, g, true, true);
            source_mux_state(source, row, g)->rotation_ns =
                on && !is_wide(source) ? part->n_groups * KERNEL_SLICE_MAX_NS : 0;
        }
    }
}

static void add_seats(const struct multiplexer *multiplexer, struct source *source,
                      struct seat model, struct buffer *seats)
{
    const struct part *part = source->part;
    for (size_t g = 0; !cpuset_has(&multiplexer->paused, model.cpu) && g < part->n_groups; g++) {
        const struct part_group *group = &part->groups[g];
        if (group->kind != GROUP_CORE || !is_wanted(source, g))
            continue;
        model.demand =
            demand_of(core_of(multiplexer, source), &part->counters[group->first], group->n);
        model.order = seats->size;
        model.source = source;
        model.group = g;
        buffer_add(seats, &model, sizeof(model));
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

static int compare_seats(const void *a, const void *b)
{
    const struct seat *x = a, *y = b;
    return x->cpu - y->cpu ?: (int)x->level - (int)y->level
                                  ?: (x->order > y->order) - (x->order < y->order);
}

static void seat_sources(const struct multiplexer *multiplexer, struct source **sources, size_t n,
                         struct buffer *seats)
{
    const struct scope *chain[LEVELS_MAX];
    size_t depth = 0;
    struct seat model = {0};
    qsort(sources, n, sizeof(struct source *), compare_sources);
    for (size_t i = 0; i < n; i++) {
        struct source *source = sources[i];
        if (i == 0 || reach_of(source) != reach_of(sources[i - 1])) {
            while (depth > 0 && !is_above(chain[depth - 1], reach_of(source)))
                depth--;
            model = (struct seat){.level = (unsigned)depth, .scope = i};
            if (depth < LEVELS_MAX)
                chain[depth++] = reach_of(source);
        }
        for (model.cpu = -1;
             source->opening && (model.cpu = cpuset_next(source->awaited, model.cpu)) >= 0;)
            add_seats(multiplexer, source, model, seats);
        for (model.row = 0; !source->opening && model.row < source->n_rows; model.row++) {
            model.cpu = source->rows[model.row].cpu;
            if (!source->rows[model.row].ended)
                add_seats(multiplexer, source, model, seats);
        }
    }
}

/* A guest is taken to compete with everybody, so each has a level of its own above the sources. */
static void seat_guests(const struct multiplexer *multiplexer, struct buffer *seats)
{
    size_t n_sources = seats->size / sizeof(struct seat);
    unsigned level = 0;
    struct guest *guest;
    LIST_FOREACH(guest, &multiplexer->guests, link) {
        struct seat seat = {
            .level = level, .scope = SIZE_MAX - level, .demand = guest->demand, .guest = guest};
        level += !guest->on_tasks;
        for (seat.cpu = -1; (seat.cpu = cpuset_next(&guest->cpus, seat.cpu)) >= 0;) {
            bool paused = cpuset_has(&multiplexer->paused, seat.cpu);
            if (paused || guest->on_tasks)
                guest->mux_state(guest, seat.cpu, !paused);
            else
                buffer_add(seats, &seat, sizeof(seat));
        }
    }
    for (size_t i = 0; level > 0 && i < n_sources; i++)
        ((struct seat *)seats->data)[i].level += level;
}

static uint64_t slice_ns(const struct multiplexer *multiplexer)
{
    uint64_t cheap = MAX(SLICE_NS, 100 * multiplexer->cost_ns);
    return MAX(MIN(cheap, multiplexer->longest_ns), MAX(SLICE_MIN_NS, 10 * multiplexer->cost_ns));
}

/* Off before on, so that the budget holds in between too. */
static void switch_seats(const struct multiplexer *multiplexer, const struct seat *seats, size_t n)
{
    uint64_t length = slice_ns(multiplexer);
    for (int on = 0; on <= 1; on++) {
        for (const struct seat *seat = seats; seat < seats + n; seat++) {
            bool always = seat->phase == PHASE_ALWAYS;
            bool due =
                on == (always || multiplexer->slice % seat->n_phases == (uint64_t)seat->phase);
            if (due && seat->guest)
                seat->guest->mux_state(seat->guest, seat->cpu, on);
            if (!due || seat->guest || seat->source->opening || seat->source->rows[seat->row].ended)
                continue;
            source_mux_state(seat->source, seat->row, seat->group)->rotation_ns =
                always ? 0 : 2 * length * seat->n_phases;
            seat->source->ops->switch_group(seat->source, seat->row, seat->group, on, always);
        }
    }
}

static void keep_sliced(struct multiplexer *multiplexer, const struct seat *seats, size_t n)
{
    for (const struct seat *seat = seats; seat < seats + n; seat++) {
        if (seat->phase == PHASE_ALWAYS)
            continue;
        cpuset_add(&multiplexer->sliced, seat->cpu);
        buffer_add(&multiplexer->seats, seat, sizeof(*seat));
        uint64_t interval = (seat->guest ? 0 : seat->source->interval_ns) ?: DEFAULT_INTERVAL_NS;
        multiplexer->longest_ns = MIN(multiplexer->longest_ns, interval / seat->n_phases / 2);
    }
}

static int draw_up(struct multiplexer *multiplexer)
{
    AUTO_BUFFER struct buffer wide = {0}, all = {0};
    struct source *source;
    LIST_FOREACH(source, &multiplexer->sources, multiplexer_link) {
        if (!source->opening)
            switch_unseated(multiplexer, source);
        if (is_wide(source))
            buffer_add(&wide, &source, sizeof(struct source *));
    }
    if (wide.size > 0)
        seat_sources(multiplexer, (struct source **)wide.data, wide.size / sizeof(struct source *),
                     &all);
    seat_guests(multiplexer, &all);
    struct seat *seats = (struct seat *)all.data;
    size_t n = all.size / sizeof(*seats);
    if (wide.failed || all.failed || n == 0)
        return wide.failed || all.failed ? -ENOMEM : 0;

    qsort(seats, n, sizeof(*seats), compare_seats);
    for (size_t first = 0, end = 0; first < n; first = end) {
        while (end < n && seats[end].cpu == seats[first].cpu)
            end++;
        const struct core *core = seats[first].guest ? seats[first].guest->core
                                                     : core_of(multiplexer, seats[first].source);
        if (phases_assign(seats + first, end - first, core,
                          core_budget(core, multiplexer->budget)) < 0)
            return -ENOMEM;
    }
    keep_sliced(multiplexer, seats, n);
    switch_seats(multiplexer, seats, n);
    return multiplexer->seats.failed ? -ENOMEM : 0;
}

static void wake_at(struct multiplexer *multiplexer, uint64_t ns)
{
    sd_event_source_set_time(multiplexer->timer, ns / NS_PER_US);
    sd_event_source_set_enabled(multiplexer->timer, SD_EVENT_ONESHOT);
}

/* The lengths vary, lest they keep step with a program's own rhythm. */
static void wait_for_slice(struct multiplexer *multiplexer)
{
    uint64_t length = slice_ns(multiplexer),
             scatter = (multiplexer->slice * UINT64_C(0x9e3779b97f4a7c15)) >> 56;
    if (multiplexer->seats.size == 0 && !multiplexer->stale) {
        multiplexer->due_ns = 0;
        sd_event_source_set_enabled(multiplexer->timer, SD_EVENT_OFF);
        return;
    }
    multiplexer->due_ns =
        multiplexer->due_ns ?: monotonic_ns() + length * 3 / 4 + length * scatter / 512;
    wake_at(multiplexer, multiplexer->due_ns);
}

void multiplexer_settle(struct multiplexer *multiplexer)
{
    if (!multiplexer->stale || multiplexer->frozen)
        return;
    buffer_clear(&multiplexer->seats);
    multiplexer->sliced = (struct cpuset){0};
    multiplexer->longest_ns = UINT64_MAX;
    multiplexer->stale = draw_up(multiplexer) < 0;
    wait_for_slice(multiplexer);
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t now_us, void *data)
{
    struct multiplexer *multiplexer = data;
    multiplexer_settle(multiplexer);
    if (multiplexer->frozen)
        return 0;
    if (multiplexer->due_ns && monotonic_ns() + NS_PER_US >= multiplexer->due_ns) {
        uint64_t before = thread_cpu_ns();
        multiplexer->slice++;
        multiplexer->due_ns = 0;
        switch_seats(multiplexer, (struct seat *)multiplexer->seats.data,
                     multiplexer->seats.size / sizeof(struct seat));
        multiplexer->cost_ns = (7 * multiplexer->cost_ns + thread_cpu_ns() - before) / 8;
    }
    wait_for_slice(multiplexer);
    return 0;
}

static void plan_check(struct multiplexer *multiplexer)
{
    multiplexer->checked_ns = monotonic_ns();
    sd_event_source_set_time(multiplexer->check_timer,
                             (multiplexer->checked_ns + BOUND_STRETCH_NS) / NS_PER_US);
    sd_event_source_set_enabled(multiplexer->check_timer, SD_EVENT_ONESHOT);
}

static int on_check(UNUSED sd_event_source *timer, UNUSED uint64_t now_us, void *data)
{
    struct multiplexer *multiplexer = data;
    struct source *source;
    LIST_FOREACH(source, &multiplexer->sources, multiplexer_link)
        if (!multiplexer->frozen && !source->opening && source->read_ns < multiplexer->checked_ns)
            source_refresh(source, source->scheduler->round);
    if (!LIST_EMPTY(&multiplexer->sources))
        plan_check(multiplexer);
    return 0;
}

void multiplexer_touch(struct multiplexer *multiplexer)
{
    multiplexer->stale = true;
    wake_at(multiplexer, 0);
}

void multiplexer_enroll(struct multiplexer *multiplexer, struct source *source, struct cpuset *held)
{
    if (!source_competes(source))
        return;
    if (LIST_EMPTY(&multiplexer->sources))
        plan_check(multiplexer);
    LIST_INSERT_HEAD(&multiplexer->sources, source, multiplexer_link);
    multiplexer_touch(multiplexer);
    if (!held)
        return;
    multiplexer_settle(multiplexer);
    *held = paused_for(multiplexer, source);
    for (size_t at = 0; at < multiplexer->seats.size; at += sizeof(struct seat)) {
        const struct seat *seat = (const struct seat *)(multiplexer->seats.data + at);
        if (seat->source == source)
            cpuset_add(held, seat->cpu);
    }
}

/* Its counters stay open until a worker gets to them, and must not run beside the others'. */
void multiplexer_withdraw(struct multiplexer *multiplexer, struct source *source)
{
    if (!source_competes(source))
        return;
    LIST_REMOVE(source, multiplexer_link);
    if ((multiplexer->seats.size > 0 || source->accounted) && !multiplexer->frozen)
        switch_unseated(multiplexer, source);
    multiplexer_touch(multiplexer);
}

void multiplexer_admit(struct multiplexer *multiplexer, struct guest *guest)
{
    LIST_INSERT_HEAD(&multiplexer->guests, guest, link);
    multiplexer_touch(multiplexer);
    multiplexer_settle(multiplexer);
}

void multiplexer_dismiss(struct multiplexer *multiplexer, struct guest *guest)
{
    LIST_REMOVE(guest, link);
    multiplexer_touch(multiplexer);
}

void multiplexer_set_budget(struct multiplexer *multiplexer, struct budget budget)
{
    multiplexer->budget = budget;
    if (!LIST_EMPTY(&multiplexer->sources) || !LIST_EMPTY(&multiplexer->guests))
        multiplexer_touch(multiplexer);
}

bool multiplexer_is_oversized(const struct multiplexer *multiplexer, const struct source *source)
{
    const struct part *part = source->part;
    const struct core *core = core_of(multiplexer, source);
    for (const struct part_group *g = part->groups; g < part->groups + part->n_groups; g++)
        if (g->kind == GROUP_CORE && g->n > 1 && is_wide(source) &&
            demand_cost(core, demand_of(core, &part->counters[g->first], g->n)) >
                core_budget(core, multiplexer->budget))
            return true;
    return false;
}

void multiplexer_set_paused(struct multiplexer *multiplexer, const struct cpuset *cpus)
{
    multiplexer->paused = *cpus;
    multiplexer->stale = true;
    multiplexer_settle(multiplexer);
}

int multiplexer_init(struct multiplexer *multiplexer, sd_event *loop)
{
    multiplexer->budget = BUDGET_DEFAULT;
    int r = sd_event_add_time(loop, &multiplexer->timer, CLOCK_MONOTONIC, UINT64_MAX, 50, on_timer,
                              multiplexer);
    if (r >= 0)
        r = sd_event_add_time(loop, &multiplexer->check_timer, CLOCK_MONOTONIC, UINT64_MAX, 0,
                              on_check, multiplexer);
    return r < 0 ? r : sd_event_source_set_priority(multiplexer->timer, PRIORITY_TICK);
}

void multiplexer_destroy(struct multiplexer *multiplexer)
{
    sd_event_source_disable_unref(multiplexer->timer);
    sd_event_source_disable_unref(multiplexer->check_timer);
    buffer_free(&multiplexer->seats);
}
