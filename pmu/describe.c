/* A plan as headers and summaries give it. */
#include "pmu/plan.h"

/* Braces round events of unlike PMUs could never be one group, and are no surprise. */
static bool is_split(const struct plan *plan, size_t index)
{
    const struct event *events = plan->list.events, *event = &events[index];
    int group = plan_group_of(plan, index);
    for (size_t e = 0; event->bundle && group >= 0 && e < plan->list.n; e++)
        if (events[e].bundle == event->bundle && events[e].kind == event->kind &&
            streq(events[e].pmu, event->pmu) && !events[e].unavailable &&
            plan_group_of(plan, e) != group)
            return true;
    return false;
}

static json_t *describe_event(const struct plan *plan, size_t index, bool with_times)
{
    const struct event *event = &plan->list.events[index];
    json_t *item = json_pack("{s:o}", "name", json_text(event->name));
    enum event_mode mode = event->mode_rule == MODE_OBEYED ? event->code.mode : MODE_ALL;
    int group = plan_group_of(plan, index);
    if (event->unavailable && !(with_times && event->time))
        json_object_set_new(item, "unavailable", json_string(event->unavailable));
    else
        json_object_update_new(
            item,
            json_pack("{s:o, s:o, s:s, s:o*}", "unit",
                      json_text(*event->unit ? event->unit : "count"), "scale",
                      event->scale == 1 ? json_integer(1) : json_real(event->scale), "mode",
                      event_mode_name(mode), "group", group < 0 ? NULL : json_integer(group)));
    if (is_split(plan, index))
        json_object_set(item, "split", json_true());
    if (*event->pmu)
        json_object_set_new(item, "pmu", json_text(event->pmu));
    if (event->fixed)
        json_object_set_new(item, "fixed", json_text(event->fixed));
    return item;
}

json_t *plan_describe_events(const struct plan *plan, bool with_times)
{
    json_auto_t *events = json_array();
    for (size_t i = 0; i < plan->list.n; i++)
        if (json_array_append_new(events, describe_event(plan, i, with_times)) < 0)
            return NULL;
    return TAKE(events);
}

static json_t *describe_inputs(const struct event_list *list, const struct formula *formula)
{
    json_t *inputs = json_array();
    bool seen[EVENTS_MAX] = {false};
    FORMULA_FOREACH_INPUT(step, formula) {
        if (!seen[step->input])
            json_array_append_new(inputs, json_text(list->events[step->input].name));
        seen[step->input] = true;
    }
    return inputs;
}

json_t *plan_describe_formulas(const struct plan *plan)
{
    const struct event_list *list = &plan->list;
    json_t *formulas = list->n_metrics > 0 ? json_array() : NULL;
    for (const struct metric *m = list->metrics; m < list->metrics + list->n_metrics; m++)
        json_array_append_new(formulas, json_pack("{s:s, s:o, s:o, s:o}", "name", m->name, "unit",
                                                  json_text(m->unit), "formula", json_text(m->text),
                                                  "inputs", describe_inputs(list, &m->formula)));
    return formulas;
}
