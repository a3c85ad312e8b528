#include "pmu/plan.h"

int plan_find(const struct plan *plan, const struct event_code *code)
{
    for (size_t i = 0; i < plan->n_counters; i++)
        if (event_code_equal(&plan->counters[i], code))
            return (int)i;
    return -1;
}

bool plan_covers(const struct plan *plan, const struct plan *other)
{
    for (size_t i = 0; plan != other && i < other->n_counters; i++)
        if (plan_find(plan, &other->counters[i]) < 0)
            return false;
    return true;
}

const char *plan_counter_name(const struct plan *plan, size_t counter)
{
    for (size_t i = 0; i < plan->list.n; i++)
        if (plan->counter_of[i] == (int)counter)
            return plan->list.events[i].name;
    return "";
}

/* Adds the counter to the last group if it runs there, and otherwise starts a group. */
static int add_counter(struct plan *plan, const struct event_code *code, bool hardware)
{
    size_t index = plan->n_counters++;
    plan->counters[index] = *code;

    struct plan_group *last = plan->n_groups > 0 ? &plan->groups[plan->n_groups - 1] : NULL;
    int fits = last && last->hardware == hardware;
    if (fits && hardware)
        fits = probe_group(&plan->counters[last->first], last->n + 1);
    if (fits < 0)
        return fits;
    if (fits)
        last->n++;
    else
        plan->groups[plan->n_groups++] = (struct plan_group){index, 1, hardware};
    return (int)index;
}

static int place_events(struct plan *plan, bool hardware, struct error *error)
{
    for (size_t i = 0; i < plan->list.n; i++) {
        const struct event *event = &plan->list.events[i];
        if (event->unavailable || (event->kind == EVENT_HARDWARE) != hardware)
            continue;
        int counter = plan_find(plan, &event->code);
        if (counter < 0)
            counter = add_counter(plan, &event->code, hardware);
        if (counter < 0)
            return error_system(error, counter, "cannot open '%s'", event->name);
        plan->counter_of[i] = counter;
    }
    return 0;
}

int plan_build(struct plan *plan, struct event_list *list, const struct machine *machine,
               struct error *error)
{
    CLEANUP(plan_free)
    struct plan built = {
        .list = *list,
        .counter_of = array_new(list->n, sizeof(*built.counter_of)),
        .counters = array_new(list->n, sizeof(*built.counters)),
        .groups = array_new(list->n, sizeof(*built.groups)),
    };
    *list = (struct event_list){0};
    if (!built.counter_of || !built.counters || !built.groups)
        return error_memory(error);

    int r = 0;
    for (size_t i = 0; r == 0 && i < built.list.n; i++) {
        built.counter_of[i] = -1;
        r = probe_event(machine, &built.list.events[i], error);
    }
    r = r ?: place_events(&built, false, error) ?: place_events(&built, true, error);
    if (r < 0)
        return r;
    if (built.n_counters == 0)
        return error_set(error, ERROR_UNAVAILABLE,
                         "none of the events can be counted: %s: %s; 'hpcctl events' lists those "
                         "that can",
                         built.list.events[0].name, built.list.events[0].unavailable);
    *plan = built;
    built = (struct plan){0};
    return 0;
}

void plan_free(struct plan *plan)
{
    event_list_free(&plan->list);
    free(plan->counter_of);
    free(plan->counters);
    free(plan->groups);
    *plan = (struct plan){0};
}
