#include "pmu/plan.h"

#include "pmu/packing.h"

static void set_limits(struct packing *packing, enum reach reach, const struct plan_setup *setup)
{
    unsigned budget = core_budget(packing->core, setup->budget), all = packing->core->general;
    packing->for_tasks = reach == REACH_PROCESS;
    packing->limit = packing->for_tasks ? core_task_limit(packing->core, setup->budget) : budget;
    packing->braces_limit = packing->for_tasks ? all + DEDICATED_KINDS : budget;
    /* A task's group will meet those groups itself, so for it a failed trial is the truth. */
    packing->trial_limit = packing->for_tasks ? packing->braces_limit : all - budget;
    packing->trial_place =
        (struct group_place){.kind = PLACE_SELF, .cpu = core_trial_cpu(packing->core)};
    /* A trial runs only where this thread does. */
    packing->trials_run = !setup->hands_off && packing->core->cpu < 0;
}

static int add_cpu_part(struct plan *plan, size_t core, enum reach reach,
                        const struct plan_setup *setup)
{
    struct packing packing = {.list = &plan->list};
    AUTO_FREE struct event_code *codes = array_new(plan->list.n, sizeof(*codes));
    if (!codes)
        return -ENOMEM;
    /* A job needs something on its cgroups even if all its events are a socket's. */
    bool any = reach == REACH_JOB || plan->has_times;
    for (size_t e = 0; e < plan->list.n; e++) {
        const struct event *event = &plan->list.events[e];
        bool hardware = event->kind == EVENT_HARDWARE;
        if (event->unavailable || event->kind == EVENT_UNCORE ||
            (hardware && !(event->cores >> core & 1)))
            continue;
        if (hardware)
            packing.core = &setup->machine->cores[core];
        codes[e] = hardware ? core_code(packing.core, event->code) : event->code;
        int r = hardware ? core_measure_code(packing.core, &codes[e]) : 0;
        if (r < 0)
            return r;
        packing.codes[e] = &codes[e];
        any = true;
    }
    if (!any)
        return 0;
    if (packing.core)
        set_limits(&packing, reach, setup);

    struct part *part = &plan->parts[plan->n_parts++];
    part->core = core;
    struct cpuset cpus;
    int r = plan->hybrid ? sysfs_cpus(&setup->machine->cores[core].pmu, &cpus)
                               ?: cpuset_assign(&part->cpus, &cpus)
                         : 0;
    return r ?: packing_run(&packing, part);
}

static bool is_placed(const struct plan *plan, size_t event)
{
    for (size_t p = 0; p < plan->n_parts; p++)
        if (plan->parts[p].counter_of[event] >= 0)
            return true;
    return false;
}

static int note_boxes(struct plan *plan, const struct pmus *boxes)
{
    struct pmu *items = reallocarray(plan->boxes.items, plan->boxes.n + boxes->n, sizeof(*items));
    if (!items)
        return -ENOMEM;
    plan->boxes.items = items;
    plan->has_boxes = true;
    for (size_t i = 0; i < boxes->n; i++)
        if (pmus_index(&plan->boxes, boxes->items[i].name) < 0)
            items[plan->boxes.n++] = boxes->items[i];
    return plan->boxes.n > BOXES_MAX ? -E2BIG : 0;
}

/* AMD's driver takes a group of any size, which then never runs. Where a driver does check, a trial
 * would only show whether somebody is using the box just now. */
static void choose_box_trials(struct packing *packing, const struct event_code *code,
                              const struct plan_setup *setup)
{
    struct event_code many[COUNTERS_MAX + 1];
    for (size_t i = 0; i < ARRAY_SIZE(many); i++)
        many[i] = *code;
    bool checks = probe_group(many, ARRAY_SIZE(many), &packing->trial_place, false) == 0;
    packing->trials_run = !checks && !setup->hands_off;
    packing->singly = !checks && setup->hands_off;
}

/* Takes the first event, and all the later ones that are on the same boxes. */
static int add_box_part(struct plan *plan, size_t first, const struct plan_setup *setup)
{
    const struct event *events = plan->list.events;
    struct part *part = &plan->parts[plan->n_parts++];
    struct packing packing = {.list = &plan->list};
    int r = sysfs_find(events[first].pmu, &part->boxes)
                ?: probe_box_place(&part->boxes, &packing.trial_place);
    if (r == 0)
        choose_box_trials(&packing, &events[first].code, setup);
    for (size_t e = first; r == 0 && e < plan->list.n; e++) {
        if (events[e].kind != EVENT_UNCORE || events[e].unavailable)
            continue;
        CLEANUP(pmus_free) struct pmus boxes = {0};
        if (streq(events[e].pmu, events[first].pmu) ||
            ((r = sysfs_find(events[e].pmu, &boxes)) == 0 && pmus_equal(&boxes, &part->boxes)))
            packing.codes[e] = &events[e].code;
    }
    return r ?: note_boxes(plan, &part->boxes) ?: packing_run(&packing, part);
}

static int add_parts(struct plan *plan, enum reach reach, const struct plan_setup *setup)
{
    const struct event *events = plan->list.events;
    for (size_t e = 0; e < plan->list.n; e++)
        plan->hybrid |= events[e].kind == EVENT_HARDWARE && !events[e].unavailable &&
                        setup->machine->n_cores > 1;
    int r = 0;
    for (size_t core = 0; r == 0 && core < (plan->hybrid ? setup->machine->n_cores : 1); core++)
        r = add_cpu_part(plan, core, reach, setup);
    for (size_t e = 0; r == 0 && e < plan->list.n; e++)
        if (events[e].kind == EVENT_UNCORE && !events[e].unavailable && !is_placed(plan, e))
            r = add_box_part(plan, e, setup);
    return r;
}

static bool is_input(const struct event_list *list, size_t event)
{
    for (size_t m = 0; m < list->n_metrics; m++)
        FORMULA_FOREACH_INPUT(step, &list->metrics[m].formula)
            if (step->input == event)
                return true;
    return false;
}

/* An event that names no type of core, and that some lack, must not pass for the whole. A header
 * can name one type, but a formula would still mix it with counts of all. */
static void mark_partial(struct event_list *list, size_t index, const struct machine *machine)
{
    struct event *event = &list->events[index];
    size_t n = (size_t)__builtin_popcount(event->cores);
    if (n == 0 || n == machine->n_cores || *event->pmu)
        return;
    if (n == 1 && !is_input(list, index))
        memcpy(event->pmu, machine->cores[__builtin_ctz(event->cores)].pmu.name,
               sizeof(event->pmu));
    else
        event->unavailable = "only some types of core have it; name a type, as in cpu_core/.../";
}

static void drop_idle_ipc(struct event_list *list)
{
    bool idle = false;
    if (list->implied_ipc)
        FORMULA_FOREACH_INPUT(step, &list->metrics[list->n_metrics - 1].formula)
            idle |= list->events[step->input].unavailable != NULL;
    if (idle)
        metric_clear(&list->metrics[--list->n_metrics]);
}

int plan_build(struct plan *plan, struct event_list *list, enum reach reach,
               const struct plan_setup *setup, struct error *error)
{
    CLEANUP(plan_free)
    struct plan built = {
        .list = *list,
        .parts = array_new(list->n + CORE_PMUS_MAX, sizeof(*built.parts)),
    };
    *list = (struct event_list){0};
    if (!built.parts)
        return error_memory(error);

    for (struct event *event = built.list.events; event < built.list.events + built.list.n;
         event++) {
        if (event->kind == EVENT_UNCORE && !event->unavailable &&
            (reach == REACH_PROCESS || reach == REACH_CGROUP))
            event->unavailable = "it counts a whole socket; watch the system, or a job that has "
                                 "the socket to itself";
        if (event->time > TIME_DURATION && reach == REACH_SYSTEM) {
            event->time = TIME_NONE;
            event->unavailable =
                "hpcd has it for a process, a cgroup or a job, and not for the system";
        }
        built.has_times |= event->time;
        int r = probe_event(setup->machine, event, error);
        if (r < 0)
            return r;
        mark_partial(&built.list, (size_t)(event - built.list.events), setup->machine);
    }
    drop_idle_ipc(&built.list);
    int r = add_parts(&built, reach, setup);
    if (r < 0)
        return error_system(error, r, "cannot try the events out");
    *plan = built;
    built = (struct plan){0};
    return 0;
}

int plan_check_useful(const struct plan *plan, struct error *error)
{
    for (size_t e = 0; e < plan->list.n; e++)
        if (!plan->list.events[e].unavailable || plan->list.events[e].time)
            return 0;
    return error_set(error, ERROR_UNAVAILABLE,
                     "none of the events can be counted: %s: %s; 'hpcctl events' lists those "
                     "that can",
                     plan->list.events[0].name, plan->list.events[0].unavailable);
}

void plan_free(struct plan *plan)
{
    event_list_free(&plan->list);
    for (size_t p = 0; p < plan->n_parts; p++)
        part_free(&plan->parts[p]);
    free(plan->parts);
    pmus_free(&plan->boxes);
    *plan = (struct plan){0};
}

int plan_group_of(const struct plan *plan, size_t event)
{
    int number = 0;
    for (const struct part *part = plan->parts; part < plan->parts + plan->n_parts; part++) {
        int counter = part->counter_of[event];
        for (size_t g = 0; g < part->n_groups; g++) {
            bool numbered = part->groups[g].kind == GROUP_CORE || part->groups[g].kind == GROUP_BOX;
            if (counter >= 0 && part_group_of(part, (size_t)counter) == g)
                return numbered ? number : -1;
            number += numbered;
        }
    }
    return -1;
}

const char *plan_counter_name(const struct plan *plan, const struct part *part, size_t counter)
{
    for (size_t e = 0; e < plan->list.n; e++)
        if (part->counter_of[e] == (int)counter)
            return plan->list.events[e].name;
    return plan->list.n > 0 ? plan->list.events[0].name : "a counter";
}
