/* A formula is written with the names of its set, which the events may have lost: with a mode they
 * have a suffix, and "instructions / cycles" goes for any spelling of those. But `inputs` lists the
 * events in the order in which the formula first uses them, and that ties the two together. */
#include "record/metrics.h"

struct binder {
    const struct metrics *earlier;
    const char *const *events;
    size_t n_events;
    const json_t *inputs;
    json_t *bound; /* names to events */
    bool used[EVENTS_MAX];
    struct formula_step step;
    struct formula single;
};

static size_t event_of_input(const struct binder *binder, size_t input)
{
    const char *name = json_string_value(json_array_get(binder->inputs, input)) ?: "";
    size_t e = 0;
    while (e < binder->n_events && !streq(binder->events[e], name))
        e++;
    return e;
}

/* The input of that name, or else the first that is still unused. */
static size_t bind(struct binder *binder, const char *name)
{
    if (json_object_get(binder->bound, name))
        return json_get_u64(binder->bound, name);
    size_t chosen = binder->n_events;
    for (size_t i = 0; i < json_array_size(binder->inputs); i++) {
        size_t e = event_of_input(binder, i);
        if (e == binder->n_events)
            return e;
        if (streq(binder->events[e], name) || (chosen == binder->n_events && !binder->used[e]))
            chosen = e;
    }
    json_object_set_new(binder->bound, name, json_u64(chosen));
    return chosen;
}

static int resolve(const char *name, void *context, const struct formula **meaning,
                   UNUSED struct error *error)
{
    struct binder *binder = context;
    *meaning = NULL;
    for (size_t i = 0; i < binder->earlier->n; i++)
        if (streq(binder->earlier->names[i], name) && !json_has_text(binder->inputs, name))
            *meaning = &binder->earlier->formulas[i];
    if (!*meaning) {
        size_t e = bind(binder, name);
        if (e == binder->n_events)
            return -ENOENT;
        binder->step = (struct formula_step){.op = STEP_INPUT, .input = (unsigned)e};
        binder->single = (struct formula){.n = 1, .steps = &binder->step};
        *meaning = &binder->single;
    }
    FORMULA_FOREACH_INPUT(step, *meaning)
        binder->used[step->input] = true;
    return 0;
}

static bool uses_just_its_inputs(const struct binder *binder)
{
    size_t n_used = 0;
    for (size_t e = 0; e < binder->n_events; e++) {
        if (binder->used[e] && !json_has_text(binder->inputs, binder->events[e]))
            return false;
        n_used += binder->used[e];
    }
    return n_used == json_array_size(binder->inputs);
}

int metrics_compile(const json_t *record, const char *const *events, size_t n_events,
                    struct metrics *metrics)
{
    size_t i;
    const json_t *item;
    json_array_foreach(json_object_get(record, "formulas"), i, item) {
        if (metrics->n == METRICS_MAX)
            break;
        json_auto_t *bound = json_object();
        struct binder binder = {
            .earlier = metrics,
            .events = events,
            .n_events = n_events,
            .inputs = json_object_get(item, "inputs"),
            .bound = bound,
        };
        struct formula *formula = &metrics->formulas[metrics->n];
        struct error ignored;
        int r = bound ? formula_parse(json_get_text(item, "formula"), resolve, &binder, formula,
                                      &ignored)
                      : -ENOMEM;
        if (r == -ENOMEM)
            return r;
        if (r == 0 && !formula->whole_node && uses_just_its_inputs(&binder))
            metrics->names[metrics->n++] = json_get_text(item, "name");
        else if (r == 0)
            formula_free(formula);
    }
    return 0;
}

void metrics_free(struct metrics *metrics)
{
    while (metrics->n > 0)
        formula_free(&metrics->formulas[--metrics->n]);
}
